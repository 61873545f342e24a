"""The check of launches whose work outlasts them. It is given a case that the device has passed.

The other checks read every launch's tensors at once, which lets the device catch up and hides such faults.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorbus._contract import Buffer, Launch, Plan
from tensorbus._device import heap_of, to_host
from tensorbus._graph import Subgraph
from tensorbus._plugin_kit import LaunchProxy
from tensorbus.testing.conformance._comparison import is_float
from tensorbus.testing.conformance._device_under_test import DeviceUnderTest
from tensorbus.testing.conformance._outcome import UNFINISHED, Outcome, Violation
from tensorbus.testing.conformance.cases._case import Case
from tensorbus.testing.conformance.checks._memory_audit import JUNK
from tensorbus.testing.conformance.checks._results import ResultCheck, auditing, blamed_on


def check_early_return(tested: DeviceUnderTest, outcome: Outcome, case: Case) -> None:
    """Check that a launch is done with its inputs once its waits have returned, as the core reuses them."""
    _run(
        tested, case, _then_spoiled, "when its inputs are overwritten once the launch says that it has ended"
    )


def check_back_to_back(tested: DeviceUnderTest, outcome: Outcome, case: Case) -> None:
    """A launch that is queued between two others gives the right result, and ends in its turn."""
    _run(tested, case, _between_others, "between two other launches")


def _run(tested: DeviceUnderTest, case: Case, how: Callable[..., Sequence[Any]], when: str) -> None:
    feeds = tested.batches(case)[0]
    with auditing(tested), tested.load(case, feeds) as model:
        results = ResultCheck(tested, Outcome(), case)
        results.check(model, feeds[0])  # which also tells the audit how large the inputs are
        tested.launch_audit.instead = how
        with blamed_on(UNFINISHED, when):
            for _ in range(3):
                results.check(model, feeds[0])


class _HeldBack(LaunchProxy):
    """A launch that collects the waits which a device defers, instead of passing them to the core."""

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self.waits: list[Callable[[], object]] = []

    def defer(self, wait: Callable[[], object]) -> None:
        self.waits.append(wait)


def _then_spoiled(subgraph: Subgraph, plan: Plan, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
    """Launch on copies of the inputs, and overwrite those with junk once the waits have returned."""
    if not any(isinstance(tensor, Buffer) for tensor in inputs):
        return plan.launch(inputs, launch)
    copies, held = [launch.write(launch.read(tensor)) for tensor in inputs], _HeldBack(launch)
    outputs = plan.launch(copies, held)
    for wait in held.waits:
        wait()
    for copy in copies:
        if copy.nbytes and not any(getattr(output, "owner", None) is copy.owner for output in outputs):
            heap_of(copy).write(copy, np.full(copy.nbytes, JUNK, np.uint8))
    return outputs


def _between_others(subgraph: Subgraph, plan: Plan, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
    """Launch between two launches on other values, without waiting for any of them first."""
    if not subgraph.known:  # other values might not fit its shapes
        return plan.launch(inputs, launch)
    others = [_shuffled(tensor, launch) for tensor in inputs]
    held = _HeldBack(launch) if any(isinstance(tensor, Buffer) for tensor in inputs) else None
    outputs = [plan.launch(each, held or launch) for each in (others, inputs, others)][1]
    if held is not None and held.waits:
        held.waits.pop()()
        early = [to_host(tensor).tobytes() for tensor in outputs]
        for wait in held.waits:
            wait()
        if early != [to_host(tensor).tobytes() for tensor in outputs]:
            raise Violation(UNFINISHED, "a launch ended before an earlier one, so they are not done in order")
    return outputs


def _shuffled(tensor: Any, launch: Launch) -> Any:
    """The same floats in another order, which are as valid as the first."""
    array = launch.read(tensor)
    if not is_float(array):
        return tensor
    return launch.write(np.roll(array.ravel(), 1).reshape(array.shape))
