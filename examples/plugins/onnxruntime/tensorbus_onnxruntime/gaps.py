"""Nodes that ONNX Runtime loads, and then fails on or gets wrong. The conformance kit found them."""

from __future__ import annotations

from tensorbus.plugin import Node, attributes, info, op_name


def known_gap(node: Node) -> str | None:
    """Describe the case if it is one that ONNX Runtime 1.32 cannot compute. Otherwise return None."""
    op, given = op_name(node), attributes(node)
    shapes = {index: info(value).shape for index, value in enumerate(node.inputs) if value is not None}
    if op in ("ScatterElements", "ScatterND") and given.get("reduction") == "mean":
        return f"{op} with the reduction 'mean'"
    if op == "ConvInteger" and shapes.get(3, ()) not in ((), (1,)):
        return "ConvInteger with a zero point for each filter"
    if op == "Mod" and not given.get("fmod") and "float" in str(info(node.outputs[0]).dtype):
        return "Mod of floats without fmod"
    if op == "MaxUnpool" and len(given["kernel_shape"]) > 3:
        return "MaxUnpool over more than three axes"
    if op in ("GroupedMatMul", "ReduceMax", "ReduceMin") and any(0 in (s or ()) for s in shapes.values()):
        return f"every {op} of an empty tensor"
    if op == "Expand" and 0 in (info(node.outputs[0]).shape or ()):
        return "every Expand to an empty shape"
    return None
