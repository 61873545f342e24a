"""Regular expressions in RE2's syntax, which ONNX's operators use."""

from __future__ import annotations

import re
from typing import Any

# RE2's named classes hold ASCII characters only.
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_ESCAPES = {
    r"\d": "0-9",
    r"\s": r"\t\n\f\r ",
    r"\w": "0-9A-Za-z_",
    r"\D": r"\x00-/:-\U0010ffff",
    r"\S": r"\x00-\x08\x0b\x0e-\x1f!-\U0010ffff",
    r"\W": r"\x00-/:-@\[-^`{-\U0010ffff",
}
_ANCHORS = {r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", r"\z": r"\Z"}
_SPECIAL = re.compile(r"\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*+\]|\\x\{\w+\}|\\.", re.DOTALL)
_SPECIAL_IN_CLASS = re.compile(r"\[:(\^?\w+):\]|\\x\{(\w+)\}|\\.", re.DOTALL)


def compile_re2(pattern: str, *, longest: bool = False) -> Any:
    """A pattern of the `regex` package. With `longest`, the longest alternative wins, not the first."""
    import regex  # type: ignore[import-untyped, unused-ignore]

    try:
        return regex.compile(_SPECIAL.sub(_translated, pattern), regex.POSIX if longest else 0)
    except (regex.error, KeyError, RecursionError) as error:
        raise ValueError(f"cannot use the pattern {pattern!r}: {error}") from None


def _translated(found: re.Match[str]) -> str:
    """Translate a character class, or an escape outside one, from RE2's syntax to that of `regex`."""
    text = found[0]
    return _ANCHORS.get(text) or _SPECIAL_IN_CLASS.sub(_members, f"[{text}]" if text in _ESCAPES else text)


def _members(found: re.Match[str]) -> str:
    if found[1]:
        return _CLASSES[found[1]]
    return rf"\U{found[2]:0>8}" if found[2] else _ESCAPES.get(found[0], found[0])
