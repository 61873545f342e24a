"""The conformance kit's report."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from tensorbus._contract import Tolerance

CHECKS = (
    "node cases",
    "patterns",
    "random graphs",
    "real sizes",
    "memory",
    "life cycle",
    "loss",
    "asynchrony",
    "threads",
    "honesty",
    "tolerance",
)


@dataclass(frozen=True)
class Failure:
    """A `fault`, such as "leak", that a `check` found in a `case`, which is saved as `file`.

    `graph` is a one-line summary of that case.
    """

    check: str
    fault: str
    message: str
    case: str = ""
    graph: str = ""
    file: Path | None = None

    def __str__(self) -> str:
        details = {"case": self.case, "graph": self.graph, "saved": self.file}
        lines = [f"  {name}: {detail}" for name, detail in details.items() if detail]
        return "\n".join([f"{self.fault}: {self.message}", *lines])


@dataclass
class Tally:
    """Counts of the cases that ran on the device.

    A case is `undecided` if its inputs lay outside the device's tolerance, or if all zeros would have passed.
    """

    passed: int = 0
    failed: int = 0
    undecided: int = 0


@dataclass
class Support(Tally):
    """The cases of one operator or pattern, and the element types that it ran on."""

    types: list[str] = field(default_factory=list)


@dataclass
class ConformanceReport:
    """The result of `check_device`.

    Attributes:
        only: the operators that the run was restricted to, if any.
        operators: what ran on the device, patterns such as `Conv+Relu` included.
        complete: False if failures ended the run early.
    """

    device: str
    depth: str
    seed: int
    only: list[str] = field(default_factory=list)
    tolerance: Tolerance | None = None
    checks: dict[str, Tally] = field(default_factory=lambda: {name: Tally() for name in CHECKS})
    operators: dict[str, Support] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    complete: bool = True

    @property
    def passed(self) -> bool:
        return not self.failures

    def to_dict(self) -> dict[str, object]:
        return {**dataclasses.asdict(self), "passed": self.passed}

    def __str__(self) -> str:
        verdict = f"{self.device} {'passes' if self.passed else 'fails'} the conformance kit"
        return "\n".join([verdict, *map(str, self.failures)])


def describe_tolerance(tolerance: Tolerance) -> str:
    parts = {"": tolerance.absolute, " of each value": tolerance.relative, " of the peak": tolerance.of_peak}
    bound = " + ".join(f"{size:g}{words}" for words, size in parts.items() if size) or "none"
    inputs = "any input" if tolerance.limit is None else f"inputs up to {tolerance.limit:g}"
    return (
        f"{bound}, for {inputs}; NaN and infinity {'go through' if tolerance.non_finite else 'may saturate'}"
    )
