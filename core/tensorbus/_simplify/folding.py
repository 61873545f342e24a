"""Constant folding, which leaves large weights in their file until a device reads them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tensorbus._graph import (
    RECIPE,
    SMALL,
    Array,
    Symbol,
    TensorInfo,
    constant,
    constant_value,
    info,
    is_mapped,
    op_name,
    release_pages,
    to_array,
    to_tensor,
)
from tensorbus._ops import Operation
from tensorbus.errors import ModelError, TensorbusError

LARGE = 16_384
"""Beyond this many elements, a constant is not made out of smaller ones, nor copied out of a mapped file."""

QUANTISATION = frozenset({"QuantizeLinear", "DequantizeLinear"})
"""Devices match these with the nodes around them, so they are neither folded nor merged."""

_VIEWS = frozenset({"Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"})
_RESHAPES = frozenset({"Flatten", "Reshape"})
# How files decompress and rearrange weights: cheap enough to repeat whenever the weight is read.
_DEFERRABLE = _VIEWS | {"Add", "Cast", "Concat", "Div", "Gather", "Mul", "Neg", "Pad", "Sub"}
_DEFERRABLE |= {"Greater", "LessOrEqual", "Max", "Min", "Round", "Where"}  # an IR's FakeQuantize
_MAX_DEFERRED_STEPS = 32
_MAX_GROWN_BYTES = 256 << 20  # a few dozen nodes that each double a constant would fill any memory
_STEPS = "tensorbus.deferred_steps"


def constant_node_value(label: str, attributes: Sequence[ir.Attr], name: str | None) -> ir.Value:
    """The value of the Constant node with these attributes."""
    if len(attributes) != 1:
        raise ModelError(f"{label} (Constant) needs exactly one value, but has {len(attributes)}")
    (attribute,) = attributes
    if attribute.type == ir.AttributeType.TENSOR:
        return ir.Value(name=name, const_value=attribute.value)
    dtypes = {"value_int": np.int64, "value_float": np.float32, "value_string": object}
    dtype = dtypes.get(attribute.name.removesuffix("s"))
    try:
        if dtype is not None:
            return constant_value(np.array(attribute.value, dtype), name)
    except (ValueError, TypeError):
        pass
    raise ModelError(
        f"{label} (Constant) has no value in its {attribute.type.name} attribute {attribute.name!r}"
    )


def inferred_constant(value: ir.Value) -> ir.Value | None:
    """A constant for a value whose contents the shape rule knew in full, or else None."""
    found = info(value)
    if found.value is not None:
        return constant_value(found.value)
    if found.partial is not None and not any(isinstance(item, Symbol) for item in found.partial.flat):
        return constant_value(found.partial.astype(found.dtype))
    return None


def fold(node: ir.Node, operation: Operation) -> list[ir.Value] | None:
    """Constants for the outputs of an inferred node, or None if it is left for run time."""
    if any(value is not None and value.const_value is None for value in node.inputs):
        return None
    name = op_name(node)
    results = [info(value) for value in node.outputs]
    if operation.operator.random or name in QUANTISATION or any(found.kind != "tensor" for found in results):
        return None
    tensors = [None if value is None else value.const_value for value in node.inputs]
    distinct = list({id(tensor): tensor for tensor in tensors if tensor is not None}.values())
    consumed = sum(tensor.size for tensor in distinct)
    if not all(found.is_static for found in results):
        return _computed(operation, tensors) if consumed <= SMALL else None
    produced = sum(found.size for found in results)
    if produced > max(LARGE, 2 * consumed if name == "Pad" else consumed):
        return None
    grows = produced > max((tensor.size for tensor in distinct), default=0)
    if grows and sum(found.nbytes for found in results) > _MAX_GROWN_BYTES:
        return None
    if produced <= LARGE or not any(map(_stays_in_file, distinct)):
        return _computed(operation, tensors)
    if name in _VIEWS and not isinstance(tensors[0], ir.LazyTensor):
        weight = constant(node.inputs[0])
        if weight is not None and (name not in _RESHAPES or weight.flags.c_contiguous):
            return _computed(operation, tensors)
    steps = 1 + sum(tensor.meta.get(_STEPS, 0) for tensor in tensors if isinstance(tensor, ir.LazyTensor))
    if name not in _DEFERRABLE or steps > _MAX_DEFERRED_STEPS:
        return None
    return [_deferred(operation, tensors, index, found, steps) for index, found in enumerate(results)]


def _stays_in_file(tensor: ir.TensorProtocol) -> bool:
    """Whether this is a large weight that is mapped or deferred, and so takes no memory yet."""
    return tensor.size > LARGE and (isinstance(tensor, ir.LazyTensor) or is_mapped(tensor.numpy()))


def _computed(operation: Operation, tensors: Sequence[ir.TensorProtocol | None]) -> list[ir.Value] | None:
    try:
        results = _compute(operation, tensors)
    except TensorbusError:  # the node may never run; if it does, the run reports this
        return None
    if not all(isinstance(result, np.ndarray) for result in results):
        return None
    return [constant_value(result) for result in results]


def _compute(operation: Operation, tensors: Sequence[ir.TensorProtocol | None]) -> list[Array]:
    arrays = [None if tensor is None else to_array(tensor) for tensor in tensors]
    with np.errstate(all="ignore"):
        results = operation.compute(arrays)
    for tensor, array in zip(tensors, arrays, strict=True):
        if array is not None and array.size > LARGE:
            if isinstance(tensor, ir.LazyTensor):
                results = [_apart_from(array, result) for result in results]
            release_pages(array)
    return results


def _apart_from(whole: Array, result: Array) -> Array:
    """Copy a result that is a slice of `whole`, so that it does not keep the whole weight in memory."""
    is_part = isinstance(result, np.ndarray) and result.size < whole.size
    return result.copy() if is_part and np.may_share_memory(whole, result) else result


def _deferred(
    operation: Operation,
    tensors: Sequence[ir.TensorProtocol | None],
    index: int,
    found: TensorInfo,
    steps: int,
) -> ir.Value:
    """A constant that is computed anew each time it is read."""
    assert found.dtype is not None
    tensor = ir.LazyTensor(
        lambda: to_tensor(_compute(operation, tensors)[index]),
        ir.DataType.from_numpy(found.dtype),
        ir.Shape(found.static_shape),
    )
    tensor.meta[_STEPS] = steps
    tensor.meta[RECIPE] = (operation.operator.name, tensors)
    return ir.Value(const_value=tensor)
