"""A model with requests for it: what the kit generates, runs, shrinks and saves."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorbus._graph import Array, format_shape

Feed = Mapping[str, Any]

_NODES_SHOWN = 6


@dataclass(frozen=True)
class Case:
    """A model with `feeds` to run on it in order. `expected` holds the first feed's outputs, if known."""

    name: str
    model: onnx.ModelProto
    feeds: Sequence[Feed]
    expected: Sequence[Any] | None = None

    @functools.cached_property
    def operators(self) -> frozenset[str]:
        return frozenset(map(operator_of, self.model.graph.node))

    @property
    def constants(self) -> dict[str, Array]:
        return {tensor.name: numpy_helper.to_array(tensor) for tensor in self.model.graph.initializer}

    @property
    def is_plain(self) -> bool:
        """Whether it is only tensors and nodes without bodies, so that it can be taken apart."""
        graph = self.model.graph
        return all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output)) and not any(
            attribute.HasField("g") for node in graph.node for attribute in node.attribute
        )

    def rebuilt(
        self,
        *,
        nodes: Iterable[onnx.NodeProto] | None = None,
        outputs: Iterable[str] | None = None,
        feeds: Sequence[Feed] | None = None,
        constants: Mapping[str, Array] | None = None,
    ) -> Case:
        """A plain case with some parts replaced, less all that its outputs do not need."""
        graph = self.model.graph
        feeds = self.feeds if feeds is None else feeds
        constants = self.constants if constants is None else constants
        outputs = [value.name for value in graph.output] if outputs is None else list(outputs)
        needed, kept = set(outputs), []
        for node in reversed(list(graph.node if nodes is None else nodes)):
            if needed.intersection(node.output) - {""}:
                kept.append(node)
                needed.update(node.input)
        feeds = [{name: array for name, array in feed.items() if name in needed} for feed in feeds]
        declared = {value.name: value for value in graph.input}
        new = helper.make_graph(
            kept[::-1],
            graph.name,
            [_declared(name, [feed[name] for feed in feeds], declared.get(name)) for name in feeds[0]],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [numpy_helper.from_array(array, name) for name, array in constants.items() if name in needed],
        )
        model = helper.make_model(
            new,
            opset_imports=self.model.opset_import,
            ir_version=self.model.ir_version,
            functions=self.model.functions,
        )
        return Case(self.name, onnx.shape_inference.infer_shapes(model), feeds)

    def with_constant_weights(self) -> Case | None:
        """The case with all inputs but the first as constants, as in a real model, or None if it has none."""
        if len(self.feeds[0]) < 2 or not self.is_plain:
            return None
        first, *others = self.feeds[0].items()
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        del model.graph.input[1:]
        model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in others)
        return dataclasses.replace(self, name=f"{self.name}_constant", model=model, feeds=[dict([first])])

    def save(self, stem: Path) -> Path:
        """Write `stem.onnx`, and the requests as `stem.npz`, `stem.2.npz` and so on."""
        stem.parent.mkdir(parents=True, exist_ok=True)
        path = stem.with_name(f"{stem.name}.onnx")
        onnx.save(self.model, path)
        for number, feed in enumerate(self.feeds, 1):
            prefix = stem.name if number == 1 else f"{stem.name}.{number}"
            arrays = {name: item for name, item in feed.items() if _fits_npz(item)}
            np.savez(stem.with_name(f"{prefix}.npz"), **arrays)
            for index, (name, item) in enumerate(feed.items()):
                if name not in arrays:
                    stem.with_name(f"{prefix}.{index}.pb").write_bytes(
                        to_proto(item, name).SerializeToString()
                    )
        return path

    def __str__(self) -> str:
        known = {
            name: f"{item.dtype.name}{format_shape(item.shape)}"
            for name, item in self.feeds[-1].items()
            if isinstance(item, np.ndarray)
        }
        for name, array in self.constants.items():
            small = array.size <= 4 and (array.dtype.kind in "iu" or not array.ndim)
            known[name] = str(array.tolist()) if small else f"constant{format_shape(array.shape)}"
        nodes = self.model.graph.node
        lines = [_call(node, known) for node in nodes[:_NODES_SHOWN]]
        return "; ".join(lines) + (f"; and {len(nodes) - len(lines)} more" if nodes[_NODES_SHOWN:] else "")


def operator_of(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else str(node.op_type)


def to_proto(item: Any, name: str = "") -> Any:
    """A tensor, a sequence or an empty optional, in ONNX's own message for it."""
    if item is None:
        return onnx.OptionalProto(name=name)
    if isinstance(item, list):
        tensors = [numpy_helper.from_array(array) for array in item]
        return onnx.SequenceProto(name=name, elem_type=onnx.SequenceProto.TENSOR, tensor_values=tensors)
    return numpy_helper.from_array(item, name)


def _fits_npz(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.isbuiltin == 1 and not item.dtype.hasobject


def _declared(name: str, arrays: Sequence[Array], before: onnx.ValueInfoProto | None) -> onnx.ValueInfoProto:
    """An input that all the arrays fit. An axis that was dynamic stays so."""
    symbols = [dim.dim_param for dim in before.type.tensor_type.shape.dim] if before else []
    shape = [
        (symbols[axis] if axis < len(symbols) else "") or (sizes[0] if len(set(sizes)) == 1 else None)
        for axis, sizes in enumerate(zip(*(array.shape for array in arrays), strict=True))
    ]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(arrays[0].dtype), shape)


def _call(node: onnx.NodeProto, known: Mapping[str, str]) -> str:
    arguments = [known.get(name, name or "-") for name in node.input]
    for attribute in node.attribute:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, float):
            value = f"{value:g}"
        elif isinstance(value, bytes):
            value = value.decode(errors="replace")
        elif not isinstance(value, int | list):
            value = "..."
        arguments.append(f"{attribute.name}={value!s:.40}")
    return f"{', '.join(node.output)} = {operator_of(node)}({', '.join(arguments)})"
