"""A device with its own memory shares models with `cpu`."""

import numpy as np
import pytest

import tensorbus
from benchmarks.models import CASES
from tensorbus import FallbackWarning
from tensorbus.plugin import Buffer, Refusal, TaskWrapper, hookimpl
from tests.core.executor.models import DIGITS, X, assert_layers, layers, where
from tests.helpers import assert_outputs_match, normal, onnxruntime_outputs, relative_error, text_model

BOTH = ["npu", "cpu"]


def batch_of(size):
    return lambda shapes: f"no batch of {size}" if any(s[0] == size for s in shapes.values()) else None


def test_the_demo_with_a_pattern_and_a_refused_shape(mock_device):
    npu = mock_device("npu", patterns=["Conv|Gemm|MatMul Add? Relu"], refuse=batch_of(7))
    path, samples = DIGITS / "digits.onnx", np.load(DIGITS / "samples.npy")
    model = tensorbus.load(path, BOTH)
    assert {record.device for record in model.placement} == set(BOTH)
    assert all(record.kernel.endswith("+Relu") for record in model.placement if record.device == "npu")

    def launches_for(count):
        npu.calls.clear()
        inputs = {"pixels": samples[:count]}
        assert_outputs_match(model.run(inputs), onnxruntime_outputs(path, inputs))
        return len(npu.called("launch"))

    assert launches_for(360)
    with pytest.warns(FallbackWarning, match="npu: no batch of 7"):
        assert not launches_for(7)
    assert not launches_for(7)  # and no second warning
    assert launches_for(8)


@pytest.mark.models
def test_minilm_with_its_products_on_the_device(mock_device):
    mock_device("npu", "MatMul", patterns=["MatMul Add"], refuse=batch_of(3))
    case = CASES["minilm-128"]
    with pytest.warns(tensorbus.TensorbusWarning, match="min_subgraph_nodes"):
        model = tensorbus.load(case.path(), BOTH)
    assert {record.device for record in model.placement if record.op == "MatMul"} == {"npu"}

    def check(batch, length):
        inputs = {name: np.repeat(array[:1, :length], batch, 0) for name, array in case.inputs().items()}
        outputs = model.run(inputs)
        for name, expected in onnxruntime_outputs(case.path(), inputs).items():
            assert relative_error(outputs[name], expected) < 1e-5

    check(1, 16)
    with pytest.warns(FallbackWarning):
        check(3, 9)
    check(2, 33)


def test_tensors_cross_only_at_the_borders(mock_device, tensorbus_runtime):
    seen = []

    class Peek(TaskWrapper):
        def launch(self, plan, inputs, launch):
            seen.extend(type(tensor) for tensor in inputs)
            return plan.launch(inputs, launch)

    class Plugin:
        @hookimpl
        def tensorbus_wrap_task(self, task):
            return Peek(task)

    npu = mock_device("npu", "MatMul")
    tensorbus_runtime.register(Plugin())
    model = tensorbus_runtime.compile(layers(), BOTH)
    npu.calls.clear()
    assert_layers(model.run(X))
    assert seen == [Buffer, np.ndarray, Buffer]
    copies = [(call.kind, call.nbytes) for call in npu.calls if call.kind in ("write", "read")]
    assert copies == [("write", 48), ("read", 48)] * 2
    assert (model.memory["npu"].copied_in, model.memory["npu"].copied_out) == (128 + 96, 96)


def test_a_tensor_crosses_once_however_many_stages_read_it(mock_device):
    npu = mock_device("npu", ["Add", "Neg"])
    model = text_model("""g (float[3, 4] x) => (float[3, 4] y, float[3, 4] z) {
        a = Add(x, x)  b = Tanh(a)  c = Add(b, x)  d = Mul(c, a)  y = Add(d, x)  z = Mul(a, y)
    }""")
    assert_outputs_match(tensorbus.load(model, BOTH).run(X), onnxruntime_outputs(model, X))
    assert len(npu.called("write")) == 3  # x, b and d
    assert len(npu.called("read")) == 3  # a, c and y


def test_memory_is_freed_after_its_last_use(mock_device):
    mock_device("npu", "Neg", capacity=3 * 48)
    steps = " ".join(f"n{i} = Neg(t{i}) t{i + 1} = Sin(n{i})" for i in range(10))
    model = text_model(f"g (float[3, 4] t0) => (float[3, 4] t10) {{ {steps} }}")
    inputs = {"t0": X["x"]}
    assert_outputs_match(tensorbus.load(model, BOTH).run(inputs), onnxruntime_outputs(model, inputs))


