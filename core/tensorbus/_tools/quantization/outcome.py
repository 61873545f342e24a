"""The result of `tensorbus.quantize`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FloatLayer:
    """A layer that was left in float, or whose result was.

    Attributes:
        share: its part of the model's multiply-adds.
        error: what quantising it alone did to the outputs, if it was left for the budget's sake.
    """

    name: str
    op: str
    share: float
    reason: str
    error: float | None = None


@dataclass(frozen=True)
class Quantization:
    """The result of `quantize`. If the budget was missed, it describes the closest model that was tried.

    Attributes:
        path: the file that was written, or None if the budget was missed.
        missed: each bound that was not met, as a sentence.
        weights: the number format of the weights.
        float_size, size: the bytes of the model before and after.
        quantized_share: the part of the multiply-adds whose weights are integers.
        integer_share: the part that is computed in integers, which is none if only weights are quantised.
        figures: on the judged samples, by the names that `expect` uses.
        float_figures: the same for the float model on the same devices.
        worst_error: the largest error of any output on any judged sample, which `tolerance` bounds.
        calibrated_on, judged_on: the numbers of samples.
        devices: what the figures and the times are of.
        float_seconds, seconds: the time of one run before and after.
        estimated: whether the times hold a simulator's estimate.
    """

    path: Path | None
    missed: list[str]
    weights: str
    opset: int
    float_size: int
    size: int
    quantized_share: float
    integer_share: float
    figures: dict[str, float]
    float_figures: dict[str, float]
    worst_error: float
    calibrated_on: int
    judged_on: int
    devices: str
    float_seconds: float
    seconds: float
    estimated: bool
    float_layers: list[FloatLayer]

    @property
    def speedup(self) -> float:
        """How many times as fast the quantised model is. Below 1 it is slower."""
        return self.float_seconds / self.seconds
