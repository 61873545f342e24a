"""The check of recovery from a loss. It is given a case that the device has passed."""

from __future__ import annotations

import contextlib

from tensorbus._device import Site
from tensorbus._plugin_kit import SimulatedMemory
from tensorbus.errors import TensorbusError
from tensorbus.testing._injection import inject_fault
from tensorbus.testing.conformance._device_under_test import DeviceUnderTest
from tensorbus.testing.conformance._outcome import LEAK, NO_RECOVERY, Outcome, Violation
from tensorbus.testing.conformance.cases._case import Case
from tensorbus.testing.conformance.checks._life_cycle import with_other_weights
from tensorbus.testing.conformance.checks._results import ResultCheck, auditing, blamed_on

_SITES: tuple[Site, ...] = ("launch", "copy", "allocate")


def check_loss(tested: DeviceUnderTest, outcome: Outcome, case: Case) -> None:
    """Check that after each kind of loss, two models are right in either order, and no memory piles up."""
    cases = (case, with_other_weights(case))
    feeds = [tested.batches(each)[0] for each in cases]
    held = []
    with auditing(tested), contextlib.ExitStack() as stack:
        models = [stack.enter_context(tested.load(*each)) for each in zip(cases, feeds, strict=True)]

        def check(number: int) -> None:
            ResultCheck(tested, Outcome(), cases[number]).check(models[number], feeds[number][0])

        check(1)
        for turn, site in enumerate(_SITES):
            with inject_fault(models[0], tested.label, site, "lose"), contextlib.suppress(TensorbusError):
                models[0].run(feeds[0][0])
            with blamed_on(NO_RECOVERY, f"after a loss at a call to {site}, with two models loaded"):
                for number in range(turn, turn + 4):
                    check(number % 2)
            used = tested.memory.used if isinstance(tested.memory, SimulatedMemory) else 0
            held.append((tested.memory_audit.allocations, used))
        models[0].close()
        with blamed_on(NO_RECOVERY, "after a loss, once the other model was closed"):
            check(1)
    if held[0] < held[1] < held[2]:
        raise Violation(LEAK, "more memory stays allocated after each loss")
