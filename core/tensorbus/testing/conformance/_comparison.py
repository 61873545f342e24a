"""Compares a device's outputs with the exact ones, within its tolerance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tensorbus._contract import Tolerance
from tensorbus._graph import Array, TensorInfo

_HALF_PRECISION_STEPS = 4
_SPREAD_FACTOR = 2


def is_float(item: Any) -> bool:
    return isinstance(item, np.ndarray) and ("float" in item.dtype.type.__name__ or item.dtype.kind == "c")


def peak(array: Array) -> float:
    """The largest finite magnitude."""
    magnitudes = np.abs(_wide(array))
    return float(np.max(magnitudes, initial=0, where=np.isfinite(magnitudes)))


def slack(exact: Array, tolerance: Tolerance) -> Array:
    """The error that the tolerance allows in each element. A 16-bit float gets at least four steps."""
    if not is_float(exact):
        return np.zeros(exact.shape)
    relative = tolerance.relative
    if exact.itemsize == 2:
        step = float(ml_dtypes.finfo(exact.dtype).eps)  # type: ignore[no-untyped-call]
        relative = max(relative, _HALF_PRECISION_STEPS * step)
    magnitudes = np.nan_to_num(np.abs(_wide(exact)), posinf=0)
    return np.asarray(tolerance.absolute + relative * magnitudes + tolerance.of_peak * peak(exact))


def room(exact: Array, disturbed: Any, tolerance: Tolerance) -> Array:
    """The error allowed in each element: its slack, plus twice what errors in earlier nodes moved it by."""
    return np.asarray(slack(exact, tolerance) + _SPREAD_FACTOR * _moved(disturbed, exact))


class ExpectedOutputs:
    """The expected outputs of one request, and the error that is allowed in each element."""

    def __init__(self, names: Sequence[str], expected: Sequence[Any], tolerance: Tolerance) -> None:
        self._names = names
        self._expected = self._leaves(expected)
        self._tolerance = tolerance
        self._room = {name: slack(item, tolerance) for name, item in self._expected.items() if _counts(item)}

    def allow(self, disturbed: Sequence[Any]) -> None:
        """Make room for the errors of earlier nodes, given outputs computed with such errors."""
        others = self._leaves(disturbed)
        for name, before in self._room.items():
            self._room[name] = np.maximum(
                before, room(self._expected[name], others.get(name), self._tolerance)
            )

    def mismatch(self, outputs: Sequence[Any]) -> str:
        """A description of the first wrong output, or "" if all are right."""
        found = self._leaves(outputs)
        if found.keys() != self._expected.keys():
            return f"the outputs are {list(found)}, not {list(self._expected)}"
        for name, exact in self._expected.items():
            got = found[name]
            if _form(got) != _form(exact):
                return f"output {name} is {_form(got)}, not {_form(exact)}"
            if name in self._room:
                if message := self._worst(name, got):
                    return message
            elif not np.array_equal(got, exact):
                return f"output {name} is {got!r:.60}, not {exact!r:.60}"
        return ""

    def met_by_zeros(self) -> bool | None:
        """Whether all-zero float outputs would pass. None if the expected floats are all zero themselves."""
        met = [
            bool((np.abs(_wide(exact)) <= self._room[name])[np.isfinite(exact)].all())
            for name, exact in self._expected.items()
            if is_float(exact) and peak(exact)
        ]
        return all(met) if met else None

    def _worst(self, name: str, got: Array) -> str:
        exact, allowed = self._expected[name], np.asarray(self._room[name])
        distance = _distance(got, exact)
        wrong = distance > allowed
        if not wrong.any():
            return ""
        place = np.unravel_index(np.argmax(np.where(wrong, distance, -1)), exact.shape)
        within = f" within {allowed[place]:.2g}" if allowed[place] else ""
        return (
            f"output {name}{list(map(int, place)) or ''} is {got[place]!s}, not {exact[place]!s}{within}; "
            f"{wrong.sum()} of {wrong.size} elements are off"
        )

    def _leaves(self, outputs: Sequence[Any]) -> dict[str, Any]:
        leaves = {}
        for name, item in zip(self._names, outputs, strict=False):
            parts = enumerate(item) if isinstance(item, list) else [(None, item)]
            leaves.update({name if index is None else f"{name}.{index}": part for index, part in parts})
        return leaves


def _counts(item: Any) -> bool:
    return isinstance(item, np.ndarray) and not item.dtype.hasobject


def _form(item: Any) -> str:
    return str(TensorInfo.of(item)) if isinstance(item, np.ndarray) else type(item).__name__


def _wide(array: Array) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _moved(disturbed: Any, exact: Array) -> Array | float:
    return _distance(disturbed, exact) if _form(disturbed) == _form(exact) else np.inf


def _distance(got: Any, exact: Array) -> Array:
    """The absolute difference. It is 0 between NaNs or equal infinities, and infinite if only one is such."""
    with np.errstate(all="ignore"):
        apart = np.abs(_wide(got) - _wide(exact))
        if not is_float(exact):
            return np.where(got == exact, 0, np.maximum(apart, 1))
        same = (got == exact) | (np.isnan(got) & np.isnan(exact))
        return np.where(same, 0, np.where(np.isnan(apart), np.inf, apart))
