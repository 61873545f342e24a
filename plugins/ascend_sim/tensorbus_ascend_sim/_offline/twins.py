"""Twins: ONNX models or callables that run in place of `.om` files that are vendor-built or missing."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tensorbus.plugin import ConfigError, parse_options
from tensorbus_ascend_sim._om.description import ModelDescription, TensorDescription
from tensorbus_ascend_sim._status import OmError, Status

TensorSpecs: TypeAlias = Mapping[str, tuple[Any, Sequence[int]]]
"""An element type and a shape for each name, in order."""


@dataclass(frozen=True)
class Twin:
    """What runs in place of an `.om` file.

    Attributes:
        model: anything that `tensorbus.load` takes, or a callable. That is given the inputs as arrays, by
            position, and returns an array or a sequence of them.
        inputs, outputs: the description to use where the file does not exist. A callable then needs both.
        options: options of `ascend_sim` for an ONNX twin.
    """

    model: Any
    inputs: tuple[TensorDescription, ...] | None = None
    outputs: tuple[TensorDescription, ...] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _TensorEntry:
    shape: tuple[int, ...]
    dtype: str = "float32"


@dataclass(frozen=True)
class _Entry:
    model: Path | None = None
    callable: str | None = None
    inputs: dict[str, _TensorEntry] | None = None
    outputs: dict[str, _TensorEntry] | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (self.model is None) == (self.callable is None):
            raise ValueError("give either `model` or `callable`")


@dataclass(frozen=True)
class _Config:
    twins: dict[str, Path | _Entry]


class Twins:
    """A map from `.om` paths to twins.

    An absolute path names one file. A relative one names every path that ends with it, so `resnet50.om`
    serves a script in whichever folder it looks. The longest match wins.
    """

    def __init__(self) -> None:
        self._twins: dict[Path, Twin] = {}

    def add(
        self,
        path: str | os.PathLike[str],
        model: Any,
        *,
        inputs: TensorSpecs | None = None,
        outputs: TensorSpecs | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """Map a path to a twin, as `Twin` describes. For example `inputs={"x": ("float32", [1, 3])}`."""
        key = Path(os.path.normpath(os.path.expanduser(path)))
        key = key.resolve() if key.is_absolute() else Path(*(part for part in key.parts if part != os.pardir))
        if not key.parts:
            raise ConfigError(f"a twin needs the path of an .om file, not {os.fspath(path)!r}")
        self._twins[key] = Twin(model, _described(inputs), _described(outputs), dict(options or {}))

    def update(self, entries: Any, base: Path | None = None) -> None:
        """Add the `twins` section of a config, whose ONNX paths start from `base`.

        Each `.om` path maps to an ONNX path, or to a mapping with `model` or `callable` (`module:function`),
        and perhaps `inputs` and `outputs` (`name: {shape: [1, 3], dtype: float32}`) and `options`.
        """
        for path, entry in parse_options(_Config, {"twins": entries}, base=base).twins.items():
            if isinstance(entry, Path):
                self.add(path, entry)
                continue
            inputs, outputs = (
                None
                if tensors is None
                else {name: (each.dtype, each.shape) for name, each in tensors.items()}
                for tensors in (entry.inputs, entry.outputs)
            )
            model = entry.model or _imported(entry.callable or "")
            self.add(path, model, inputs=inputs, outputs=outputs, options=entry.options)

    def find(self, path: str | os.PathLike[str]) -> Twin | None:
        """The twin of a path, or None."""
        spellings = (Path(os.path.abspath(path)).parts, Path(os.path.realpath(path)).parts)
        keys = [
            key for key in self._twins if any(parts[-len(key.parts) :] == key.parts for parts in spellings)
        ]
        return self._twins[max(keys, key=lambda key: len(key.parts))] if keys else None

    def clear(self) -> None:
        self._twins.clear()

    def copy(self) -> Twins:
        copied = Twins()
        copied._twins.update(self._twins)
        return copied


def check_twin(wanted: ModelDescription, role: str, found: Sequence[TensorDescription]) -> None:
    """Raise `OmError` unless a twin's "inputs" or "outputs" have a file's number, types and shapes."""
    expected: Sequence[TensorDescription] = getattr(wanted, role)
    if len(found) == len(expected) and all(
        theirs.dtype == ours.dtype and theirs.fits(ours.shape)
        for theirs, ours in zip(expected, found, strict=True)
    ):
        return
    raise OmError(
        f"the twin of {wanted.name!r} does not match it: the model's {role} are "
        f"{', '.join(map(str, expected)) or 'none'}, "
        f"but the twin's are {', '.join(map(str, found)) or 'none'}",
        Status.ACL_ERROR_MODEL_INPUT_NOT_MATCH
        if role == "inputs"
        else Status.ACL_ERROR_MODEL_OUTPUT_NOT_MATCH,
    )


def _described(tensors: TensorSpecs | None) -> tuple[TensorDescription, ...] | None:
    if tensors is None:
        return None
    try:
        return tuple(
            TensorDescription.of(name, np.dtype(dtype), tuple(map(int, shape)))
            for name, (dtype, shape) in tensors.items()
        )
    except (TypeError, ValueError, AttributeError) as error:
        raise ConfigError(f"expected a twin's tensors as {{name: (dtype, shape)}}: {error}") from None


def _imported(reference: str) -> Callable[..., Any]:
    module, _, name = reference.partition(":")
    try:
        found: Callable[..., Any] = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ConfigError(
            f"cannot import the twin {reference!r}, given as module:function: {error}"
        ) from None
    if not callable(found):
        raise ConfigError(f"the twin {reference!r} is not callable")
    return found
