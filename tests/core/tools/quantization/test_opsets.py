"""A subgraph goes out under an opset that has all that it uses."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import tensorbus
from tensorbus._graph import Subgraph
from tensorbus._ops import builtin_operators
from tensorbus._simplify import simplify
from tests.helpers import text_model

_HEADS = "(float[1, 2, 4, 8] x) => (float[1, 2, 4, 8] y)"
_CAST = "(float[4] x) => (float16[4] y)"
CASES = {
    "nothing later": (25, 23, _CAST + "{ y = Cast<to = 10>(x) }", {}),
    "an operator": (24, 24, "(float[4] x) => (float[4] y) { y = Swish(x) }", {}),
    "an attribute": (24, 24, _CAST + '{ y = Cast<to = 10, round_mode = "down">(x) }', {}),
    "an idle attribute": (25, 23, _HEADS + "{ y = Attention<left_window_size = -1>(x, x, x) }", {}),
    "an attribute that is lowered": (25, 23, _HEADS + "{ y = Attention<left_window_size = 1>(x, x, x) }", {}),
    "a type": (
        25,
        25,
        "(float[4] x) => (float[4] y) { w = DequantizeLinear(q, s) y = Add(x, w) }",
        {"q": np.array([1, 0, -1, -2]).astype(ml_dtypes.int2), "s": np.float32(2)},
    ),
}


@pytest.mark.parametrize(("opset", "expected", "text", "constants"), CASES.values(), ids=CASES)
def test_it_is_the_first_that_has_everything(opset, expected, text, constants):
    with tensorbus.Runtime() as runtime:
        source = runtime.read_model(text_model(f"net {text}", opset, **constants))
    graph = simplify(source, builtin_operators())
    model = Subgraph("all", tuple(graph), tuple(graph.inputs), tuple(graph.outputs)).to_onnx()
    assert [each.version for each in model.opset_import] == [expected]
    onnx.checker.check_model(model, full_check=True)
