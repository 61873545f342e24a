"""The single pass over the user's graph, which checks, upgrades, infers and folds each node."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from tensorbus._graph import (
    CONTROL_FLOW,
    UNKNOWN,
    bodies,
    copy_value,
    describe,
    info,
    is_constant,
    op_name,
    origins,
    set_info,
    set_origins,
)
from tensorbus._ops import OPSET, Operation, Operator, Operators, has_reference, reference_operator
from tensorbus._simplify.block import Block, release_inputs, rename
from tensorbus._simplify.builder import NodeBuilder, without_trailing_none
from tensorbus._simplify.canonical import canonical_version, check_node, fill_defaults
from tensorbus._simplify.control_flow import ControlFlow
from tensorbus._simplify.folding import QUANTISATION, constant_node_value, fold, inferred_constant
from tensorbus._simplify.functions import standard_function
from tensorbus._simplify.fusions import fuse
from tensorbus._simplify.inference import fill_in_type, infer, typed_value
from tensorbus._simplify.limits import check_depth, check_nodes
from tensorbus._simplify.lowering import CALL_BODY
from tensorbus._simplify.no_ops import is_no_op
from tensorbus._simplify.refusals import check_attribute_names, unknown_operators
from tensorbus._simplify.source import Frame, names_for_unnamed, running_order
from tensorbus.errors import ModelError, ShapeError

_Results = Sequence[ir.Value | None]

# The number of their outputs is part of what they mean, so none is dropped for being omitted.
_COUNTED_OUTPUTS = CONTROL_FLOW | {"SequenceMap", "Split", "TopK", "DynamicQuantizeLinear"}


class ForwardPass:
    """Translates the graphs and functions of one model into blocks of canonical nodes."""

    def __init__(self, model: ir.Model, operators: Operators, *, fuses: bool = True) -> None:
        self._operators = operators
        self._fuses = fuses
        self._functions = model.functions
        self._names = names_for_unnamed(model.graph)
        self._control_flow = ControlFlow(self)
        self._unknown: dict[str, str] = {}
        self._depth = 0
        self._visited = 0

    def inline(self, graph: ir.Graph | ir.Function, frame: Frame, block: Block) -> list[ir.Value | None]:
        """Add a graph's nodes to a block, and return its outputs. Its inputs must be in the frame."""
        check_depth(self._depth)
        order = running_order(graph)
        self._visited += len(order)
        check_nodes(self._visited)
        self._depth += 1
        for position, source in enumerate(order):
            name = source.name or self._names.get(source) or f"{source.op_type}_{position}"
            self._visit(source, name, frame, block)
        self._depth -= 1
        return [frame.lookup(value, f"graph {graph.name!r}") for value in graph.outputs]

    def finish(self, source: ir.Graph, block: Block, results: _Results, *, is_body: bool = True) -> ir.Graph:
        """Turn a block into a graph: drop dead nodes, fuse, and name the outputs as `source` does."""
        outputs = list(filter(None, results))
        if len(outputs) < len(source.outputs):
            raise ModelError(f"graph {source.name!r} has an output that nothing defines")
        block.settle_origins()
        block.remove_dead(outputs)
        if self._fuses:
            outputs = fuse(block, outputs, self._operators)
        outputs = self._named_outputs(source, block, outputs, is_body)
        opsets = {"": OPSET}
        for node in block.nodes:
            opsets[node.domain] = max(opsets.get(node.domain, 1), node.version or 1)
            for index, value in enumerate(node.outputs):
                value.name = value.name or f"{node.name}:{index}"
        return ir.Graph(block.inputs, outputs, nodes=block.nodes, opset_imports=opsets, name=source.name)

    def report_unknown_operators(self) -> None:
        """Raise one `ModelError` for all the operators met so far that nothing can run."""
        if self._unknown:
            raise unknown_operators(self._unknown)

    def builder(self, original: ir.Node, block: Block) -> NodeBuilder:
        """A builder that adds the nodes which replace `original` to the block."""

        def add(node: ir.Node) -> Sequence[ir.Value]:
            assert node.version is not None
            operator = self._operators.get(op_name(node))
            if operator is not None:
                return add_canonical(node, operator, block)
            results = self._add_undefined(node, node.version, Frame({"": OPSET}, {}), block)
            return list(filter(None, results))

        return NodeBuilder(original, self._operators, add)

    def _visit(self, source: ir.Node, name: str, frame: Frame, block: Block) -> None:
        """Translate one of the user's nodes, and enter the values of its outputs in the frame."""
        name = f"{frame.call}/{name}" if frame.call else name
        reader = f"node {name!r}"
        inputs = [None if value is None else frame.lookup(value, reader) for value in source.inputs]
        wanted = list(source.outputs)
        while len(wanted) > 1 and not wanted[-1].name and op_name(source) not in _COUNTED_OUTPUTS:
            wanted.pop()
        names = [
            f"{frame.call}/{value.name}" if frame.call and value.name else value.name for value in wanted
        ]
        attributes = [item for item in frame.attributes_of(source) if not item.name.startswith("_")]
        if op_name(source) == "Constant" and len(wanted) == 1:  # a third of many exports: spare the copy
            frame.values[wanted[0]] = constant_node_value(reader, attributes, names[0])
            return
        node = ir.Node(
            source.domain,
            source.op_type,
            without_trailing_none(inputs),
            attributes,
            overload=source.overload,
            outputs=[ir.Value(name=output) for output in names],
            name=name,
        )
        set_origins(node, frame.origins or (name,))
        start = len(block.nodes)
        results = self._translate(node, frame.opset(source), frame, block)
        made = set(block.nodes[start:])
        for index, (value, output) in enumerate(zip(wanted, names, strict=True)):
            result = results[index] if index < len(results) else None
            if result is None:
                if value.uses() or value.is_graph_output():
                    raise ModelError(f"{describe(node)} cannot give its output {value.name!r}")
                continue
            frame.values[value] = result
            if result.producer() in made:
                fill_in_type(result, value)
                result.name = output or result.name
            elif not result.name:
                rename(result, output)
        if made and results and results[0] is not None and (first := results[0].producer()) in made:
            assert first is not None
            if origins(first) == origins(node):  # else it is one of the user's, out of a branch
                first.name = name

    def _translate(self, node: ir.Node, version: int, frame: Frame, block: Block) -> _Results:
        """Add the canonical form of a node, and return the values that stand for its outputs.

        The node has the file's operator and attributes, and inputs that are translated already.
        """
        name = op_name(node)
        operator = self._operators.get(name)
        function = self._functions.get(node.op_identifier())
        if function is not None and operator is None:
            return self.call(function, node, frame, block)
        if name == CALL_BODY and frame.caller is not None:
            body = node.attributes["body"].value
            frame.caller.values.update(zip(body.inputs, node.inputs, strict=True))
            release_inputs(node)
            return self.inline(body, frame.caller, block)
        check_node(node, version)
        if name in CONTROL_FLOW or name == "SequenceMap":
            return self._control_flow.translate(node, version, frame, block)
        if operator is None:
            return self._add_undefined(node, version, frame, block)
        if operator.upgrade is not None:
            try:
                results = operator.upgrade(self.builder(node, block), node, version)
            except ShapeError:
                raise
            except (ValueError, TypeError, LookupError, ArithmeticError) as error:
                raise ModelError(f"{describe(node)}, in opset {version}, cannot be read: {error}") from error
            if results is not None:
                release_inputs(node)
                return [results] if isinstance(results, ir.Value) else results
        self._control_flow.simplify_other_bodies(node, frame)
        return add_canonical(node, operator, block)

    def call(self, function: ir.Function, node: ir.Node, frame: Frame, block: Block) -> _Results:
        """Inline a function in place of the node that calls it, and return its outputs."""
        if len(node.inputs) > len(function.inputs) or len(node.outputs) > len(function.outputs):
            raise ModelError(
                f"{describe(node)} has {len(node.inputs)} inputs and {len(node.outputs)} outputs, but its "
                f"function has {len(function.inputs)} and {len(function.outputs)}"
            )
        arguments: dict[ir.Value, ir.Value | None] = dict.fromkeys(function.inputs)
        arguments.update(zip(function.inputs, node.inputs, strict=False))
        defaults = {name: item for name, item in function.attributes.items() if item.value is not None}
        attributes = {**defaults, **node.attributes}
        called = Frame(function.opset_imports, arguments, attributes, node.name or "", origins(node), frame)
        release_inputs(node)
        return self.inline(function, called, block)

    def _add_undefined(self, node: ir.Node, version: int, frame: Frame, block: Block) -> _Results:
        """Add a node whose operator has no definition, by ONNX's function body or `onnx.reference`."""
        fill_defaults(node, version)
        if (function := standard_function(node, version)) is not None:
            return self.call(function, node, frame, block)
        self._control_flow.simplify_other_bodies(node, frame)
        block.nodes.append(node)
        if has_reference(node):
            _infer(node, Operation(node, reference_operator(node)), block)
        else:
            self._unknown.setdefault(f"{op_name(node)} (opset {version})", origins(node)[0])
        return node.outputs

    def _named_outputs(
        self, source: ir.Graph, block: Block, results: Sequence[ir.Value], is_body: bool
    ) -> list[ir.Value]:
        """Give the results the outputs' names. One that cannot be renamed goes through an Identity."""
        free = {value for node in block.nodes for value in node.outputs}
        named: dict[ir.Value | str | None, ir.Value] = {}
        outputs = []
        for declared, value in zip(source.outputs, results, strict=True):
            if not is_body and declared.name in named:
                value = named[declared.name]
            elif is_constant(value):
                value = copy_value(value)
                rename(value, declared.name)
            elif value in free:
                free.remove(value)
                value.name = declared.name
            elif value not in block.inputs or value in named or value.name != declared.name:
                maker = declared.producer()
                copy = typed_value(declared.name, info(value))
                name = (maker and maker.name) or f"Identity_{declared.name}"
                version = canonical_version("", self._operators.get("Identity"))
                block.nodes.append(
                    ir.Node("", "Identity", [value], outputs=[copy], version=version, name=name)
                )
                set_origins(block.nodes[-1], [name])
                value = copy
            named[declared.name] = named[value] = value
            outputs.append(value)
        return outputs


