"""Expands a config's `matrix` into the rows of a sweep."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorbus._config import Matrix, Settings, device_name
from tensorbus._registry import HOST
from tensorbus._schema import normal_key, setting_error


def variants(settings: Settings) -> list[tuple[str, Settings]]:
    """Each row's name and settings. An option varies only in the rows that list its device."""
    config = settings.config
    matrix = config.matrix or Matrix()
    device_lists = matrix.devices or (config.devices,)
    listed = {device_name(device) for devices in device_lists for device in devices or [HOST]}
    for device in matrix.options:
        if device_name(device) not in listed:
            raise setting_error(("matrix", "options", device), "no row lists this device")
    models = matrix.models or (config.model,)
    stems = [Path(model).stem for model in models]
    rows = []
    for model, devices in itertools.product(models, device_lists):
        here = {device_name(device) for device in devices or [HOST]}
        elsewhere = listed - here
        axes = [
            [(device, key, value) for value in values]
            for device, options in matrix.options.items()
            for key, values in options.items()
            if device_name(device) in here and values
        ]
        for chosen in itertools.product(*axes):
            # Settings for a device of another row are of no use here; for no row's, they are a mistake.
            options = {
                normal_key(device): {normal_key(key): value for key, value in given.items()}
                for device, given in config.options.items()
                if device_name(device) not in elsewhere - {HOST}
            }
            for device, key, value in chosen:
                options.setdefault(normal_key(device), {})[normal_key(key)] = value
            words = [Path(model).stem if len(set(stems)) == len(stems) else model] * (len(models) > 1)
            words += ["+".join(devices) or HOST, *(f"{key}={value}" for _, key, value in chosen)]
            row = dataclasses.replace(
                config.without_devices(elsewhere), model=model, devices=devices, options=options
            )
            rows.append((" ".join(words), Settings(row, _origins(settings))))
    return rows


def _origins(settings: Settings) -> dict[Any, str]:
    """The origins of a row's settings, so that an error in a swept value names the matrix's line."""
    origins = dict(settings.origins)
    for path, origin in settings.origins.items():
        if path[:1] == ("matrix",) and (len(path) == 2 or path[1:2] == ("options",)):
            origins["model" if path[1:] == ("models",) else path[1], *path[2:]] = origin
    return origins


def main_variant(settings: Settings, chosen: Sequence[tuple[str, Settings]], otherwise: int = 0) -> int:
    """The row that stands for a whole sweep: that of the config's own `devices`, if it has any."""
    config = settings.config
    own = (
        i
        for i, (_, row) in enumerate(chosen)
        if (row.config.model, row.config.devices) == (config.model, config.devices)
    )
    return next(own, otherwise) if config.devices and config.matrix and config.matrix.devices else otherwise
