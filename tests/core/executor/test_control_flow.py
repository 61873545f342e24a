"""If, Loop and Scan beside ONNX Runtime, with their bodies on each kind of device."""

import numpy as np
import pytest

import tensorbus
from tests.helpers import assert_outputs_match, normal, onnxruntime_outputs, text_model

IF = """g (float[N, 4] x, bool c, int64 n) => (float[N, 4] y, float[?] z) {
    a = Tanh(x)
    s = Shape(x)
    y, picked = If(c) <
        then_branch = yes () => (float[N, 4] t, float[?] u) { t = MatMul(a, w)  u = Reshape(a, flat) },
        else_branch = no () => (float[N, 4] e, float[?] f) {
            e = Expand(one, s)  f = ReduceSum<keepdims = 0>(x, zeros)
        }>
    z = Neg(picked)
}"""
RANKS = """g (float[N, 4] x, bool c, int64 n) => (float[] y) {
    v = If(c) <then_branch = yes () => (float[] t) { t = Reshape(x, flat) },
               else_branch = no () => (float[] e) { e = Identity(x) }>
    a = Neg(v)
    y = Add(a, one)
}"""
LOOP = """g (float[N, 4] x, bool c, int64 n) => (float[N, 4] y, float[?, N, 4] all) {
    a = Tanh(x)
    y, all = Loop(n, c, x) <body = body (int64 i, bool go, float[N, 4] v)
            => (bool more, float[N, 4] next, float[N, 4] row) {
        p = MatMul(v, w)  q = Tanh(p)  next = Add(q, a)
        f = Cast<to = 1>(i)  row = Mul(v, f)
        more = Less(i, three)
    }>
}"""
GROWING = """g (float[N, 4] x, bool c, int64 n) => (float[?, 4] y, float[N, 4] b, float[N, 4] kept) {
    a = Neg(x)
    y, b, kept = Loop(n, "", x, a, x) <
        body = body (int64 i, bool go, float[?, 4] v, float[N, 4] p, float[N, 4] q)
            => (bool more, float[?, 4] next, float[N, 4] p2, float[N, 4] q2) {
        next = Concat<axis = 0>(v, a)  p2 = Identity(q)  q2 = Identity(p)  more = Identity(go)
    }>
}"""
NESTED = """g (float[N, 4] x, bool c, int64 n) => (float[N, 4] y) {
    a = Tanh(x)
    s = Shape(a)
    y = Loop(n, "", x) <body = body (int64 i, bool go, float[N, 4] v) => (bool more, float[N, 4] next) {
        more = Identity(go)
        early = Less(i, three)
        both = And(early, c)
        next = If(both) <
            then_branch = yes () => (float[N, 4] t) { t = Add(v, a) },
            else_branch = no () => (float[N, 4] e) {
                r = Relu(v)  at = NonZero(r)  count = Size(at)  f = Cast<to = 1>(count)
                wide = Expand(f, s)  e = Add(x, wide)
            }>
    }>
}"""
SCAN = """g (float[N, 4] x, bool c, int64 n) => (float[N] y, float[N, 4] back, float[4] sums) {
    first = ReduceSum<keepdims = 0>(x, ones)
    a = Tanh(first)
    y, back, sums = Scan(first, x, x) <num_scan_inputs = 2,
            scan_input_axes = [1, -1], scan_input_directions = [0, 1],
            scan_output_axes = [1, 0], scan_output_directions = [1, 0],
            body = body (float[N] h, float[N] p, float[N] q) => (float[N] next, float[N] row, float sum) {
        m = Mul(h, p)  t = Tanh(m)  next = Add(t, a)  row = Sub(next, q)  sum = ReduceSum<keepdims = 0>(row)
    }>
}"""
CONSTANTS = {"w": normal(4, 4), "one": np.float32(1), "three": 3, "flat": [-1], "zeros": [0], "ones": [1]}
DEVICES = {
    "all": {},
    "some": {"ops": ["Add", "MatMul", "Neg", "Less", "Identity"]},
    "static": {"static_shapes": True},
    "host memory": {"host_memory": True},
}


@pytest.mark.parametrize("kind", [None, *DEVICES])
@pytest.mark.parametrize("name", ["IF", "RANKS", "LOOP", "GROWING", "NESTED", "SCAN"])
def test_control_flow_agrees_with_onnxruntime(mock_device, name, kind):
    source = text_model(globals()[name], **CONSTANTS)
    npu = mock_device("npu", **DEVICES.get(kind, {}))
    model = tensorbus.load(source, ["npu", "cpu"] if kind else "cpu")
    loaded = npu.used_bytes
    for rows, condition, trips in [(3, True, 2), (2, False, 1), (1, True, 6), (3, True, 0)]:
        if name == "LOOP" and not (condition and trips):
            continue  # the shape of an empty scan output is left open by the specification
        inputs = {"x": normal(rows, 4, seed=trips), "c": np.array(condition), "n": np.array(trips)}
        assert_outputs_match(model.run(inputs), onnxruntime_outputs(source, inputs))
    if kind == "all" and name != "RANKS":
        assert {record.device for record in model.placement} == {"npu"}
        assert npu.used_bytes == loaded


@pytest.mark.parametrize(("condition", "trips"), [(False, 5), (True, 0), (True, -1)])
def test_a_loop_of_no_trips(condition, trips):
    x = normal(3, 4)
    outputs = tensorbus.load(text_model(LOOP, **CONSTANTS)).run({"x": x, "c": condition, "n": trips})
    np.testing.assert_array_equal(outputs["y"], x)
    assert len(outputs["all"]) == 0 and outputs["all"].dtype == np.float32


def test_a_long_loop_stays_on_the_device_in_bounded_memory(mock_device):
    npu = mock_device("npu", capacity=64)
    model = text_model("""g (float[2] x, int64 n) => (float[2] y) {
        y = Loop(n, "", x) <body = body (int64 i, bool go, float[2] v) => (bool more, float[2] next) {
            next = Add(v, x)  more = Identity(go)
        }>
    }""")
    assert tensorbus.load(model, "npu").run({"x": [1.0, 2.0], "n": 100})["y"].tolist() == [101, 202]
    assert (len(npu.called("write")), len(npu.called("read"))) == (2, 1)  # x is both carried and captured


def test_a_condition_must_be_one_element():
    model = tensorbus.load(text_model(IF.replace("bool c", "bool[K] c"), **CONSTANTS))
    with pytest.raises(tensorbus.ExecutionError, match=r"one element as its condition, not \[2\]"):
        model.run({"x": normal(1, 4), "c": [True, False], "n": 0})


@pytest.mark.parametrize(
    ("row", "declared", "shape"),
    [
        ("Neg(v)", "float[3]", (0, 3)),
        ("Neg(x)", "float[k]", (0, 3)),
        ("Concat<axis = 0>(v, x)", "float[6]", (0, 6)),
    ],
)
def test_a_loop_of_no_trips_gives_the_width_that_a_trip_would(row, declared, shape):
    model = text_model(f"""g (float[W] x, int64 n) => (float[W] last, float[T, K] all) {{
        last, all = Loop(n, , x) <body = b (int64 i, bool c, float[W] v)
                => (bool d, float[W] w, {declared} row) {{
            d = Identity(c)  w = Add(v, v)  row = {row} }}> }}""")
    loaded, x = tensorbus.load(model), np.ones(3, np.float32)
    assert loaded.run({"x": x, "n": 0})["all"].shape == shape
    assert loaded.run({"x": x, "n": 2})["all"].shape == (2, *shape[1:])
