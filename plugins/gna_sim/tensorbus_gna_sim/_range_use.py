"""Detects underflow: a tensor that uses very little of its range, and so is mostly rounding error."""

from __future__ import annotations

import numpy as np

from tensorbus.plugin import Array, Launch, Session, Step
from tensorbus_gna_sim._warnings import warn_of_range

_FEWEST_LEVELS = 16  # of the 16,384 that a range is brought to
_WATCHED_RUNS = 16


class RangeWatch:
    """Watches each step's tensor for underflow in the first runs, until it has once been large enough.

    Attributes:
        pending: by the id of each step that is still watched, its tensor in the arena. An input's step has
            its scale factor instead, since it is judged before it is rounded.
    """

    def __init__(self, session: Session) -> None:
        self.pending: dict[int, Array | float] = {}
        self._session = session
        self._runs = 0
        self._faint: list[tuple[Step, int]] = []

    def look(self, step: Step, source: Array | None = None) -> None:
        """Check a step's tensor after it has run. `source` is the unrounded data of an input's step."""
        if (watched := self.pending.get(id(step))) is None:
            return
        levels = np.abs(np.asarray(watched, np.float64) * (1 if source is None else source))
        if not (peak := float(levels.max(initial=0))) < _FEWEST_LEVELS:
            del self.pending[id(step)]
        elif peak:
            self._faint.append((step, int(np.count_nonzero(levels))))

    def finish_run(self, launch: Launch) -> None:
        """Count this run's underflows, and warn of the first."""
        for step, count in self._faint:
            launch.count(step, "underflow", count)
        if self._faint:
            problem = f"its range is far too wide, so its values use fewer than {_FEWEST_LEVELS} levels"
            warn_of_range(self._session, "underflow", self._faint[0][0], problem, "lower")
        self._faint.clear()
        self._runs += 1
        if self._runs >= _WATCHED_RUNS:
            self.pending.clear()