def add_canonical(node: ir.Node, operator: Operator, block: Block) -> Sequence[ir.Value]:
    """Add a canonical node and return its outputs, unless it is a no-op, can be folded or is a duplicate."""
    fill_defaults(node, canonical_version(node.domain, operator))
    check_attribute_names(node, operator)
    operation = Operation(node, operator)
    if not _infer(node, operation, block):
        block.nodes.append(node)
        return node.outputs
    known = [node.inputs[0] if is_no_op(node) else inferred_constant(node.outputs[0])]
    known += map(inferred_constant, node.outputs[1:])
    results = list(filter(None, known)) if all(known) else fold(node, operation)
    if results is not None:
        release_inputs(node)
        return results
    if operator.random or node.op_type in QUANTISATION or any(True for _ in bodies(node)):
        block.nodes.append(node)
    else:
        node = block.add_unless_repeated(node)
    return [value or output for value, output in zip(known, node.outputs, strict=True)]


def _infer(node: ir.Node, operation: Operation, block: Block) -> bool:
    """Apply the shape rule. If it fails in a body that may never run, return False instead of raising."""
    try:
        infer(node, operation)
    except ShapeError:
        if not block.may_not_run:
            raise
        for value in node.outputs:
            set_info(value, UNKNOWN)
        return False
    return True
