"""Simplifies If, Loop and Scan. A body is simplified with only what holds for every iteration."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Protocol

import numpy as np
import onnx_ir as ir

from tensorbus._graph import (
    UNKNOWN,
    Symbol,
    TensorInfo,
    constant_value,
    describe,
    info,
    is_constant,
    origins,
    set_info,
    set_origins,
)
from tensorbus._ops import OPSET
from tensorbus._simplify.block import Block, detach, release_inputs
from tensorbus._simplify.inference import declared_info, typed_value
from tensorbus._simplify.lowering import scan_over_batch, sequence_map_function
from tensorbus._simplify.source import Frame
from tensorbus._simplify.widening import covers, either, forget_symbols, without_contents
from tensorbus.errors import ModelError


class BodyTranslator(Protocol):
    """The methods of `ForwardPass` that `ControlFlow` calls to simplify the nodes of a body."""

    def inline(self, graph: ir.Graph, frame: Frame, block: Block) -> list[ir.Value | None]: ...

    def call(
        self, function: ir.Function, node: ir.Node, frame: Frame, block: Block
    ) -> Sequence[ir.Value | None]: ...

    def finish(self, source: ir.Graph, block: Block, results: Sequence[ir.Value | None]) -> ir.Graph: ...


class ControlFlow:
    """The part of the forward pass that handles nodes with bodies."""

    def __init__(self, translator: BodyTranslator) -> None:
        self._translator = translator
        self._widened: dict[Hashable, list[TensorInfo]] = {}

    def translate(self, node: ir.Node, version: int, frame: Frame, block: Block) -> Sequence[ir.Value | None]:
        """Simplify an If, Loop, Scan or SequenceMap into `block`, and return the values of its outputs."""
        if node.op_type == "If":
            return self._branch(node, frame, block)
        if node.op_type == "Loop":
            return self._loop(node, frame, block)
        if node.op_type == "SequenceMap":
            return self._translator.call(sequence_map_function(node), node, frame, block)
        if version < 9:
            return self._translator.call(scan_over_batch(node), node, frame, block)
        return self._scan(node, frame, block)

    def simplify_other_bodies(self, node: ir.Node, frame: Frame) -> None:
        """Simplify the bodies of any other operator, with their inputs as the file declares them."""

        def simplified(body: ir.Graph) -> ir.Graph:
            return self._translator.finish(
                body, *self._enter(body, list(map(declared_info, body.inputs)), frame)
            )

        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.GRAPH:
                node.attributes[name] = ir.AttrGraph(name, simplified(attribute.value))
            elif attribute.type == ir.AttributeType.GRAPHS:
                node.attributes[name] = ir.AttrGraphs(name, list(map(simplified, attribute.value)))

    def _branch(self, node: ir.Node, frame: Frame, block: Block) -> Sequence[ir.Value | None]:
        branches = {name: _body(node, name, 0, len(node.outputs)) for name in ("then_branch", "else_branch")}
        condition = _infos(node.inputs)[0].value
        if condition is not None and condition.size == 1:
            release_inputs(node)
            taken = branches["then_branch" if condition.item() else "else_branch"]
            return self._translator.inline(taken, frame, block)
        graphs = {
            name: self._translator.finish(body, *self._enter(body, [], frame))
            for name, body in branches.items()
        }
        first, second = (_infos(graph.outputs) for graph in graphs.values())
        _require_same_types(node, first, second)
        return _add(node, node.inputs, graphs, list(map(either, first, second)), block)

    def _loop(self, node: ir.Node, frame: Frame, block: Block) -> Sequence[ir.Value]:
        trips, condition = (*node.inputs, None, None)[:2]
        initial = node.inputs[2:]
        _require(node, len(node.outputs) >= len(initial), "has fewer outputs than carried values")
        source = _body(node, "body", 2 + len(initial), 1 + len(node.outputs))
        counters = [  # exporters declare the trip number and the condition as scalars or as [1]
            TensorInfo(np.dtype(dtype), (1,) if declared_info(value).rank == 1 else ())
            for value, dtype in zip(source.inputs, (np.int64, np.bool_), strict=False)
        ]
        body, carried = self._settle(source, counters, _infos(initial), [], 1, frame)
        _require_same_types(node, carried, _infos(body.outputs[1:]))
        count = Symbol()
        stacked = [_stacked(found, count, 0) for found in _infos(body.outputs[1 + len(initial) :])]
        inputs = [
            trips or constant_value(np.array(np.iinfo(np.int64).max)),
            condition or constant_value(np.array(True)),
            *initial,
        ]
        return _add(node, inputs, {"body": body}, [*carried, *stacked], block)

    def _scan(self, node: ir.Node, frame: Frame, block: Block) -> Sequence[ir.Value]:
        scanned = node.attributes.get_int("num_scan_inputs", 0)
        states = len(node.inputs) - scanned
        _require(node, scanned > 0 and 0 <= states <= len(node.outputs), f"cannot scan {scanned} inputs")
        source = _body(node, "body", len(node.inputs), len(node.outputs))
        counts = {"input": scanned, "output": len(node.outputs) - states}
        for side, count in counts.items():
            for name in (f"scan_{side}_axes", f"scan_{side}_directions"):
                _require(
                    node, len(_per_scan(node, name, count)) == count, f"needs {count} values in {name!r}"
                )
        given = _infos(node.inputs)
        input_axes = _per_scan(node, "scan_input_axes", scanned)
        slices = [_sliced(node, found, axis) for found, axis in zip(given[states:], input_axes, strict=True)]
        body, carried = self._settle(source, [], given[:states], slices, 0, frame)
        _require_same_types(node, carried, _infos(body.outputs))
        shape = given[states].shape
        length = Symbol() if shape is None else shape[input_axes[0]]
        output_axes = _per_scan(node, "scan_output_axes", counts["output"])
        stacked = []
        for found, axis in zip(_infos(body.outputs[states:]), output_axes, strict=True):
            fits = found.rank is None or -found.rank - 1 <= axis <= found.rank
            _require(node, fits, f"cannot stack {found} along axis {axis}")
            stacked.append(_stacked(found, length, axis))
        return _add(node, node.inputs, {"body": body}, [*carried, *stacked], block)

    def _settle(
        self,
        source: ir.Graph,
        before: Sequence[TensorInfo],
        initial: Sequence[TensorInfo],
        after: Sequence[TensorInfo],
        first_output: int,
        frame: Frame,
    ) -> tuple[ir.Graph, list[TensorInfo]]:
        """Simplify a loop's body, widening the shapes of the carried values until an iteration keeps them.

        `before` and `after` are the body's inputs around the carried ones. Returns the body, and what is
        known of the carried values after any number of iterations.
        """
        initial = list(map(without_contents, initial))
        # Starting from an earlier visit's result keeps nested loops from taking exponential time.
        key = source, tuple((str(found.dtype), found.kind) for found in initial)
        carried = list(map(either, initial, self._widened.get(key, initial)))
        while True:
            block, results = self._enter(source, [*before, *carried, *after], frame)
            returned = _infos(results[first_output : first_output + len(carried)])
            if all(map(covers, carried, initial, returned)):
                body = self._translator.finish(source, block, results)
                for value, declared in zip(body.outputs, source.outputs, strict=True):
                    if value.shape is None:  # all that tells some shapes when there is no iteration
                        value.shape = declared.shape
                return body, list(map(either, initial, carried))
            carried = self._widened[key] = list(map(either, carried, returned))
            for node in block.nodes:
                detach(node)

    def _enter(
        self, source: ir.Graph, given: Sequence[TensorInfo], frame: Frame
    ) -> tuple[Block, list[ir.Value | None]]:
        """Simplify a body's nodes into a new block, for inputs of the `given` types and shapes."""
        inputs = {
            value: typed_value(value.name, found)
            for value, found in zip(_parameters(source, len(given)), given, strict=True)
        }
        frame.values.update(inputs)
        block = Block(list(inputs.values()), may_not_run=True)
        return block, self._translator.inline(source, frame, block)


