import asyncio
import concurrent.futures
import threading

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import tensorbus
from tensorbus.plugin import hookimpl
from tests.core.manager.samples import WEIGHT, X, card, expected, layers_model
from tests.helpers import normal, text_model


def started(models, *arguments, **keywords):
    model_id = models.load(*arguments, **keywords)
    models.start(model_id)
    return model_id


def test_only_an_unknown_shape_needs_a_hybrid_load(models):
    nonzero = text_model("g (float[4] x) => (int64[1, N] y) { y = NonZero(x) }")
    assert not models.needs_hybrid_load(None)
    assert not models.needs_hybrid_load(layers_model())
    assert models.needs_hybrid_load(layers_model("N"))
    assert models.needs_hybrid_load(nonzero)
    assert models.info(models.load(nonzero)).hybrid
    assert not models.info(models.load(layers_model("N"), shapes={"x": [2, 4]})).hybrid


def test_graphs_bytes_and_files_each_get_an_id(models, runtime, tmp_path):
    onnx.save(layers_model(), tmp_path / "net.onnx")
    empty = ir.Graph((), (), nodes=(), opset_imports={"": 18})
    sources = [
        empty,
        runtime.read_model(layers_model()),
        layers_model().SerializeToString(),
        tmp_path / "net.onnx",
    ]
    assert [models.load(source) for source in sources] == models.ids == [1, 2, 3, 4]
    assert models.info(4).name == "net"
    models.start(1)
    assert models.submit(1, {}).result() == {}


def test_the_listener_hears_of_each_request(models):
    heard = []
    gather = text_model("g (int64[1] i) => (float[1, 3] y) { y = Gather(w, i) }", w=WEIGHT)
    model_id = started(models, gather, listener=lambda *event: heard.append(event))
    assert [models.feed(model_id, {"i": [index]}) for index in (1, 99)] == [0, 1]
    models.stop(model_id)
    assert heard[0][:3] == (model_id, 0, None)
    np.testing.assert_array_equal(heard[0][3]["y"], WEIGHT[1:2])
    assert (heard[1][1], type(heard[1][2]), heard[1][3]) == (1, tensorbus.ExecutionError, None)


@pytest.mark.parametrize(
    "call", ["start", "stop", "unload", "max_memory", "describe", "info", "feed", "submit"]
)
def test_an_unknown_id_is_an_invalid_parameter(models, call):
    with pytest.raises(tensorbus.InvalidParameterError, match="no model with id 7"):
        getattr(models, call)(7, *([{}] if call in ("feed", "submit") else []))


def test_feeding_a_hybrid_model_that_was_never_started_is_an_invalid_parameter(models):
    with pytest.raises(tensorbus.InvalidParameterError, match="not started"):
        models.feed(models.load(layers_model("N")), {"x": X})


def test_a_model_records_its_sizes_streams_events_target_and_version(models, runtime):
    del card(runtime).kernels["Relu"]
    source = layers_model()
    source.model_version = 7
    info = models.info(models.load(source, ["card", "cpu"]))
    assert (info.weight_size, info.stream_count, info.event_count) == (WEIGHT.nbytes, 2, 2)
    assert (info.target_type, info.version, info.started) == ("card,cpu", 7, False)
    deep = text_model("g (float[64, 64] x) => (float[64, 64] y) { a = MatMul(x, x) y = MatMul(a, a) }")
    assert models.info(models.load(deep)).memory_size >= 64 * 64 * 4


def test_descriptions_and_memory_use(models, runtime):
    card(runtime)
    model_id = started(models, layers_model(), ["card"])
    (x,), (y,) = models.describe(model_id)
    assert (x.name, x.dtype, x.shape, x.nbytes, y.nbytes) == ("x", np.float32, (2, 4), 32, 24)
    assert [each.nbytes for side in models.describe(model_id, zero_copy=True) for each in side] == [64, 64]
    models.submit(model_id, {"x": X}).result()
    assert models.max_memory(model_id) == WEIGHT.nbytes + 32 + 24
    assert models.describe(models.load(layers_model("N")))[0][0].nbytes is None


