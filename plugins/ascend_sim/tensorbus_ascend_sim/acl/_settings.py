"""How the simulated machine is set up."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from tensorbus.plugin import ConfigError, parse_options
from tensorbus_ascend_sim._hardware.chips import DEFAULT_SOC, Chip, find_chip
from tensorbus_ascend_sim._offline.twins import Twins
from tensorbus_ascend_sim._options import AscendOptions


@dataclass(frozen=True)
class Settings:
    """The simulator's settings, from a config file, the command line or `acl.sim.configure`.

    Attributes:
        soc: the cards' chip. By default, a card with nothing on it takes the chip of the model that it loads.
        options: further options of `ascend_sim`, for every model.
        twins: the twins that are given besides those of the config file.
        report: a file that findings are appended to.
    """

    version: Literal[1] = 1
    run_mode: Literal["host", "device"] = "host"
    strict: bool = False
    soc: str | None = None
    chips: Path | None = None
    options: dict[str, Any] = field(default_factory=dict)
    twins: dict[str, Any] = field(default_factory=dict)
    config: Path | None = None
    report: Path | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Settings:
        """The settings of the file `given["config"]`, if there is one, overridden by the others given."""
        settings = parse_options(cls, given)
        if settings.config is not None:
            chosen = {name: getattr(settings, name) for name in given}
            settings = dataclasses.replace(_read(settings.config), **{"twins": {}, **chosen})
        if own := sorted({"soc", "chips"} & set(settings.options)):
            raise ConfigError(f"`{own[0]}` belongs to the whole card: move it out of `options`")
        parse_options(AscendOptions, settings.device_options(settings.chip()), path=("options",))
        return settings

    def chip(self) -> Chip:
        return find_chip(self.soc or DEFAULT_SOC, self.chips)

    def device_options(self, chip: Chip | None) -> dict[str, Any]:
        """The options of `ascend_sim` for loading a model. With no `chip`, the model keeps its own."""
        card = {"soc": chip and chip.name, "chips": self.chips}
        return {**self.options, **{name: value for name, value in card.items() if value}}

    def add_twins(self, twins: Twins) -> Twins:
        """Add the configured twins. This imports their callables, so it waits for the first model."""
        if self.config is not None:
            twins.update(_read(self.config).twins, self.config.parent)
        twins.update(self.twins)
        return twins


def _read(path: Path) -> Settings:
    try:
        data = yaml.safe_load(path.read_bytes())
        return parse_options(Settings, {} if data is None else data, base=path.parent)
    except (OSError, yaml.YAMLError, ConfigError) as error:
        raise ConfigError(f"cannot read the config {path}: {error}") from None
