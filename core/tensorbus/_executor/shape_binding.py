"""Works out the shape of every value in a stage from the shapes of the stage's inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from tensorbus._contract import Binding, ShapeFormulas
from tensorbus._device import to_host
from tensorbus._executor.shape_tracing import InexactRule, InfoFormula, RootSizes, ShapeRule, StageFormulas
from tensorbus._graph import (
    SMALL,
    Array,
    Claim,
    Subgraph,
    TensorInfo,
    attributes,
    constant,
    constant_value,
    copy_node,
    copy_value,
    info,
    is_constant,
    op_name,
    set_info,
)
from tensorbus._ops import Operation, Operator, builtin_operators
from tensorbus._placement import SHAPE_READERS, Flow, Role
from tensorbus._tensors import frozen, shape_fits
from tensorbus.errors import InvalidParameterError, ShapeError

Result = TypeVar("Result")

_SHAPE_OF = attrgetter("shape")
_TRACES_KEPT = 8


class BoundShapes(Binding):
    """The shapes of a subgraph's values for one request. Those that vary are in `infos` or `formulas`."""

    formulas: _EvaluatedFormulas | None

    def __init__(self, infos: dict[ir.Value | None, Any], formulas: _EvaluatedFormulas | None = None) -> None:
        self.infos = infos
        self.formulas = formulas

    def info(self, value: ir.Value) -> TensorInfo:
        return (self.formulas and self.formulas.info(value)) or self.infos.get(value) or info(value)

    def value(self, value: ir.Value) -> Array:
        contents = constant(value) if is_constant(value) else self.info(value).value
        if contents is None:
            raise InvalidParameterError(f"{value.name!r} is neither a parameter nor a constant")
        return contents


class _TracedShapes(BoundShapes):
    """The binding that `ShapeFormulas.record` passes on, with `Traced` sizes and integer contents.

    Reading any other contents that vary adds a guard that they stay the same.
    """

    def __init__(self, fixed: dict[ir.Value | None, Any], stage: StageFormulas) -> None:
        super().__init__(fixed)
        self._stage = stage

    def info(self, value: ir.Value) -> TensorInfo:
        formula = self._stage.infos.get(value)
        return formula.traced if formula else super().info(value)

    def value(self, value: ir.Value) -> Array:
        formula = self._stage.infos.get(value)
        if formula is None or formula.source is None:
            return super().value(value)
        table = self._stage.table
        contents = formula.at(table.numbers).value
        assert contents is not None
        table.guards.add(table.call(lambda at: np.array_equal(contents, formula.at(at).value), True))  # type: ignore[arg-type]
        return contents


class _EvaluatedFormulas(ShapeFormulas):
    """A stage's formulas, with their values for one request."""

    table: StageFormulas

    def __init__(self, stage: StageFormulas, numbers: list[Any], fixed: dict[ir.Value | None, Any]) -> None:
        self.table = stage
        self._numbers = numbers
        self._traced = _TracedShapes(fixed, stage)
        self._infos: dict[InfoFormula, TensorInfo] = {}

    def info(self, value: ir.Value) -> TensorInfo | None:
        formula = self.table.infos.get(value)
        if formula is None:
            return None
        return self._infos.get(formula) or self._infos.setdefault(formula, formula.at(self._numbers))

    def record(self, function: Callable[[Binding], Result]) -> tuple[Result, set[int]]:
        return self.table.table.record(self._numbers, function, self._traced)

    def numbers(self) -> Sequence[Any]:
        return self.table.table.evaluate(self._numbers)


