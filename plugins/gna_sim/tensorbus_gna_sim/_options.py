"""The options of the `gna_sim` device."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tensorbus.plugin import Calibration


@dataclass(frozen=True)
class GnaOptions:
    generation: Literal["2.0", "3.0", "3.5"] = field(
        default="3.5", metadata={"help": "the generation of GNA hardware to simulate"}
    )
    precision: Literal["int16", "int8", "float32"] = field(
        default="int16",
        metadata={"help": "the type of the weights; float32 runs the same layers unquantised"},
    )
    calibration: Calibration | None = field(
        default=None,
        metadata={"help": "typical inputs, as an .npz file or a data set, which set each tensor's range"},
    )
    input_range: float = field(
        default=8.0,
        metadata={
            "help": "the largest absolute value to expect in an input that is not calibrated",
            "min": 1e-12,
            "max": 1e12,
        },
    )
    activation_error: float = field(
        default=1.5e-4,
        metadata={
            "help": "the error allowed in a piecewise-linear activation, as a fraction of its peak",
            "min": 0,
            "max": 1,
        },
    )
    clock_mhz: float = field(
        default=400.0, metadata={"help": "the clock frequency in MHz, for the time estimates", "min": 1}
    )
