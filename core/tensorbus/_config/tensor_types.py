"""Element types and shapes, as a config spells them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, NamedTuple, Self

import ml_dtypes
import numpy as np

from tensorbus._graph import DType
from tensorbus._schema import KeyPath, mismatch, parse_value
from tensorbus.errors import did_you_mean

_DTYPES: dict[str, Any] = {
    **{f"{kind}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{
        spelling.format(bits): f"f{bits // 8}"
        for spelling in ("float{}", "fp{}", "f{}")
        for bits in (16, 32, 64)
    },
    "bfloat16": ml_dtypes.bfloat16,
    "float": "float32",
    "double": "float64",
    "bool": "bool",
    "string": object,
}


class ElementType(NamedTuple):
    """A tensor's element type, parsed from a name such as `float32` or `fp16`."""

    dtype: DType

    @classmethod
    def parse_setting(cls, data: Any, path: KeyPath, base: Path | None) -> Self:
        if (name := str(data).lower()) not in _DTYPES:
            raise mismatch(
                path, "an element type such as float32 or int64", data, did_you_mean(name, _DTYPES)
            )
        return cls(np.dtype(_DTYPES[name]))

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        return {"enum": list(_DTYPES)}


class Sizes(tuple[int, ...]):
    """A shape: `[1, 3, 224]`, `1,3,224`, `(1, 3, 224)` or `1x3x224`."""

    @classmethod
    def parse_setting(cls, data: Any, path: KeyPath, base: Path | None) -> Self:
        if data is None:
            raise mismatch(path, "a shape such as [1, 3, 224, 224]", data)
        if isinstance(data, list) and len(data) == 1 and isinstance(data[0], str):
            data = data[0]
        if isinstance(data, str):
            text = data.strip("()[], ")
            data = re.split(r"\s*[,xX*\N{MULTIPLICATION SIGN}]\s*|\s+", text) if text else []
        sizes = parse_value(list[int], data, path)
        for axis, size in enumerate(sizes):
            if size < 0:
                raise mismatch((*path, axis), "a size of 0 or more", size, " Give the size to run with.")
        return cls(sizes)

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        return {"type": ["array", "string", "integer"], "items": {"type": "integer", "minimum": 0}}


def kind_of(dtype: DType) -> type:
    """The Python type that holds an element."""
    if dtype.kind in "bOUS":
        return bool if dtype.kind == "b" else str
    return int if "int" in dtype.name else float
