"""Operators that draw random numbers. With a `seed`, each run draws the same ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, TensorInfo, constant, info
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import BOOL, BOOLS, FLOAT64, FLOATS, from_code, widen
from tensorbus._ops.shapes import check_rank, check_scalar, check_sizes, check_type
from tensorbus._ops.upgrades import first_input

_FLOAT, _INT32 = int(ir.DataType.FLOAT), int(ir.DataType.INT32)


def _generator(seed: float | None) -> np.random.Generator | np.random.RandomState:
    if seed is None:
        return np.random.default_rng()
    # The legacy generator's stream is frozen, so a seed gives the same numbers in every release of NumPy.
    whole = float(seed).is_integer()
    return np.random.RandomState(int(seed) % 2**32 if whole else int(np.float32(seed).view(np.uint32)))


def _normal(shape: Sequence[int], *, mean: float = 0.0, scale: float = 1.0, seed: float | None = None) -> Any:
    return mean + scale * _generator(seed).standard_normal(tuple(shape))


def _uniform(shape: Sequence[int], *, low: float = 0.0, high: float = 1.0, seed: float | None = None) -> Any:
    return low + (high - low) * _generator(seed).random(tuple(shape))


def _shaped_rule(*, shape: Sequence[int], dtype: int = _FLOAT, **_: object) -> TensorInfo:
    return TensorInfo(from_code(dtype), check_sizes(shape))


def _like_rule(x: TensorInfo, *, dtype: int | None = None, **_: object) -> TensorInfo:
    return TensorInfo(x.dtype if dtype is None else from_code(dtype), x.shape)


def _distribution(name: str, draw: Callable[..., Any]) -> list[Operator]:
    def shaped(*, shape: Sequence[int], dtype: int = _FLOAT, **parameters: Any) -> Array:
        return np.asarray(draw(shape, **parameters)).astype(from_code(dtype))

    def like(x: Array, *, dtype: int | None = None, **parameters: Any) -> Array:
        return np.asarray(draw(x.shape, **parameters)).astype(x.dtype if dtype is None else from_code(dtype))

    return [
        Operator(name, _shaped_rule, shaped, random=True),
        Operator(f"{name}Like", _like_rule, like, random=True),
    ]


def _bernoulli(x: Array, *, dtype: int | None = None, seed: float | None = None) -> Array:
    drawn = np.asarray(_uniform(x.shape, seed=seed) < widen(x))
    return drawn.astype(x.dtype if dtype is None else from_code(dtype))


def _multinomial_rule(x: TensorInfo, *, dtype: int = _INT32, sample_size: int = 1, **_: object) -> TensorInfo:
    check_type(x, FLOATS)
    return TensorInfo(from_code(dtype), check_sizes((check_rank(x, 2)[0], sample_size)))


def _multinomial(x: Array, *, dtype: int = _INT32, sample_size: int = 1, seed: float | None = None) -> Array:
    logits = x.astype(FLOAT64)
    totals = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
    if not np.isfinite(totals).all():
        raise ValueError("each row needs a finite log-probability, and can hold neither NaN nor infinity")
    points = _uniform((len(x), sample_size), seed=seed) * totals[:, -1:]
    classes = [row.searchsorted(drawn, "right") for row, drawn in zip(totals, points, strict=True)]
    return np.array(classes, from_code(dtype)).reshape(len(x), sample_size)


def _dropout_rule(
    x: TensorInfo,
    ratio: TensorInfo | None = None,
    training: TensorInfo | None = None,
    *,
    seed: int | None = None,
) -> tuple[TensorInfo, TensorInfo]:
    check_type(x, FLOATS)
    check_scalar(ratio, "ratio")
    if training is not None:
        check_type(training, BOOLS, "training_mode")
        check_scalar(training, "training_mode")
    return TensorInfo(x.dtype, x.shape), TensorInfo(BOOL, x.shape)


def _dropout(
    x: Array, ratio: Array | None = None, training: Array | None = None, *, seed: int | None = None
) -> tuple[Array, Array]:
    if training is None or not training.item():
        return x, np.ones(x.shape, BOOL)
    dropped = 0.5 if ratio is None else float(ratio.item())
    if not 0 <= dropped < 1:
        raise ValueError(f"ratio must be at least 0 and below 1, not {dropped}")
    mask = np.asarray(_uniform(x.shape, seed=seed) >= dropped)
    return np.asarray(widen(x) * mask / (1 - dropped)).astype(x.dtype), mask


def _dropout_upgrade(builder: Builder, node: ir.Node, opset: int) -> list[ir.Value] | None:
    """Replace a Dropout that is not training with Identity, so that it does not count as random."""
    if len(node.inputs) > 2 and node.inputs[2] is not None:
        training = constant(node.inputs[2])
        if training is None or training.any():
            return None
    x = first_input(node)
    results = [builder.op("Identity", x)]
    if len(node.outputs) > 1:
        kept = np.ones(1, BOOL if opset >= 10 else info(x).dtype)
        results.append(builder.op("ConstantOfShape", builder.op("Shape", x), value=kept))
    return results


OPERATORS = [
    *_distribution("RandomNormal", _normal),
    *_distribution("RandomUniform", _uniform),
    Operator("Bernoulli", _like_rule, _bernoulli, random=True),
    Operator("Multinomial", _multinomial_rule, _multinomial, random=True),
    Operator("Dropout", _dropout_rule, _dropout, random=True, upgrade=_dropout_upgrade),
]
