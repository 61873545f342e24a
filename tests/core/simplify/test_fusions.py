import numpy as np
import pytest

from tensorbus._graph import origins
from tests.core.simplify.checks import assert_runs_like_onnxruntime, op_types, simplified
from tests.helpers import normal, text_model

NUMBERS = {
    "zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "sixth": 1 / 6, "root2": 2**0.5,
    "over_root2": 0.5**0.5, "cubic": 0.044715, "slope": (2 / np.pi) ** 0.5, "quick": 1.702, "eps": 1e-3,
    "gamma": normal(8, seed=1), "beta": normal(8, seed=2), "row": normal(1, 1, 8, seed=3),
    "column": normal(8, 1, seed=4), "plane": normal(8, 8, seed=5), "deep_half": [[[[0.5]]]],
}  # fmt: skip
FEED = {"x": 3 * normal(2, 8, 8), "z": normal(2, 8, 8, seed=9)}


def model_of(body, outputs="y", element="float"):
    dtype = {"float": np.float32, "double": np.float64, "float16": np.float16}[element]
    declared = ", ".join(f"{element}[] {name}" for name in outputs.split())
    text = f"g ({element}[N,8,8] x, {element}[N,8,8] z) => ({declared}) {{ {body} }}"
    return text_model(text, 13, **{name: np.array(number, dtype) for name, number in NUMBERS.items()})


ERF = "a = Div(x, root2) e = Erf(a) p = Add(e, one) "
GELU = ERF + "m = Mul(x, p) y = Mul(m, half)"
TANH_END = " t = Tanh(u) p = Add(one, t) h = Mul(half, x) y = Mul(h, p)"
RELU6 = "a = Add(x, three) c = Clip(a, zero, six) "
STATISTICS = "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) q = Pow(d, two) "
STATISTICS += "v = ReduceMean<axes=[2]>(q) s = Add(v, eps) r = Sqrt(s) "
NORM = STATISTICS + "n = Div(d, r) g = Mul(n, gamma) y = Add(g, beta)"
RMS = "q = Mul(x, x) v = ReduceMean<axes=[-1]>(q) s = Add(eps, v) r = Sqrt(s) "
RMS += "i = Div(one, r) n = Mul(x, i) y = Mul(gamma, n)"

WHOLE = [
    ("Gelu", GELU),
    ("Gelu", ERF + "h = Mul(half, x) y = Mul(p, h)"),
    ("Gelu", ERF + "h = Div(p, two) y = Mul(x, h)"),
    ("Gelu", "a = Mul(over_root2, x) e = Erf(a) h = Mul(e, half) p = Add(half, h) y = Mul(x, p)"),
    ("Gelu", "c = Pow(x, three) k = Mul(c, cubic) s = Add(x, k) u = Mul(slope, s)" + TANH_END),
    ("Gelu", "q = Mul(x, x) c = Mul(x, q) k = Mul(cubic, c) s = Add(k, x) u = Mul(s, slope)" + TANH_END),
    ("Gelu", "k = Mul(cubic, x) q = Mul(k, x) s = Add(one, q) w = Mul(x, slope) u = Mul(w, s)" + TANH_END),
    ("Swish", "s = Sigmoid(x) y = Mul(s, x)"),
    ("Swish", "a = Mul(quick, x) s = Sigmoid(a) y = Mul(x, s)"),
    ("HardSwish", "s = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, s)"),
    ("HardSwish", RELU6 + "m = Mul(x, c) y = Div(m, six)"),
    ("HardSwish", RELU6 + "m = Mul(c, sixth) y = Mul(m, x)"),
    ("LayerNormalization", NORM),
    ("LayerNormalization", STATISTICS + "y = Div(d, r)"),
    ("LayerNormalization", STATISTICS + "n = Div(d, r) y = Add(row, n)"),
    ("LayerNormalization", NORM.replace("gamma", "quick")),
    ("LayerNormalization", NORM.replace("q = Pow(d, two)", "d2 = Sub(x, m) q = Mul(d2, d)")),
    (
        "LayerNormalization",
        NORM.replace("[-1]", "[1,2]").replace("[2]", "[-1,-2]").replace("gamma", "column"),
    ),
    (
        "LayerNormalization",
        STATISTICS
        + "i = Reciprocal(r) g = Mul(i, gamma) a = Mul(x, g) b = Mul(m, g) c = Sub(beta, b) y = Add(a, c)",
    ),
    ("RMSNormalization", RMS),
]


