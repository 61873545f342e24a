"""The look that all pages share."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from importlib import resources

from tensorbus._registry import HOST

_HOST_COLOUR, _COLOURS = "#5b8fc7", ("#e08a1e", "#3a9d6e", "#9061c2", "#c2506d")


def page_style() -> str:
    return resources.files(__package__).joinpath("style.css").read_text("utf-8")


def device_colours(devices: Iterable[str]) -> dict[str, str]:
    palette = itertools.cycle(_COLOURS)
    return {device: _HOST_COLOUR if device == HOST else next(palette) for device in dict.fromkeys(devices)}
