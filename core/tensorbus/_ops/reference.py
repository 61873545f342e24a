"""The fallback for an operator with no definition: onnx's shape inference and `onnx.reference`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import onnx
import onnx_ir as ir

from tensorbus._graph import (
    UNKNOWN,
    Array,
    Symbol,
    TensorInfo,
    bodies,
    constant,
    describe,
    info,
    op_name,
    to_tensor,
)
from tensorbus._ops.definition import OPSET, Operator
from tensorbus._ops.dtypes import STRING, from_code, to_code
from tensorbus.errors import ExecutionError, ModelError


def reference_operator(node: ir.Node) -> Operator:
    """A definition for this one node, at its `version`. Raises `ModelError` if ONNX has no such operator."""
    reference = _Reference(node)
    return Operator(
        op_name(node),
        reference.infer,
        reference.compute,
        data_dependent=True,
        random=reference.schema.non_deterministic,  # type: ignore[attr-defined]
        version=reference.version,
    )


def has_reference(node: ir.Node) -> bool:
    """Whether `onnx.reference` can compute the node."""
    try:
        _Reference(node).evaluator([None if value is None else info(value) for value in node.inputs])
    except Exception:  # it reports a missing operator with many kinds of error
        return False
    return True


class _Reference:
    """A shape rule and a kernel for one node, which pass a copy of it to onnx."""

    def __init__(self, node: ir.Node) -> None:
        self.label = describe(node)
        self.version = node.version or (1 if node.domain else OPSET)
        try:
            self.schema = onnx.defs.get_schema(node.op_type, self.version, node.domain)
        except onnx.defs.SchemaError:
            raise ModelError(
                f"{self.label} has an operator that neither Tensorbus nor ONNX (opset {self.version}) "
                "defines. A plugin can add it through the hook `tensorbus_operators`."
            ) from None
        self.opsets = {"": OPSET, node.domain: self.version}
        self.proto = onnx.helper.make_node(
            node.op_type,
            ["" if value is None else f"input {index}" for index, value in enumerate(node.inputs)],
            [f"output {index}" for index in range(len(node.outputs))],
            domain=node.domain,
        )
        self.proto.attribute.extend(ir.serde.serialize_attribute(item) for item in node.attributes.values())
        self.body_constants = {
            value.name: constant(value)
            for body in bodies(node)
            for inner in body.all_nodes()
            for value in inner.inputs
            if value is not None and value.const_value is not None
        }
        self._evaluators: dict[tuple[object, ...], Any] = {}

    def infer(self, *inputs: TensorInfo | None, **_: object) -> list[TensorInfo]:
        given = {name: x for name, x in zip(self.proto.input, inputs, strict=False) if x is not None}
        if any(x.dtype is None or x.kind == "map" for x in given.values()):
            return [UNKNOWN] * len(self.proto.output)
        contents = {name: x.value for name, x in given.items() if x.value is not None}
        try:
            found = onnx.shape_inference.infer_node_outputs(
                self.schema,
                self.proto,
                {name: type_proto(x) for name, x in given.items()},
                {name: ir.serde.serialize_tensor(to_tensor(array, name)) for name, array in contents.items()},
                opset_imports=self._imports(),
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            if not any(attribute.HasField("g") for attribute in self.proto.attribute):
                raise ValueError(str(error)) from error
            found = {}  # a body cannot be checked apart from the graph around it
        return [_info_of(found[name]) if name in found else UNKNOWN for name in self.proto.output]

    def compute(self, *inputs: Any, **_: object) -> tuple[Any, ...]:
        # Some of its kernels write to their inputs.
        copies = [x.copy() if isinstance(x, np.ndarray | list) else x for x in inputs]
        feeds = {name: x for name, x in zip(self.proto.input, copies, strict=False) if name}
        types = [TensorInfo(x.dtype, x.shape) if isinstance(x, np.ndarray) else None for x in inputs]
        try:
            results = self.evaluator(types).run(None, {**self.body_constants, **feeds})
        except Exception as error:
            raise ExecutionError(f"{self.label} failed in onnx.reference: {error}") from error
        return tuple(_plain(result) for result in results)

    def evaluator(self, inputs: Sequence[TensorInfo | None]) -> Any:
        """An evaluator for these types, on which the body of an operator that is a function may depend."""
        from onnx.reference import ReferenceEvaluator

        key = tuple(x and (x.dtype, x.rank) for x in inputs)
        if key not in self._evaluators:
            declared = [
                onnx.helper.make_value_info(name, type_proto(x or UNKNOWN, sizes=False))
                for name, x in zip(self.proto.input, inputs, strict=False)
                if name
            ]
            outputs = [onnx.helper.make_value_info(name, onnx.TypeProto()) for name in self.proto.output]
            graph = onnx.helper.make_graph([self.proto], "node", declared, outputs)
            model = onnx.helper.make_model(graph, opset_imports=self._imports())
            self._evaluators[key] = ReferenceEvaluator(model)
        return self._evaluators[key]

    def _imports(self) -> list[onnx.OperatorSetIdProto]:
        return [onnx.helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]


def _plain(result: Any) -> Any:
    if result is None or isinstance(result, list | dict):
        return result
    array: Array = np.asarray(result)
    return array.astype(STRING) if array.dtype.kind == "U" else array


def type_proto(x: TensorInfo, *, sizes: bool = True) -> onnx.TypeProto:
    """A `TensorInfo` as ONNX's type. Without `sizes`, only the rank of its shape is kept."""
    if x.dtype is None:
        return onnx.TypeProto()
    shape = None if x.shape is None else [dim if sizes and isinstance(dim, int) else None for dim in x.shape]
    tensor = onnx.helper.make_tensor_type_proto(to_code(x.dtype), shape)
    if x.kind == "sequence":
        return onnx.helper.make_sequence_type_proto(tensor)
    return onnx.helper.make_optional_type_proto(tensor) if x.kind == "optional" else tensor


def _info_of(proto: onnx.TypeProto) -> TensorInfo:
    wrappers: tuple[Literal["sequence", "optional"], ...] = ("sequence", "optional")
    for kind in wrappers:
        if proto.WhichOneof("value") == f"{kind}_type":
            return TensorInfo(_info_of(getattr(proto, f"{kind}_type").elem_type).dtype, None, kind=kind)
    if proto.HasField("map_type"):
        return TensorInfo(None, None, kind="map")
    tensor = proto.tensor_type
    dims = tuple(dim.dim_value if dim.HasField("dim_value") else Symbol() for dim in tensor.shape.dim)
    dtype = from_code(tensor.elem_type) if tensor.elem_type else None
    return TensorInfo(dtype, dims if tensor.HasField("shape") else None)
