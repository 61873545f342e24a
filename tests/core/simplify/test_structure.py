import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper

from tensorbus._frontends import builtin_front_ends, read_model
from tensorbus._graph import ModelGraph, origins
from tensorbus._ops import Operator, builtin_operators
from tensorbus._simplify import simplify
from tensorbus.errors import ModelError
from tests.core.simplify.checks import assert_runs_like_onnxruntime, op_types, simplified
from tests.helpers import normal, onnxruntime_outputs, text_model


def model_of(body, functions=""):
    imports = 'opset_import: ["": 18, "my": 1]'
    functions = functions.replace("def ", f'<domain: "my", {imports}>\n')
    return onnx.parser.parse_model(
        f"<ir_version: 10, {imports}> g (float[2,3] x) => (float[] y) {{ {body} }}\n{functions}"
    )


def test_nodes_are_sorted_and_named():
    model = model_of("y = Add(a, b) [Neg_2] b = Abs(a) a = Neg(x)")
    assert [node.name for node in simplified(model)] == ["Neg_2_", "Neg_2", "Add_0"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[p] a = Add(x, y) [q] y = Neg(a)", "cycle, through the nodes 'p', 'q'"),
        ("y = Add(x, ghost)", "'ghost', which nothing"),
        ("a = Neg(x)", "nothing.*'y'"),
        ("y = Constant()", "exactly one value"),
        ('y = Constant<value_int="one">()', "no value in its STRING attribute"),
        ("y = Add(x)", "takes 2 inputs, but has 1"),
        ("y, z = Neg(x)", "gives 1 output, but has 2"),
        ("y = Where(x, , x)", "lacks its input 'X'"),
        ("y = Cast(x)", "required attribute 'to'"),
        ("y = Softmax<axes=1>(x)", "Did you mean 'axis'"),
        ('y = Softmax<axis="last">(x)', "needs INT"),
        ("y = MatMul(x, x)", r"inconsistent.*MatMul.*\[2, 3\]"),
        ("a = Warp(x) b = my.Weft(a) y = Relu(b)", r"Warp \(opset 18\).*my.Weft \(opset 1\)"),
    ],
)
def test_broken_graphs(body, message):
    with pytest.raises(ModelError, match=message):
        simplified(model_of(body))


def test_an_undefined_value_in_a_graph_that_no_front_end_checked():
    graph = ModelGraph(ir.serde.deserialize_model(model_of("y = Add(x, ghost)")))
    with pytest.raises(ModelError, match="'ghost', which nothing defines"):
        simplify(graph, builtin_operators())


def test_nodes_that_differ_only_deep_in_a_list_of_tensors_are_not_merged():
    model = model_of("a = my.Shift(x) b = my.Shift(x) y = Sub(a, b)")
    for node, middle in zip(model.graph.node, (1.0, 2.0), strict=False):
        table = onnx.numpy_helper.from_array(np.pad([middle], 1000))
        node.attribute.append(helper.make_attribute("by", [table]))
    shift = Operator("my.Shift", lambda x, by: x, lambda x, by: x + by[0].numpy().mean())
    graph = simplify(read_model(model, builtin_front_ends()), {**builtin_operators(), shift.name: shift})
    assert op_types(graph) == ["Shift", "Shift", "Sub"]


FUNCTIONS = """
def Leak <slope: float = 0.25> (v, top) => (w) { l = LeakyRelu<alpha: float = @slope>(v) w = Clip(l, , top) }
def Twice <slope> (v) => (w) { a = my.Leak<slope: float = @slope>(v) w = my.Leak(a) }
"""


def test_functions_are_inlined():
    model = model_of("[first] a = my.Twice<slope=0.5>(x) [second] y = my.Twice<slope=2.0>(a)", FUNCTIONS)
    graph = simplified(model)
    leaks = [node for node in graph if node.op_type == "LeakyRelu"]
    assert [node.attributes["alpha"].value for node in leaks] == [0.5, 0.25, 2, 0.25]
    assert [origins(node) for node in leaks] == [("first",)] * 2 + [("second",)] * 2
    assert (graph[-1].name, graph[-1].outputs[0].name) == ("second", "y")
    assert_runs_like_onnxruntime(model, {"x": normal(2, 3)})


def calls(levels, body):
    functions = "".join(
        f"def F{n} (v) => (w) {{ {body.replace('F', f'my.F{n + 1}')} }}" for n in range(levels)
    )
    return model_of("y = my.F0(x)", functions + f"def F{levels} (v) => (w) {{ w = Neg(v) }}")


def test_limits():
    with pytest.raises(ModelError, match="calls itself"):
        simplified(
            model_of("y = my.A(x)", "def A (v) => (w) { w = my.B(v) } def B (v) => (w) { w = my.A(v) }")
        )
    with pytest.raises(ModelError, match="2,000,000 nodes"):
        simplified(calls(40, "a = F(v) w = F(a)"))
    with pytest.raises(ModelError, match="64 deep"):
        simplified(calls(500, "w = F(v)"))
    assert op_types(simplified(calls(60, "w = F(v)"))) == ["Neg"]


def test_a_long_chain_in_reverse_needs_no_recursion():
    model = text_model("g (float[2] v0) => (float[2] v3000) {}")
    model.graph.node.extend(helper.make_node("Sin", [f"v{n}"], [f"v{n + 1}"]) for n in reversed(range(3000)))
    assert len(simplified(model)) == 3000


@pytest.mark.parametrize("operator", ["Softsign", "LogSoftmax"])
def test_an_operator_without_a_definition_expands_into_its_function(operator):
    model = model_of(f"[mine] y = {operator}(x)")
    operators = {name: found for name, found in builtin_operators().items() if name != operator}
    graph = simplify(read_model(model, builtin_front_ends()), operators)
    assert operator not in op_types(graph)
    assert {origins(node) for node in graph} == {("mine",)}
    graph.inputs[0].type = graph.outputs[0].type = ir.TensorType(ir.DataType.FLOAT)
    expanded = ir.serde.serialize_model(ir.Model(graph, ir_version=11))
    feed = {"x": normal(2, 3)}
    np.testing.assert_allclose(
        onnxruntime_outputs(expanded, feed)["y"], onnxruntime_outputs(model, feed)["y"], 1e-5
    )


def test_an_operator_with_neither_keeps_the_version_of_its_file():
    operators = {name: found for name, found in builtin_operators().items() if name != "Hardmax"}
    model = text_model("g (float[2,3] x) => (float[] y) { y = Hardmax(x) }", 11)
    (node,) = simplify(read_model(model, builtin_front_ends()), operators)
    assert (node.op_type, node.version) == ("Hardmax", 11)


def test_the_source_is_left_alone():
    model = text_model(
        """g (float[2] x, bool c) => (float[2] y, float[2] m) {
        m = Identity(k) s = Sigmoid(x) a = Mul(x, s) unused = Neg(x)
        y = If(c) <then_branch = t () => (float[2] r) { r = Add(a, k) },
                   else_branch = e () => (float[2] q) { q = Constant<value=float[2] {1, 2}>() }> }""",
        k=normal(2),
    )
    source = read_model(model, builtin_front_ends())

    def state():
        uses = [
            len(value.uses())
            for node in source.model.graph.all_nodes()
            for value in (*node.inputs, *node.outputs)
        ]
        return str(source.model), uses

    before = state()
    first, second = (str(simplify(source, builtin_operators())) for _ in range(2))
    assert state() == before
    assert first == second