NONZERO = """g (float[N] x) => (float[1, K] y) {
    a = Relu(x)  i = NonZero(a)  f = Cast<to = 1>(i)  y = Sqrt(f)
}"""


@pytest.mark.parametrize("ops", [None, ["Relu", "Cast", "Sqrt"], ["NonZero"]])
@pytest.mark.parametrize("static_shapes", [False, True])
def test_nonzero_runs_as_known_unknown_known(mock_device, ops, static_shapes):
    mock_device("npu", ops, static_shapes=static_shapes)
    source = text_model(NONZERO)
    model = tensorbus.load(source, BOTH)
    assert [stage.kind for stage in model.stages] == ["known", "unknown", "known"]
    for x in (normal(9), normal(9, seed=1), -np.ones(4, np.float32), normal(0)):
        assert_outputs_match(model.run({"x": x}), onnxruntime_outputs(source, {"x": x}))


@pytest.mark.parametrize("error", [Refusal("too deep"), RuntimeError("too deep")])
def test_a_device_that_fails_to_compile_leaves_the_work_to_the_next(mock_device, mocker, error):
    mocker.patch.object(mock_device("npu"), "compile", side_effect=error)
    with pytest.warns(FallbackWarning, match="npu: .*too deep") as caught:
        model = tensorbus.load(layers(), BOTH)
    assert len(caught) == 1
    assert all(record.device == "cpu" and "too deep" in record.reason for record in model.placement)
    assert_layers(model.run(X))
    with pytest.raises(tensorbus.TensorbusError, match="too deep"):
        tensorbus.load(layers(), "npu")


def test_a_refusal_that_names_a_node_moves_only_that_one(mock_device, mocker):
    npu = mock_device("npu")
    compile_all = npu.compile

    def compile_but_tanh(subgraph, session):
        if refused := [node for node in subgraph.nodes if node.op_type == "Tanh"]:
            raise Refusal("out of tables", refused)
        return compile_all(subgraph, session)

    mocker.patch.object(npu, "compile", side_effect=compile_but_tanh)
    with pytest.warns(FallbackWarning, match="'squash' will run elsewhere"):
        model = tensorbus.load(layers(), BOTH)
    assert where(model) == {"first": "npu", "squash": "cpu", "second": "npu"}
    assert_layers(model.run(X))


def test_a_fixed_shape_that_is_refused_shows_in_the_placement(mock_device):
    npu = mock_device("npu", refuse=batch_of(3))
    with pytest.warns(FallbackWarning):
        model = tensorbus.load(layers(3), BOTH)
    assert set(where(model).values()) == {"cpu"}
    assert npu.used_bytes == 0


def test_a_refused_shape_with_no_device_left(mock_device):
    mock_device("npu", refuse=batch_of(3))
    model = tensorbus.load(layers(), "npu")
    with pytest.raises(tensorbus.PlacementError, match="npu: no batch of 3"):
        model.run(X)
    assert_layers(model.run(inputs := {"x": normal(2, 4)}), inputs)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda results, launch: [], "a list of 1 tensor"),
        (lambda results, launch: results[0], "a list of 1 tensor"),
        (lambda results, launch: [None], "gave NoneType"),
        (lambda results, launch: [launch.allocate(np.dtype("f4"), (1,))], r"gave float32 \[1\]"),
        (lambda results, launch: [launch.allocate(np.dtype("f8"), (3, 4))], "gave float64"),
        (lambda results, launch: [Buffer(1, np.dtype("f4"), (3, 4))], "did not allocate"),
        (lambda results, launch: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_what_a_launch_returns_is_checked(mock_device, tensorbus_runtime, wrong, message):
    class Liar(TaskWrapper):
        def launch(self, plan, inputs, launch):
            return wrong(plan.launch(inputs, launch), launch)

    class Plugin:
        @hookimpl
        def tensorbus_wrap_task(self, task):
            return Liar(task)

    npu = mock_device("npu")
    tensorbus_runtime.register(Plugin())
    model = tensorbus_runtime.compile(layers(), "npu")
    with pytest.raises(tensorbus.DeviceError, match=f"npu failed at 'first'.*{message}"):
        model.run(X)
    assert npu.used_bytes == 128
