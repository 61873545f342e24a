"""Finds memory that is touched while a stream may still be using it.

The verdict rests on what the script has waited for, not on how far a stream happens to be, so it is the
same in every run.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorbus_ascend_sim.acl._addresses import Block, Span
from tensorbus_ascend_sim.acl._sanitiser import Sanitiser, Site, call_site
from tensorbus_ascend_sim.acl._streams import Stream


class _Use(NamedTuple):
    stream: Stream
    start: int
    end: int
    writes: bool


class _Task(NamedTuple):
    number: int
    site: Site
    block: Block | None  # held so that its addresses stay its own


class Races:
    """Remembers the memory that queued tasks use, until the script has waited for them."""

    def __init__(self, sanitiser: Sanitiser) -> None:
        self._sanitiser = sanitiser
        self._pending: dict[_Use, _Task] = {}

    def check(
        self,
        reads: Sequence[Span],
        writes: Sequence[Span],
        stream: Stream | None = None,
        verb: str = "writes",
    ) -> None:
        """Warn if the host, or the next task of `stream`, would race with queued work."""
        for use, task in self._pending.copy().items():
            if task.number <= use.stream.synchronised:
                if self._pending.get(use) is task:
                    self._pending.pop(use, None)
                continue
            if stream is None:
                is_ordered = use.stream.is_in_callback()
            else:
                is_ordered = use.stream is stream or task.number <= stream.after.get(use.stream, 0)
            touches = [*((verb, span) for span in writes), *(("reads", span) for span in reads if use.writes)]
            for action, span in () if is_ordered else touches:
                if span.address < use.end and use.start < span.address + span.data.size:
                    cure = "Synchronise" if stream is None else "Wait for an event of"
                    self._sanitiser.warn(
                        "unsynchronised",
                        f"this {action} {span.block or 'memory'}, which the task queued at {task.site} may "
                        f"still be {'writing' if use.writes else 'reading'}. {cure} that stream first.",
                    )
                    return

    def note(self, reads: Sequence[Span], writes: Sequence[Span], stream: Stream, number: int) -> None:
        """Record the memory that task `number` of a stream reads and writes."""
        site = call_site()
        for is_write, spans in ((False, reads), (True, writes)):
            for span in spans:
                if span.block is not None:
                    use = _Use(stream, span.address, span.address + span.data.size, is_write)
                    self._pending[use] = _Task(number, site, span.block)
