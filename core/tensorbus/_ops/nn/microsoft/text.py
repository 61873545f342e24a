"""Tokenizer and MurmurHash3, which scikit-learn's text pipelines use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorbus._graph import Array, Symbol, TensorInfo
from tensorbus._ops.definition import Operator, Prepared
from tensorbus._ops.dtypes import NUMBERS, STRINGS, Types
from tensorbus._ops.regular_expressions import compile_re2
from tensorbus._ops.shapes import check_type
from tensorbus._ops.strings import padded_rows

_WORD = 0xFFFFFFFF
_HASHABLE = Types("strings, or numbers of 32 or 64 bits", STRINGS, (t for t in NUMBERS if t.itemsize >= 4))


def _matches(pattern: Any, text: str, shortest: int) -> list[str]:
    tokens, start = [], 0
    while start <= len(text) and (found := pattern.search(text, start)):
        long_enough = len(found[0]) >= shortest
        tokens += [found[0]] * long_enough
        start = found.end() if long_enough else found.start() + 1
    return tokens


def _between(pattern: Any, text: str, shortest: int) -> list[str]:
    pieces, start = [], 0
    while start <= len(text) and (found := pattern.search(text, start)):
        pieces.append(text[start : found.start()])
        start = max(found.end(), found.start() + 1)
    return [piece for piece in (*pieces, text[start:]) if len(piece) >= shortest]


def _tokenizer(
    *, mark: int, pad_value: str, mincharnum: int, tokenexp: str = "", separators: Sequence[str] = ()
) -> Callable[[Array], Array]:
    if mincharnum < 1 or not (tokenexp or separators):
        raise ValueError("it needs a positive mincharnum, and tokenexp or separators")
    by_character = tuple(separators) == ("",) if separators else tokenexp == "."
    patterns = [compile_re2(pattern, longest=True) for pattern in separators or (tokenexp,)]
    split = _between if separators else _matches

    def tokens_of(text: str) -> list[str]:
        if by_character:
            return list(text)
        tokens = [text]
        for pattern in patterns:
            tokens = [token for piece in tokens for token in split(pattern, piece, mincharnum)]
        return tokens

    def kernel(x: Array) -> Array:
        rows = list(map(tokens_of, x.flat))
        return padded_rows(
            [["\x02", *row, "\x03"] for row in rows] if mark and any(rows) else rows, x.shape, pad_value
        )

    return kernel


def _tokenizer_rule(x: TensorInfo, **given: Any) -> TensorInfo:
    check_type(x, STRINGS)
    for name in ("mark", "pad_value", "mincharnum"):
        if name not in given:
            raise ValueError(f"the attribute {name} is missing")
    _tokenizer(**given)
    return TensorInfo(x.dtype, None if x.shape is None else (*x.shape, Symbol()))


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> 32 - bits) & _WORD


def _murmur3(key: bytes, seed: int) -> int:
    """The 32-bit form of MurmurHash3."""
    state = seed & _WORD
    for start in range(0, len(key), 4):
        block = int.from_bytes(key[start : start + 4], "little")
        state ^= _rotated(block * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD
        if start + 4 <= len(key):
            state = (_rotated(state, 13) * 5 + 0xE6546B64) & _WORD
    state ^= len(key)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & _WORD
    return state


def _hash_rule(x: TensorInfo, *, seed: int = 0, positive: int = 1) -> TensorInfo:
    check_type(x, _HASHABLE)
    return TensorInfo(np.dtype(np.uint32 if positive else np.int32), x.shape)


def _hash(x: Array, *, seed: int = 0, positive: int = 1) -> Array:
    keys = (item.encode() if isinstance(item, str) else item.tobytes() for item in x.flat)
    hashes = np.array([_murmur3(key, seed) for key in keys], np.uint32).reshape(x.shape)
    return hashes if positive else hashes.view(np.int32)


OPERATORS = [
    Operator("com.microsoft.Tokenizer", _tokenizer_rule, Prepared(_tokenizer), data_dependent=True),
    Operator("com.microsoft.MurmurHash3", _hash_rule, _hash),
]
