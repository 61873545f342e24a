"""Operators that turn a map, which is a dict at run time, into a row of features."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, DType, Symbol, TensorInfo, attributes, info
from tensorbus._ops.definition import Builder, Operator, Prepared
from tensorbus._ops.dtypes import FLOAT32, INT64, STRING, from_code, to_code
from tensorbus._ops.shapes import check_choice, check_sizes
from tensorbus._ops.upgrades import first_input

_CASTS = {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": STRING}


def _check_map(x: TensorInfo) -> None:
    if x.kind != "map":
        raise ValueError("the input must be a map")


def _check_keys(row: Mapping[Any, Any], kind: type, label: str) -> None:
    """A key of another type would match nothing, and so give zeros in silence."""
    for key in row:
        if not isinstance(key, kind):
            raise ValueError(f"the keys must be {label}, but one is {key!r:.40}")


def _blank_row(width: int, dtype: DType) -> Array:
    return np.full((1, width), "" if dtype == STRING else 0, dtype)


def _vectorizer_rule(
    x: TensorInfo, *, dtype: int, string_vocabulary: Sequence[str] = (), int64_vocabulary: Sequence[int] = ()
) -> TensorInfo:
    _check_map(x)
    if bool(string_vocabulary) == bool(int64_vocabulary):
        raise ValueError("it needs exactly one of string_vocabulary and int64_vocabulary")
    return TensorInfo(from_code(dtype), (1, len(string_vocabulary or int64_vocabulary)))


def _vectorizer(
    *, dtype: int, string_vocabulary: Sequence[str] = (), int64_vocabulary: Sequence[int] = ()
) -> Callable[[Mapping[Any, Any]], Array]:
    vocabulary = string_vocabulary or int64_vocabulary
    columns: dict[Any, list[int]] = {}
    for column, key in enumerate(vocabulary):
        columns.setdefault(key, []).append(column)

    def kernel(row: Mapping[Any, Any]) -> Array:
        _check_keys(row, *((str, "strings") if string_vocabulary else (numbers.Integral, "integers")))
        result = _blank_row(len(vocabulary), from_code(dtype))
        for key in row.keys() & columns.keys():
            result[0, columns[key]] = row[key]
        return result

    return kernel


def _state_type(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    """Add the map's element type as an attribute, since the kernel cannot read it from a dict."""
    row = first_input(node)
    dtype = to_code(info(row).dtype or FLOAT32)
    return builder.op("ai.onnx.ml.DictVectorizer", row, **attributes(node), dtype=dtype)


def _cast_rule(x: TensorInfo, *, cast_to: str, map_form: str, max_map: int) -> TensorInfo:
    _check_map(x)
    check_choice(cast_to, _CASTS, "cast_to")
    check_choice(map_form, ("DENSE", "SPARSE"), "map_form")
    return TensorInfo(_CASTS[cast_to], check_sizes((1, Symbol() if map_form == "DENSE" else max_map)))


def _cast(row: Mapping[Any, Any], *, cast_to: str, map_form: str, max_map: int) -> Array:
    _check_keys(row, numbers.Integral, "integers")
    values = dict(enumerate(row[key] for key in sorted(row))) if map_form == "DENSE" else row
    if min(values, default=0) < 0:
        raise ValueError(f"a sparse map cannot have the negative key {min(values)}")
    width = len(values) if map_form == "DENSE" else max_map
    result = np.full((1, width), "0.f" if cast_to == "TO_STRING" else 0, _CASTS[cast_to])
    for column, value in values.items():
        if column < width:
            as_it_is = cast_to != "TO_STRING" or isinstance(value, str)
            result[0, column] = value if as_it_is else f"{value:f}"
    return result


OPERATORS = [
    Operator("ai.onnx.ml.DictVectorizer", _vectorizer_rule, Prepared(_vectorizer), upgrade=_state_type),
    Operator("ai.onnx.ml.CastMap", _cast_rule, _cast, data_dependent=True),
]
