"""The options of the `ascend_sim` device."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tensorbus_ascend_sim._hardware.chips import DEFAULT_SOC, Chip, find_chip
from tensorbus_ascend_sim._om.gears import GEAR_KINDS, Gears

PrecisionMode = Literal["force_fp16", "allow_fp32_to_fp16", "must_keep_origin_dtype"]


@dataclass(frozen=True)
class AscendOptions:
    soc: str = field(default=DEFAULT_SOC, metadata={"help": "the name of the chip to simulate"})
    chips: Path | None = field(
        default=None, metadata={"help": "a YAML file that describes more chips for `soc` to name"}
    )
    precision_mode: PrecisionMode = field(
        default="force_fp16",
        metadata={
            "help": "which float32 nodes run in float16: matrix and vector nodes, only matrix nodes, or none"
        },
    )
    keep_dtype: tuple[str, ...] = field(
        default=(), metadata={"help": "the names of nodes to keep in float32 in any mode"}
    )
    dynamic_batch_size: tuple[int, ...] = field(
        default=(), metadata={"help": "the only batch sizes that the model accepts"}
    )
    dynamic_image_size: tuple[tuple[int, int], ...] = field(
        default=(), metadata={"help": "the only image sizes that the model accepts, each as [height, width]"}
    )
    dynamic_dims: tuple[tuple[int, ...], ...] = field(
        default=(),
        metadata={
            "help": "the only shapes that the model accepts, each as a size for every dynamic dimension"
        },
    )
    shape_ranges: dict[str, tuple[tuple[int, int], ...]] = field(
        default_factory=dict,
        metadata={"help": "by input name, the lowest and highest size to accept for each dimension"},
    )
    context: int = field(
        default=0, metadata={"help": "the number of the context whose custom AI CPU kernels the model uses"}
    )
    twin: Path | None = field(
        default=None, metadata={"help": "an ONNX model to run in place of a vendor-built .om file"}
    )

    def __post_init__(self) -> None:
        chosen = [kind for kind in (*GEAR_KINDS, "shape_ranges") if getattr(self, kind)]
        if len(chosen) > 1:
            raise ValueError(f"{' and '.join(chosen)} exclude each other. Keep one.")
        self.gears()
        chip = self.chip()
        if self.shape_ranges and not chip.shape_ranges:
            raise ValueError(f"{chip.name} takes no ranges of shapes. Use gears, such as dynamic_dims.")

    def chip(self) -> Chip:
        return find_chip(self.soc, self.chips)

    def gears(self) -> Gears | None:
        for kind in GEAR_KINDS:
            if values := getattr(self, kind):
                return Gears(
                    kind, tuple((gear,) if isinstance(gear, int) else tuple(gear) for gear in values)
                )
        return None
