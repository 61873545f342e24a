"""The networks whose throughput on Ascend chips is published, with their real layers and no real weights."""

from __future__ import annotations

import onnx_ir as ir

from benchmarks.ascend_networks.builder import Network
from benchmarks.ascend_networks.convolutional import CONVOLUTIONAL
from benchmarks.ascend_networks.transformers import TRANSFORMERS
from tensorbus_ascend_sim._hardware.aipp import RGB, Aipp
from tensorbus_ascend_sim._offline.edits import insert_aipp


def network(name: str, batch: int, aipp: bool = False) -> ir.Model:
    """A name may end in " int8". With `aipp`, the image comes as RGB bytes."""
    net = Network(batch, name.endswith(" int8"))
    net.graph.outputs.append((CONVOLUTIONAL | TRANSFORMERS)[name.removesuffix(" int8")](net))
    if aipp:
        step = Aipp(RGB, "float32", 3, mean=[128] * 3, minimum=[0.0] * 3, scale=[1 / 64] * 3)
        insert_aipp(net.graph, "x", step, step.source_shape(batch, 224, 224))
    return ir.Model(net.graph, ir_version=10)
