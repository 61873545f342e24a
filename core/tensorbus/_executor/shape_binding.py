"""From the shapes that reach a stage to the shape of each of its values."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._contract import Binding
from tensorbus._device import to_host
from tensorbus._graph import (
    Array,
    Claim,
    Subgraph,
    TensorInfo,
    constant,
    constant_value,
    copy_node,
    copy_value,
    info,
    is_constant,
    op_name,
    set_info,
)
from tensorbus._ops import Operation
from tensorbus._placement import SHAPE_READERS, Flow, Role
from tensorbus._tensors import frozen, shape_fits
from tensorbus.errors import InvalidParameterError, ShapeError

_SHAPE_OF = attrgetter("shape")


class BoundShapes(Binding):
    """The shapes of a subgraph's values for one request. `infos` holds only those that vary."""

    def __init__(self, infos: dict[ir.Value | None, Any]) -> None:
        self.infos = infos

    def info(self, value: ir.Value) -> TensorInfo:
        return self.infos.get(value) or info(value)

    def value(self, value: ir.Value) -> Array:
        contents = constant(value) if is_constant(value) else self.info(value).value
        if contents is None:
            raise InvalidParameterError(f"{value.name!r} is neither a parameter nor a constant")
        return contents


class ShapeBinder:
    """The shape rules of some nodes, and the shape-only nodes behind them, ready to apply.

    Attributes:
        nodes: all of those, in graph order.
        roots: the tensors made elsewhere that decide their shapes. A stage is given them in this order.
        keyed: the roots whose contents count, not just their shapes.
        sizes_all: whether binding tells every shape, as it does unless a node sizes its own outputs.
    """

    def __init__(self, flow: Flow, nodes: Collection[ir.Node], values: Iterable[ir.Value] = ()) -> None:
        wanted = [*values, *(value for node in nodes for value in flow.reads[node])]
        self.nodes = sorted({*nodes, *flow.shape_ancestors(wanted)}, key=flow.order.__getitem__)
        made = {value for node in self.nodes for value in node.outputs}
        read = dict.fromkeys(value for node in self.nodes for value in flow.reads[node])
        self.roots = [value for value in read if value not in made and not is_constant(value)]
        sized_here = [
            node for node in self.nodes if flow.roles[node] is Role.SHAPE or not flow.sizes_itself(node)
        ]
        self.sizes_all = len(sized_here) == len(self.nodes)
        deciding = {value for node in sized_here for value in flow.deciding_inputs(node)}
        self.keyed = frozenset(value for value in self.roots if value in deciding or value in flow.keyed)
        self.shapes_suffice = not self.keyed and all(_is_typed_tensor(info(value)) for value in self.roots)
        self._fixed: dict[ir.Value | None, TensorInfo | None] = {None: None}
        self._rules: list[tuple[Operation, Sequence[ir.Value | None], Sequence[ir.Value], bool]] = []
        for node in sized_here:
            self._add_rule(flow, node)

    def key(self, tensors: Sequence[Any]) -> Hashable:
        """Equal for tensors that bind alike."""
        if self.shapes_suffice:
            return tuple(map(_SHAPE_OF, tensors))
        return tuple(
            (
                getattr(tensor, "shape", None),
                getattr(tensor, "dtype", None),
                to_host(tensor).tobytes() if root in self.keyed else None,
            )
            for root, tensor in zip(self.roots, tensors, strict=True)
        )

    def bind(self, tensors: Sequence[Any]) -> BoundShapes:
        """Of a root that is not keyed, only `dtype` and `shape` are looked at."""
        infos = self._fixed.copy()
        for root, tensor in zip(self.roots, tensors, strict=True):
            infos[root] = self._root_info(root, tensor)
        with np.errstate(all="ignore"):
            for operation, inputs, outputs, evaluate in self._rules:
                given = [infos[value] for value in inputs]
                results = operation.infer(given)
                if evaluate:
                    arrays = operation.compute([None if found is None else found.value for found in given])
                    results = [TensorInfo.of(frozen(array)) for array in arrays]
                infos.update(zip(outputs, results, strict=True))
        return BoundShapes(infos)

    def _add_rule(self, flow: Flow, node: ir.Node) -> None:
        name = op_name(node)
        operator = flow.operators[name]
        is_shape_only = flow.roles[node] is Role.SHAPE
        evaluate = is_shape_only and name not in SHAPE_READERS
        for position, value in enumerate(node.inputs):
            if value is not None and is_constant(value):
                if info(value).value is None and (evaluate or position in operator.shape_inputs):
                    self._fixed[value] = TensorInfo.of(np.asarray(constant(value)))
                self._fixed.setdefault(value, info(value))
        is_static = all(info(value).is_static for value in (*flow.reads[node], *node.outputs))
        if is_static and not is_shape_only and not flow.deciding_inputs(node):
            self._fixed.update({value: info(value) for value in node.outputs})
        else:
            self._rules.append((Operation(node, operator), node.inputs, node.outputs, evaluate))

    def _root_info(self, root: ir.Value, tensor: Any) -> TensorInfo:
        expected = info(root)
        if expected.kind != "tensor" or not hasattr(tensor, "shape"):
            return expected
        if root in self.keyed:
            found = TensorInfo.of(frozen(np.array(to_host(tensor))))
        else:
            found = TensorInfo(tensor.dtype, tensor.shape)
        # Devices compiled against what was expected, and native code does not check.
        if not conforms(found, expected):
            raise ShapeError(f"tensor {root.name!r} is {found}, but the nodes after it expect {expected}")
        return found


def conforms(found: TensorInfo, expected: TensorInfo) -> bool:
    if expected.dtype is not None and found.dtype != expected.dtype:
        return False
    return found.shape is None or shape_fits(found.shape, expected.shape)


def specialise(subgraph: Subgraph, binding: Binding) -> Subgraph:
    """A copy of a subgraph for one set of shapes, with its parameters as constants."""
    copies = {value: copy_value(value) for value in subgraph.inputs}
    copies.update({value: constant_value(binding.value(value), value.name) for value in subgraph.parameters})
    nodes = {node: copy_node(node, copies) for node in subgraph.nodes}
    for value, copy in copies.items():
        if not is_constant(copy):
            set_info(copy, binding.info(value))
    return dataclasses.replace(
        subgraph,
        nodes=tuple(nodes.values()),
        inputs=tuple(copies[value] for value in subgraph.inputs),
        outputs=tuple(copies[value] for value in subgraph.outputs),
        parameters=(),
        claims=tuple(Claim(tuple(nodes[n] for n in claim.nodes), claim.kernel) for claim in subgraph.claims),
    )


def _is_typed_tensor(found: TensorInfo) -> bool:
    # What comes out of an optional has no rank, and may turn out to be a sequence.
    return found.kind == "tensor" and found.dtype is not None and found.shape is not None
