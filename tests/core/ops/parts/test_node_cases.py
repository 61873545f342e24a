"""ONNX's own cases of each operator that has parts, on a device with the basic operators alone."""

import onnx
import pytest
from onnx import numpy_helper

from tensorbus._ops.parts import RECIPES
from tests.backend.suite import as_arrays, assert_similar, known_failures, node_cases
from tests.core.ops.parts.devices import BASICS, Few, load

pytestmark = pytest.mark.thorough

# Indices and types that the recipes leave alone, and logarithms of 1e-8 that float32 rounds to zero.
LEFT_OUT = ("with_argmax", "bool", "sequence", "identity_opt", "small_log_probability")
ALSO_NEEDED = {"ReduceLogSum": "Log", "LpPool": "Pow", "GlobalLpPool": "Pow"}


def cases_of(op):
    cases = [case for case in node_cases() if [node.op_type for node in case.model.graph.node] == [op]]
    left_out = (*LEFT_OUT, *known_failures("always"))
    return [case for case in cases if not any(word in case.name for word in left_out)]


def with_constant_sizes(case):
    """The model with its axes and sizes as constants, and its other inputs."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs = dict(
        zip([each.name for each in model.graph.input], as_arrays(case.data_sets[0][0]), strict=True)
    )
    for value in list(model.graph.input)[1:]:
        if value.name in ("axes", "split", "new_shape"):
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(value.name), value.name))
            model.graph.input.remove(value)
    return model, inputs


@pytest.mark.parametrize("op", sorted(set(RECIPES) - {*BASICS.split(), "Pow"}))
def test_the_parts_give_what_onnx_expects(op):
    cases = cases_of(op)
    assert cases
    for case in cases:
        model, inputs = with_constant_sizes(case)
        with load(model, Few(f"{BASICS} {ALSO_NEEDED.get(op, '')}")) as loaded:
            assert_similar(case, list(loaded.run(inputs).values()), as_arrays(case.data_sets[0][1]))
