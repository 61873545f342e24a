"""The small graph through which the host computes a task."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus.plugin import (
    Array,
    DType,
    HostFunction,
    Operation,
    Session,
    Subgraph,
    TensorInfo,
    Value,
    constant,
    constant_value,
    info,
    is_constant,
    op_name,
    origins,
    set_info,
)
from tensorbus_ascend_sim._davinci.tasks import Order

_OPSET = 23


class HostGraph:
    """Builds a graph for the host. Its shapes keep the model's symbols, so one compile serves all sizes."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._nodes: list[ir.Node] = []
        self._inputs: list[Value] = []
        self._parameters: list[Value] = []
        self._numbers = itertools.count()

    def input(self, found: TensorInfo, order: Order | None = None) -> Value:
        """Add an input whose axes are stored in `order`, and return it with its axes as in `found`."""
        if order is None or order == tuple(sorted(order)):
            self._inputs.append(self._value(TensorInfo(found.dtype, found.shape)))
            return self._inputs[-1]
        stored = self.input(_permuted(found, order))
        return self.transposed(stored, tuple(map(order.index, range(len(order)))))

    def parameter(self, found: TensorInfo) -> Value:
        """Add an input that decides shapes."""
        self._parameters.append(self._value(found))
        return self._parameters[-1]

    def constant(self, array: Array) -> Value:
        return constant_value(array, self._name())

    def cast(self, value: Value, dtype: DType) -> Value:
        found = info(value)
        if found.dtype == dtype:
            return value
        result = TensorInfo(dtype, found.shape)
        if is_constant(value):
            return self._lazy(lambda: np.asarray(constant(value)).astype(dtype), result)
        to = int(ir.DataType.from_numpy(dtype))
        return self.op("Cast", [value], result, to=to, saturate=1, round_mode="up")

    def transposed(self, value: Value, order: Order) -> Value:
        if order == tuple(sorted(order)):
            return value
        return self.op("Transpose", [value], _permuted(info(value), order), perm=order)

    def op(self, name: str, inputs: Sequence[Value], result: TensorInfo, **attributes: Any) -> Value:
        output = self._value(result)
        self._nodes.append(
            ir.node(name, inputs, attributes, outputs=[output], version=_OPSET, name=self._name())
        )
        return output

    def like(self, node: ir.Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
        """Add a copy of one of the model's nodes, whose inputs may have other types than the original's."""
        operation = Operation(node, self._session.operators[op_name(node)])
        inferred = operation.infer([None if value is None else info(value) for value in inputs])
        results = [
            TensorInfo(found.dtype or info(value).dtype, info(value).shape)
            for value, found in zip(node.outputs, inferred, strict=True)
        ]
        if op_name(node) == "DequantizeLinear" and all(
            value is None or is_constant(value) for value in inputs
        ):
            # The host's quick products want their weights as constants.
            return [
                self._lazy(lambda: operation.compute([constant(value) for value in inputs])[0], results[0])
            ]
        outputs = [self._value(result) for result in results]
        self._nodes.append(
            ir.Node(
                node.domain,
                node.op_type,
                inputs,
                node.attributes,
                outputs=outputs,
                version=node.version,
                name=origins(node)[0],
            )
        )
        return outputs

    def compile(self, outputs: Sequence[Value]) -> HostFunction:
        """Compile the graph to a function that takes the inputs, and then the parameters."""
        subgraph = Subgraph(
            "task", tuple(self._nodes), tuple(self._inputs), tuple(outputs), tuple(self._parameters)
        )
        return self._session.host.compile(subgraph)

    def _lazy(self, make: Callable[[], Array], found: TensorInfo) -> Value:
        """A constant that is made for the host to pack, and not kept."""
        dtype, shape = ir.DataType.from_numpy(np.dtype(found.dtype)), ir.Shape(found.static_shape)
        return Value(
            name=self._name(), const_value=ir.LazyTensor(lambda: ir.Tensor(np.asarray(make())), dtype, shape)
        )

    def _value(self, found: TensorInfo) -> Value:
        value = Value(name=self._name())
        set_info(value, found)
        return value

    def _name(self) -> str:
        return f"ascend_{next(self._numbers)}"


def _permuted(found: TensorInfo, order: Order) -> TensorInfo:
    assert found.shape is not None
    return dataclasses.replace(
        found, shape=tuple(found.shape[axis] for axis in order), value=None, partial=None
    )
