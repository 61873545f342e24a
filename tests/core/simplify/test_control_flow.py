import numpy as np
import pytest

from tensorbus._graph import Symbol, info
from tensorbus.errors import ModelError
from tests.core.simplify.checks import assert_runs_like_onnxruntime, op_types, simplified
from tests.helpers import normal, text_model

YES, NO = np.array(True), np.array(False)


def branches(then, otherwise):
    return text_model(f"""g (float[2,3] x, bool c) => (float[] y) {{
        y = If(c) <then_branch = a () => (float[] r) {{ {then} }},
                   else_branch = b () => (float[] r) {{ {otherwise} }}> }}""")


def shape_of(value):
    return [None if isinstance(dim, Symbol) else dim for dim in info(value).shape]


def test_branches_merge():
    model = branches("r = Identity(x)", "r = Concat<axis=0>(x, x)")
    assert shape_of(simplified(model).outputs[0]) == [None, 3]
    assert_runs_like_onnxruntime(model, *({"x": normal(2, 3), "c": c} for c in (YES, NO)))


def test_a_constant_condition_inlines_its_branch():
    (node,) = simplified(branches("r = Abs(x)", "[mine] r = Neg(x)"), constants={"c": False})
    assert (node.op_type, node.name) == ("Neg", "mine")


def test_a_branch_that_cannot_run_only_fails_once_it_is_certain():
    model = branches("r = MatMul(x, x)", "r = Neg(x)")
    assert str(info(simplified(model).outputs[0])) == "float32 [any shape]"
    with pytest.raises(ModelError, match="MatMul"):
        simplified(model, constants={"c": True})


def test_branches_must_agree_in_type():
    with pytest.raises(ModelError, match="two types"):
        simplified(branches("r = Cast<to=7>(x)", "r = Neg(x)"))


def loop(body):
    return text_model(f"""g (float[1,3] x, int64 n, bool c) => (float[] y, float[] z, int64[] sizes) {{
        y, z, sizes = Loop(n, c, x, x) <body = b (int64 i, bool go, float[] p, float[] q)
            => (bool more, float[] p2, float[] q2, int64 size) {{
                more = Identity(go) size = Size(q) {body} }}> }}""")


@pytest.mark.parametrize(
    ("body", "shapes", "size_folds"),
    [
        ("p2 = Add(p, x) q2 = Neg(q)", [[1, 3], [1, 3]], True),
        ("p2 = Concat<axis=0>(p, x) q2 = Neg(q)", [[None, 3], [1, 3]], True),
        ("p2 = Concat<axis=0>(p, x) q2 = Neg(p)", [[None, 3], [None, 3]], False),  # q grows an iteration late
    ],
)
def test_carried_shapes_hold_for_every_iteration(body, shapes, size_folds):
    model = loop(body)
    graph = simplified(model)
    assert [shape_of(value) for value in graph.outputs] == [*shapes, [None]]
    assert ("Size" not in op_types(graph[0].attributes["body"].value)) == size_folds
    assert_runs_like_onnxruntime(model, *({"x": normal(1, 3), "n": np.array(n), "c": YES} for n in (1, 4)))


def test_a_constant_start_is_not_folded_into_the_body():
    model = text_model(
        """g (int64 n) => (float y) { y = Loop(n, , one) <body = b (int64 i, bool go, float p)
            => (bool more, float q) { more = Identity(go) q = Add(p, p) }> }""",
        one=np.float32(1),
    )
    assert None not in simplified(model)[0].inputs
    assert_runs_like_onnxruntime(model, {"n": np.array(5)})


def test_nested_loops_that_grow_stay_cheap():
    depth = 24
    body = f"r{depth} = Concat<axis=0>(p{depth}, x)"
    for level in reversed(range(depth)):
        condition, inner = f"bool c{level}", level + 1
        header = f"b (int64 i{level}, {condition}, float[] p{inner}) => ({condition}, float[] r{inner})"
        body = f"r{level} = Loop(n, , x) <body = {header} {{ {body} }}>"
    graph = simplified(text_model(f"g (float[1] x, int64 n) => (float[] r0) {{ {body} }}"))
    assert shape_of(graph.outputs[0]) == [None]


SUM = "body = b (float[2] s, float[2] v) => (float[2] t, float[2] o) { t = Add(s, v) o = Neg(t) }"


def test_scan():
    model = text_model(f"""g (float[2] a, float[2,5] x) => (float[] y, float[] z) {{
        y, z = Scan(a, x) <num_scan_inputs=1, scan_input_axes=[-1], scan_output_axes=[-1], {SUM}> }}""")
    assert [shape_of(value) for value in simplified(model).outputs] == [[2], [2, 5]]
    assert_runs_like_onnxruntime(model, {"a": normal(2), "x": normal(2, 5)})


def test_scan_of_opset_8_has_a_batch_axis():
    text = f"""g (float[3,2] a, float[3,5,2] x) => (float[] y, float[] z) {{
        y, z = Scan("", a, x) <num_scan_inputs=1, directions=[1], {SUM}> }}"""
    assert_runs_like_onnxruntime(text_model(text, 8), {"a": normal(3, 2), "x": normal(3, 5, 2)})


def test_sequence_map_becomes_a_loop():
    model = text_model("""g (float[4,2] x, float[2] k) => (float[] y) {
        rows = SplitToSequence(x) outer = Neg(k)
        mapped = SequenceMap(rows, k) <body = b (float[1,2] row, float[2] extra) => (float[1,2] r) {
            s = Mul(row, extra) r = Add(s, outer) }>
        y = ConcatFromSequence<axis=0>(mapped) }""")
    assert "Loop" in op_types(simplified(model))
    assert_runs_like_onnxruntime(model, {"x": normal(4, 2), "k": normal(2)})


def test_a_body_must_fit_its_node():
    with pytest.raises(ModelError, match="needs 2 inputs and 3 outputs in its body"):
        simplified(
            text_model(
                "g (float[2] a, float[5,2] x) => (float[] y) "
                f"{{ y, z, w = Scan(a, x) <num_scan_inputs=1, {SUM}> }}"
            )
        )
