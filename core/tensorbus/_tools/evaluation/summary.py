"""A row's figures, added up in constant memory."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from tensorbus._registry import HOST
from tensorbus._tools.evaluation.differences import Difference
from tensorbus._tools.evaluation.records import Cost, Result
from tensorbus._tools.evaluation.scoring import ACCEPTANCE
from tensorbus._tools.evaluation.tasks import PERHAPS_CLASSES

_COSTS_KEPT = 1024
_SAMPLES_KEPT = 10
_CLOSE_CALL = 0.02  # a result that an error no larger than this turns over was a tie
_LARGEST_SCORE = 10  # beyond this, a size is an offset that all scores share, and makes no call closer
_WITHOUT_TIES = ("embeddings", "detections")  # their measures allow for rounding themselves
_COUNTED = ("accuracy", "agreement", "false_accepts", "false_rejects", "tokens", "characters", "boxes")
_Z = statistics.NormalDist().inv_cdf(0.975)


@dataclass
class SampleError:
    """A sample's largest error, which is in `output`, and the task's `measure` of it."""

    index: int
    name: str
    frame: int
    output: str
    error: float
    agrees: bool | None
    measure: float | None


@dataclass
class OutputError:
    """An output, or a part of one, against the baseline's.

    Attributes:
        error: over all samples. `worst` is that of the worst sample.
        magnitude: the root of the baseline's mean square.
        compared, left_out: how many of the baseline's values are finite, and are not.
        judged: whether the task's measure looked at it.
        lost: how many values are finite only in the baseline, or lack the sign of its infinity.
    """

    error: float
    worst: float
    magnitude: float
    compared: int
    left_out: int
    judged: bool
    lost: int


@dataclass
class Row:
    """The figures of one row of a sweep: one model on one list of devices, with one set of options.

    Attributes:
        figures: by the names that `expect` uses. One that does not apply is left out.
        time_parts: the seconds of one sample on the "device", in "copies" and on the "host".
        estimated: whether the device's time is a simulator's estimate.
        failure: why the row could not be run.
        counted: what the devices counted, such as "overflow".
        baseline: what it was compared with, or None if that is the row itself.
        has_other_baseline: whether that is another model.
        intervals: the 95% confidence interval of each share.
        changed: the samples whose result is not the baseline's, less the close calls.
        empty: the samples in which neither side found anything, such as a box or a wake word.
        worst_samples: those with the largest errors.
        changed_samples: of those whose result is not the baseline's, those with the largest errors.
    """

    name: str
    samples: int = 0
    figures: dict[str, float] = field(default_factory=dict)
    time_parts: dict[str, float] = field(default_factory=dict)
    estimated: bool = False
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None
    results: str | None = None
    model: str = ""
    chips: str = HOST
    counted: list[str] = field(default_factory=list)
    task: str = ""
    baseline: str | None = None
    has_other_baseline: bool = False
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    changed: int = 0
    empty: int = 0
    outputs: dict[str, OutputError] = field(default_factory=dict)
    worst_samples: list[SampleError] = field(default_factory=list)
    changed_samples: list[SampleError] = field(default_factory=list)

    @property
    def worst_error(self) -> float:
        """The largest error of any output on any sample."""
        return self.worst_samples[0].error if self.worst_samples else 0


def wilson_interval(successes: float, trials: float) -> tuple[float, float]:
    """The 95% confidence interval of a share, by Wilson's score method."""
    centre, total = successes + _Z**2 / 2, trials + _Z**2
    half = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    return max((centre - half) / total, 0), min((centre + half) / total, 1)


def _is_empty(record: Result) -> bool:
    if record.task == ACCEPTANCE:
        return bool(record.agrees and not record.prediction)
    return any(not total for _, total in record.measures.values())


