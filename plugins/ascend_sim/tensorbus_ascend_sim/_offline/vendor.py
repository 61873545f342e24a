"""A vendor-built model as a graph: one node with the file's inputs and outputs, which cannot be computed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import onnx_ir as ir

from tensorbus.plugin import ModelGraph, Node, Operator, Symbol, TensorInfo, attributes, info
from tensorbus_ascend_sim._hardware.chips import chips
from tensorbus_ascend_sim._om.description import ModelDescription, TensorDescription
from tensorbus_ascend_sim._om.file import DEVICE
from tensorbus_ascend_sim._om.gears import DYNAMIC, UNKNOWN_RANK, Dims, dims_of
from tensorbus_ascend_sim._status import AscendError, Status

_DOMAIN, _TYPE = "ascend", "MachineCode"
_MOST_BYTES = 2**62  # a damaged file may give any size, and an attribute holds an int64
MACHINE_CODE = f"{_DOMAIN}.{_TYPE}"


def cannot_simulate(name: str) -> AscendError:
    """The error for an attempt to run a vendor's machine code."""
    return AscendError(
        f"model {name!r} was built by the vendor's atc, and holds machine code that cannot be simulated. "
        "Build it again with `tensorbus atc`, or give it an ONNX twin.",
        Status.ACL_ERROR_FEATURE_UNSUPPORTED,
    )


def vendor_graph(description: ModelDescription) -> ModelGraph:
    """Build the one-node graph of a vendor-built model."""
    inputs = [_value(tensor) for tensor in description.inputs]
    outputs = [_value(tensor) for tensor in description.outputs]
    given: dict[str, Any] = {
        "model": description.name,
        "soc": description.soc,
        "sizes": [
            min(max(size, 0), _MOST_BYTES) for size in (description.memory_size, description.weight_size)
        ],
        "dtypes": [int(ir.DataType.from_numpy(tensor.dtype)) for tensor in description.outputs],
        "shapes": [" ".join(map(str, _output_shape(tensor, description))) for tensor in description.outputs],
    }
    nodes = (
        [ir.node(_TYPE, inputs, given, domain=_DOMAIN, outputs=outputs, name=description.name)]
        if outputs
        else []
    )
    graph = ir.Graph(inputs, outputs, nodes=nodes, opset_imports={"": 21, _DOMAIN: 1}, name=description.name)
    options = {DEVICE: {"soc": description.soc}} if description.soc in chips() else {}
    return ModelGraph(ir.Model(graph, ir_version=10), devices=(DEVICE,), options=options)


def describe_node(node: Node) -> ModelDescription:
    """Read a model's description back from the node that `vendor_graph` made."""
    inputs, outputs = (
        tuple(tensor_description(value.name or "", info(value)) for value in values if value is not None)
        for values in (node.inputs, node.outputs)
    )
    given = attributes(node)
    memory_size, weight_size = given["sizes"]
    return ModelDescription(given["model"], inputs, outputs, None, memory_size, weight_size, soc=given["soc"])


def tensor_description(name: str, found: TensorInfo) -> TensorDescription:
    return TensorDescription.of(name, np.dtype(found.dtype), dims_of(found.shape))


def _output_shape(tensor: TensorDescription, description: ModelDescription) -> Dims:
    """An output's shape. With gears all sizes are dynamic, since the file has only the largest gear's."""
    return (DYNAMIC,) * len(tensor.shape) if description.gears else tensor.shape


def _value(tensor: TensorDescription) -> ir.Value:
    shape = None if tensor.shape == UNKNOWN_RANK else ir.Shape([None if d < 0 else d for d in tensor.shape])
    return ir.Value(name=tensor.name, type=ir.TensorType(ir.DataType.from_numpy(tensor.dtype)), shape=shape)


def _infer(*_: object, dtypes: Sequence[int], shapes: Sequence[str], **__: Any) -> list[TensorInfo]:
    infos = []
    for dtype, shape in zip(dtypes, shapes, strict=True):
        dims = tuple(map(int, shape.split()))
        known = None if dims == UNKNOWN_RANK else tuple(Symbol() if dim < 0 else dim for dim in dims)
        infos.append(TensorInfo(ir.DataType(dtype).numpy(), known))
    return infos


def _compute(*_: object, model: str, **__: Any) -> NoReturn:
    raise cannot_simulate(model)


MACHINE_CODE_OPERATOR = Operator(MACHINE_CODE, _infer, _compute, data_dependent=True, random=True)
