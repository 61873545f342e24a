"""What is known at load survives the arithmetic that exporters do on shapes."""

import numpy as np
import pytest

from tensorbus._graph import format_shape, info
from tests.core.ops.nn.harness import interpret, simplified
from tests.helpers import assert_outputs_match, normal, onnxruntime_outputs, text_model

CONSTANTS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "three": [3],
    "minus": [-1],
    "scalar_one": 1,
    "scalar_zero": 0,
}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "lead = Slice(s, zero, two) t = Concat<axis=0>(lead, three, minus) y = Reshape(x, t)",
            "[N, T, 3, 4]",
        ),
        (
            "w = Gather(s, two) q = Div(w, three) t = Concat<axis=0>(minus, q) y = Reshape(x, t)",
            "[?, 4]",
        ),
        (
            "n = Gather(s, scalar_zero) u = Unsqueeze(n, zero) c = Cast<to=6>(u) d = Cast<to=7>(c) "
            "t = Concat<axis=0>(d, minus, two, three, two) y = Reshape(x, t)",
            "[N, T, 2, 3, 2]",
        ),
        ("n = Gather(s, scalar_one) y = Range(scalar_zero, n, scalar_one)", "[T]"),
        (
            "n = Gather(s, zero) t = Concat<axis=0>(n, minus, three) e = Equal(t, minus) "
            "w = Where(e, one, t) y = Expand(one, w)",
            "[N, 1, 3]",
        ),
        ("a, b = Split<num_outputs=2>(s) y = ConstantOfShape(a)", "[N, T]"),
        ("m = ArgMax<keepdims=1>(s) t = Concat<axis=0>(m, two) y = ConstantOfShape(t)", "[?, 2]"),
        # A difference may be -1, as it is in this run, and so proves nothing about Equal.
        (
            "a = Gather(s, zero) d = Sub(a, three) e = Equal(d, minus) w = Where(e, three, two) "
            "y = ConstantOfShape(w)",
            "[?]",
        ),
    ],
)
def test_known_dimensions_reach_the_output(body, expected):
    constants = {name: np.array(value, np.int64) for name, value in CONSTANTS.items()}
    model = text_model(f"g (float[N, T, 12] x) => (y) {{ s = Shape(x) {body} }}", **constants)
    assert format_shape(info(simplified(model).outputs[0]).shape) == expected
    feed = {"x": normal(2, 5, 12)}
    assert_outputs_match(interpret(model, feed), onnxruntime_outputs(model, feed))
