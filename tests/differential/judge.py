"""Whether Tensorbus gives what ONNX Runtime gives."""

import functools
import warnings

import numpy as np

from tensorbus import TensorbusError
from tensorbus.plugin import Tolerance
from tensorbus.testing.conformance._comparison import ExpectedOutputs
from tensorbus.testing.conformance._oracle import Oracle
from tests.helpers import onnxruntime_outputs

TOLERANCE = Tolerance()

# Here the peer drops NaN at some positions, makes infinity finite, or gives infinity the sign of a zero that
# ONNX leaves open. Where values are not finite, the core's kernels then decide.
_DISPUTED = {
    "Clip", "Div", "GRU", "GlobalMaxPool", "LSTM", "MaxPool", "RNN", "Reciprocal", "ReduceMax", "ReduceMin",
}  # fmt: skip


class Judge:
    """Attributes:
    answers: ONNX Runtime's outputs for each request, or None where it refuses.
    steps: the labels of the steps that have run.
    """

    def __init__(self, case):
        self.case = case
        self.answers = [_answer(case.model, feed) for feed in case.feeds]
        self.steps = set()
        self._names = [value.name for value in case.model.graph.output]

    def fault(self, setup):
        """What is wrong under one setup, or "". A request that the peer refuses must only not crash."""
        if all(answer is None for answer in self.answers):
            return ""
        try:
            with warnings.catch_warnings(action="ignore"), setup.load(self.case.model) as model:
                results = [_attempt(model, feed) for feed in self.case.feeds]
                self.steps.update(step.label for step in model.steps)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        for index, result in enumerate(results):
            if self.answers[index] is not None and (wrong := self._mismatch(index, result)):
                return f"request {index}: {wrong}"
        return ""

    def _mismatch(self, index, result):
        if isinstance(result, TensorbusError):
            return f"{type(result).__name__}: {result}"
        feed, answer = self.case.feeds[index], self.answers[index]
        wrong = ExpectedOutputs(self._names, answer, TOLERANCE).mismatch(result)
        wrong = wrong and self._with_room(feed, answer).mismatch(result)
        if wrong and self.case.operators & _DISPUTED and not (exact := self._oracle.exact(feed)).finite:
            return self._with_room(feed, exact.outputs).mismatch(result)
        return wrong

    def _with_room(self, feed, answer):
        """Rounding moves an ill-conditioned result. The core's kernels say how far, but never where from."""
        comparison = ExpectedOutputs(self._names, answer, TOLERANCE)
        exact = self._oracle.exact(feed).outputs
        if [array.shape for array in exact] == [array.shape for array in answer]:
            for disturbed in self._oracle.disturbed(feed, TOLERANCE):
                comparison.allow(list(map(_moved_alike, answer, exact, disturbed)))
        return comparison

    @functools.cached_property
    def _oracle(self):
        return Oracle(self.case.model)


def _moved_alike(answer, exact, disturbed):
    with np.errstate(all="ignore"):
        still = (exact == disturbed) | (np.isnan(exact) & np.isnan(disturbed))
        moved = np.where(answer == exact, disturbed, answer + (disturbed.astype(float) - exact))
        return np.where(still, answer, moved).astype(answer.dtype)


def _answer(model, feed):
    try:
        return list(onnxruntime_outputs(model, feed, optimise=False).values())
    except Exception as error:
        if type(error).__module__.startswith("onnxruntime"):
            return None
        raise


def _attempt(model, feed):
    try:
        return list(model.run(feed).values())
    except TensorbusError as error:
        return error
