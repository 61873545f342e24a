import numpy as np
import onnx
import onnx_ir as ir
import pytest

from tensorbus._graph import attributes, constant, info, is_mapped, origins
from tests.core.simplify.checks import assert_runs_like_onnxruntime, op_types, simplified
from tests.helpers import normal, text_model


def test_shape_arithmetic_folds_as_far_as_it_is_known():
    model = text_model(
        """g (float[N,3,4] x) => (float[] y, int64[] area) {
        s = Shape(x) h = Gather(s, one) w = Gather(s, two) area = Mul(h, w)
        s2 = Shape(x) n = Gather(s2, zero) target = Concat<axis=0>(n, area) y = Reshape(x, target) }""",
        zero=[0],
        one=[1],
        two=[2],
    )
    graph = simplified(model)
    assert op_types(graph) == ["Shape", "Gather", "Concat", "Reshape"]
    assert constant(graph.outputs[1]).tolist() == [12]
    assert info(graph.outputs[0]).shape == (info(graph.inputs[0]).shape[0], 12)
    assert op_types(simplified(model, shapes={"x": [5, 3, 4]})) == ["Reshape"]
    assert_runs_like_onnxruntime(model, {"x": normal(5, 3, 4)})


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        (
            "a = RandomUniform<shape=[2]>() b = RandomUniform<shape=[2]>() y = Sub(a, b)",
            ["RandomUniform"] * 2 + ["Sub"],
        ),
        ("q = QuantizeLinear(c, k) y = DequantizeLinear(q, k)", ["QuantizeLinear", "DequantizeLinear"]),
        (
            "a = DequantizeLinear(u, k) b = DequantizeLinear(u, k) y = Add(a, b)",
            ["DequantizeLinear"] * 2 + ["Add"],
        ),
        ("y = Expand(k, big)", ["Expand"]),
        ("y = ConstantOfShape(big)", ["ConstantOfShape"]),
        ("y = Tile(c, big)", ["Tile"]),
        ("y = Range(k, far, k)", ["Range"]),
        ("h = Cast<to=10>(x) y = Cast<to=1>(h)", ["Cast", "Cast"]),
        ("y = Gather(c, big)", ["Gather"]),
        ("y = Slice(x, last, before, first, last)", ["Slice"]),
        ("y = Transpose(x)", ["Transpose"]),
    ],
)
def test_what_is_left_for_the_run(body, kept):
    constants = {
        "k": np.float32(0.5),
        "far": np.float32(1e6),
        "c": normal(2, 2),
        "u": np.uint8([1]),
        "big": [900, 900],
    }
    model = text_model(
        f"g (float[2,2] x) => (float[] y) {{ {body} }}", last=[-1], before=[-9], first=[0], **constants
    )
    assert op_types(simplified(model)) == kept


def test_no_ops_go():
    model = text_model(
        """g (float[N,4] x) => (float[N,4] y) {
        a = Identity(x) b = Dropout(a) c = Cast<to=1>(b) s = Shape(c) d = Reshape(c, s)
        e = Transpose<perm=[0,1]>(d) f = Relu(e) y = Identity(f) }"""
    )
    assert op_types(simplified(model)) == ["Relu"]


def test_outputs_keep_their_own_names():
    model = text_model(
        """g (float[2] x) => (float[2] x, float[2] a, float[2] b, float[2] c, float[2] k, float[2] m) {
        a = Identity(x) b = Relu(x) c = Relu(x) m = Identity(k) }""",
        k=normal(2),
    )
    assert sorted(op_types(simplified(model))) == ["Identity", "Identity", "Relu"]
    assert_runs_like_onnxruntime(model, {"x": normal(2)})


def test_repeats_merge_and_keep_their_origins():
    model = text_model(
        """g (float[2] x) => (float[2] y) {
        [a] a = Mul(x, k) [b] b = Mul(x, same) [c] c = Mul(x, other) [sum] y = Sum(a, b, c) }""",
        k=np.float32(0),
        same=np.float32(0),
        other=np.float32(-0.0),
    )
    assert [origins(node) for node in simplified(model)] == [("a", "b"), ("c",), ("sum",)]


def test_each_spelling_of_a_constant():
    model = text_model("""g () => (int64 a, float[2] b, string[1] c) {
        a = Constant<value_int=3>() b = Constant<value_floats=[1.0, 2.0]>()
        c = Constant<value_strings=["é"]>() }""")
    assert [constant(value).tolist() for value in simplified(model).outputs] == [3, [1, 2], ["é"]]


def test_old_forms_become_canonical():
    model = text_model(
        "g (float[2,3,4] x) => (float[] y) { [mine] s = Softmax(x) [leak] y = LeakyRelu(s) }", 11
    )
    *_, last, leak = simplified(model)
    assert (last.name, last.outputs[0].name, origins(last)) == ("mine", "s", ("mine",))
    assert attributes(leak) == {"alpha": pytest.approx(0.01)}
    assert_runs_like_onnxruntime(model, {"x": normal(2, 3, 4)})


def weight_after(tmp_path, body, stored):
    text = f"g (float[N,M] x) => (float[] y) {{ {body} y = MatMul(x, v) }}"
    model = text_model(text, w=stored, start=[0], end=[100], wide=[100, -1], k=np.float32(0.5))
    onnx.save(model, tmp_path / "model.onnx")
    (product,) = simplified(tmp_path / "model.onnx")
    return product.inputs[1]


def test_views_of_a_mapped_weight_stay_mapped(tmp_path):
    stored = normal(400, 300)
    weight = weight_after(
        tmp_path, "r = Reshape(w, wide) t = Transpose(r) v = Slice(t, start, end, start)", stored
    )
    np.testing.assert_array_equal(constant(weight), stored.reshape(100, -1).T[:100])
    assert is_mapped(constant(weight))


@pytest.mark.parametrize(
    ("body", "dtype", "expected"),
    [
        ("v = Cast<to=1>(w)", np.float16, lambda w: w),
        ("c = Cast<to=1>(w) t = Transpose(c) v = Slice(t, start, end)", np.float16, lambda w: w.T[:100]),
        ("c = Cast<to=1>(w) v = Mul(c, k)", np.int8, lambda w: w / 2),
        ("t = Transpose(w) v = Reshape(t, wide)", np.float32, lambda w: w.T.reshape(100, -1)),
    ],
)
def test_copies_of_a_mapped_weight_are_not_kept(tmp_path, body, dtype, expected):
    stored = (9 * normal(400, 300)).astype(dtype)
    weight = weight_after(tmp_path, body, stored)
    assert isinstance(weight.const_value, ir.LazyTensor)
    assert not np.shares_memory(constant(weight), constant(weight))
    np.testing.assert_array_equal(constant(weight), expected(stored.astype(np.float32)), strict=True)
