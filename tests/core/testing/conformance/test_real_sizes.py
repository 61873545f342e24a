"""A device that is right on small tensors and wrong on large ones fails, and one that refuses them passes."""

import numpy as np
import onnx
import pytest

from tensorbus.plugin import Refusal, SimulatedMemory, TaskWrapper, info
from tensorbus.testing import check_device
from tensorbus.testing.conformance import _kit
from tensorbus.testing.conformance._comparison import ExpectedOutputs
from tensorbus.testing.conformance.cases._real_sizes import REAL_SIZES, real_size_cases
from tests.core.testing.conformance.devices import Sound
from tests.helpers import onnxruntime_outputs

pytestmark = pytest.mark.thorough


@pytest.fixture(autouse=True)
def few_patterns(monkeypatch):
    monkeypatch.setattr(_kit, "PATTERNS", [])


def short_softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True) * np.float32(x.shape[axis] <= 4096)


def shallow_product(a, b):
    return a[..., :4095] @ (b[:4095] if b.ndim == 1 else b[..., :4095, :])


def few_groups(x):
    result = np.maximum(x, 0, out=np.empty_like(x))
    result.flat[65_535:] = 0
    return result


def short_indices(data, indices, axis):
    return np.take(data, (indices % max(data.shape[axis], 1)).astype(np.uint16), axis)


def device_with(operator, kernel, base=Sound):
    return type("Device", (base,), {"table": lambda self: {operator: kernel}, "dtypes": ("float32", "int64")})


def check(device, failures=None):
    return check_device(device, depth="quick", operators=list(device().kernels), failures=failures)


@pytest.mark.parametrize(
    ("operator", "kernel", "size"),
    [
        ("Softmax", short_softmax, "a row of 50,000"),
        ("MatMul", shallow_product, "a product 4,096 deep"),
        ("Relu", few_groups, "70,007 elements"),
        ("Gather", short_indices, "a table of 70,001 rows"),
    ],
)
def test_a_wrong_answer_names_the_size_and_is_saved(operator, kernel, size, tmp_path):
    (failure,) = check(device_with(operator, kernel), tmp_path).failures
    assert (failure.check, failure.fault) == ("real sizes", "wrong result")
    assert failure.message.startswith(f"with {size}: output ")
    assert onnxruntime_outputs(failure.file, dict(np.load(failure.file.with_suffix(".npz"))))


class RefusesEarly(Sound):
    def supports(self, node, session):
        return 50_000 not in info(node.inputs[0]).shape and super().supports(node, session)


class RefusesInBind(Sound):
    def compile(self, subgraph, session):
        task = TaskWrapper(super().compile(subgraph, session))

        def bind(binding):
            if 50_000 in binding.shape(subgraph.inputs[0]):
                raise Refusal("the row is too long")
            return task.task.bind(binding)

        task.bind = bind
        return task


@pytest.mark.parametrize("base", [RefusesEarly, RefusesInBind])
def test_a_device_that_refuses_the_size_passes(base):
    report = check(device_with("Softmax", short_softmax, base))
    assert report.passed, report
    assert report.checks["real sizes"].passed == 1  # the many short rows


def test_a_device_that_is_too_small_passes():
    class Small(Sound):
        def __init__(self):
            self.kernels, self.memory = {"MatMul": None}, SimulatedMemory(1 << 20)

    report = check(Small)
    assert report.passed, report
    assert report.checks["real sizes"].passed == 1  # the deep product


def test_float32_sums_in_the_worst_order_pass():
    def one_by_one(x, axis):
        powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
        return powers / np.cumsum(powers, axis).take([-1], axis) if x.size else x.copy()

    report = check(device_with("Softmax", one_by_one))
    assert report.passed, report
    assert report.checks["real sizes"].passed == 2


def test_every_listed_size_gives_a_valid_case_that_zeros_would_fail():
    operators = {name for size in REAL_SIZES for name in size.operators.split()}
    cases = [case for _, case in real_size_cases(operators, [], level=1, seed=0)]
    fixed = [case for case in cases if not case.name.endswith("_dynamic")]
    assert len(fixed) == sum(len(size.operators.split()) for size in REAL_SIZES) < len(cases)
    for case in cases:
        onnx.checker.check_model(case.model, full_check=True)
    for case in fixed:
        outputs = onnxruntime_outputs(case.model, case.feeds[0])
        expected = ExpectedOutputs(list(outputs), list(outputs.values()), Sound().tolerance(None))
        assert expected.mismatch([np.zeros_like(array) for array in outputs.values()]), case.name
