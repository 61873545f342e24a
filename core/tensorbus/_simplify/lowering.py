"""Rewrites SequenceMap and the Scan of opset 8 as functions over Loop and Scan, which the executor runs.

Both wrap the user's body as it is, so what it captures and the weights that it holds are not copied.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import onnx_ir as ir

from tensorbus._graph import describe, info
from tensorbus._ops import OPSET
from tensorbus.errors import ModelError

CALL_BODY = "tensorbus.CallBody"
"""An operator of these functions alone, which is inlined: it applies its `body` to its inputs."""


class _Draft:
    """A small builder of graphs, which gives every value a name."""

    def __init__(self, label: str, inputs: int) -> None:
        self._names = (f"{label}_{index}" for index in itertools.count())
        self._nodes: list[ir.Node] = []
        self.inputs = self._values(inputs)

    def add(
        self, name: str, inputs: Sequence[ir.Value | None], outputs: int, *attributes: ir.Attr
    ) -> list[ir.Value]:
        domain, _, op_type = name.rpartition(".")
        values = self._values(outputs)
        self._nodes.append(ir.Node(domain, op_type, inputs, attributes, outputs=values, version=OPSET))
        return values

    def graph(self, outputs: Sequence[ir.Value]) -> ir.Graph:
        return ir.Graph(self.inputs, outputs, nodes=self._nodes, name="body")

    def function(self, outputs: Sequence[ir.Value]) -> ir.Function:
        return ir.Function("tensorbus", "lowered", graph=self.graph(outputs), attributes=())

    def _values(self, count: int) -> list[ir.Value]:
        return [ir.Value(name=next(self._names)) for _ in range(count)]


def sequence_map_function(node: ir.Node) -> ir.Function:
    """SequenceMap as a Loop that takes an element of each sequence, and appends the body's results."""
    body = node.attributes["body"]
    if len(body.value.inputs) != len(node.inputs) or len(body.value.outputs) != len(node.outputs):
        raise ModelError(f"{describe(node)} and its body differ in their numbers of inputs or outputs")
    outer, step = _Draft("map", len(node.inputs)), _Draft("step", 2 + len(node.outputs))
    position, condition, *collected = step.inputs
    elements = []
    for index, (argument, given) in enumerate(zip(outer.inputs, node.inputs, strict=True)):
        is_sequence = index == 0 or (given is not None and info(given).kind == "sequence")
        elements += step.add("SequenceAt", [argument, position], 1) if is_sequence else [argument]
    results = step.add(CALL_BODY, elements, len(node.outputs), body)
    longer = [step.add("SequenceInsert", pair, 1)[0] for pair in zip(collected, results, strict=True)]
    empty = []
    for value in body.value.outputs:
        if value.dtype is None:
            raise ModelError(
                f"{describe(node)} does not declare the type of its body's output {value.name!r}"
            )
        empty += outer.add("SequenceEmpty", [], 1, ir.AttrInt64("dtype", value.dtype))
    (length,) = outer.add("SequenceLength", outer.inputs[:1], 1)
    loop_body = ir.AttrGraph("body", step.graph([condition, *longer]))
    return outer.function(outer.add("Loop", [length, None, *empty], len(empty), loop_body))


def scan_over_batch(node: ir.Node) -> ir.Function:
    """The Scan of opset 8 as two nested Scans: over its leading batch axis, and over each sequence."""
    if node.inputs[0] is not None:
        raise ModelError(
            f"{describe(node)} uses `sequence_lens`, which only opset 8 had and is not supported: "
            "export the model with a later opset"
        )
    count = len(node.inputs) - 1
    outer, sample = _Draft("batch", 1 + count), _Draft("sample", count)
    attributes = [node.attributes["body"], node.attributes["num_scan_inputs"]]
    if "directions" in node.attributes:
        attributes.append(ir.AttrInt64s("scan_input_directions", node.attributes["directions"].value))
    body = ir.AttrGraph(
        "body", sample.graph(sample.add("Scan", sample.inputs, len(node.outputs), *attributes))
    )
    scanned = ir.AttrInt64("num_scan_inputs", count)
    return outer.function(outer.add("Scan", outer.inputs[1:], len(node.outputs), body, scanned))
