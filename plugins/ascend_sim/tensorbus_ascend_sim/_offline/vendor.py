"""A vendor-built model as a graph: one node with the file's inputs and outputs, which cannot be computed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import onnx_ir as ir

from tensorbus.plugin import ModelGraph, Node, Operator, Symbol, TensorInfo, attributes, info
from tensorbus_ascend_sim._om.description import ModelDescription, TensorDescription
from tensorbus_ascend_sim._om.file import DEVICE
from tensorbus_ascend_sim._om.gears import DYNAMIC, UNKNOWN_RANK, Dims, dims_of
from tensorbus_ascend_sim._status import AscendError, Status

_DOMAIN, _TYPE = "ascend", "MachineCode"
MACHINE_CODE = f"{_DOMAIN}.{_TYPE}"


def cannot_simulate(name: str) -> AscendError:
    return AscendError(
        f"model {name!r} was built by the vendor's atc, and holds machine code that cannot be simulated. "
        "Build it again with `tensorbus atc`, or give it an ONNX twin.",
        Status.ACL_ERROR_FEATURE_UNSUPPORTED,
    )


def vendor_graph(description: ModelDescription) -> ModelGraph:
    inputs = [_value(tensor) for tensor in description.inputs]
    outputs = [_value(tensor) for tensor in description.outputs]
    given: dict[str, Any] = {
        "model": description.name,
        "dtypes": [int(ir.DataType.from_numpy(tensor.dtype)) for tensor in description.outputs],
        "shapes": [" ".join(map(str, _output_shape(tensor, description))) for tensor in description.outputs],
    }
    nodes = (
        [ir.node(_TYPE, inputs, given, domain=_DOMAIN, outputs=outputs, name=description.name)]
        if outputs
        else []
    )
    graph = ir.Graph(inputs, outputs, nodes=nodes, opset_imports={"": 21, _DOMAIN: 1}, name=description.name)
    return ModelGraph(ir.Model(graph, ir_version=10), devices=(DEVICE,))


def describe_node(node: Node) -> ModelDescription:
    """The inputs and outputs that `vendor_graph` gave its node."""
    inputs, outputs = (
        tuple(tensor_description(value.name or "", info(value)) for value in values if value is not None)
        for values in (node.inputs, node.outputs)
    )
    return ModelDescription(attributes(node)["model"], inputs, outputs)


def tensor_description(name: str, found: TensorInfo) -> TensorDescription:
    return TensorDescription.of(name, np.dtype(found.dtype), dims_of(found.shape))


def _output_shape(tensor: TensorDescription, description: ModelDescription) -> Dims:
    """A file with gears has the shapes of its largest."""
    return (DYNAMIC,) * len(tensor.shape) if description.gears else tensor.shape


def _value(tensor: TensorDescription) -> ir.Value:
    shape = None if tensor.shape == UNKNOWN_RANK else ir.Shape([None if d < 0 else d for d in tensor.shape])
    return ir.Value(name=tensor.name, type=ir.TensorType(ir.DataType.from_numpy(tensor.dtype)), shape=shape)


def _infer(*_: object, model: str, dtypes: Sequence[int], shapes: Sequence[str]) -> list[TensorInfo]:
    infos = []
    for dtype, shape in zip(dtypes, shapes, strict=True):
        dims = tuple(map(int, shape.split()))
        known = None if dims == UNKNOWN_RANK else tuple(Symbol() if dim < 0 else dim for dim in dims)
        infos.append(TensorInfo(ir.DataType(dtype).numpy(), known))
    return infos


def _compute(*_: object, model: str, **__: Any) -> NoReturn:
    raise cannot_simulate(model)


MACHINE_CODE_OPERATOR = Operator(MACHINE_CODE, _infer, _compute, data_dependent=True, random=True)
