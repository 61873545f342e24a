"""What a real driver needs: launches that return early, a plan's resources, limits, views and a layout."""

import numpy as np
import pytest

import tensorbus
from tensorbus import DeviceError, FallbackWarning, InvalidParameterError
from tensorbus.plugin import Buffer, NumpyDevice, NumpyTask, Plan, Refusal, SimulatedMemory, Task
from tensorbus.testing import inject_fault
from tests.core.executor.drivers import Queued, runtime_with
from tests.core.executor.models import DIGITS, ONES, TIE, X, accumulator, assert_layers, layers, where
from tests.helpers import assert_outputs_match, normal, onnxruntime_outputs, text_model

BOTH = ["queued", "cpu"]
BYTES = np.dtype(np.uint8)
NEG = text_model("g (float[N] x) => (float[N] y) { y = Neg(x) }")

RESHAPING = """g (float[N, 4] x) => (float[N, 4] y, float[M] flat, float[N, 1, 4] same, int64[N, 2] best) {
    a = Tanh(x)  b = Neg(a)  s = Shape(b)  long = Reshape(b, all)  c = Exp(long)  d = Reshape(c, s)
    e = Add(d, a)  y = Mul(e, b)  flat = Reshape(y, all)  same = Unsqueeze(x, one)  top, best = TopK(e, two)
}"""
LOOP = """g (float[2] x) => (float[2] y) {
    y = Loop(trips, "", x) <body = body (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
        d = Identity(c)  n = Neg(v)  w = Add(n, x)
    }>
}"""
DECIDED = """g (float[4] x) => (float[K] y) {
    top = ReduceMax<keepdims = 0>(x)  end = Abs(top)  r = Range(zero, end, step)  y = Neg(r)
}"""
MODELS = {
    "layers": (layers(), X),
    "digits": (DIGITS / "digits.onnx", {"pixels": np.load(DIGITS / "samples.npy")[:5]}),
    "reshaping": (text_model(RESHAPING, all=[-1], one=[1], two=[2]), X),
    "empty": (text_model("g (float[N] x) => (float[N] y) { a = Neg(x) y = Exp(a) }"), {"x": normal(0)}),
    "loop": (text_model(LOOP, trips=101), ONES),
    "decided": (text_model(DECIDED, zero=np.float32(0), step=np.float32(0.1)), {"x": normal(4)}),
}


@pytest.mark.parametrize("ops", [None, ["MatMul", "Neg", "Add", "Abs"]], ids=["alone", "shared"])
@pytest.mark.parametrize("name", MODELS)
def test_work_that_outlasts_its_launch_gives_the_right_answer(name, ops):
    device, (source, inputs) = Queued(ops, alignment=256), MODELS[name]
    with runtime_with(device).compile(source, BOTH) as model:
        assert "queued" in where(model).values()
        for _ in range(2):
            assert_outputs_match(model.run(inputs), onnxruntime_outputs(source, inputs))
            assert device.jobs.empty()
        assert all(region.offset % 256 == 0 for regions in model.memory_maps.values() for region in regions)
    assert device.waits and not device.memory.used


def test_a_loop_runs_ahead_of_the_device_but_not_far():
    device = Queued()
    runtime_with(device).compile(MODELS["loop"][0], "queued").run(ONES)
    assert 1 < device.deepest < 20


def test_memory_that_unfinished_launches_hold_is_waited_for():
    device = Queued(alignment=64, capacity=5 * 64)
    assert runtime_with(device).compile(MODELS["loop"][0], "queued").run(ONES)["y"].tolist() == [0, 0]


def test_state_is_committed_only_after_its_work_has_ended(mocker):
    device = Queued()
    model = runtime_with(device).compile(accumulator(), "queued", state=TIE)
    assert [model.run(ONES)["y"][0] for _ in range(2)] == [-1, -2]
    failing = mocker.patch.object(device, "submit", return_value=lambda: 1 / 0)
    with pytest.raises(DeviceError, match=r"queued failed at 'add'.*ZeroDivisionError"):
        model.run(ONES)
    mocker.stop(failing)
    assert model.run(ONES)["y"][0] == -3


