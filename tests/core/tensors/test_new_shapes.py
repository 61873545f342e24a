"""Binding by formulas against binding by rules, over random sequences of shapes."""

import contextlib
import gc
import itertools
import random

import numpy as np
import pytest

import tensorbus
from tensorbus._executor.shape_tracing import ShapeRule
from tensorbus.errors import ExecutionError, ShapeError, TensorbusError
from tensorbus_cpu._jit.template import TemplateMaker
from tests.core.tensors.oracle import hold_to_slow_bind
from tests.differential.graphs import case_for
from tests.helpers import normal, onnxruntime_outputs, text_model
from tests.plugins.cpu.graphs import GRAPHS

SIZES = [0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 33]


@pytest.fixture
def checked(monkeypatch):
    return hold_to_slow_bind(monkeypatch)


def random_feeds(feeds, rng, count):
    """Dimensions that change together in the given feeds mostly do so here too."""
    histories = {name: list(zip(*(feed[name].shape for feed in feeds), strict=True)) for name in feeds[0]}
    for _ in range(count):
        drawn, like = {}, rng.randrange(len(feeds))

        def size(history, drawn=drawn, like=like):
            if len(set(history)) == 1:
                return history[0]
            if history not in drawn or rng.random() < 0.05:
                drawn[history] = rng.choice([rng.choice(SIZES), history[like], history[like] + 2])
            return drawn[history]

        yield {name: np.resize(feeds[like][name], [*map(size, dims)]) for name, dims in histories.items()}


def play(proto, feeds, seed, count=10):
    """The oracle checks each bind, and that a shape is refused just if the rules refuse it."""
    with tensorbus.load(proto, options={"cpu": {"threads": 1 + seed % 2}}) as model:
        for feed in (*feeds, *random_feeds(feeds, random.Random(seed), count)):
            with contextlib.suppress(ShapeError, ExecutionError):
                model.run(feed)


def test_every_lowering(checked):
    for seed, graph in enumerate(GRAPHS.values()):
        if len(graph.feeds) > 1:
            play(graph.model(), graph.feeds, seed)
    assert checked["plans"] > 100 and checked["replayed"] > 50


def test_random_graphs(checked):
    for seed in range(30):
        case = case_for(seed)
        if len(case.feeds) > 1:
            play(case.model, case.feeds, seed, 6)
    assert checked["plans"] > 30 and checked["replayed"] > 10


SHAPE_ARITHMETIC = {
    "integers": """
        s = Shape(x) n = Gather(s, one) b = Gather(s, zero) h = Div(n, two) r = Sub(n, h) d = Sub(two, n)
        q = Div(d, two) k = Neg(q) pads = Concat<axis=0>(zero, k, zero, r) p = Pad(x, pads)
        c = Slice(p, h, n, one) t = Concat<axis=0>(b, one, minus) e = Equal(t, minus)
        w = Where(e, one, t) u = Unsqueeze(c, one) y = Expand(u, w)""",
    "floats": """
        s = Shape<start=1>(x) f = Cast<to=1>(s) g = Mul(f, ratio) c = Ceil(g) n = Cast<to=7>(c)
        p = Slice(x, zero, n, one) y = Mul(p, f)""",
    "wrapping": """
        s = Shape<start=1>(x) m = Mul(s, large) c = Cast<to=3>(m) f = Cast<to=1>(c) y = Add(x, f)""",
    "range": """
        s = Shape<start=1>(x) n = Squeeze(s) o = Squeeze(one) r = Range(o, n, o) i = Sub(r, one)
        y = Gather<axis=1>(x, i)""",
    "data as a shape": """
        s = Shape(x) e = ConstantOfShape<value=int64[1] {1}>(s) n = ReduceSum(e, one)
        m = ReduceMax<keepdims=0>(n)
        o = Squeeze(one) z = Squeeze(zero) r = Range(z, m, o) f = Cast<to=1>(r) y = Add(x, f)""",
}


def _model(body):
    numbers = {"zero": [0], "one": [1], "two": [2], "minus": [-1], "large": [20], "ratio": np.float32([0.7])}
    return text_model(f"g (float[B, N] x) => (y) {{ {body} }}", **numbers)