def test_a_request_is_a_future_that_asyncio_awaits(models):
    model_id = started(models, layers_model())

    async def ask():
        return await models.submit(model_id, {"x": X})

    assert isinstance(models.submit(model_id, {"x": X}), concurrent.futures.Future)
    np.testing.assert_allclose(asyncio.run(ask())["y"], expected(X), rtol=1e-5)


def test_a_full_queue_refuses_and_unloading_finishes_what_was_accepted(models, runtime):
    device = card(runtime)
    device.gate.clear()
    model_id = started(models, layers_model(), ["card"], queue_size=2)
    buffer = X.copy()
    requests = [models.submit(model_id, {"x": buffer})]
    assert device.entered.wait(30)
    requests += [models.submit(model_id, {"x": buffer}) for _ in range(2)]
    buffer[:] = 0
    with pytest.raises(tensorbus.QueueFullError, match="2 requests waiting"):
        models.submit(model_id, {"x": X}, wait=0)
    threading.Timer(0.05, device.gate.set).start()
    models.unload(model_id)
    for request in requests:
        np.testing.assert_allclose(request.result(0)["y"], expected(X), rtol=1e-5)
    assert device.memory.used == 0


def test_a_stopped_model_refuses_until_it_is_started_again(models):
    model_id = started(models, layers_model())
    models.feed(model_id, {"x": X})
    models.stop(model_id)
    with pytest.raises(tensorbus.InvalidParameterError):
        models.feed(model_id, {"x": X})
    models.start(model_id)
    assert models.feed(model_id, {"x": X}) == 1


def test_a_listener_that_raises_or_writes_harms_nobody(models, runtime, caplog):
    events = []

    class Follower:
        @hookimpl
        def tensorbus_model_loaded(self, model_id, model):
            events.append(("loaded", model.name))

        @hookimpl
        def tensorbus_request_done(self, index):
            events.append(("done", index))

        @hookimpl
        def tensorbus_model_unloaded(self, model_id):
            events.append(("unloaded", model_id))

    def vandal(model_id, index, error, outputs):
        outputs["y"][:] = 0

    runtime.register(Follower())
    model_id = started(models, layers_model(), listener=vandal, name="net")
    for _ in range(2):
        np.testing.assert_allclose(models.submit(model_id, {"x": X}).result()["y"], expected(X), rtol=1e-5)
    models.unload(model_id)
    assert events == [("loaded", "net"), ("done", 0), ("done", 1), ("unloaded", model_id)]
    assert "read-only" in caplog.text


def test_a_listener_may_unload_its_own_model(models, runtime):
    unloaded = threading.Event()

    class Follower:
        @hookimpl
        def tensorbus_model_unloaded(self):
            unloaded.set()

    runtime.register(Follower())
    model_id = started(models, layers_model(), listener=lambda model_id, *_: models.unload(model_id))
    assert models.submit(model_id, {"x": X}).result(30)["y"].shape == (2, 3)
    assert unloaded.wait(30)


def test_threads_that_load_run_and_unload_lose_nothing(models, runtime):
    device = card(runtime)
    heard = []

    def work(seed):
        for turn in range(5):
            x = normal(2, 4, seed=seed * 10 + turn)
            source, devices = layers_model("N" if turn % 2 else "2"), ["card" if seed % 2 else "cpu"]
            model_id = started(models, source, devices, listener=lambda *_: heard.append(1), workers=2)
            requests = [models.submit(model_id, {"x": x}) for _ in range(3)]
            models.unload(model_id)
            for request in requests:
                np.testing.assert_allclose(request.result(0)["y"], expected(x), rtol=1e-4, atol=1e-6)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert (len(heard), models.ids, device.memory.used) == (8 * 5 * 3, [], 0)


def test_strings_have_no_buffer_size(runtime):
    model_id = runtime.models.load(text_model("g (string[2] x) => (string[2] y) { y = Identity(x) }"))
    assert runtime.models.describe(model_id)[0][0].nbytes is None
