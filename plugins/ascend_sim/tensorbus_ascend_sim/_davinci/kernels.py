"""Computes tasks on the host, with the chip's float16 behaviour.

A task normally runs as one host function, in which overflow gives infinity. If anything that is not finite
comes out, it runs again node by node in float32, to find what overflowed and to saturate as the chip does.
It also runs again if a result is almost zero, to find what underflowed.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorbus.plugin import (
    Array,
    HostFunction,
    Launch,
    Session,
    Symbol,
    TensorInfo,
    Value,
    fork_safe_lock,
    info,
    op_name,
)
from tensorbus_ascend_sim._davinci import underflow
from tensorbus_ascend_sim._davinci.context import ModelContext
from tensorbus_ascend_sim._davinci.host_graph import HostGraph
from tensorbus_ascend_sim._davinci.overflow import INFINITY_BITS, limited, peak_bits
from tensorbus_ascend_sim._davinci.tasks import HeldTensor, KernelTask, Op, Order
from tensorbus_ascend_sim._davinci.units import FLOAT16, FLOAT32, MOVES, dtype_of

Constants = Callable[[HeldTensor], Array]

_CANNOT_OVERFLOW = MOVES | {"MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "Softmax", "Relu", "TopK"}
_KEEP_INFINITY = frozenset({"Add", "Sub", "Mul", "Sum", "Neg", "Abs", "BatchNormalization"})
_SCALING_OR_MOVING = underflow.SCALING | MOVES | {"Pow"}
_FEWEST_FOR_HOST = 4096


class Rounding:
    """Rounds float32 to float16 with the host's kernels, which are many times quicker at it than NumPy."""

    def __init__(self, session: Session) -> None:
        graph = HostGraph(session)
        self._function = graph.compile([graph.cast(graph.input(TensorInfo(FLOAT32, (Symbol(),))), FLOAT16)])

    def __call__(self, array: Array) -> Array:
        if array.dtype != FLOAT32 or array.size < _FEWEST_FOR_HOST:
            with np.errstate(over="ignore"):
                return array.astype(FLOAT16)
        return self._function(array.reshape(-1))[0].reshape(array.shape)


class Kernel:
    """A task that is ready to run.

    Attributes:
        arguments: the tensors that `run` is given, as views with their axes in storage order.
    """

    def __init__(
        self, task: KernelTask, context: ModelContext, constants: Constants, rounding: Rounding
    ) -> None:
        self._task = task
        self._context = context
        self._constants = constants
        self._rounding = rounding
        self._exact: dict[Op, _Function] = {}
        self._lock = fork_safe_lock()
        may_overflow = any(map(_may_overflow, task.ops))
        self._watched = [
            n for n, tensor in enumerate(task.outputs) if may_overflow and tensor.dtype == FLOAT16
        ]
        self._fades = op_name(task.ops[-1].node) in underflow.FADING
        self._only_scales = all(op.converts or op_name(op.node) in _SCALING_OR_MOVING for op in task.ops)
        whole = _Function(task.ops, context.session, constants, exact=False)
        self._function = whole.function
        self.arguments = whole.arguments

    def run(self, arguments: Sequence[Array], results: Sequence[Array], launch: Launch) -> None:
        """Compute the task into `results`, and check those for overflow and underflow."""
        self._function(*arguments, out=results)
        for index in self._watched:
            bits = peak_bits(results[index])
            if bits >= INFINITY_BITS or (
                bits < underflow.FAINT_BITS and self._may_have_lost(bits, arguments)
            ):
                return self._run_node_by_node(arguments, results, launch)

    def _may_have_lost(self, bits: int, arguments: Sequence[Array]) -> bool:
        """Whether a result whose largest magnitude has these few `bits` may have underflowed.

        All zeros is often right, as for a mask, but seldom for a product of nonzero inputs.
        """
        if bits:
            return not self._fades
        return self._only_scales and all(array.any() for array in arguments)

    def _run_node_by_node(self, arguments: Sequence[Array], results: Sequence[Array], launch: Launch) -> None:
        arrays = {t: in_model_order(a, t.order) for t, a in zip(self.arguments, arguments, strict=True)}
        for op in self._task.ops:
            with self._lock:
                if op not in self._exact:
                    self._exact[op] = _Function([op], self._context.session, self._constants, exact=True)
            exact = self._exact[op]
            given = [arrays[tensor] for tensor in exact.arguments]
            for tensor, result in zip(op.outputs, exact.function(*given), strict=True):
                if tensor.dtype == FLOAT16:
                    read = [
                        None if t is None else self._constants(t) if t.is_constant else arrays[t]
                        for t in op.inputs
                    ]
                    where = (op.node, self._task.label, self._context, launch)
                    underflow.report_result(result, *where)
                    if not op.converts:
                        underflow.report_divisor(read, *where)
                    result = self._rounding(limited(result, [a for a in read if a is not None], *where))
                arrays[tensor] = result
        for tensor, target in zip(self._task.outputs, results, strict=True):
            np.copyto(in_model_order(target, tensor.order), arrays[tensor])


