"""The device's options: a chip's description, which may start from a preset or a file."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tensorbus.plugin import ConfigError, did_you_mean, parse_options
from tensorbus_npu_sim._chip import Chip


def _nvdla(rows: int, columns: int, sram_kib: int, dram_gb_per_s: float) -> dict[str, Any]:
    memory = {"sram_kib": sram_kib, "keeps_activations": False, "dram_gb_per_s": dram_gb_per_s}
    return {"array": (rows, columns), "dataflow": "adder_tree", "zero_points": False, **memory}


PRESETS: dict[str, dict[str, Any]] = {
    "nvdla_2048": _nvdla(64, 32, 512, 20),
    "nvdla_1024": _nvdla(64, 16, 256, 15),
    "nvdla_512": _nvdla(32, 16, 256, 10),
    "nvdla_256": _nvdla(32, 8, 256, 5),
    "nvdla_128": _nvdla(16, 8, 256, 2),
    "nvdla_64": _nvdla(8, 8, 128, 1),
    "nvdla_32": _nvdla(8, 4, 128, 0.5),
}
"""The rows of the table in NVDLA's primer, whose buffer only feeds the array. The arrays' shapes are those of
its hardware specifications, but for 128 and 32 multipliers, which have none."""


@dataclass(frozen=True)
class _Location:
    chip: Path


class NamedChip:
    """The type of the option `chip`: the name of a preset, or the path of a YAML file."""

    def __init__(self, chip: Chip) -> None:
        self.chip = chip

    @classmethod
    def parse_setting(cls, data: Any, path: tuple[str | int, ...], base: Path | None) -> Self:
        if preset := PRESETS.get(str(data).strip().lower().replace("-", "_")):
            return cls(Chip(**preset))
        file = parse_options(_Location, {"chip": data}, path=path[:-1], base=base).chip
        if not file.is_file():
            advice = did_you_mean(str(data), PRESETS) or f" The presets are {', '.join(PRESETS)}."
            key = ".".join(map(str, path))
            raise ConfigError(
                f"{key}: there is no preset {str(data)!r}, and no file {file}.{advice}", path=path
            )
        from tensorbus.plugin import read_options  # it loads the YAML reader

        return cls(read_options(Chip, file))

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        return {"type": "string", "examples": [*PRESETS, "chip.yaml"]}


@dataclass(frozen=True, init=False)
class NpuOptions(Chip):
    """A chip's description, in which the option `chip` supplies whatever the user leaves out."""

    chip: NamedChip | None = field(
        default=None,
        metadata={"help": "a preset such as nvdla_512, or a YAML file, that supplies the options not given"},
    )

    def __init__(self, chip: NamedChip | None = None, **given: Any) -> None:
        """Merge the given options over the named chip's. Only here is it known which ones were given."""
        named = (
            {each.name: getattr(chip.chip, each.name) for each in dataclasses.fields(Chip)} if chip else {}
        )
        super().__init__(**named | given)
        # A chip's file may name the rule and leave the samples to each model's config.
        if self.ranges != "min_max" and self.calibration is None:
            raise ConfigError(
                f"ranges: {self.ranges} needs samples. Give `calibration` too.", path=("ranges",)
            )
