"""Runs one case on the device, and checks its results."""

from __future__ import annotations

import contextlib
import copy
import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from tensorbus._device import PluginCrash
from tensorbus._model import Model
from tensorbus.errors import OutOfMemoryError, TensorbusError
from tensorbus.testing.conformance._comparison import ExpectedOutputs
from tensorbus.testing.conformance._device_under_test import DeviceUnderTest
from tensorbus.testing.conformance._oracle import Exact, Oracle
from tensorbus.testing.conformance._outcome import (
    DISHONEST,
    LEAK,
    LIFE_CYCLE,
    WRONG_RESULT,
    Outcome,
    Violation,
)
from tensorbus.testing.conformance.cases._case import Case, Feed

_GROWTH = 256  # of a device's limit, on the way through a graph

# What the core only warns of, because a user is better served by going on.
_WARNINGS = {
    "failed to compile": DISHONEST,
    "failed to give a resource": LIFE_CYCLE,
    "could not free": LIFE_CYCLE,
}


@contextlib.contextmanager
def auditing(tested: DeviceUnderTest) -> Iterator[list[warnings.WarningMessage]]:
    """Watch a block, and raise a `Violation` for what the memory audit or the core's warnings show.

    The audit's finding replaces the block's own error, since it is nearer the cause.
    """
    tested.launch_audit.reset()
    tested.memory_audit.violations.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield caught
        finally:
            for fault in tested.memory_audit.violations:
                raise fault
    for text in (str(warning.message) for warning in caught):
        for sign, kind in _WARNINGS.items():
            if sign in text:
                raise Violation(kind, text.removeprefix(f"{tested.label}: ").split("; '")[0])


def run_case(tested: DeviceUnderTest, outcome: Outcome, case: Case) -> None:
    """Run a case, and check its results and that it leaks no device memory."""
    held = tested.memory_audit.allocations
    ResultCheck(tested, outcome, case).run()
    if tested.memory_audit.allocations > held:
        # A pool that is filled once is no leak.
        held = tested.memory_audit.allocations
        ResultCheck(tested, Outcome(), case).run()
        if (lost := tested.memory_audit.allocations - held) > 0:
            raise Violation(
                LEAK, f"{lost} allocation(s) stay behind each time the model is loaded, run and closed"
            )


def run_large_case(tested: DeviceUnderTest, outcome: Outcome, case: Case) -> None:
    """Run a case once. A device may refuse it, or be too small for it."""
    with auditing(tested):
        try:
            with tested.load(case, case.feeds) as model:
                if any(record.device == tested.label for record in model.placement):
                    outputs = list(model.run(case.feeds[0]).values())
                    if message := ResultCheck(tested, outcome, case).mismatch(case.feeds[0], outputs):
                        raise Violation(WRONG_RESULT, message)
        except OutOfMemoryError:
            tested.launch_audit.reset()
        except TensorbusError as error:
            if not ResultCheck(tested, outcome, case).is_excused(case.feeds[0], error):
                raise Violation(DISHONEST, str(error)) from None
        finally:
            outcome.ran = tested.launch_audit.ran


def load_and_run(tested: DeviceUnderTest, case: Case) -> None:
    feeds = tested.batches(case)[0]
    with tested.load(case, feeds) as model:
        ResultCheck(tested, Outcome(), case).check(model, feeds[0])


@contextlib.contextmanager
def blamed_on(kind: str, when: str) -> Iterator[None]:
    """Report a wrong result or an error in the block as a fault of `kind`, since the case passed before."""
    try:
        yield
    except Violation as fault:
        if fault.kind not in (WRONG_RESULT, DISHONEST):
            raise
        raise Violation(kind, f"{when}: {fault}") from None
    except Exception as error:
        raise Violation(kind, f"{when}: {error}") from None


class ResultCheck:
    """Compares the device's outputs for one case with the exact ones, and notes in `outcome` what ran."""

    def __init__(self, tested: DeviceUnderTest, outcome: Outcome, case: Case) -> None:
        self._tested, self._outcome, self._case = tested, outcome, case
        self._names = [value.name for value in case.model.graph.output]

    def run(self) -> None:
        with auditing(self._tested) as caught:
            try:
                for feeds in self._tested.batches(self._case):
                    with self._tested.load(self._case, feeds) as model:
                        taken = any(record.device == self._tested.label for record in model.placement)
                        for feed in [*feeds, *feeds[:1]] if taken else ():
                            self.check(model, feed)
                        self._note_refusals(model, caught)
            except TensorbusError as error:
                if not self.is_excused(self._case.feeds[0], error):
                    raise Violation(DISHONEST, str(error)) from None
            finally:
                self._outcome.ran = self._tested.launch_audit.ran

    def check(self, model: Model, feed: Feed) -> None:
        try:
            outputs = list(model.run(copy.deepcopy(feed)).values())
        except TensorbusError as error:
            if self.is_excused(feed, error):
                return
            raise Violation(DISHONEST, str(error)) from None
        if message := self.mismatch(feed, outputs):
            raise Violation(WRONG_RESULT, message)

    def mismatch(self, feed: Feed, outputs: Sequence[Any]) -> str:
        """What is wrong with the outputs, or "" if they are right or nothing is promised of them."""
        tolerance = self._tested.tolerance
        if self._case.expected is not None and feed is self._case.feeds[0]:
            stated = ExpectedOutputs(self._names, self._case.expected, tolerance)
            if not stated.mismatch(outputs):
                return self._passed(stated)
        exact = self._exact(feed)
        if exact is None or exact.random:
            return ""
        comparison = ExpectedOutputs(self._names, exact.outputs, tolerance)
        if comparison.mismatch(outputs):
            if not self._is_promised(exact):
                return ""
            with contextlib.suppress(TensorbusError):
                for disturbed in self._oracle.disturbed(feed, tolerance):
                    comparison.allow(disturbed)
                    if not comparison.mismatch(outputs):
                        break
        return comparison.mismatch(outputs) or self._passed(comparison)

    def _passed(self, comparison: ExpectedOutputs) -> str:
        zeros_pass = comparison.met_by_zeros()
        self._outcome.compared |= not zeros_pass
        if zeros_pass is not None:
            self._outcome.zeros_pass = zeros_pass
        return ""

    @functools.cached_property
    def _oracle(self) -> Oracle:
        return Oracle(self._case.model)

    def _exact(self, feed: Feed) -> Exact | None:
        try:
            return self._oracle.exact(feed)
        except TensorbusError:
            return None

    def _is_promised(self, exact: Exact) -> bool:
        tolerance = self._tested.tolerance
        if not (exact.finite or tolerance.non_finite):
            return False
        limit = tolerance.limit
        return limit is None or (
            self._tested.launch_audit.largest_input <= limit and exact.largest <= _GROWTH * limit
        )

    def is_excused(self, feed: Feed, error: TensorbusError) -> bool:
        """Whether an error is fair: the core's kernels fail too, or it is typed and nothing is promised."""
        exact = self._exact(feed)
        return exact is None or not (isinstance(error, PluginCrash) or self._is_promised(exact))

    def _note_refusals(self, model: Model, caught: Sequence[warnings.WarningMessage]) -> None:
        prefix = f"{self._tested.label}: "
        late = [str(warning.message) for warning in caught if "will run elsewhere" in str(warning.message)]
        for record in model.placement:
            if record.reason.startswith(prefix) and any(
                text.startswith(f"{record.reason};") for text in late
            ):
                self._outcome.refused_late[record.op] = record.reason.removeprefix(prefix)
