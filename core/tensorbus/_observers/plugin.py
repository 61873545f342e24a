"""The built-in plugin that wraps tasks for dumps and profiles."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx_ir as ir

from tensorbus._contract import Session, Task, hookimpl
from tensorbus._graph import Subgraph
from tensorbus._observers.dump import Dump, DumpOptions
from tensorbus._observers.trace import Profile, Trace


def observers_for(name: str, graph: ir.Graph, dump: DumpOptions | None, trace: Path | None) -> dict[str, Any]:
    """A model's live settings: its dump, its own profile, and the one that it shares with its runtime."""
    if dump is not None:
        dump.check(graph)
    return {
        "dump": dump and Dump(dump, name),
        "profile": trace and Profile(Trace(trace)),
        "shared_profile": None,
    }


class Observers:
    """Wraps each task in the observers that its model's settings switch on."""

    # Outermost, so that both see what other wrappers did; and a dump's own work is not timed.
    @hookimpl(tryfirst=True)
    def tensorbus_wrap_task(self, task: Task, subgraph: Subgraph, session: Session) -> Task:
        for name in ("profile", "shared_profile", "dump"):
            if (observer := session.settings[name]) is not None:
                task = observer.wrap(task, subgraph, session)
        return task