class RowTally:
    """Adds up results and costs as they come, and makes a `Row` of them."""

    def __init__(self) -> None:
        self.items = 0
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, float] = defaultdict(float)
        self._work: Counter[str] = Counter()
        self._memory: Counter[str] = Counter()
        self._costs: deque[Cost] = deque(maxlen=_COSTS_KEPT)
        self._warnings: dict[str, None] = {}
        self._counted: set[str] = set()
        self._tasks: set[str] = set()
        self._judged: set[str] = set()
        self._differences: dict[str, Difference] = defaultdict(Difference)
        self._largest: dict[str, float] = defaultdict(float)
        self._worst: list[SampleError] = []
        self._changed: list[SampleError] = []
        self._skipped = self._clearly_changed = self._empty = 0
        self._squared_error = self._squared_size = 0.0

    @property
    def is_costed(self) -> bool:
        return bool(self._costs)

    def add(self, record: Result | Cost) -> None:
        if isinstance(record, Cost):
            self._work.update(record.work)
            self._memory |= Counter(record.memory)
            self._costs.append(record)
            self._counted.update(record.counted)
            self._warnings.update(dict.fromkeys(record.warnings))
            return
        self.items += 1
        if record.problem is not None:
            self._skipped += 1
            return
        shares: dict[str, float | None] = {"accuracy": record.correct, "agreement": record.agrees}
        if record.task == ACCEPTANCE and record.correct is not None:
            is_positive = record.correct == bool(record.prediction)
            shares["false_rejects" if is_positive else "false_accepts"] = not record.correct
        ratios = {name: [value, 1] for name, value in (shares | record.metrics).items() if value is not None}
        for name, (part, whole) in (ratios | record.measures).items():
            self._sums[name] += part
            self._counts[name] += whole
        self._tasks.add(record.task)
        self._empty += _is_empty(record)
        self._squared_error += record.squared_error
        self._squared_size += record.squared_size
        self._add_errors(record)

    def _add_errors(self, record: Result) -> None:
        errors, is_tie = {}, record.task not in _WITHOUT_TIES
        for name, sums in record.errors.items():
            difference = Difference._make(sums)
            is_tie &= difference.error * max(difference.magnitude / _LARGEST_SCORE, 1) <= _CLOSE_CALL
            self._differences[name] = self._differences[name].plus(difference)
            errors[name] = difference.error
            self._largest[name] = max(self._largest[name], errors[name])
        self._judged.update(record.judged)
        output = max(errors, key=errors.__getitem__, default="")
        measure = next((part / whole for part, whole in record.measures.values() if whole), None)
        error = errors.get(output, 0)
        sample = SampleError(
            record.index, record.name, record.worst_frame, output, error, record.agrees, measure
        )
        self._clearly_changed += record.agrees is False and not is_tie
        for kept in (self._worst, self._changed) if record.agrees is False else (self._worst,):
            if len(kept) < _SAMPLES_KEPT or error > kept[-1].error:
                kept[:] = sorted([*kept, sample], key=lambda each: -each.error)[:_SAMPLES_KEPT]

    def row(self, name: str, expects_classes: bool) -> Row:
        row = Row(name, self.items - self._skipped, warnings=list(self._warnings))
        row.task = min(self._tasks) if len(self._tasks) == 1 else ""  # samples that differ leave doubt
        is_doubtful = row.task == PERHAPS_CLASSES and not expects_classes
        if row.task == PERHAPS_CLASSES:
            row.task = "" if is_doubtful else "classes"
        figures = row.figures
        for figure, count in self._counts.items():
            if count and (
                row.task or (figure == "accuracy" and not is_doubtful) or figure.startswith("metric")
            ):
                figures[figure] = self._sums[figure] / count
                if figure in _COUNTED:
                    row.intervals[figure] = wilson_interval(self._sums[figure], count)
        figures["skipped"] = self._skipped
        if row.samples:
            figures["error"] = math.sqrt(self._squared_error / (self._squared_size or 1))
        row.worst_samples = self._worst
        if row.task:
            row.changed, row.changed_samples = self._clearly_changed, self._changed
            row.empty = self._empty
        for output, sums in self._differences.items():
            judged = bool(row.task) and output in self._judged
            worst = self._largest[output]
            row.outputs[output] = OutputError(
                sums.error, worst, sums.magnitude, sums.compared, sums.left_out, judged, sums.lost
            )
        if self._costs:
            self._add_costs(row)
        return row

    def _add_costs(self, row: Row) -> None:
        figures = row.figures
        figures["offloaded"] = (self._work.total() - self._work[HOST]) / (self._work.total() or 1)
        own = [peak for device, peak in self._memory.items() if device != HOST]
        figures["memory"] = sum(own) if own else self._memory[HOST]
        parts = {"device": "device_seconds", "copies": "copy_seconds", "host": "host_seconds"}
        for part, attribute in parts.items():
            row.time_parts[part] = statistics.median(getattr(cost, attribute) for cost in self._costs)
        figures["time"] = figures["measured_time"] = sum(row.time_parts.values())
        row.estimated = any(cost.estimated for cost in self._costs)
        if row.estimated:
            estimates = (cost.device_seconds - cost.real_device_seconds for cost in self._costs)
            figures["estimated_time"] = statistics.median(estimates)
            figures["measured_time"] = figures["time"] - figures["estimated_time"]
        row.counted = sorted(self._counted)
        row.chips = self._costs[-1].chips
