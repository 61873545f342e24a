"""Attention as one kernel, in the forms that exporters write."""

import numpy as np
import pytest

import tensorbus
from tests.helpers import normal
from tests.plugins.cpu.graphs import graph
from tests.plugins.cpu.test_kernels import check

_FLIP = "t = Transpose<perm=[0,1,3,2]>(k)"
_SIZES = [(2, 19, 19), (1, 1, 1), (1, 70, 401), (1, 5, 0)]


def _heads(batch, queries, keys, shared=False, **others):
    heads = 1 if shared else 3
    return {
        "q": (batch, 3, queries, 11),
        "k": (batch, heads, keys, 11),
        "v": (batch, heads, keys, 21),
        **others,
    }


def _causal(queries, keys):
    return np.tri(queries, keys, keys - queries, dtype=bool)


def _padding(keys):
    """Masks a whole block of keys, as left padding does."""
    return np.where(np.arange(keys) < keys // 2, -np.inf, 0).astype(np.float32)


FUSED = {
    "bare": graph(
        f"{_FLIP} s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)", *(_heads(*sizes) for sizes in _SIZES)
    ),
    "padding mask": graph(
        f"{_FLIP} s = MatMul(q, t) a = Mul(s, scale) b = Add(a, mask) p = Softmax(b) y = MatMul(p, v)",
        *(_heads(n, m, k, mask=_padding(k)) for n, m, k in _SIZES),
        scale=0.3,
    ),
    "causal mask and shared keys": graph(
        f"""{_FLIP} s = MatMul(q, t) a = Where(mask, s, lowest) b = Add(a, bias) p = Softmax(b)
        c = MatMul(p, v) y = Transpose<perm=[0,2,1,3]>(c)""",
        *(_heads(n, m, k, shared=True, mask=_causal(m, k), bias=(3, m, k)) for n, m, k in _SIZES),
        lowest=float(np.finfo(np.float32).min),
    ),
    "fully masked queries": graph(
        f"""{_FLIP} s = MatMul(q, t) a = Where(mask, s, lowest) p = Softmax(a) bad = IsNaN(p)
        w = Where(bad, zero, p) y = MatMul(w, v)""",
        _heads(1, 21, 9, mask=_causal(21, 9)),
        lowest=-np.inf,
        zero=0.0,
    ),
    "two dimensions": graph(
        "s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)", {"q": (33, 64), "k": (64, 7), "v": (7, 1)}
    ),
}

APART = {
    "weights are an output": graph(
        f"{_FLIP} s = MatMul(q, t) y2 = Softmax(s) y = MatMul(y2, v)", _heads(1, 9, 9)
    ),
    "scores are read twice": graph(
        f"{_FLIP} s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v) y2 = Neg(s)", _heads(1, 9, 9)
    ),
    "another axis": graph(
        f"{_FLIP} s = MatMul(q, t) p = Softmax<axis=2>(s) y = MatMul(p, v)", _heads(1, 9, 9)
    ),
    "weights on the right": graph(
        f"{_FLIP} s = MatMul(q, t) p = Softmax(s) y = MatMul(v, p)", _heads(1, 21, 21)
    ),
}


def _labels(case):
    with tensorbus.load(case.model()) as model:
        model.run(case.feeds[0])
        return [step.label for step in model.steps]


@pytest.mark.parametrize("name", FUSED)
def test_one_thread_between_guard_pages(name, isa, guarded):
    check(FUSED[name], isa=isa, threads=1)


@pytest.mark.parametrize("name", FUSED)
def test_two_threads(name, isa, shared_calls):
    check(FUSED[name], isa=isa, threads=2)


@pytest.mark.parametrize("name", FUSED)
def test_is_one_kernel(name):
    assert set(_labels(FUSED[name])) - {"reorder"} == {"Attention"}


@pytest.mark.parametrize("name", APART)
def test_look_alikes_stay_apart(name):
    check(APART[name])
    assert "Attention" not in _labels(APART[name])


def test_nan_stays_with_its_query():
    feed = {"q": normal(33, 64), "k": normal(64, 7), "v": normal(7, 1)}
    feed["q"][5, 9] = np.nan
    with tensorbus.load(FUSED["two dimensions"].model()) as model:
        assert np.flatnonzero(np.isnan(model.run(feed)["y"])).tolist() == [5]