@pytest.mark.parametrize("effect", ["fail", "lose"])
def test_a_failed_request_frees_nothing_under_unfinished_work(effect):
    device = Queued()
    model = runtime_with(device).compile(MODELS["loop"][0], "queued")
    with inject_fault(model, "queued", effect=effect, nth=4), pytest.raises(DeviceError, match="injected"):
        model.run(ONES)
    assert device.waits == 3 and device.jobs.empty()
    assert model.run(ONES)["y"].tolist() == [0, 0]


def test_dumps_and_traces_see_finished_work(tmp_path):
    model = runtime_with(Queued()).compile(layers(), "queued", dump=tmp_path, profile=tmp_path / "trace.json")
    assert_layers(model.run(X))
    [first], [squashed] = (tmp_path.rglob(f"{name}.npy") for name in ("first", "squash"))
    np.testing.assert_allclose(np.load(squashed), np.tanh(np.load(first)), rtol=1e-6)
    assert np.load(first).any()


def test_the_layout_reuses_bytes_and_stores_no_alias():
    chain = " ".join(f"t{i + 1} = {'Neg' if i % 2 else 'Exp'}(t{i})" for i in range(8))
    text = f"g (float[4, 16] t0) => (float[64] y) {{ {chain} y = Reshape(t8, all) }}"
    model = runtime_with(Queued(alignment=256)).compile(text_model(text, all=[-1]), "queued")
    assert model.memory["queued"].workspace == 2 * 256


class Binder(NumpyDevice):
    """Calls `on_bind(binding, session)` for each new shape."""

    name, kernels = "binder", {"Neg": None}

    def __init__(self, on_bind, capacity=None):
        self.memory, self.on_bind, self.log = SimulatedMemory(capacity), on_bind, []

    def compile(self, subgraph, session):
        device = self

        class Binding(NumpyTask):
            def bind(self, binding):
                device.on_bind(binding, session)
                return super().bind(binding)

            def close(self):
                device.log.append("task")

        return Binding(subgraph, session, self.kernels)


def run_sizes(model, sizes):
    for size in sizes:
        np.testing.assert_array_equal(model.run({"x": np.ones(size, np.float32)})["y"], [-1] * size)


def test_a_plans_resources_go_with_it_and_before_its_task():
    def on_bind(binding, session):
        binding.allocate(BYTES, (1000,))
        binding.on_close(lambda: device.log.append("plan"))

    device = Binder(on_bind)
    with runtime_with(device).compile(NEG, "binder") as model:
        run_sizes(model, range(200))
        assert device.memory.used == 64 * 1000 and device.log == ["plan"] * (200 - 64)
    assert device.log == ["plan"] * 200 + ["task"] and not device.memory.used


def test_what_the_session_allocates_in_bind_stays_with_the_task():
    device = Binder(lambda binding, session: session.allocate(BYTES, (1000,)))
    model = runtime_with(device).compile(NEG, "binder")
    run_sizes(model, range(100))
    assert device.memory.used == 100 * 1000


def test_the_plans_of_other_shapes_make_room():
    device = Binder(lambda binding, session: binding.upload(np.zeros(1000, BYTES)), capacity=3500)
    run_sizes(runtime_with(device).compile(NEG, "binder"), [*range(1, 10)] * 2)


def test_a_refused_plan_keeps_nothing():
    def on_bind(binding, session):
        binding.allocate(BYTES, (1000,))
        raise Refusal("no")

    device = Binder(on_bind)
    model = runtime_with(device).compile(NEG, ["binder", "cpu"])
    with pytest.warns(FallbackWarning):
        run_sizes(model, [3])
    assert not device.memory.used


@pytest.mark.parametrize("source", [NEG, text_model("g (float[2] x) => (float[2] y) { y = Neg(x) }")])
def test_a_crash_in_bind_is_tried_again_ever_more_seldom(source):
    tries = []

    def on_bind(binding, session):
        tries.append(None)
        if len(tries) <= 5:
            raise RuntimeError("busy")

    with pytest.warns(FallbackWarning, match="busy"):
        model = runtime_with(Binder(on_bind)).compile(source, ["binder", "cpu"])
        run_sizes(model, [2] * 20)
    assert len(tries) == 5 and model.memory["binder"].copied_in == 0
    run_sizes(model, [2] * 40)
    assert len(tries) == 6 and model.memory["binder"].copied_in > 0
    assert set(where(model).values()) == {"binder"}


