"""Copies of a step's nodes, with rounded weights, for the host to compute."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from tensorbus.plugin import (
    Array,
    HostFunction,
    Node,
    Operation,
    Session,
    Subgraph,
    TensorInfo,
    Value,
    constant,
    info,
    is_constant,
    op_name,
    origins,
    set_info,
)


class HostGraph:
    """Builds the small graph through which the host computes a step.

    It creates its own values, so that the model's values never list these nodes among their readers.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._nodes: list[Node] = []
        self._inputs: list[Value] = []
        self._parameters: list[Value] = []
        self._names = (f"npu_{number}" for number in itertools.count())

    def argument(self, like: Value, is_parameter: bool = False) -> Value:
        """Add an input with the type and shape of `like`. A parameter is an input that decides shapes."""
        found = info(like)
        value = self._value(found if is_parameter else TensorInfo(found.dtype, found.shape))
        (self._parameters if is_parameter else self._inputs).append(value)
        return value

    def constant(self, make: Callable[[], Array], found: TensorInfo) -> Value:
        """Add a lazy constant, which is made when the host packs it and is not kept."""
        dtype, shape = ir.DataType.from_numpy(np.dtype(found.dtype)), ir.Shape(found.static_shape)
        return Value(
            name=next(self._names), const_value=ir.LazyTensor(lambda: ir.Tensor(make()), dtype, shape)
        )

    def add(self, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
        """Add a copy of a node that reads these inputs, and return its outputs."""
        outputs = [self._value(info(value)) for value in node.outputs]
        name = origins(node)[0]
        self._nodes.append(
            Node(
                node.domain,
                node.op_type,
                inputs,
                node.attributes,
                outputs=outputs,
                version=node.version,
                name=name,
            )
        )
        return outputs

    def compile(self, outputs: Sequence[Value]) -> HostFunction:
        """Compile the graph to a function that takes the arguments in order, with the parameters last."""
        arguments = tuple(self._inputs), tuple(outputs), tuple(self._parameters)
        return self._session.host.compile(Subgraph("step", tuple(self._nodes), *arguments))

    def _value(self, found: TensorInfo) -> Value:
        value = Value(name=next(self._names))
        set_info(value, found)
        return value


def weight_array(value: Value, session: Session) -> Array:
    """The contents of a constant, or of a value that follows from constants alone."""
    node = value.producer()
    if is_constant(value) or node is None:
        return np.asarray(constant(value))
    inputs = [None if each is None else weight_array(each, session) for each in node.inputs]
    with np.errstate(all="ignore"):
        return np.asarray(
            Operation(node, session.operators[op_name(node)]).compute(inputs)[node.outputs.index(value)]
        )
