"""The executor of a known subgraph: nodes whose shapes all follow from their inputs' shapes."""

from __future__ import annotations

from collections.abc import Container, Sequence

import onnx_ir as ir

from tensorbus._executor.call_node import CallNode
from tensorbus._placement import Flow


class KnownSubgraph(CallNode):
    """Launches one prebuilt plan for each set of shapes. Only what is needed outside leaves the task."""

    prefix = "subgraph"

    @staticmethod
    def results(flow: Flow, nodes: Sequence[ir.Node], graph_outputs: Container[ir.Value]) -> list[ir.Value]:
        members = set(nodes)
        made = (value for node in nodes for value in node.outputs)
        return [
            value for value in made if value in graph_outputs or not members.issuperset(flow.consumers(value))
        ]
