"""The operators of a pipeline before and after its model: scaling, encoding and choosing features."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, DType, TensorInfo, attributes, info
from tensorbus._ops.definition import Builder, Operator, Prepared
from tensorbus._ops.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS, NUMBERS, STRING, STRINGS
from tensorbus._ops.ml.scores import batch_size, class_labels
from tensorbus._ops.shapes import (
    check_broadcasts_to,
    check_choice,
    check_type,
    keeps_shape,
    product,
    same_dim,
)
from tensorbus._ops.upgrades import first_input

_NORMS: dict[str, Callable[[Array], Any]] = {
    "MAX": lambda x: x.max(-1, keepdims=True, initial=-np.inf),
    "L1": lambda x: np.abs(x).sum(-1, keepdims=True),
    "L2": lambda x: np.sqrt(np.square(x).sum(-1, keepdims=True)),
}
_LISTED_TYPES = {"strings": STRING, "int64s": INT64, "floats": FLOAT32}


def _scaler_rule(
    x: TensorInfo, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)
) -> TensorInfo:
    check_type(x, NUMBERS)
    check_broadcasts_to((len(offset),), x.shape, "offset")
    check_broadcasts_to((len(scale),), x.shape, "scale")
    return TensorInfo(FLOAT32, x.shape)


def _scaler(x: Array, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Array:
    return np.asarray((x - np.array(offset, FLOAT32)) * np.array(scale, FLOAT32), FLOAT32)


def _normalizer_rule(x: TensorInfo, *, norm: str = "MAX") -> TensorInfo:
    batch_size(x)
    check_choice(norm, _NORMS, "norm")
    return TensorInfo(FLOAT32, x.shape)


def _normalizer(x: Array, *, norm: str = "MAX") -> Array:
    sizes = _NORMS[norm](x.astype(FLOAT64))
    return np.asarray(x / np.where(sizes == 0, 1, sizes), FLOAT32)


def _imputed(dtype: DType, given: Mapping[str, Any]) -> tuple[Any, Sequence[Any]]:
    """The value that stands for a missing one, and what replaces it in each column."""
    kind = "float" if dtype in FLOATS else "int64"
    if not given.get(f"imputed_value_{kind}s"):
        raise ValueError(f"imputed_value_{kind}s is missing")
    return given.get(f"replaced_value_{kind}", 0), given[f"imputed_value_{kind}s"]


def _imputer_rule(x: TensorInfo, **given: Any) -> TensorInfo:
    check_type(x, NUMBERS)
    if x.dtype is not None:
        check_broadcasts_to((len(_imputed(x.dtype, given)[1]),), x.shape, "the imputed values")
    return TensorInfo(x.dtype, x.shape)


def _imputer(x: Array, **given: Any) -> Array:
    missing, values = _imputed(x.dtype, given)
    return np.where(np.isnan(x) if math.isnan(missing) else x == missing, np.array(values, x.dtype), x)


def _extractor_rule(x: TensorInfo, indices: TensorInfo) -> TensorInfo:
    check_type(indices, INTEGERS, "the indices")
    if x.shape == ():
        raise ValueError("a scalar has no features")
    if x.shape is None or indices.shape is None:
        return TensorInfo(x.dtype, None)
    return TensorInfo(x.dtype, (*(x.shape[:-1] or (1,)), product(indices.shape)))


def _vectorizer_rule(*inputs: TensorInfo, inputdimensions: Sequence[int]) -> TensorInfo:
    same_dim(len(inputs), len(inputdimensions), "the numbers of inputs and of inputdimensions")
    batch, *others = (x.shape[0] if x.shape and len(x.shape) > 2 else batch_size(x) for x in inputs)
    for other in others:
        batch = same_dim(batch, other, "the batch sizes")
    return TensorInfo(FLOAT32, (batch, sum(inputdimensions)))


def _vectorizer(*inputs: Array, inputdimensions: Sequence[int]) -> Array:
    parts = []
    for x, width in zip(inputs, inputdimensions, strict=True):
        rows = np.atleast_2d(x)
        kept = rows.reshape(len(rows), math.prod(rows.shape[1:]))[:, :width].astype(FLOAT32)
        parts.append(np.pad(kept, [(0, 0), (0, width - kept.shape[1])]))
    return np.hstack(parts)


def _positions(keys: Iterable[Any]) -> Callable[[Array], Array]:
    """A function that finds each element among `keys`, or gives -1. NaN matches NaN."""
    table = {key if key == key else None: position for position, key in enumerate(keys)}

    def find(x: Array) -> Array:
        found = [table.get(item if item == item else None, -1) for item in x.ravel().tolist()]
        return np.array(found, INT64).reshape(x.shape)

    return find


def _one_hot_rule(
    x: TensorInfo, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> TensorInfo:
    check_type(x, STRINGS if cats_strings else NUMBERS)
    return TensorInfo(FLOAT32, None if x.shape is None else (*x.shape, len(cats_strings or cats_int64s)))


def _one_hot(
    *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Callable[[Array], Array]:
    categories = cats_strings or cats_int64s
    find = _positions(categories)

    def kernel(x: Array) -> Array:
        found = find(x if cats_strings else x.astype(INT64))
        if not zeros and (found < 0).any():
            raise ValueError(f"{x[found < 0].tolist()[0]!r} is not one of the categories")
        return np.asarray(found[..., None] == np.arange(len(categories)), FLOAT32)

    return kernel


def _listed(given: Mapping[str, Any], name: str) -> Array:
    if f"{name}_tensor" in given:
        return np.ravel(given[f"{name}_tensor"])
    for suffix, dtype in _LISTED_TYPES.items():
        if f"{name}_{suffix}" in given:
            return np.array(given[f"{name}_{suffix}"], dtype)
    raise ValueError(f"there are no {name}")


def _label_encoder_rule(x: TensorInfo, **given: Any) -> TensorInfo:
    keys, values = _listed(given, "keys"), _listed(given, "values")
    same_dim(len(keys), len(values), "the numbers of keys and of values")
    check_type(x, STRINGS if keys.dtype == STRING else NUMBERS)
    return TensorInfo(values.dtype, x.shape)


def _label_encoder(**given: Any) -> Callable[[Array], Array]:
    find, values = _positions(_listed(given, "keys").tolist()), _listed(given, "values")
    if values.dtype == STRING:
        default = given.get("default_string", "_Unused")
    else:
        default = (
            given.get("default_float", -0.0) if values.dtype in FLOATS else given.get("default_int64", -1)
        )
    table = np.append(values, np.array(given.get("default_tensor", default), values.dtype))
    return lambda x: table[find(x), ...]


def _two_way_upgrade(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    """Rewrite CategoryMapper and the first LabelEncoder, whose direction follows from the input's type."""
    if node.op_type == "LabelEncoder" and opset > 1:
        return None
    x, given = first_input(node), attributes(node)
    if info(x).dtype is None:
        raise ValueError("the type of its input must be known")
    strings = given.pop("cats_strings", None) or given.pop("classes_strings")
    numbers = given.pop("cats_int64s", tuple(range(len(strings))))
    if info(x).dtype == STRING:
        return builder.op("ai.onnx.ml.LabelEncoder", x, keys_strings=strings, values_int64s=numbers, **given)
    return builder.op("ai.onnx.ml.LabelEncoder", x, keys_int64s=numbers, values_strings=strings, **given)


