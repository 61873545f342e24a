"""How tensors' elements are held in WGSL, which has only 32-bit numbers."""

from __future__ import annotations

from typing import NamedTuple

from tensorbus.plugin import Value, info


class ElementType(NamedTuple):
    """The types of a variable and of a buffer's words, and how element `{i}` of buffer `{t}` is copied."""

    variable: str
    stored: str
    load: str = "{t}[{i}]"
    store: str = "{t}[{i}] = {v};"


# Four threads write the bytes of one word, so they need atomics.
_BYTES = ElementType(
    "u32",
    "atomic<u32>",
    "extractBits(atomicLoad(&{t}[({i}) / 4]), ({i}) % 4 * 8, 8u)",
    "atomicAnd(&{t}[{i} / 4], ~(255u << ({i} % 4 * 8))); atomicOr(&{t}[{i} / 4], {v} << ({i} % 4 * 8));",
)

TYPES = {
    "float32": ElementType("f32", "f32"),
    "int32": ElementType("i32", "i32"),
    "int64": ElementType("vec2i", "vec2i"),  # the low half, then the high
    "uint8": _BYTES,
    "bool": _BYTES,
}


def type_name(value: Value | None) -> str:
    assert value is not None
    return str(info(value).dtype)
