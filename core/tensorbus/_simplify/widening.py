"""Merges the types and shapes of a value that has two sources, such as two branches or two iterations."""

from __future__ import annotations

from tensorbus._graph import Shape, Symbol, TensorInfo


def either(first: TensorInfo, second: TensorInfo) -> TensorInfo:
    """The type and shape that cover both values, with a new symbol wherever their dimensions differ.

    ONNX requires the element types to agree.
    """
    dtype = second.dtype if first.dtype is None else first.dtype
    if first.kind != "tensor" or second.kind != "tensor":
        kind = second.kind if first.kind == "tensor" or second.kind == "optional" else first.kind
        return TensorInfo(dtype, None, kind=kind)
    if first.shape is None or second.shape is None or first.rank != second.rank:
        return TensorInfo(dtype, None)
    pairs = zip(first.shape, second.shape, strict=True)
    return TensorInfo(dtype, tuple(one if one == other else Symbol() for one, other in pairs))


def covers(assumed: TensorInfo, initial: TensorInfo, returned: TensorInfo) -> bool:
    """Whether what an iteration `returned` fits what it `assumed` of a carried value.

    A dimension that is no longer the `initial` one is the loop's own symbol, and takes any size.
    """
    if assumed.shape is None or initial.shape is None:
        return either(assumed, returned).kind == assumed.kind
    if returned.shape is None or returned.rank != assumed.rank:
        return False
    dims = zip(assumed.shape, initial.shape, returned.shape, strict=True)
    return all(dim == after or dim != before for dim, before, after in dims)


def without_contents(found: TensorInfo) -> TensorInfo:
    return TensorInfo(found.dtype, found.shape, kind=found.kind)


def forget_symbols(shape: Shape) -> Shape:
    """The shape with each symbol replaced by a new one."""
    return tuple(Symbol() if isinstance(dim, Symbol) else dim for dim in shape)
