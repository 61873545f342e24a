import numpy as np
import pytest

import tensorbus
from benchmarks.models import CASES
from tests.core.manager.samples import card, counter_model
from tests.helpers import normal, onnxruntime_outputs

TIE = {"total": "next"}
ONES = {"x": np.ones((1, 2), np.float32)}


def test_each_stream_has_its_own_state_which_can_be_read_set_and_reset():
    model = tensorbus.load(counter_model(), state=TIE)
    assert ([spec.name for spec in model.inputs], [spec.name for spec in model.outputs]) == (
        ["x"],
        ["before"],
    )
    stream = model.new_state()
    assert [model.run(ONES)["before"][0, 0] for _ in range(3)] == [0, 1, 2]
    assert model.run(ONES, state=stream)["before"][0, 0] == 0
    stream["total"][:] = 99
    assert stream["total"].tolist() == [[1, 1]]
    stream["total"] = [[5, 6]]
    assert model.run(ONES, state=stream)["before"].tolist() == [[5, 6]]
    stream.reset()
    assert model.run({"x": normal(3, 2)}, state=stream)["before"].tolist() == [[0, 0]] * 3
    assert model.state["total"].tolist() == [[3, 3]]


def test_state_stays_on_its_device_and_is_freed_with_its_stream(runtime):
    memory = card(runtime).memory
    model = runtime.compile(counter_model(), ["card"], state=TIE)
    stream = model.new_state()
    for _ in range(10):
        model.run(ONES, state=stream)
    use = model.memory["card"]
    assert (use.copied_in, use.copied_out, memory.used) == (11 * 8, 10 * 8, 8)
    assert stream["total"].tolist() == [[10, 10]]
    stream.reset()
    assert memory.used == 0


def test_a_failed_run_leaves_the_state_as_it_was():
    model = tensorbus.load(counter_model(), state=TIE)
    model.run({"x": np.ones((2, 2), np.float32)})
    with pytest.raises(tensorbus.ShapeError):
        model.run({"x": np.ones((3, 2), np.float32)})
    assert model.state["total"].tolist() == [[1, 1], [1, 1]]


def test_a_streams_requests_keep_their_order_across_workers(models):
    model_id = models.load(counter_model(), state=TIE, workers=4)
    models.start(model_id)
    streams = [models[model_id].new_state() for _ in range(2)]
    requests = [models.submit(model_id, ONES, state=streams[index % 2]) for index in range(60)]
    assert [request.result()["before"][0, 0] for request in requests] == [index // 2 for index in range(60)]


def test_mistakes_are_named():
    with pytest.raises(tensorbus.ConfigError, match=r"no output 'nxet'\. Did you mean 'next'"):
        tensorbus.load(counter_model(), state={"total": "nxet"})
    model, other = (tensorbus.load(counter_model(), state=TIE) for _ in range(2))
    with pytest.raises(tensorbus.InvalidParameterError, match="new_state"):
        model.run(ONES, state=other.new_state())
    with pytest.raises(tensorbus.InputError, match=r"state 'total': expected float32 \[N, 2\]"):
        model.state["total"] = [1, 2, 3]
    with pytest.raises(tensorbus.InvalidParameterError, match="Did you mean 'total'"):
        model.state["totl"]


@pytest.mark.models
def test_silero_streams_as_with_its_state_fed_back_by_hand():
    path, inputs = CASES["silero"].path(), CASES["silero"].inputs()
    model = tensorbus.load(path, state={"state": "stateN"})
    for seed in range(5):
        inputs["input"] = normal(1, 576, seed=seed) * 0.1
        wanted = onnxruntime_outputs(path, inputs)
        inputs["state"] = wanted["stateN"]
        got = model.run({"input": inputs["input"], "sr": 16000})
        np.testing.assert_allclose(got["output"], wanted["output"], rtol=1e-3)
    np.testing.assert_allclose(model.state["state"], inputs["state"], atol=1e-4)
