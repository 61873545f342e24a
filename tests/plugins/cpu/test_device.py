"""Tiers, options and errors of the `cpu` device."""

import subprocess
import sys

import numpy as np
import pytest

import tensorbus
from tensorbus._ops import builtin_operators
from tensorbus.errors import ConfigError, ExecutionError, PlacementError
from tensorbus.plugin import Operator, TaskWrapper, hookimpl
from tensorbus_cpu._jit import target
from tests.helpers import assert_outputs_match, onnxruntime_outputs
from tests.plugins.cpu.graphs import GRAPHS, graph, x

MIXED = graph(
    "a = Conv(x, w) b = Atan(a) t = Transpose(b) c = CumSum(t, axis) d = Exp(c) y = Add(d, t) y2 = Trilu(a)",
    *x((1, 3, 4, 5), (2, 3, 2, 2)),
    w=(9, 3, 1, 1),
    axis=np.array(1),
)


def tiers(model):
    return {record.op: record.kernel for record in model.placement}


def test_numpy_nodes_run_between_native_ones():
    with tensorbus.load(MIXED.model()) as model:
        for feed in MIXED.feeds:
            assert_outputs_match(model.run(feed), onnxruntime_outputs(MIXED.model(), feed))
        assert len(model.stages) == 1
        assert {op for op, tier in tiers(model).items() if tier != "jit"} == {"Atan", "CumSum", "Trilu"}


def test_jit_can_be_switched_off():
    with tensorbus.load(MIXED.model(), options={"cpu": {"jit": False}}) as model:
        assert_outputs_match(model.run(MIXED.feeds[0]), onnxruntime_outputs(MIXED.model(), MIXED.feeds[0]))
        assert set(tiers(model).values()) == {"numpy"}


def test_reference_tier_is_named_and_can_be_switched_off(monkeypatch):
    others = {name: found for name, found in builtin_operators().items() if name != "ai.onnx.ml.Binarizer"}
    monkeypatch.setattr("tensorbus._registry.builtin_operators", lambda: others)
    proto = graph("y = ai.onnx.ml.Binarizer(x)", {"x": (2, 3)}).model()
    proto.opset_import.add(domain="ai.onnx.ml", version=1)
    feed = {"x": np.float32([[1, -1, 0], [2, 3, -4]])}
    with tensorbus.load(proto) as model:
        np.testing.assert_array_equal(model.run(feed)["y"], feed["x"] > 0)
        assert list(tiers(model).values()) == ["reference"]
    with pytest.raises(PlacementError, match="`reference` is off"):
        tensorbus.load(proto, options={"cpu": {"reference": False}})


def test_isa_above_the_hosts_is_an_error(monkeypatch):
    portable = target.host_targets()["portable"]
    monkeypatch.setattr(target, "host_targets", lambda: {"portable": portable})
    with pytest.raises(ConfigError, match="cannot run avx512"):
        tensorbus.load(MIXED.model(), options={"cpu": {"isa": "avx512"}})


@pytest.mark.parametrize("index", [6, -7, 2**62, -(2**63)])
def test_index_out_of_range_is_reported(index, guarded):
    case = GRAPHS["gather"]
    with tensorbus.load(case.model()) as model:
        with pytest.raises(ExecutionError, match=f"index {index} is out of bounds"):
            model.run({**case.feeds[0], "i": np.array([[0, 1, 2], [3, index, 0]])})
        assert_outputs_match(model.run(case.feeds[0]), onnxruntime_outputs(case.model(), case.feeds[0]))


def test_integer_division_never_traps():
    least = np.array([-(2**31), 7], np.int32)
    by_constant = graph("y = Div(x, d)", {"x": least}, types={"y": "i4"}, d=np.array(-1, np.int32))
    assert tensorbus.load(by_constant.model()).run({"x": least})["y"].tolist() == [-(2**31), -7]
    by_input = graph("y = Div(x, d)", {"x": least, "d": least}, types={"y": "i4"})
    with pytest.raises(ExecutionError, match="division by zero"):
        tensorbus.load(by_input.model()).run({"x": least, "d": np.zeros(2, np.int32)})


def test_outputs_share_no_memory():
    case = graph("y = Relu(x) y2 = Flatten(y) y3 = Flatten(x) y4 = Transpose(y)", {"x": (2, 3, 4)})
    with tensorbus.load(case.model()) as model:
        outputs = model.run(case.feeds[0])
    assert_outputs_match(outputs, onnxruntime_outputs(case.model(), case.feeds[0]))
    arrays = [case.feeds[0]["x"], *outputs.values()]
    assert not any(np.shares_memory(a, b) for index, a in enumerate(arrays) for b in arrays[:index])


def test_a_run_leaves_denormals_on_for_its_caller():
    tensorbus.load(MIXED.model()).run(MIXED.feeds[0])
    assert (np.float32(1e-38) / np.float32(100)).view(np.uint32) != 0


def test_listing_devices_does_not_import_llvm():
    script = "import sys, tensorbus; tensorbus.Runtime().device('cpu'); sys.exit('llvmlite' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_timed_launch_records_each_step_and_gives_the_same_answer():
    recorded = []

    class TimedLaunch:
        timed = True

        def __init__(self, launch):
            self.launch = launch

        def __getattr__(self, name):
            return getattr(self.launch, name)

        def record(self, step, start, end):
            recorded.append(step.label)

    class Timing(TaskWrapper):
        def launch(self, plan, inputs, launch):
            return plan.launch(inputs, TimedLaunch(launch))

    class Plugin:
        @hookimpl
        def tensorbus_wrap_task(self, task):
            return Timing(task)

    with tensorbus.Runtime() as runtime:
        runtime.register(Plugin())
        outputs = runtime.compile(MIXED.model()).run(MIXED.feeds[0])
    assert_outputs_match(outputs, onnxruntime_outputs(MIXED.model(), MIXED.feeds[0]))
    assert recorded == ["Conv", "Atan", "CumSum", "Exp+Add", "Trilu", "reorder"]


def test_custom_operator_replaces_the_native_one_of_its_name():
    class Plugin:
        @hookimpl
        def tensorbus_operators(self):
            return [Operator("Relu", lambda x: x, lambda x: x + 100)]

    case = graph("a = Neg(x) b = Relu(a) y = Neg(b)", {"x": (5,)})
    with tensorbus.Runtime() as runtime:
        runtime.register(Plugin())
        model = runtime.compile(case.model())
        np.testing.assert_allclose(model.run(case.feeds[0])["y"], case.feeds[0]["x"] - 100)
        assert [record.kernel for record in model.placement] == ["jit", "numpy", "jit"]
