"""The slow way to launch, for a device with a fault armed or a request with a timeout."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from tensorbus._contract import Plan
from tensorbus._device import DeviceSession, check_timeout, corrupted, strike, this_thread, visiting
from tensorbus._executor.request import RequestContext


def guarded_launch(
    plan: Plan,
    tensors: Sequence[tuple[Any, bool]],
    run: RequestContext,
    session: DeviceSession,
    nodes: Sequence[str],
) -> Sequence[Any]:
    """A device in host memory counts a copy for each input and output, and an allocation for each output."""
    port, on_host = session.port, session.heap is None
    if this_thread.watch is not None:
        this_thread.watch.approach(port, nodes)
    run.enter(session, session.heap, nodes, plan.workspace_bytes)
    inputs = [run.fetch(tensor, again) for tensor, again in tensors]
    with visiting(port, nodes), port.launch_lock or contextlib.nullcontext():
        check_timeout()
        if on_host:
            strike(session, "copy", len(inputs))
        corrupt = strike(session, "launch")
        results = plan.launch(inputs, run)
        if not isinstance(results, list | tuple):
            return results
        if on_host:
            strike(session, "allocate", len(results))
            strike(session, "copy", len(results))
    return [run.write(corrupted(run.read(tensor))) for tensor in results] if corrupt else results
