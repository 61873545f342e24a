"""A model's inputs, outputs and metadata, as ONNX Runtime describes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from tensorbus._graph import DType
from tensorbus._tensors import TensorSpec

_NO_VERSION = 2**63 - 1


@dataclass(frozen=True, eq=False, repr=False)
class NodeArg:
    """An input or an output. A dimension is an int, a name or None, and an unknown rank has none."""

    name: str
    type: str
    _dims: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, since callers fill in the batch."""
        return list(self._dims)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass(eq=False)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


def metadata_of(model: ir.Model, custom: dict[str, str]) -> ModelMetadata:
    return ModelMetadata(
        custom_metadata_map=custom,
        description=model.doc_string or "",
        domain=model.domain or "",
        graph_description=model.graph.doc_string or "",
        graph_name=model.graph.name or "",
        producer_name=model.producer_name or "",
        version=_NO_VERSION if model.model_version is None else model.model_version,
    )


def tensor_type(dtype: DType) -> str:
    return f"tensor({element_type(dtype).name.lower()})"


def element_type(dtype: DType) -> ir.DataType:
    return ir.DataType.STRING if dtype.kind in "OSU" else ir.DataType.from_numpy(dtype.newbyteorder("="))


def node_arg(value: ir.Value, found: TensorSpec | None = None) -> NodeArg:
    """What the file declares of a value, completed by the sizes that were `found` when it was compiled."""
    shape: Any = None if isinstance(value.type, ir.SequenceType) else value.shape
    if shape is None and value.const_value is not None:
        shape = value.const_value.shape
    declared = None if shape is None else tuple(map(_dimension, shape))
    inferred = found.shape if found else None
    if declared is not None and inferred is not None and len(declared) == len(inferred):
        declared = tuple(
            known if isinstance(known, int) or dim is None else dim
            for dim, known in zip(declared, inferred, strict=True)
        )
    return NodeArg(
        value.name or "", _type_of(value, found), (inferred if declared is None else declared) or ()
    )


def _dimension(dim: int | ir.SymbolicDim) -> int | str | None:
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return dim.value or None


def _type_of(value: ir.Value, found: TensorSpec | None) -> str:
    """A value's type, as ONNX Runtime spells it. onnx-ir has no map type, so the operators give the keys."""
    producer = value.producer()
    if producer is not None and producer.op_type == "ZipMap":
        return f"seq(map({_key_type(producer, 'classlabels_strings')},tensor(float)))"
    if found is not None and found.kind == "map":
        keys = next((_key_type(node, "string_vocabulary") for node in value.consumers()), "int64")
        return f"map({keys},{_type_name(value.type)})"
    if value.type is None and found is not None and found.dtype is not None:
        return f"seq({tensor_type(found.dtype)})" if found.kind == "sequence" else tensor_type(found.dtype)
    return _type_name(value.type)


def _key_type(node: ir.Node, strings: str) -> str:
    return "string" if strings in node.attributes and node.attributes[strings].value else "int64"


def _type_name(kind: Any) -> str:
    if isinstance(kind, ir.SequenceType | ir.OptionalType):
        return f"{'seq' if isinstance(kind, ir.SequenceType) else 'optional'}({_type_name(kind.elem_type)})"
    return f"tensor({'undefined' if kind is None else kind.dtype.name.lower()})"
