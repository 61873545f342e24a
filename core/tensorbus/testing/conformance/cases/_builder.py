"""Builds a random model node by node. Shapes come from ONNX's own inference, not from the core's."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorbus._graph import Array
from tensorbus.testing.conformance.cases._case import Case

OPSET = 23
DYNAMIC = "n"

_IR_VERSION = 11
_OPSETS = [helper.make_opsetid("", OPSET)]
_MOST_ELEMENTS = 40_000
_DYNAMIC_SIZES = (1, 2, 3, 5, 9)
_SPECIAL_VALUES = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0], np.float32)

Dims = tuple[int | str, ...]
Item = TypeVar("Item")


class Unfit(Exception):
    """Raised when a node cannot be added here, so that the generator tries something else."""


@dataclass(frozen=True)
class Tensor:
    """A value of the graph being built. `element` is its ONNX data type."""

    name: str
    element: int
    shape: Dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    def size(self, axis: int) -> int:
        """The length of an axis. Raises `Unfit` if the axis is missing, dynamic or empty."""
        size = self.shape[axis] if -self.rank <= axis < self.rank else 0
        if isinstance(size, str) or not size:
            raise Unfit
        return size

    @property
    def type(self) -> onnx.TypeProto:
        return helper.make_tensor_type_proto(self.element, self.shape)


@dataclass(frozen=True)
class Style:
    """What a graph may hold.

    Attributes:
        usual: only what real models are made of: constant weights, biases by channel, common attributes.
        dynamic: one axis of the inputs changes from request to request.
        empty: some axes have no elements.
        non_finite: some inputs hold NaN and infinity.
        quantised: weights are int8, behind a DequantizeLinear.
    """

    usual: bool = False
    dynamic: bool = False
    empty: bool = False
    non_finite: bool = False
    quantised: bool = False


class GraphBuilder:
    """Collects the nodes, inputs and constants of one random graph, and makes a `Case` of them."""

    def __init__(
        self,
        rng: np.random.Generator,
        style: Style,
        allowed: Collection[str] | None = None,
        most_elements: int = _MOST_ELEMENTS,
    ) -> None:
        self.rng = rng
        self.style = style
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[Tensor] = []
        self._allowed = allowed
        self._most_elements = most_elements
        self._inputs: list[Tensor] = []
        self._constants: dict[str, onnx.TensorProto] = {}
        self._positive: set[str] = set()

    def pick(self, choices: Sequence[Item]) -> Item:
        if not choices:
            raise Unfit
        return choices[int(self.rng.integers(len(choices)))]

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def unusual(self, probability: float = 0.5) -> bool:
        return not self.style.usual and self.chance(probability)

    def axis(self, x: Tensor) -> int:
        """Any axis, counted from either end."""
        return self.pick(range(-x.rank, x.rank))

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Take back what the block added if it turns out `Unfit`."""
        lengths = len(self.nodes), len(self.tensors), len(self._inputs)
        try:
            yield
        except Unfit:
            del self.nodes[lengths[0] :], self.tensors[lengths[1] :], self._inputs[lengths[2] :]

    def input(self, shape: Dims) -> Tensor:
        tensor = Tensor(f"x{len(self._inputs)}", onnx.TensorProto.FLOAT, shape)
        self._positive.discard(tensor.name)
        self._inputs.append(tensor)
        self.tensors.append(tensor)
        return tensor

    def keep_positive(self, x: Tensor) -> bool:
        """Have an input fed only positive values. Returns False if the tensor is not an input."""
        self._positive.add(x.name)
        return x in self._inputs

    def constant(self, values: Any, dtype: Any = np.float32) -> Tensor:
        proto = numpy_helper.from_array(np.asarray(values, dtype), f"c{len(self._constants)}")
        self._constants[proto.name] = proto
        return Tensor(proto.name, proto.data_type, tuple(proto.dims))

    def integers(self, values: Any) -> Tensor:
        return self.constant(values, np.int64)

    def weight(self, shape: Sequence[int], scale: float = 1.0, *, positive: bool = False) -> Tensor:
        """A constant, or now and then an input."""
        if self.unusual(0.2) and not positive:
            return self.input(tuple(shape))
        values = self.rng.uniform(0.5, 1.5, shape) if positive else self.rng.standard_normal(shape)
        if self.style.quantised and len(shape) > 1:
            codes = self.constant(np.clip(np.rint(values * 40), -127, 127), np.int8)
            return self.op("DequantizeLinear", codes, self.constant(scale / 40), self.constant(0, np.int8))
        return self.constant(values * scale)

    def operand(self, shape: Dims) -> Tensor:
        """A tensor that is there already, a new input or a constant."""
        fitting = [t for t in self.tensors if t.shape == shape and t.element == onnx.TensorProto.FLOAT]
        if fitting and self.chance(0.4):
            return self.pick(fitting)
        if DYNAMIC in shape or self.chance(0.5):
            return self.input(shape)
        return self.constant(self.rng.standard_normal([int(size) for size in shape]))

    def op(self, name: str, /, *inputs: Tensor | None, **attributes: Any) -> Tensor:
        return self.ops(name, 1, *inputs, **attributes)[0]

    def ops(self, name: str, count: int, /, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
        """Add a node. An attribute of None is left out."""
        if self._allowed is not None and name not in self._allowed:
            raise Unfit
        names = [f"t{len(self.nodes)}" + (f"_{index}" if index else "") for index in range(count)]
        given = {tensor.name: tensor.type for tensor in inputs if tensor is not None}
        read = [tensor.name if tensor else "" for tensor in inputs]
        node = helper.make_node(name, read, names, f"{name}_{len(self.nodes)}", **attributes)
        data = {key: self._constants[key] for key in given if key in self._constants}
        try:
            types = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(name, OPSET), node, given, data, opset_imports=_OPSETS
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            raise Unfit from None
        results = [_inferred(output, types.get(output), self._most_elements) for output in names]
        self.nodes.append(node)
        self.tensors += results
        return results

    def finish(self, name: str, exposed: float) -> Case:
        """Make the case. Its outputs are all unread results, and any other with a chance of `exposed`."""
        read = {name for node in self.nodes for name in node.input}
        results = [tensor for tensor in self.tensors if tensor not in self._inputs]
        outputs = [tensor for tensor in results if tensor.name not in read or self.chance(exposed)]
        inputs = [tensor for tensor in self._inputs if tensor.name in read]
        graph = helper.make_graph(
            self.nodes,
            name,
            [helper.make_value_info(tensor.name, tensor.type) for tensor in inputs],
            [helper.make_value_info(tensor.name, tensor.type) for tensor in outputs],
            [proto for key, proto in self._constants.items() if key in read],
        )
        model = helper.make_model(graph, opset_imports=_OPSETS, ir_version=_IR_VERSION)
        first, other = (int(size) for size in self.rng.choice(_DYNAMIC_SIZES, 2, replace=False))
        sizes = [first, first, other] if any(DYNAMIC in t.shape for t in inputs) else [first, first]
        return Case(name, model, [{t.name: self._values(t, size) for t in inputs} for size in sizes])

    def _values(self, tensor: Tensor, dynamic_size: int) -> Array:
        shape = [dynamic_size if isinstance(size, str) else size for size in tensor.shape]
        values = np.array(self.rng.standard_normal(shape), np.float32)
        if tensor.name in self._positive:
            values[...] = np.abs(values) + 0.25
        if self.style.non_finite and values.size:
            places = self.rng.integers(values.size, size=min(1 + values.size // 16, 4))
            values.flat[places] = self.rng.choice(_SPECIAL_VALUES, len(places))
        return values


def _inferred(name: str, found: onnx.TypeProto | None, most_elements: int) -> Tensor:
    if found is None or not found.tensor_type.HasField("shape"):
        raise Unfit
    dims = found.tensor_type.shape.dim
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in dims)
    if any(size != DYNAMIC if isinstance(size, str) else size < 0 for size in shape) or len(shape) > 6:
        raise Unfit
    if math.prod(max(_DYNAMIC_SIZES) if isinstance(size, str) else size for size in shape) > most_elements:
        raise Unfit
    return Tensor(name, found.tensor_type.elem_type, shape)