def _infos(values: Sequence[ir.Value | None]) -> list[TensorInfo]:
    return [UNKNOWN if value is None else info(value) for value in values]


def _require(node: ir.Node, holds: bool, fault: str) -> None:
    if not holds:
        raise ModelError(f"{describe(node)} {fault}")


def _require_same_types(node: ir.Node, first: Sequence[TensorInfo], second: Sequence[TensorInfo]) -> None:
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        agree = one.dtype is None or other.dtype is None or one.dtype == other.dtype
        _require(node, agree, f"has two types for its output {index}: {one} and {other}")


def _parameters(body: ir.Graph, count: int) -> Sequence[ir.Value]:
    """A body's real inputs. Old files also list its initializers among them."""
    return body.inputs if len(body.inputs) == count else [v for v in body.inputs if not is_constant(v)]


def _body(node: ir.Node, name: str, inputs: int, outputs: int) -> ir.Graph:
    """The body in attribute `name`, checked to have so many inputs and outputs."""
    body: ir.Graph = node.attributes[name].value
    _require(
        node,
        len(_parameters(body, inputs)) == inputs and len(body.outputs) == outputs,
        f"needs {inputs} inputs and {outputs} outputs in its {name}, "
        f"which has {len(body.inputs)} and {len(body.outputs)}",
    )
    return body


def _per_scan(node: ir.Node, name: str, count: int) -> Sequence[int]:
    return node.attributes.get_ints(name) or [0] * count


def _sliced(node: ir.Node, found: TensorInfo, axis: int) -> TensorInfo:
    if found.shape is None:
        return TensorInfo(found.dtype, None)
    dims = list(found.shape)
    _require(node, -len(dims) <= axis < len(dims), f"cannot scan {found} along axis {axis}")
    del dims[axis]
    return TensorInfo(found.dtype, tuple(dims))


def _stacked(found: TensorInfo, count: int | Symbol, axis: int) -> TensorInfo:
    if found.shape is None:
        return TensorInfo(found.dtype, None)
    dims = list(forget_symbols(found.shape))  # with no iteration, nothing ever gives them a size
    dims.insert(axis % (len(dims) + 1), count)
    return TensorInfo(found.dtype, tuple(dims))


def _add(
    original: ir.Node,
    inputs: Sequence[ir.Value | None],
    graphs: dict[str, ir.Graph],
    results: Sequence[TensorInfo],
    block: Block,
) -> Sequence[ir.Value]:
    """Add a copy of a control-flow node that has simplified bodies, and return its outputs."""
    attributes = {**original.attributes, **{name: ir.AttrGraph(name, body) for name, body in graphs.items()}}
    node = ir.Node(
        "", original.op_type, inputs, attributes, num_outputs=len(results), version=OPSET, name=original.name
    )
    set_origins(node, origins(original))
    for value, found in zip(node.outputs, results, strict=True):
        set_info(value, found)
    release_inputs(original)
    block.nodes.append(node)
    return node.outputs