class ShapeBinder:
    """Infers the shapes of some nodes for each request, and evaluates the shape-only nodes that they need.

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
        self._rules: list[ShapeRule] = []
        self._signatures: dict[Hashable, int] = {}
        for node in sized_here:
            self._add_rule(flow, node)
        self._may_trace = (
            self.sizes_all
            and all(_is_typed_tensor(info(root)) for root in self.roots)
            and all(_holds_sizes(info(root)) for root in self.keyed)
            and (bool(self.keyed) or not all(info(root).is_static for root in self.roots))
        )
        self._traces: tuple[StageFormulas, ...] = ()
        self._misses = 0

    def key(self, tensors: Sequence[Any]) -> Hashable:
        """The key for the cache of plans: it is equal for inputs that give the same binding."""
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
        """Infer all shapes from the roots' tensors, by formulas if possible. Only keyed contents are read."""
        sizes = self._sizes(tensors) if self._may_trace else None
        if sizes is None:
            return self.bind_by_rules(tensors)
        for stage in self._traces:
            if (numbers := stage.evaluate(sizes)) is not None:
                self._misses = 0
                break
        else:
            if not self._is_worth_tracing(sizes):
                return self.bind_by_rules(tensors)
            roots = self._root_infos(tensors)
            stage = StageFormulas(sizes, self._open_sizes(roots))
            try:
                numbers = stage.trace(sizes, roots, self._fixed, self._rules)
            except InexactRule:
                self._may_trace = False
                return self.bind_by_rules(tensors)
        self._traces = (stage, *(other for other in self._traces if other is not stage))[:_TRACES_KEPT]
        return BoundShapes(self._fixed, _EvaluatedFormulas(stage, numbers, self._fixed))

    def bind_by_rules(self, tensors: Sequence[Any]) -> BoundShapes:
        """Infer all shapes by applying every node's rule, without formulas."""
        infos = self._fixed | self._root_infos(tensors)
        with np.errstate(all="ignore"):
            for rule in self._rules:
                results = rule.apply([infos[value] for value in rule.inputs])
                infos.update(zip(rule.outputs, results, strict=True))
        return BoundShapes(infos)

    def _is_worth_tracing(self, sizes: RootSizes) -> bool:
        """Count a shape that no formulas fit, and say whether to trace it. A trace costs about two binds."""
        self._misses += 1
        if self._misses == 1 and not self._traces:
            return 0 in sizes.sizes  # many models only ever see one shape, but an empty cache will grow
        return self._misses <= _TRACES_KEPT or self._misses.bit_count() == 1

    def _sizes(self, tensors: Sequence[Any]) -> RootSizes | None:
        kinds: list[object] = []
        sizes: list[int] = []
        for root, tensor in zip(self.roots, tensors, strict=True):
            shape = getattr(tensor, "shape", None)
            if shape is None:
                return None
            kinds += (tensor.dtype, len(shape))
            sizes += shape
            if root in self.keyed:
                sizes += to_host(tensor).ravel().tolist()
        return RootSizes(kinds, sizes)

    def _open_sizes(self, roots: dict[ir.Value, TensorInfo]) -> list[bool]:
        """For each of the numbers from `_sizes`, whether the model lets it vary."""
        is_open: list[bool] = []
        for root, found in roots.items():
            is_open += [not isinstance(dim, int) for dim in info(root).shape or ()]
            is_open += [True] * (found.size if root in self.keyed else 0)
        return is_open

    def _root_infos(self, tensors: Sequence[Any]) -> dict[Any, TensorInfo]:
        return {root: self._root_info(root, each) for root, each in zip(self.roots, tensors, strict=True)}

    def _signature(self, node: ir.Node, operator: Operator, evaluates: bool) -> int | None:
        if (
            not operator.name.startswith("tensorbus.")
            and builtin_operators().get(operator.name) is not operator
        ):
            return None
        given = [
            (name, each if isinstance(each, int | float | str) else tuple(each) if _is_list(each) else node)
            for name, each in attributes(node).items()
        ]
        key = (operator.name, evaluates, len(node.outputs), *given)
        return self._signatures.setdefault(key, len(self._signatures) + 1)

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
            signature = self._signature(node, operator, evaluate)
            self._rules.append(
                ShapeRule(Operation(node, operator), node.inputs, node.outputs, evaluate, signature)
            )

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
    """Whether a tensor's type and shape fit those that were inferred at load."""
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


def _is_list(attribute: object) -> bool:
    return isinstance(attribute, list | tuple) and all(isinstance(each, int | str) for each in attribute)


def _holds_sizes(found: TensorInfo) -> bool:
    return found.is_static and np.dtype(found.dtype).kind == "i" and found.size <= SMALL


def _is_typed_tensor(found: TensorInfo) -> bool:
    # What comes out of an optional has no rank, and may turn out to be a sequence.
    return found.kind == "tensor" and found.dtype is not None and found.shape is not None
