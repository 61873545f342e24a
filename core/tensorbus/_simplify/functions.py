"""Looks up the function bodies with which ONNX defines some operators in terms of others."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from tensorbus._graph import UNKNOWN, describe, info
from tensorbus._ops.reference import type_proto
from tensorbus._simplify.canonical import signature
from tensorbus.errors import ModelError


def standard_function(node: ir.Node, version: int) -> ir.Function | None:
    """The function that computes the node, or None if ONNX has none for what is known of its inputs."""
    found = signature(node.domain, node.op_type, version)
    if found is None:
        return None
    schema = found.schema
    try:
        if versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
            infos = [None if value is None else info(value) for value in node.inputs]
            if any(given is not None and given.dtype is None for given in infos):
                return None
            body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                _nearest(versions, version),
                _node_proto(node).SerializeToString(),
                [type_proto(given or UNKNOWN).SerializeToString() for given in infos],
            )
        elif versions := schema.function_opset_versions:  # type: ignore[attr-defined]
            body = schema.get_function_with_opset_version(_nearest(versions, version))  # type: ignore[attr-defined]
        else:
            return None
    except onnx.shape_inference.InferenceError as error:
        raise ModelError(f"{describe(node)}, in opset {version}, cannot be read: {error}") from None
    except (RuntimeError, ValueError, IndexError):  # how its builders decline
        return None
    proto = onnx.FunctionProto.FromString(body)
    if not proto.node:
        return None
    # Outputs that the node does not ask for are left undefined: let them be omitted inputs, passed on.
    defined = {*proto.input, *(name for inner in proto.node for name in inner.output)}
    proto.input.extend(name for name in proto.output if name not in defined)
    return ir.serde.deserialize_function(proto)


def _nearest(versions: Sequence[int], version: int) -> int:
    return max((known for known in versions if known <= version), default=min(versions))


def _node_proto(node: ir.Node) -> onnx.NodeProto:
    proto = onnx.helper.make_node(
        node.op_type,
        ["" if value is None else f"input_{index}" for index, value in enumerate(node.inputs)],
        [f"output_{index}" if value.name else "" for index, value in enumerate(node.outputs)],
        domain=node.domain,
    )
    proto.attribute.extend(ir.serde.serialize_attribute(item) for item in node.attributes.values())
    return proto