class CustomKernel:
    """Runs a task through a custom AI CPU kernel, which is a user's Python callable."""

    def __init__(self, task: KernelTask, context: ModelContext, constants: Constants) -> None:
        (self._op,) = task.ops
        self._context = context
        self._operation = context.operation(self._op.node)
        self._fixed: dict[HeldTensor | None, Any] = {t: constants(t) for t in task.inputs if t.is_constant}
        self.arguments = [tensor for tensor in task.inputs if not tensor.is_constant]

    def run(self, arguments: Sequence[Array], results: Sequence[Array], launch: Launch) -> None:
        arrays = self._fixed | {
            t: in_model_order(a, t.order) for t, a in zip(self.arguments, arguments, strict=True)
        }
        expected = [TensorInfo(target.dtype, target.shape) for target in results]
        inputs = [arrays.get(tensor) for tensor in self._op.inputs]
        for target, result in zip(
            results, self._context.call(self._op.node, self._operation, inputs, expected), strict=True
        ):
            np.copyto(target, result)


def in_model_order(array: Array, order: Order) -> Array:
    """Transpose an array that is stored in `order` back to the model's order of axes."""
    return array.transpose([order.index(axis) for axis in range(len(order))])


class _Function:
    """Ops compiled to one host function. An `exact` one keeps the model's axis order, and rounds nothing."""

    function: HostFunction

    def __init__(self, ops: Sequence[Op], session: Session, constants: Constants, *, exact: bool) -> None:
        graph = HostGraph(session)
        made = {tensor for op in ops for tensor in op.outputs}
        read = dict.fromkeys(t for op in ops for t in op.inputs if t is not None and t not in made)
        variable = [tensor for tensor in read if not tensor.is_constant]
        parameters = [tensor for tensor in variable if _decides_shapes(tensor, ops, session)]
        self.arguments = [*(tensor for tensor in variable if tensor not in parameters), *parameters]

        values = {tensor: graph.constant(constants(tensor)) for tensor in read if tensor.is_constant}
        for tensor in self.arguments:
            found = TensorInfo(tensor.dtype, info(tensor.value).shape)
            is_parameter = tensor in parameters
            values[tensor] = (
                graph.parameter(found)
                if is_parameter
                else graph.input(found, None if exact else tensor.order)
            )
        for op in ops:
            for tensor, result in zip(op.outputs, _apply(graph, op, values, exact), strict=True):
                values[tensor] = (
                    result if exact and tensor.dtype == FLOAT16 else graph.cast(result, tensor.dtype)
                )

        results = [values[tensor] for tensor in ops[-1].outputs]
        if not exact:
            for tensor in _hidden(ops):  # adds NaN where it is not finite, and nothing elsewhere
                zero = graph.op("Sub", [values[tensor], values[tensor]], info(values[tensor]))
                results[0] = graph.op("Sub", [results[0], zero], info(results[0]))
            results = [graph.transposed(v, t.order) for v, t in zip(results, ops[-1].outputs, strict=True)]
        self.function = graph.compile(results)


def _apply(graph: HostGraph, op: Op, values: Mapping[HeldTensor, Value], exact: bool) -> Sequence[Value]:
    inputs: list[Value | None] = []
    for tensor in op.inputs:
        if tensor is None:
            inputs.append(None)
        elif op.as_declared:
            inputs.append(graph.cast(values[tensor], dtype_of(tensor.value)))
        else:
            widen = exact and tensor.dtype == FLOAT16 and op_name(op.node) != "BitCast"
            inputs.append(graph.cast(values[tensor], FLOAT32 if widen else tensor.dtype))
    return [value for value in inputs if value is not None] if op.converts else graph.like(op.node, inputs)


def _decides_shapes(tensor: HeldTensor, ops: Sequence[Op], session: Session) -> bool:
    return any(
        each is tensor and position in session.operators[op_name(op.node)].shape_inputs
        for op in ops
        if not op.converts
        for position, each in enumerate(op.inputs)
    )


def _may_overflow(op: Op) -> bool:
    if op.converts:
        return op.inputs[0] is not None and op.inputs[0].dtype != op.outputs[0].dtype
    return op_name(op.node) not in _CANNOT_OVERFLOW


def _hidden(ops: Sequence[Op]) -> list[HeldTensor]:
    """The results within a task whose overflow the next node could hide, as Relu hides minus infinity."""
    hidden, at_risk = [], False
    for op, after in itertools.pairwise(ops):
        result, name = op.outputs[0], op_name(after.node)
        at_risk = (at_risk or _may_overflow(op)) and result.dtype == FLOAT16 and result in after.inputs
        keeps = name in _KEEP_INFINITY or (name == "Div" and after.inputs[1] is not result)
        if at_risk and not keeps and not after.as_declared:
            hidden.append(result)
            at_risk = False
    return hidden
