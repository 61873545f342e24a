"""Formats a model's outputs: as a short table for people, and in full as JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from rich.console import RenderableType

from tensorbus._cli.terminal import table
from tensorbus._graph import Array, format_shape
from tensorbus._tensors import with_native_type

_WHOLE = 10  # an output with no more elements is shown in full
_FIRST = 4


def outputs_table(outputs: Mapping[str, Any]) -> RenderableType:
    return table(("output", "type", "shape", "values"), [(name, *_row(v)) for name, v in outputs.items()])


def output_json(value: Any) -> Any:
    if isinstance(value, list):
        return [output_json(item) for item in value]
    if value is None or isinstance(value, Mapping):
        return value and {key: np.asarray(item).tolist() for key, item in value.items()}
    array = with_native_type(np.asarray(value))
    return {"dtype": _type_name(value), "shape": array.shape, "data": array.tolist()}


def _type_name(array: Array) -> str:
    return "string" if array.dtype.kind in "OUS" else str(array.dtype.name)


def _row(value: Any) -> tuple[str, str, str]:
    if value is None:
        return "optional", "", "empty"
    if isinstance(value, Mapping):
        first = ", ".join(f"{key}: {_element(item)}" for key, item in list(value.items())[:_WHOLE])
        return "map", f"[{len(value)}]", first + (", ..." if len(value) > _WHOLE else "")
    if isinstance(value, list):
        return "sequence", f"[{len(value)}]", f"first: {' '.join(_row(value[0]))}" if value else "empty"
    return _type_name(value), format_shape(value.shape), _summary(with_native_type(np.asarray(value)))


def _summary(array: Array) -> str:
    if array.size <= _WHOLE:
        return " ".join(map(_element, array.flat)) or "empty"
    first = " ".join(map(_element, array.flat[:_FIRST])) + " ..."
    if array.dtype.kind == "b":
        return f"{first} ({np.count_nonzero(array):,} true)"
    if array.dtype.kind not in "iuf":
        return first
    finite = array[np.isfinite(array)]
    facts = []
    if finite.size:
        with np.errstate(over="ignore"):
            mean = finite.mean(dtype=np.float64)
        facts += [f"min {_element(finite.min())}", f"mean {mean:.4g}", f"max {_element(finite.max())}"]
    if array.dtype.kind == "f" and finite.size == array.size and array.size == array.shape[-1]:
        facts[-1] += f" at {array.argmax()}"  # one vector of scores: the class
    for label, test in (("NaN", np.isnan), ("infinite", np.isinf)):
        if found := np.count_nonzero(test(array)):
            facts.append(f"{found:,} {label}")
    return f"{first} ({', '.join(facts)})"


def _element(value: Any) -> str:
    value = np.asarray(value).item()
    return f"{value:.4g}" if isinstance(value, float) else repr(value)
