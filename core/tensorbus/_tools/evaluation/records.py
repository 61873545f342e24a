"""What a shard of work gives back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tensorbus._graph import Array


@dataclass
class Result:
    """One item's result. It depends on nothing but the config and the data, so runs can be compared.

    Attributes:
        prediction: a class, a sequence, or for a detector whether it accepted.
        score: a detector's highest score.
        correct: whether the prediction matches the label, if there is one.
        agrees: whether the baseline has the same result, if there is a task to say what the result is.
        squared_error, squared_size: of the outputs against the baseline's, and of the latter.
        problem: why the item was skipped.
        outputs: by name, with a first axis over the frames for a recording.
        task: what the output was judged as, or "".
        measures: for the task's measure, how many units are like the baseline's, and of how many.
        errors: for each output, or part of one, the sums of a `Difference`.
        judged: the keys of `errors` that the task looked at.
        worst_frame: the frame with the largest error.
    """

    index: int
    name: str
    label: Any = None
    prediction: Any = None
    score: float | None = None
    correct: bool | None = None
    agrees: bool | None = None
    squared_error: float = 0
    squared_size: float = 0
    metrics: dict[str, float] = field(default_factory=dict)
    problem: str | None = None
    outputs: dict[str, Array] = field(default_factory=dict)
    task: str = ""
    measures: dict[str, list[float]] = field(default_factory=dict)
    errors: dict[str, list[float]] = field(default_factory=dict)
    judged: list[str] = field(default_factory=list)
    worst_frame: int = 0


@dataclass
class Cost:
    """What running a shard took. Times are medians for one sample, or for one frame of a recording.

    Attributes:
        work: arithmetic by device.
        memory: peak bytes by device.
        copy_seconds: outside all launches: copies at the borders, and the core's own work.
        warnings: what the devices said.
        chips: the devices, each with the options that say which chip it is.
        counted: what the devices have counted so far, such as "overflow".
        real_device_seconds: the part of `device_seconds` that is measured, and no simulator's estimate.
    """

    work: dict[str, int]
    memory: dict[str, int]
    device_seconds: float
    copy_seconds: float
    host_seconds: float
    estimated: bool
    warnings: list[str]
    chips: str = ""
    counted: list[str] = field(default_factory=list)
    real_device_seconds: float = 0
