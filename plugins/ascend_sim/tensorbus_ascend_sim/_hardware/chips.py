"""Reads the chips' figures from YAML: the package's own file, and any that the user adds."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tensorbus.plugin import ConfigError, did_you_mean, parse_options

DEFAULT_SOC = "Ascend310P3"
CHIPS_VARIABLE = "TENSORBUS_ASCEND_CHIPS"

_BUILT_IN = Path(__file__).with_name("chips.yaml")
_POSITIVE = {"min": 1}


@dataclass(frozen=True)
class Chip:
    """One chip's figures. Rates are bytes a cycle for each core.

    Attributes:
        vector_cores: cores with only a vector unit. With none, the AI cores' vector units do that work.
        overflow: what a value beyond float16's range becomes.
        shape_ranges: whether `atc` accepts a range for a dimension.
        aipp_padded_width: the widest picture that AIPP's padding may give.
        jpeg_width_stride: what the rows of a decoded JPEG are a multiple of.
        max_streams, max_events, max_models: how many may exist at once on one device.
    """

    name: str
    ai_cores: int = field(metadata=_POSITIVE)
    vector_cores: int = field(metadata={"min": 0})
    ai_cpus: int = field(metadata=_POSITIVE)
    clock_mhz: float = field(metadata=_POSITIVE)
    memory_mib: int = field(metadata=_POSITIVE)
    memory_gb_per_s: float = field(metadata={"min": 0.001})
    l2_mib: float = field(metadata={"min": 0})
    l2_read_rate: float = field(metadata=_POSITIVE)
    l2_write_rate: float = field(metadata=_POSITIVE)
    l1_kib: int = field(metadata=_POSITIVE)
    l0c_kib: int = field(metadata={"min": 2})
    ub_kib: int = field(metadata=_POSITIVE)
    overflow: Literal["saturate", "infinity"] = "saturate"
    shape_ranges: bool = True
    max_streams: int = field(default=1024, metadata=_POSITIVE)
    max_events: int = field(default=1024, metadata=_POSITIVE)
    max_models: int = field(default=1024, metadata=_POSITIVE)
    aipp_padded_width: int = field(default=1080, metadata=_POSITIVE)
    jpeg_width_stride: int = field(default=128, metadata=_POSITIVE)

    @property
    def memory_bytes(self) -> int:
        return self.memory_mib << 20


@dataclass(frozen=True)
class _ChipFile:
    version: Literal[1]
    chips: dict[str, dict[str, Any]]


def chips(extra: Path | None = None) -> dict[str, Chip]:
    """Every chip by name: the built-in ones, those of `TENSORBUS_ASCEND_CHIPS`, and `extra`'s."""
    paths = [Path(path) for path in os.environ.get(CHIPS_VARIABLE, "").split(os.pathsep) if path]
    found = dict(_built_in())
    for path in (*paths, *filter(None, [extra])):
        _add_file(Path(path), found)
    return found


def find_chip(soc: str = DEFAULT_SOC, extra: Path | None = None) -> Chip:
    """Find a chip by its name, in any letter case, or raise `ConfigError`."""
    known = chips(extra)
    for name, chip in known.items():
        if name.lower() == soc.strip().lower():
            return chip
    raise ConfigError(
        f"unknown chip {soc!r}.{did_you_mean(soc, known)} The chips are {', '.join(known)}; "
        f"add others with the option `chips` or {CHIPS_VARIABLE}.",
        path=("soc",),
    )


@functools.cache
def _built_in() -> dict[str, Chip]:
    found: dict[str, Chip] = {}
    _add_file(_BUILT_IN, found)
    return found


def _add_file(path: Path, found: dict[str, Chip]) -> None:
    import yaml

    try:
        data = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        for name, figures in parse_options(_ChipFile, data).chips.items():
            base = str(figures.pop("base", ""))
            if base and base not in found:
                raise ConfigError(f"the base of {name}, {base!r}, is no chip.{did_you_mean(base, found)}")
            inherited = vars(found[base]) if base else {}
            found[name] = parse_options(Chip, {**inherited, **figures, "name": name}, path=("chips", name))
    except (OSError, yaml.YAMLError, ConfigError) as error:
        raise ConfigError(f"cannot read the chips of {path}: {error}", path=("chips",)) from None
