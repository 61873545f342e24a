"""Tracks the tensors of a task list during lowering, and converts between their types and layouts."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from tensorbus.plugin import Array, DType, Node, Subgraph, Value, constant, info, is_constant, op_name
from tensorbus_ascend_sim._davinci.context import ModelContext
from tensorbus_ascend_sim._davinci.tasks import (
    OFFSET_ALIGNMENT,
    Format,
    HeldTensor,
    KernelTask,
    Op,
    Order,
    Storage,
    TaskList,
    plain_order,
)
from tensorbus_ascend_sim._davinci.units import RESHAPES, dtype_of
from tensorbus_ascend_sim._om.description import padded, round_up

_FOLDED = RESHAPES | {"QuantizeLinear", "DequantizeLinear", "Transpose", "Cast"}


class Tensors:
    """The tensors of a task list that is being built. A conversion adds its task once, and is then reused.

    Attributes:
        held: each value that has been computed, as its task left it.
        folded: the nodes that only rearrange or requantise weights, which is done while loading them.
    """

    def __init__(self, subgraph: Subgraph, context: ModelContext, task_list: TaskList) -> None:
        self.held: dict[Value, HeldTensor] = {}
        self.folded: set[Node] = set()
        self._context = context
        self._list = task_list
        self._weights: dict[tuple[Value, DType], HeldTensor] = {}
        self._converted: dict[tuple[HeldTensor, object], HeldTensor] = {}
        for index, value in enumerate(subgraph.inputs):
            self.held[value] = new_tensor(
                value, dtype_of(value), storage=Storage(value.name or "", "input", index)
            )
        for index, value in enumerate(subgraph.parameters):
            storage = Storage(value.name or "", "parameter", index)
            self.held[value] = new_tensor(value, dtype_of(value), storage=storage)
        for node in subgraph.nodes:
            may_fold = op_name(node) in _FOLDED and op_name(node) not in context.kernels
            if may_fold and all(value is None or self.is_fixed(value) for value in node.inputs):
                self.folded.add(node)

    def is_fixed(self, value: Value) -> bool:
        """Whether a value is a constant, or is folded to one while loading."""
        return is_constant(value) or value.producer() in self.folded

    def shape_constant(self, value: Value) -> HeldTensor:
        """A constant that decides shapes. It is part of the task, not of the weights."""
        storage = Storage(value.name or "", "shape constant", contents=self._contents(value))
        return new_tensor(value, dtype_of(value), storage=storage)

    def weight(self, value: Value, dtype: DType, format: Format = "ND") -> HeldTensor:
        """Give a constant its place in the weight block, once for each type that it is read in."""
        if (value, dtype) not in self._weights:
            storage = Storage(value.name or "", "weights", self._list.weight_size, self._contents(value))
            tensor = self._weights[value, dtype] = new_tensor(value, dtype, format=format, storage=storage)
            self._list.weights.append(tensor)
            nbytes = padded(tensor.chip_bytes(info(value).static_shape))
            self._list.weight_size += round_up(nbytes, OFFSET_ALIGNMENT)
        return self._weights[value, dtype]

    def as_type(self, tensor: HeldTensor, dtype: DType, node: Node) -> HeldTensor:
        if tensor.dtype != dtype and (tensor, dtype.str) not in self._converted:
            target = new_tensor(tensor.value, dtype, tensor.order, tensor.format)
            self._converted[tensor, dtype.str] = self.copy("Cast", tensor, target, node)
        return tensor if tensor.dtype == dtype else self._converted[tensor, dtype.str]

    def as_format(self, tensor: HeldTensor, format: Format, node: Node) -> HeldTensor:
        if tensor.format != format and (tensor, format) not in self._converted:
            target = dataclasses.replace(tensor, format=format)
            self._converted[tensor, format] = self.account("TransData", tensor, target, node)
        return tensor if tensor.format == format else self._converted[tensor, format]

    def as_plain(self, tensor: HeldTensor, node: Node) -> HeldTensor:
        """Convert a tensor to the format ND in C order, so that it can be reshaped without a copy."""
        if tensor.is_plain:
            return self.as_format(tensor, "ND", node)
        if (tensor, None) not in self._converted:
            target = new_tensor(tensor.value, tensor.dtype)
            self._converted[tensor, None] = self.copy("TransData", tensor, target, node)
        return self._converted[tensor, None]

    def copy(self, label: str, source: HeldTensor, target: HeldTensor, node: Node) -> HeldTensor:
        """Add a task that copies `source` to `target`, for the sake of `node`."""
        op = Op(node, (source,), (target,), converts=True)
        self._list.tasks.append(KernelTask(label, "vector", (node,), (source,), (target,), (op,)))
        return target

    def account(self, label: str, source: HeldTensor, view: HeldTensor, node: Node) -> HeldTensor:
        """Add a task that costs the chip time and memory, but for which the simulator needs only a view."""
        target = dataclasses.replace(view, copy=Storage(f"{view.value.name} ({label} to {view.format})"))
        self._list.tasks.append(KernelTask(label, "vector", (node,), (source,), (target,)))
        return target

    def _contents(self, value: Value) -> Callable[[], Array]:
        return functools.partial(_evaluate, value, self._context)


def new_tensor(
    value: Value,
    dtype: DType,
    order: Order | None = None,
    format: Format = "ND",
    storage: Storage | None = None,
) -> HeldTensor:
    order = plain_order(value) if order is None else order
    return HeldTensor(value, dtype, storage or Storage(value.name or ""), order, format)


def _evaluate(value: Value, context: ModelContext) -> Array:
    node = value.producer()
    if is_constant(value) or node is None:
        return np.asarray(constant(value))
    inputs = [None if each is None else _evaluate(each, context) for each in node.inputs]
    with np.errstate(all="ignore"):
        return np.asarray(context.operation(node).compute(inputs)[0])