def _zip_map_rule(
    x: TensorInfo, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> TensorInfo:
    batch_size(x)
    if x.shape is not None:
        count = len(class_labels(classlabels_int64s, classlabels_strings))
        same_dim(x.shape[-1], count, "the numbers of scores and of labels")
    return TensorInfo(None, None, kind="sequence")


def _zip_map(
    x: Array, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> list[dict[Any, float]]:
    labels = classlabels_strings or classlabels_int64s
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()]


OPERATORS = [
    Operator("ai.onnx.ml.Scaler", _scaler_rule, _scaler),
    Operator("ai.onnx.ml.Normalizer", _normalizer_rule, _normalizer),
    Operator(
        "ai.onnx.ml.Binarizer",
        keeps_shape(NUMBERS),
        lambda x, threshold=0.0: np.asarray(x > threshold, x.dtype),
    ),
    Operator("ai.onnx.ml.Imputer", _imputer_rule, _imputer),
    Operator(
        "ai.onnx.ml.ArrayFeatureExtractor",
        _extractor_rule,
        lambda x, indices: np.atleast_2d(x)[..., indices.ravel()],
    ),
    Operator("ai.onnx.ml.FeatureVectorizer", _vectorizer_rule, _vectorizer),
    Operator("ai.onnx.ml.OneHotEncoder", _one_hot_rule, Prepared(_one_hot)),
    *(
        Operator(
            f"ai.onnx.ml.{name}",
            _label_encoder_rule,
            Prepared(_label_encoder),
            version=4,
            upgrade=_two_way_upgrade,
        )
        for name in ("LabelEncoder", "CategoryMapper")
    ),
    Operator("ai.onnx.ml.ZipMap", _zip_map_rule, _zip_map, data_dependent=True),
]
