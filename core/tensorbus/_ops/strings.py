"""Operators on text. A tensor of strings is an object array of `str`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tensorbus._graph import Array, Symbol, TensorInfo
from tensorbus._ops.definition import Operator, Prepared
from tensorbus._ops.dtypes import BOOL, FLOAT32, INT64, INTEGERS, STRING, STRINGS
from tensorbus._ops.regular_expressions import compile_re2
from tensorbus._ops.shapes import broadcast, check_choice, check_type, same_dim, same_type

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


def _concat_rule(a: TensorInfo, b: TensorInfo) -> TensorInfo:
    check_type(a, STRINGS)
    return TensorInfo(same_type(a, b), broadcast(a.shape, b.shape))


def _full_match_rule(x: TensorInfo, *, pattern: str = "") -> TensorInfo:
    check_type(x, STRINGS)
    compile_re2(pattern)
    return TensorInfo(BOOL, x.shape)


def _full_match(x: Array, *, pattern: str = "") -> Array:
    matches = compile_re2(pattern).fullmatch
    return np.array([matches(text) is not None for text in x.flat], BOOL).reshape(x.shape)


def padded_rows(rows: Sequence[Sequence[str]], shape: tuple[int, ...], fill: str = "") -> Array:
    """Rows of unequal lengths, one for each place in `shape`, as a tensor with one more axis."""
    width = max(map(len, rows), default=0)
    return np.array([[*row, *[fill] * (width - len(row))] for row in rows], STRING).reshape(*shape, width)


def _split_rule(x: TensorInfo, *, delimiter: str = "", maxsplit: int = -1) -> tuple[TensorInfo, TensorInfo]:
    check_type(x, STRINGS)
    return TensorInfo(STRING, None if x.shape is None else (*x.shape, Symbol())), TensorInfo(INT64, x.shape)


def _split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    rows = [text.split(delimiter or None, maxsplit) for text in x.flat]
    return padded_rows(rows, x.shape), np.array([len(row) for row in rows], INT64).reshape(x.shape)


def _check_rows(x: TensorInfo) -> None:
    if x.rank not in (None, 1, 2):
        raise ValueError(f"the input must have rank 1 or 2, not {x.rank}")


def _normalizer_rule(x: TensorInfo, *, case_change_action: str = "NONE", **_: object) -> TensorInfo:
    check_type(x, STRINGS)
    check_choice(case_change_action, _CASES, "case_change_action")
    _check_rows(x)
    if x.shape is None:
        return TensorInfo(STRING, None)
    return TensorInfo(
        STRING, (*[same_dim(dim, 1, "the number of rows and 1") for dim in x.shape[:-1]], Symbol())
    )


def _normalizer(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    stopwords: Sequence[str] = (),
    locale: str = "",
) -> Array:
    key = _CASES["NONE" if is_case_sensitive else "LOWER"]
    stop = set(map(key, stopwords))
    kept = [_CASES[case_change_action](text) for text in x.flat if key(text) not in stop]
    return np.array(kept or [""], STRING).reshape(*x.shape[:-1], -1)


def _tf_idf_rule(
    x: TensorInfo, *, mode: str, ngram_indexes: Sequence[int], pool_strings: Sequence[str] = (), **_: object
) -> TensorInfo:
    check_type(x, STRINGS if pool_strings else INTEGERS)
    check_choice(mode, ("TF", "IDF", "TFIDF"), "mode")
    _check_rows(x)
    return TensorInfo(FLOAT32, None if x.shape is None else (*x.shape[:-1], max(ngram_indexes) + 1))


def _tf_idf(
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Callable[[Array], Array]:
    pool: Sequence[Any] = pool_strings or pool_int64s
    grams = [
        tuple(pool[start : start + length])
        for length, (first, end) in enumerate(pairwise([*ngram_counts, len(pool)]), 1)
        for start in range(first, min(end, len(pool)), length)
    ]
    columns = dict(zip(grams, ngram_indexes, strict=True))
    width = max(ngram_indexes) + 1
    scale = np.ones(width, FLOAT32)
    scale[list(ngram_indexes)] = weights or 1

    def columns_in(row: list[Any]) -> list[int]:
        found = (
            tuple(row[start : start + length * stride : stride])
            for length in range(max(min_gram_length, 1), min(max_gram_length, len(ngram_counts)) + 1)
            for stride in range(1, 2 if length == 1 else min(max_skip_count, len(row)) + 2)
            for start in range(len(row) - (length - 1) * stride)
        )
        return [columns[gram] for gram in found if gram in columns]

    def kernel(x: Array) -> Array:
        rows = np.atleast_2d(x).tolist()
        counts = np.zeros((len(rows), width), FLOAT32)
        for row, total in zip(rows, counts, strict=True):
            np.add.at(total, columns_in(row), 1)
        if mode != "TF":
            counts = (np.minimum(counts, 1) if mode == "IDF" else counts) * scale
        return counts.reshape(*x.shape[:-1], width)

    return kernel


OPERATORS = [
    Operator("StringConcat", _concat_rule, lambda a, b: np.asarray(np.add(a, b), STRING)),
    Operator("RegexFullMatch", _full_match_rule, _full_match),
    Operator("StringSplit", _split_rule, _split, data_dependent=True),
    Operator("StringNormalizer", _normalizer_rule, _normalizer, data_dependent=True),
    Operator("TfIdfVectorizer", _tf_idf_rule, Prepared(_tf_idf)),
]