@pytest.mark.parametrize("name", SHAPE_ARITHMETIC)
def test_arithmetic_on_shapes_gives_onnx_runtimes_answers(name, checked):
    proto, rng = _model(SHAPE_ARITHMETIC[name]), random.Random(0)
    with tensorbus.load(proto) as model:
        for _ in range(25):
            feed = {"x": normal(rng.randint(1, 4), rng.choice(SIZES[1:]))}
            expected = onnxruntime_outputs(proto, feed, optimise=False)["y"]
            np.testing.assert_array_equal(model.run(feed)["y"], expected, strict=True)
    assert checked["replayed"] > 5


def _transformer():
    body = "".join(
        f"""s{n} = Shape<end=2>(x{n}) t{n} = Concat<axis=0>(s{n}, heads) m{n} = MatMul(x{n}, w)
        r{n} = Reshape(m{n}, t{n}) q{n} = Transpose<perm=[0, 2, 1, 3]>(r{n})
        k{n} = Transpose<perm=[0, 2, 3, 1]>(r{n})
        a{n} = MatMul(q{n}, k{n}) p{n} = Softmax(a{n}) v{n} = MatMul(p{n}, q{n})
        o{n} = Transpose<perm=[0, 2, 1, 3]>(v{n}) z{n} = Shape(x{n}) x{n + 1} = Reshape(o{n}, z{n}) """
        for n in range(2)
    )
    return text_model(f"g (float[B, N, 8] x0) => (x2) {{ {body} }}", w=normal(8, 8), heads=[2, 4])


def test_a_new_length_applies_no_rule_and_binds_no_step(monkeypatch):
    proto = _transformer()
    with tensorbus.load(proto) as model:
        for length in (20, 21):
            model.run({"x0": normal(2, length, 8)})
        monkeypatch.delattr(ShapeRule, "apply")
        monkeypatch.delattr(TemplateMaker, "_bind")
        for shape in [(2, 22, 8), (3, 40, 8), (5, 19, 8)]:
            feed = {"x0": normal(*shape)}
            np.testing.assert_allclose(
                model.run(feed)["x2"], onnxruntime_outputs(proto, feed)["x2"], atol=2e-3
            )


@pytest.mark.parametrize("body", [SHAPE_ARITHMETIC["floats"], 'y = Pad<mode="edge">(x, pads)'])
def test_memory_is_flat_over_any_number_of_shapes(body):
    """The edges of a Pad are tables of indices, which are made for each shape."""
    proto = _model(f"pads = Concat<axis=0>(zero, one, zero, two) {body}")
    lengths, counts = itertools.count(2), []
    with tensorbus.load(proto) as model:
        for _ in range(3):
            for length in itertools.islice(lengths, 200):
                model.run({"x": np.zeros((1, length), np.float32)})
            for _ in range(3):  # each collection stops tracking one more level of nested tuples
                gc.collect()
            counts.append(len(gc.get_objects()))
    assert counts[2] - counts[1] < 20, counts


def test_errors_after_formulas_name_the_actual_sizes():
    proto = text_model("g (float[N] x, float[M] z, int64[1] i) => (y) { s = Add(x, z) y = Gather(s, i) }")
    with tensorbus.load(proto) as model:
        for n in (5, 6, 7):
            assert model.run({"x": np.ones(n, "f"), "z": np.ones(n, "f"), "i": [4]})["y"] == [2]
        with pytest.raises(ExecutionError, match="index 4 is out of bounds for an axis of size 3"):
            model.run({"x": normal(3), "z": normal(3), "i": [4]})
        with pytest.raises(ShapeError, match=r"\[8\] and \[9\] do not broadcast"):
            model.run({"x": normal(8), "z": normal(9), "i": [4]})


def test_the_oracle_notices_a_guard_that_is_not_checked(checked, monkeypatch):
    monkeypatch.setattr("tensorbus_cpu._jit.template.Template.holds", lambda *_: True)
    with pytest.raises(TensorbusError, match="AssertionError"):
        play(_transformer(), [{"x0": normal(3, length, 8)} for length in (20, 21, 2)], 0, count=0)
