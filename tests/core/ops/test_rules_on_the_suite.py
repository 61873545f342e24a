"""Each shape rule describes its kernel's results on ONNX's node cases, however little the model declares."""

import onnx
import pytest

from tensorbus._ops import builtin_operators
from tests.backend.suite import as_arrays, assert_similar, known_failures, node_cases, op_name
from tests.core.ops.nn.harness import interpret

pytestmark = pytest.mark.thorough


def is_one_defined_node(model):
    [first, *others] = model.graph.node
    tensors = all(value.type.HasField("tensor_type") for value in (*model.graph.input, *model.graph.output))
    return not others and tensors and op_name(first) in builtin_operators()


def forgetting(model, knowledge):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for value in copy.graph.input:
        if knowledge == "unranked":
            value.type.tensor_type.ClearField("shape")
        for dim in value.type.tensor_type.shape.dim if knowledge == "dynamic" else ():
            dim.Clear()
    return copy


@pytest.mark.parametrize("knowledge", ["static", "dynamic", "unranked"])
def test_rules_describe_what_kernels_give(knowledge):
    failing = known_failures("always") | known_failures("by chance")
    cases = [case for case in node_cases() if is_one_defined_node(case.model) and case.name not in failing]
    assert len(cases) > 1300
    faults = {}
    for case in cases:
        inputs, expected = map(as_arrays, case.data_sets[0])
        feed = dict(zip([value.name for value in case.model.graph.input], inputs, strict=True))
        try:
            assert_similar(case, list(interpret(forgetting(case.model, knowledge), feed).values()), expected)
        except Exception as error:
            faults[case.name] = repr(error)
    assert faults == {}
