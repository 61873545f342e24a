"""`simplify`, which runs the steps of simplification in order."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from tensorbus._graph import ModelGraph, format_shape, is_constant
from tensorbus._ops import Operators
from tensorbus._simplify.block import Block
from tensorbus._simplify.forward_pass import ForwardPass
from tensorbus._simplify.inputs import graph_inputs
from tensorbus._simplify.limits import check_size
from tensorbus._simplify.naming import make_names_unique, register_constants
from tensorbus._simplify.source import Frame
from tensorbus.errors import ModelError, ShapeError


def simplify(
    graph: ModelGraph,
    operators: Operators,
    *,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    constants: Mapping[str, Any] | None = None,
    opened: Collection[str] = (),
    fuses: bool = True,
) -> ir.Graph:
    """A new graph in canonical form, which shares the model's weights.

    `shapes` pins inputs, and `constants` freezes them. An input that has a default stays an input only if it
    is `opened`. Without `fuses`, decomposed operators stay as the file has them.

    In the result, bodies too, nodes are in running order and none is dead. Each has a unique name,
    `origins` and a `version`, and each value has a unique name and an `info`. Constants are values
    with a `const_value`, and may be outputs.
    """
    source = graph.model.graph
    check_size(graph.model)
    inputs = graph_inputs(source, shapes or {}, constants or {}, opened)
    block = Block([value for value in inputs.values() if not is_constant(value)])
    forward = ForwardPass(graph.model, operators, fuses=fuses)
    frame = Frame(source.opset_imports, dict(inputs.items()))
    try:
        outputs = forward.inline(source, frame, block)
    except ShapeError as error:
        forward.report_unknown_operators()
        given = [f"{name} pinned to {format_shape(shape)}" for name, shape in (shapes or {}).items()]
        given += [f"{name} frozen" for name in constants or ()]
        cause = f"the model cannot run with {', '.join(given)}" if given else "the model is inconsistent"
        raise ModelError(f"{cause}: {error}") from error
    forward.report_unknown_operators()
    result = forward.finish(source, block, outputs, is_body=False)
    make_names_unique(result)
    register_constants(result)
    return result
