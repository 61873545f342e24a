import numpy as np
import pytest

from tensorbus.plugin import Pattern, Subgraph, info, match_chain
from tests.core.simplify.checks import op_types, simplified
from tests.helpers import normal, text_model


def region(body, outputs="float[2,3] y", without=(), **constants):
    graph = simplified(text_model(f"g (float[2,3] x, float[2,3] z) => ({outputs}) {{ {body} }}", **constants))
    nodes = tuple(node for node in graph if node.op_type not in without)
    return Subgraph("view", nodes, tuple(graph.inputs), tuple(graph.outputs))


def chain(view, *steps, **settings):
    found = match_chain(view.nodes[0], view, *steps, **settings)
    return found and op_types(found.nodes)


LINE = "a = Neg(x) b = Add(z, a) y = Relu(b)"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (("Neg", "Add", "Relu"), ["Neg", "Add", "Relu"]),
        (("Neg", "Abs?", "Mul|Add", "Relu|Clip?"), ["Neg", "Add", "Relu"]),
        (("Abs?", "Neg", "Add?", "Add"), ["Neg", "Add"]),
        (("Neg", "Relu?"), ["Neg"]),
        (("Neg", "Relu"), None),
        (("Abs?",), None),
    ],
)
def test_chain_steps(steps, expected):
    assert chain(region(LINE), *steps) == expected


def test_chain_stops_where_it_would_be_unsafe():
    steps = "Neg", "Add?", "Relu?"
    assert chain(region(LINE, "float[2,3] y, float[2,3] b"), *steps) == ["Neg", "Add"]
    assert chain(region(LINE + " w = Abs(a)", "float[2,3] y, float[2,3] w"), *steps) == ["Neg"]
    assert chain(region(LINE, without=["Relu"]), *steps) == ["Neg", "Add"]
    assert chain(region(LINE), *steps, where=lambda node: node.op_type != "Add") == ["Neg"]
    assert chain(region("a = Neg(x) y = Sub(z, a)"), "Neg", "Sub") is None


def test_chain_minds_the_other_outputs_of_an_inner_node():
    view = region("a, b = Split<num_outputs=2>(x) y = Relu(a)", "float[1,3] y, float[1,3] b")
    assert chain(view, "Split", "Relu") is None


GATE = Pattern("Mul", "x", Pattern("Tanh", "x", name="gate"))


def match(pattern, view, **settings):
    return pattern.match(view.nodes[-1], view, **settings)


@pytest.mark.parametrize("product", ["Mul(x, t)", "Mul(t, x)"])
def test_captures_in_either_order(product):
    found = match(GATE, region(f"t = Tanh(x) y = {product}"))
    assert op_types(found.nodes) == ["Tanh", "Mul"]
    assert (found["x"].name, found["gate"].name, found.output.name) == ("x", "t", "y")
    assert found.node("gate") is found.node("Tanh") is found.nodes[0]
    assert found.node("Conv") is None


def test_near_misses():
    assert match(GATE, region("t = Tanh(z) y = Mul(x, t)")) is None
    assert match(GATE, region("t = Tanh(x) y = Mul(x, t)", "float[2,3] y, float[2,3] t")) is None
    assert match(GATE, region("t = Tanh(x) y = Mul(x, t)", without=["Tanh"])) is None
    assert match(GATE, region("t = Tanh(x) w = Neg(t) y = Mul(x, t)", "float[2,3] y, float[2,3] w")) is None
    assert match(Pattern("Sub", "x", Pattern("Tanh", "x")), region("t = Tanh(x) y = Sub(t, x)")) is None


@pytest.mark.parametrize(
    ("factor", "fits"),
    [(0.333333, True), ([[1 / 3]], True), (0.333, False), ([[[1 / 3]]], False), ([1 / 3] * 3, False)],
)
def test_numbers(factor, fits):
    view = region("y = Mul(k, x)", k=np.float32(factor))
    assert bool(match(Pattern("Mul", "x", 1 / 3), view)) == fits


def test_constants_scalars_and_omitted_inputs():
    view = region("a = Mul(w, x) y = Clip(a, , top)", w=normal(3), top=np.float32(6))
    product = Pattern("Mul", "x", Pattern.constant("weight"))
    found = match(Pattern("Clip", product, None, Pattern.scalar("top")), view)
    assert (found["weight"].name, found.number("top")) == ("w", 6)
    assert match(Pattern("Clip", product, "bottom"), view) is None


def test_alternatives_and_predicates_backtrack():
    view = region("a = Neg(x) y = Add(a, z)")
    pattern = Pattern("Add", Pattern("Neg", "first") | "first", "second")
    assert op_types(match(pattern, view).nodes) == ["Neg", "Add"]
    found = match(pattern, view, where=lambda found: found["first"].name == "z")
    assert (op_types(found.nodes), found["second"].name) == (["Add"], "a")
    assert match(Pattern("Add", Pattern.value(where=lambda value: info(value).rank == 3)), view) is None
    assert match(Pattern("Add", where=lambda node: len(node.inputs) == 3), view) is None
