"""A row's figures, added up in constant memory."""

from __future__ import annotations

import math
import statistics
from collections import Counter, deque
from dataclasses import dataclass, field

from tensorbus._registry import HOST
from tensorbus._tools.evaluation.records import Cost, Result

_COSTS_KEPT = 1024


@dataclass
class Row:
    """One line of the table.

    Attributes:
        figures: by the names that `expect` uses. One that does not apply is left out.
        time_parts: the seconds of one sample on the "device", in "copies" and on the "host".
        estimated: whether the device's time is a simulator's estimate.
        failure: why the row could not be run.
    """

    name: str
    samples: int = 0
    figures: dict[str, float] = field(default_factory=dict)
    time_parts: dict[str, float] = field(default_factory=dict)
    estimated: bool = False
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None
    results: str | None = None


class RowTally:
    def __init__(self, is_detector: bool) -> None:
        self.items = 0
        self._is_detector = is_detector
        self._sums: dict[str, float] = {}
        self._counts: Counter[str] = Counter()
        self._work: Counter[str] = Counter()
        self._memory: Counter[str] = Counter()
        self._costs: deque[Cost] = deque(maxlen=_COSTS_KEPT)
        self._warnings: dict[str, None] = {}
        self._skipped = 0
        self._squared_error = self._squared_size = 0.0

    @property
    def is_costed(self) -> bool:
        return bool(self._costs)

    def add(self, record: Result | Cost) -> None:
        if isinstance(record, Cost):
            self._work.update(record.work)
            self._memory |= Counter(record.memory)
            self._costs.append(record)
            self._warnings.update(dict.fromkeys(record.warnings))
            return
        self.items += 1
        if record.problem is not None:
            self._skipped += 1
            return
        shares: dict[str, float | None] = {"accuracy": record.correct, "agreement": record.agrees}
        if self._is_detector and record.correct is not None:
            is_positive = record.correct == bool(record.prediction)
            shares["false_rejects" if is_positive else "false_accepts"] = not record.correct
        for name, value in {**shares, **record.metrics}.items():
            if value is not None:
                self._sums[name] = self._sums.get(name, 0) + value
                self._counts[name] += 1
        self._squared_error += record.squared_error
        self._squared_size += record.squared_size

    def row(self, name: str) -> Row:
        row = Row(name, self.items - self._skipped, warnings=list(self._warnings))
        figures = row.figures
        figures.update({figure: total / self._counts[figure] for figure, total in self._sums.items()})
        figures["skipped"] = self._skipped
        if row.samples:
            figures["error"] = math.sqrt(self._squared_error / (self._squared_size or 1))
        if self._costs:
            figures["offloaded"] = (self._work.total() - self._work[HOST]) / (self._work.total() or 1)
            own = [peak for device, peak in self._memory.items() if device != HOST]
            figures["memory"] = sum(own) if own else self._memory[HOST]
            parts = {"device": "device_seconds", "copies": "copy_seconds", "host": "host_seconds"}
            for part, attribute in parts.items():
                row.time_parts[part] = statistics.median(getattr(cost, attribute) for cost in self._costs)
            figures["time"] = sum(row.time_parts.values())
            row.estimated = any(cost.estimated for cost in self._costs)
        return row