def test_a_refusal_in_bind_is_final():
    tries = []

    def on_bind(binding, session):
        tries.append(None)
        raise Refusal("never")

    with pytest.warns(FallbackWarning):
        run_sizes(runtime_with(Binder(on_bind)).compile(NEG, ["binder", "cpu"]), [2] * 20)
    assert len(tries) == 1


def test_allocations_are_whole_units_and_never_empty(mocker):
    device = Queued(alignment=256)
    sizes = mocker.spy(device.memory, "allocate")
    run_sizes(runtime_with(device).compile(NEG, "queued"), [0, 1, 65])
    assert [call.args[0] for call in sizes.call_args_list] == [256, 256, 256, 256, 512, 512]


def test_a_shape_beyond_the_largest_allocation_runs_elsewhere():
    device = Queued(largest_allocation=400)
    model = runtime_with(device).compile(NEG, BOTH)
    with pytest.warns(FallbackWarning, match="'x' needs 404 bytes, and one allocation holds at most 400"):
        run_sizes(model, [101])
    assert not device.waits
    run_sizes(model, [100])
    assert device.waits == 1


def test_a_weight_beyond_the_largest_allocation_takes_only_its_node_elsewhere():
    source = text_model(
        "g (int64[2] i) => (float[2, 4] y) { [lookup] e = Gather(table, i) [negate] y = Neg(e) }",
        table=normal(100, 4),
    )
    with pytest.warns(FallbackWarning, match="1,600 bytes, and one allocation holds at most 400"):
        model = runtime_with(Queued(largest_allocation=400)).compile(source, BOTH)
    assert where(model) == {"lookup": "cpu", "negate": "queued"}


def test_a_view_with_an_offset_is_read_and_carried_as_state():
    class Slicing(Task, Plan):
        def bind(self, binding):
            return self

        def launch(self, inputs, launch):
            total = launch.read(inputs[0]) + launch.read(inputs[1])
            both = launch.write(np.concatenate([np.full(3, np.nan, "f"), -total, total]))
            views = [both.view(total.dtype, (2,), offset) for offset in (20, 12)]
            return [view.reshape((2,)) for view in views]

    device = Queued()
    device.compile = lambda subgraph, session: Slicing()
    model = runtime_with(device).compile(accumulator(), "queued", state=TIE)
    assert [model.run(ONES)["y"].tolist() for _ in range(3)] == [[-1, -1], [-2, -2], [-3, -3]]
    assert model.state["total"].tolist() == [3, 3] and device.memory.used == 28


@pytest.mark.parametrize(("shape", "offset"), [((2,), 12), ((1,), -4), ((-1,), 0)])
def test_a_view_lies_within_its_buffer(shape, offset):
    with pytest.raises(InvalidParameterError, match="does not lie within"):
        Buffer(1, np.dtype("f4"), (4,)).view(np.dtype("f4"), shape, offset)


def test_a_host_device_that_defers_is_waited_for_at_once():
    class Late(Task, Plan):
        def bind(self, binding):
            return self

        def launch(self, inputs, launch):
            result = launch.allocate(inputs[0].dtype, inputs[0].shape)
            result[...] = np.nan
            launch.defer(lambda: np.negative(inputs[0], out=result))
            return [result]

    device = tensorbus.testing.MockDevice("npu", "Neg", host_memory=True)
    device.compile = lambda subgraph, session: Late()
    # `cpu` reads the result in mid-request, so a wait at the request's end would come too late.
    read_on = text_model("g (float[N] x) => (float[N] y) { n = Neg(x)  y = Floor(n) }")
    model = runtime_with(device).compile(read_on, ["npu", "cpu"])
    assert [record.device for record in model.placement] == ["npu", "cpu"]
    run_sizes(model, [3])


@pytest.mark.parametrize("reads_host_memory", [False, True])
def test_numpy_kernels_run_beside_simulated_memory(reads_host_memory):
    class Table(NumpyDevice):
        name, kernels, memory = "table", {"Mul": None}, SimulatedMemory()

    Table.reads_host_memory = reads_host_memory
    scale = text_model("g (float[2] x) => (float[2] y) <float[2] w = {2, -3}> { y = Mul(x, w) }")
    with tensorbus.Runtime() as runtime:
        runtime.register(Table())
        model = runtime.compile(scale, "table")
        assert model.run({"x": [1.0, 2.0]})["y"].tolist() == [2, -6]
        assert model.memory["table"].weights == 8
