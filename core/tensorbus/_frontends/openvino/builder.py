"""`LayerBuilder`, with which a converter makes the ONNX nodes that stand for one layer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from tensorbus._frontends.openvino.document import Layer, Net, Port
from tensorbus._frontends.openvino.values import dims, dtype, literal, set_dims, stored
from tensorbus._graph import Array, StateTie, attributes

Operand: TypeAlias = "ir.Value | Array | int | float | Sequence[int] | None"
"""An int or a list of them stands for an int64 constant, and a float for one of the other operands' type."""

INT64, FLOAT, BOOL = ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.BOOL
LAST = np.iinfo(np.int64).max

_RESULT_TYPES = {
    **dict.fromkeys(("Shape", "Size", "NonZero", "ArgMax", "NonMaxSuppression"), INT64),
    **dict.fromkeys(("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"), BOOL),
}


class Names:
    """Hands out unique names, by adding a number to one that is taken."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._uses[name] = 0
        return name


@dataclass
class Context:
    """What all the graphs of one model share."""

    weights: Array
    weights_label: str
    convert_body: Callable[[GraphScope, Net, Mapping[Layer, ir.Value]], None]
    value_names: Names = field(default_factory=Names)
    node_names: Names = field(default_factory=Names)
    variables: dict[str, StateVariable] = field(default_factory=dict)


@dataclass
class StateVariable:
    """An OpenVINO variable: its graph input, what ReadValue gives, and what Assign was given."""

    tie: StateTie
    input: ir.Value
    read: ir.Value
    assigned: ir.Value | None = None


@dataclass
class GraphScope:
    """A graph that is being built. `values` holds the ONNX value of each port converted so far."""

    context: Context
    nested: bool = False
    nodes: list[ir.Node] = field(default_factory=list)
    constants: list[ir.Value] = field(default_factory=list)
    values: dict[Port, ir.Value] = field(default_factory=dict)

    def graph(self, name: str, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> ir.Graph:
        return ir.Graph(inputs, outputs, nodes=self.nodes, initializers=self.constants, name=name)


class LayerBuilder:
    """Adds one layer's nodes to a scope. `layers` is that layer, then those that it absorbed."""

    def __init__(self, scope: GraphScope, layer: Layer) -> None:
        self.scope = scope
        self.layer = layer
        self.layers = [layer]
        self.nodes: list[ir.Node] = []

    def op(self, name: str, /, *inputs: Operand, **attributes: Any) -> ir.Value:
        """Add a node, and return its output. An attribute of None is left out."""
        return self.ops(name, 1, *inputs, **attributes)[0]

    def ops(self, name: str, count: int, /, *inputs: Operand, **attributes: Any) -> Sequence[ir.Value]:
        """Add a node with `count` outputs, and return them."""
        typed = [each.dtype for each in inputs[name == "Where" :] if isinstance(each, ir.Value)]
        values = [None if each is None else self.value(each, typed[0] if typed else None) for each in inputs]
        while values and values[-1] is None:
            values.pop()
        first = values[name == "Where"]
        result = (
            attributes.get("to") or _RESULT_TYPES.get(name) or (first.dtype if first is not None else None)
        )
        domain, _, name = name.rpartition(".")
        outputs = [self.new_value(f"{self.layer.name}/{name}", result) for _ in range(count)]
        given = {key: value for key, value in attributes.items() if value is not None}
        node = ir.Node(domain, name, values, ir.convenience.convert_attributes(given), outputs=outputs)
        self.scope.nodes.append(node)
        self.nodes.append(node)
        return outputs

    def new_value(self, name: str, element: ir.DataType | None) -> ir.Value:
        name = self.scope.context.value_names.fresh(name)
        return ir.Value(name=name, type=None if element is None else ir.TensorType(element))

    def value(self, operand: Operand, float_as: ir.DataType | None = None) -> ir.Value:
        """The operand as a value, which is a new constant unless it is a value already."""
        if isinstance(operand, ir.Value):
            return operand
        if not isinstance(operand, np.ndarray):
            element = (float_as or FLOAT) if isinstance(operand, float) else INT64
            operand = np.array(operand).astype(element.numpy())
        return self.constant(ir.Tensor(operand), f"{self.layer.name}/constant")

    def constant(self, tensor: ir.TensorProtocol, name: str) -> ir.Value:
        value = self.new_value(name, tensor.dtype)
        tensor.name = value.name
        value.const_value, value.shape = tensor, ir.Shape(tensor.shape.numpy())
        set_dims(value, tuple(tensor.shape.numpy()))
        self.scope.constants.append(value)
        return value

    def cast(self, x: ir.Value, to: ir.DataType) -> ir.Value:
        if x.dtype == to:
            return x
        result = self.op("Cast", x, to=to)
        if dims(x):
            set_dims(result, dims(x))
        return result

    def vector(self, x: ir.Value) -> ir.Value:
        """Integers in the form that ONNX takes for axes and shapes: int64, of rank 1."""
        if (contents := literal(x)) is not None:
            return self.value(contents.astype(np.int64).reshape(-1))
        return self.cast(x if len(dims(x)) == 1 else self.op("Reshape", x, [-1]), INT64)

    def scalar(self, x: ir.Value) -> ir.Value:
        """A tensor of one element, with rank 0."""
        return self.op("Reshape", x, []) if dims(x) else x

    def extent(self, x: ir.Value, axis: int) -> ir.Value:
        """One dimension at run time, as a vector of one."""
        return self.op("Shape", x, start=axis, end=axis + 1 or None)

    def count_to(self, limit: Operand) -> ir.Value:
        """The integers from 0 to below `limit`, which is a scalar or a vector of one."""
        return self.op("Range", 0, self.op("Reshape", limit, []), 1)

    def join(self, *parts: Operand) -> ir.Value:
        """Concatenate along the first axis, as for the pieces of a shape."""
        return self.op("Concat", *parts, axis=0)

    def filled(self, fill: float, like: ir.Value, shape: Operand) -> ir.Value:
        """A tensor of `shape` that holds only `fill`, with the element type of `like`."""
        return self.op("Expand", self.value(float(fill), dtype(like)), shape)

    def transpose(self, x: ir.Value, order: Sequence[int]) -> ir.Value:
        """Transpose `x`. If a Transpose made `x`, the two are merged."""
        before = x.producer()
        if before is not None and before.op_type == "Transpose" and before.inputs[0] is not None:
            earlier = attributes(before).get("perm", ())
            if len(earlier) == len(order):
                x, order = before.inputs[0], [earlier[axis] for axis in order]
        return x if list(order) == list(range(len(order))) else self.op("Transpose", x, perm=list(order))

    def follower(self, kind: str, after: Layer | None = None) -> tuple[Layer, ir.Value] | None:
        """The only reader of a layer's output and its constant operand, if it is a `kind` that has one.

        The layer is `after`, or else the last one absorbed.
        """
        port = (after or self.layers[-1]).outputs[0]
        if len(port.readers) != 1:
            return None
        reader = port.readers[0]
        if reader.kind != kind or len(reader.inputs) != 2 or len(reader.outputs) != 1:
            return None
        if reader.text("auto_broadcast", "numpy") == "pdpd" or (
            kind == "subtract" and reader.inputs[1] is port
        ):
            return None
        other = self.scope.values.get(reader.inputs[reader.inputs[0] is port])
        return None if other is None or stored(other) is None else (reader, other)

    def absorb(self, kind: str, fits: Callable[[tuple[int | None, ...]], bool]) -> ir.Value | None:
        """Take over the `follower` if its constant's shape `fits`, and return that constant."""
        found = self.follower(kind)
        if found is None or not fits(dims(found[1])):
            return None
        self.layers.append(found[0])
        return found[1]

    def inner(self) -> LayerBuilder:
        """A builder for a body of this layer."""
        inner = LayerBuilder(GraphScope(self.scope.context, nested=True), self.layer)
        inner.nodes = self.nodes
        return inner

    def body(self, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> ir.Graph:
        """Finish the graph of an `inner` builder."""
        return self.scope.graph(self.layer.name, inputs, [self.op("Identity", value) for value in outputs])

    def choose(
        self,
        condition: ir.Value,
        then: Callable[[LayerBuilder], ir.Value],
        otherwise: Callable[[LayerBuilder], ir.Value],
    ) -> ir.Value:
        """An If between two results, which may differ in shape. Each function builds one branch."""
        first, second = self.inner(), self.inner()
        chosen = then(first)
        branches = {
            "then_branch": first.body([], [chosen]),
            "else_branch": second.body([], [otherwise(second)]),
        }
        result = self.op("If", condition, **branches)
        result.dtype = dtype(chosen)
        return result
