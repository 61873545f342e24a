"""Helpers that shape rules share. Each raises `ValueError` for what cannot fit, and accepts what might."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from tensorbus._graph import Array, Dim, DType, Shape, Symbol, TensorInfo, format_shape
from tensorbus._ops.dtypes import INTEGERS, Types
from tensorbus._ops.partial import Opaque

MAX_RANK = 64
"""NumPy's limit."""


def unknown_shape(rank: int | None) -> Shape | None:
    """A shape of new symbols, or None for an unknown rank."""
    if rank is None:
        return None
    if not 0 <= rank <= MAX_RANK:
        raise ValueError(f"a tensor has 0 to {MAX_RANK} dimensions, not {rank}")
    return tuple(Symbol() for _ in range(rank))


def check_type(x: TensorInfo, types: Types, what: str = "the input") -> None:
    if x.kind != "tensor":
        raise ValueError(f"{what} must be a tensor, not a {x.kind}")
    if x.dtype is not None and x.dtype not in types:
        raise ValueError(f"{what} must be {types.label}, not {x.dtype.name}")


def keeps_shape(types: Types, result: DType | None = None) -> Callable[..., TensorInfo]:
    """The rule of an operator that maps each element of one of `types` to its own type, or to `result`."""

    def infer(x: TensorInfo, /, **_: object) -> TensorInfo:
        check_type(x, types)
        return TensorInfo(x.dtype if result is None else result, x.shape)

    return infer


def check_choice(value: object, choices: Collection[object], what: str) -> None:
    if value not in choices:
        raise ValueError(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_rank(x: TensorInfo, rank: int, what: str = "the input") -> Shape:
    """The shape of a value that must have this rank, as new symbols if it is unknown."""
    if x.shape is None:
        return unknown_shape(rank) or ()
    if len(x.shape) != rank:
        raise ValueError(f"{what} must have rank {rank}, not {len(x.shape)}")
    return x.shape


def check_scalar(x: TensorInfo | None, what: str) -> None:
    """Raise `ValueError` unless the input can have one element. Exporters often write a scalar as [1]."""
    if x is not None and any(isinstance(dim, int) and dim != 1 for dim in x.shape or ()):
        raise ValueError(f"{what} must be one value, not {format_shape(x.shape)}")


def same_type(*inputs: TensorInfo | None) -> DType | None:
    """The element type that all the given tensors must share."""
    dtype = None
    for x in inputs:
        if x is None:
            continue
        if x.kind != "tensor":
            raise ValueError(f"expected a tensor, not a {x.kind}")
        if dtype is None:
            dtype = x.dtype
        elif x.dtype is not None and x.dtype != dtype:
            raise ValueError(f"the types {dtype.name} and {x.dtype.name} must be the same")
    return dtype


def same_dim(a: Dim, b: Dim, what: str = "the dimensions") -> Dim:
    """Check that two dimensions can be equal, and return the one that is known, if either is."""
    if isinstance(b, Symbol):
        return a
    if not isinstance(a, Symbol) and a != b:
        raise ValueError(f"{what} must be equal, but are {a} and {b}")
    return b


def _are_known(a: Dim, b: Dim) -> bool:
    return isinstance(a, int) and isinstance(b, int)


def same_shape(a: Shape | None, b: Shape | None, what: str = "the shapes") -> Shape | None:
    """Check that two shapes can be equal, and return all that is known of them."""
    if a is None or b is None:
        return b if a is None else a
    if len(a) != len(b) or any(_are_known(m, n) and m != n for m, n in zip(a, b, strict=True)):
        raise ValueError(f"{what} must be equal, but are {format_shape(a)} and {format_shape(b)}")
    return tuple(map(same_dim, a, b))


def broadcast(*shapes: Shape | None) -> Shape | None:
    """The shape that NumPy's broadcasting gives, or None if a rank is unknown."""
    result: Shape = ()
    for shape in shapes:
        if shape is None:
            return None
        if not result:
            result = shape
        elif shape and shape != result:
            result = _broadcast_pair(result, shape)
    return result


def _broadcast_pair(a: Shape, b: Shape) -> Shape:
    longer, shorter = (a, b) if len(a) >= len(b) else (b, a)
    dims = list(longer)
    for axis, n in enumerate(shorter, len(longer) - len(shorter)):
        m = dims[axis]
        if m == n or n == 1:
            continue
        if m == 1:
            dims[axis] = n
        elif isinstance(m, Symbol):
            dims[axis] = Symbol() if isinstance(n, Symbol) else n  # either symbol may turn out to be 1
        elif not isinstance(n, Symbol):
            raise ValueError(f"{format_shape(a)} and {format_shape(b)} do not broadcast")
    return tuple(dims)


def check_broadcasts_to(shape: Shape | None, target: Shape | None, what: str = "the input") -> None:
    """Check ONNX's unidirectional broadcasting, which never enlarges `target`."""
    if shape is None or target is None:
        return
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(_are_known(m, n) and m not in (n, 1) for m, n in pairs):
        raise ValueError(f"{what}, {format_shape(shape)}, does not broadcast to {format_shape(target)}")


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis + rank if axis < 0 else axis


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Non-negative axes in the given order. None may occur twice."""
    normal = tuple([normalize_axis(axis, rank) for axis in axes])
    if len(set(normal)) < len(normal):
        raise ValueError(f"the axes {list(normal)} hold one twice")
    return normal


def with_dim(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """`shape` with the dimension at a non-negative `axis` replaced by any number of others."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ints(x: TensorInfo | None) -> list[int] | None:
    """The contents of an integer input as a flat list, or None if it is left out or not known."""
    if x is None:
        return None
    check_type(x, INTEGERS, "a shape, size or axis")
    return None if x.value is None else x.value.ravel().tolist()


def dims_of(x: TensorInfo) -> list[Dim] | None:
    """The contents of an integer input, with a symbol for each unknown one; None if even the count is."""
    known = ints(x)
    if known is not None:
        return list(known)
    if x.partial is not None:
        return [Symbol() if isinstance(item, Opaque) else item for item in x.partial.flat]
    count = None if x.shape is None else product(x.shape)
    return list(unknown_shape(count) or ()) if isinstance(count, int) else None


def check_sizes(dims: Sequence[Dim], what: str = "a shape") -> Shape:
    """`dims` as a shape, none of whose dimensions may be negative."""
    if len(dims) > MAX_RANK:
        raise ValueError(f"a tensor has at most {MAX_RANK} dimensions, not {len(dims)}")
    if any(isinstance(dim, int) and dim < 0 for dim in dims):
        raise ValueError(f"{what} cannot be negative, but is {format_shape(dims)}")
    return tuple(dims)


def int_array(values: int | Iterable[int]) -> Array:
    """An int64 array, the type in which ONNX takes shapes, axes and indices."""
    return np.array(values, np.int64)