@pytest.mark.parametrize(("operator", "body"), WHOLE)
def test_fuses_into_one_node(operator, body):
    model = model_of(body)
    for index, node in enumerate(model.graph.node):
        node.name = f"user{index}"
    (node,) = simplified(model)
    assert node.op_type == operator
    assert sorted(origins(node)) == sorted(user.name for user in model.graph.node)
    assert_runs_like_onnxruntime(model, FEED)


NEAR_MISSES = [
    ("Gelu", GELU.replace("root2", "two"), "y"),
    ("Gelu", GELU.replace("Mul(x, p)", "Mul(z, p)"), "y"),
    ("Gelu", GELU.replace("Div(x, root2)", "Div(root2, x)"), "y"),
    ("Gelu", GELU.replace("half", "deep_half"), "y"),
    ("Gelu", GELU, "y e"),
    ("Gelu", GELU + " w = Neg(p)", "y w"),
    ("Swish", "s = Sigmoid(x) y = Mul(s, z)", "y"),
    ("Swish", "a = Mul(x, gamma) s = Sigmoid(a) y = Mul(s, x)", "y"),
    ("HardSwish", "s = HardSigmoid(x) y = Mul(x, s)", "y"),
    ("HardSwish", "a = Add(x, three) c = Clip(a, zero) m = Mul(x, c) y = Div(m, six)", "y"),
    ("LayerNormalization", NORM.replace("[-1]", "[1]").replace("[2]", "[1]"), "y"),
    ("LayerNormalization", NORM.replace("[-1]", "[1]"), "y"),
    ("LayerNormalization", NORM.replace("Sub(x, m)", "Sub(m, x)"), "y"),
    ("LayerNormalization", NORM.replace("Pow(d, two)", "Pow(d, six)"), "y"),
    ("LayerNormalization", NORM, "y m"),
    ("RMSNormalization", RMS, "y v"),
]


@pytest.mark.parametrize(("operator", "body", "outputs"), NEAR_MISSES)
def test_near_misses_stay_apart(operator, body, outputs):
    model = model_of(body, outputs)
    assert operator not in op_types(simplified(model))
    assert_runs_like_onnxruntime(model, FEED)


@pytest.mark.parametrize(
    ("body", "outputs", "rest"),
    [
        (NORM.replace("gamma", "column"), "y", ["Mul", "Add"]),
        (NORM.replace("gamma", "deep_half"), "y", ["Mul", "Add"]),
        (NORM.replace("beta", "plane"), "y", ["Add"]),
        (NORM.replace("beta", "z"), "y", ["Add"]),
        (NORM, "y g", ["Add"]),
    ],
)
def test_what_is_no_scale_or_bias_stays_outside(body, outputs, rest):
    model = model_of(body, outputs)
    assert op_types(simplified(model)) == ["LayerNormalization", *rest]
    assert_runs_like_onnxruntime(model, FEED)


def test_a_mean_that_drops_its_axis_broadcasts_otherwise():
    model = model_of(NORM.replace("axes=[-1]", "axes=[-1], keepdims=0"))
    assert "LayerNormalization" not in op_types(simplified(model, shapes={"x": [8, 8, 8]}))


def test_a_value_that_a_branch_reads_is_not_fused_away():
    model = text_model("""g (float[4] x, bool c) => (float[4] y, float[4] w) {
        s = Sigmoid(x) y = Mul(x, s)
        w = If(c) <then_branch = a () => (float[4] t) { t = Neg(s) },
                   else_branch = b () => (float[4] e) { u = Sigmoid(y) e = Mul(u, y) }> }""")
    graph = simplified(model)
    assert op_types(graph) == ["Sigmoid", "Mul", "If"]
    assert op_types(graph[-1].attributes["else_branch"].value) == ["Swish"]


def test_precision_is_never_lowered():
    assert op_types(simplified(model_of(GELU, element="float16"))) == ["Gelu"]
    assert "LayerNormalization" not in op_types(simplified(model_of(NORM, element="double")))
    assert "Swish" not in op_types(
        simplified(model_of("a = Mul(quick, x) s = Sigmoid(a) y = Mul(x, s)", element="double"))
    )


def test_fusions_in_a_row():
    model = model_of("s = Sigmoid(x) a = Mul(x, s) t = Sigmoid(a) y = Mul(a, t)", "y a")
    assert op_types(simplified(model)) == ["Swish", "Swish"]
    assert_runs_like_onnxruntime(model, FEED)
