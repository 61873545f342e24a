"""Seeded graphs against ONNX Runtime. `python -m tests.differential.campaign` tries more."""

import numpy as np
import pytest

from tensorbus.testing.conformance.cases._case import Case
from tensorbus_cpu._jit.kernels.map import Map
from tensorbus_cpu._jit.target import host_targets
from tests.differential.campaign import outcomes
from tests.differential.judge import Judge
from tests.differential.setups import Setup, setups_for
from tests.helpers import normal, text_model

pytestmark = pytest.mark.thorough

SEEDS = range(70)


def test_random_graphs_agree():
    found = list(outcomes(SEEDS))
    assert [f"seed {each.seed}: {each.fault}" for each in found if each.fault] == []
    assert sum(each.compared for each in found) > 0.9 * len(SEEDS)
    reached = {label for each in found for label in each.steps}
    assert not {"WinogradConv", "Attention", "LSTM", "MatMulInteger(int8)", "Conv(int8)"} - reached
    tried = {(setup.isa, setup.threads) for seed in SEEDS for setup in setups_for(seed)}
    assert tried == {(isa, threads) for isa in host_targets() for threads in (1, 2)}


def _small_case():
    proto = text_model("g (float[5] x) => (float[5] y) { a = Neg(x) b = Softmax(a) y = Abs(b) }")
    return Case("small", proto, [{"x": normal(5)}])


def test_a_wrong_answer_is_noticed():
    judge = Judge(_small_case())
    assert judge.fault(Setup()) == ""
    judge.answers[0][0][3] *= np.float32(1.002)
    assert "output y[3]" in judge.fault(Setup())


_STRAYS = [
    (operand, storage, side)
    for operand, storage in (("read", "input"), ("write", "workspace"))
    for side in ("after", "before")
]


def _straying(seed):
    """In the child: moves the first elementwise kernel's source or target by one element."""
    operand, _, side = _STRAYS[seed]
    plain = Map.call

    def moved(view):
        return view._replace(offset=view.offset + (1 if side == "after" else -1))

    def call(self, target, sources, *rest):
        if operand == "read":
            return plain(self, target, list(map(moved, sources)), *rest)
        return plain(self, moved(target) if target.storage.slot is None else target, sources, *rest)

    Map.call = call
    return _small_case()


def _on_the_side_of_the_stray(seed):
    return [Setup(guard=_STRAYS[seed][2])]


@pytest.mark.parametrize("seed", range(len(_STRAYS)), ids=["-".join(stray) for stray in _STRAYS])
def test_one_element_out_of_bounds_is_a_named_failure(seed):
    (outcome,) = outcomes([seed], cases=_straying, setups=_on_the_side_of_the_stray)
    assert outcome.fault.startswith(("SIGSEGV under Setup", "SIGBUS under Setup"))
    assert "Neg(float32[5])" in outcome.fault
