"""The kinds of fault that the kit reports, and the outcome of one job."""

from __future__ import annotations

from dataclasses import dataclass, field

ACCEPTS_NOTHING = "accepts nothing"
ALIASING = "aliased memory"
BAD_COPY = "bad copy"
BAD_TOLERANCE = "meaningless tolerance"
CAPACITY = "wrong capacity"
CRASH = "crash"
DISHONEST = "accepted but not run"
DOUBLE_FREE = "double free"
HANG = "hang"
IGNORED_ATTRIBUTE = "ignored attribute"
INPUT_WRITTEN = "input written to"
LEAK = "leak"
LIFE_CYCLE = "broken life cycle"
NO_RECOVERY = "no recovery from a loss"
NON_FINITE = "NaN or infinity lost"
OUTPUT_REUSED = "output buffer reused"
RACE = "race"
STALE = "depends on earlier work"
UNFINISHED = "unfinished work"
WRONG_BROADCAST = "wrong broadcast"
WRONG_RESULT = "wrong result"


class Violation(BaseException):
    """A fault that ends a job. It is a `BaseException`, so that neither core nor device catches it."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


@dataclass
class Outcome:
    """The result of one job on one case. The job passed if there is no `fault`.

    Attributes:
        ran: what was launched on the device, as operators or as patterns such as `Conv+Relu`, with the
            element types of each.
        refused_late: the reason for each operator that was claimed, and then refused at compile or bind.
        compared: whether the results were held to a bound that zeros would not have met.
        zeros_pass: whether zeros would have met the bound; None if there was nothing to tell by.
    """

    fault: str = ""
    message: str = ""
    ran: dict[str, set[str]] = field(default_factory=dict)
    refused_late: dict[str, str] = field(default_factory=dict)
    compared: bool = False
    zeros_pass: bool | None = None
