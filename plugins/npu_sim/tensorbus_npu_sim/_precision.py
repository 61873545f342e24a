"""Chooses the number format in which each node reads each tensor.

A tensor is rounded where it is read, since only its reader knows along which axis a block runs. Readers that
agree share the result, so that is the same as storing it in that format.
"""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx_ir as ir

from tensorbus.plugin import (
    Array,
    BlockWeights,
    ClippedCalibration,
    DType,
    Node,
    NumberFormat,
    Session,
    Value,
    attributes,
    did_you_mean,
    info,
    is_constant,
    op_name,
    origins,
)
from tensorbus_npu_sim._chip import Chip, LayerFormats
from tensorbus_npu_sim._operators import FLOAT_PRODUCTS, MOVES, PRODUCTS
from tensorbus_npu_sim._support import FLOATS

Range = tuple[float, float]

finfo: Callable[[DType], Any] = ml_dtypes.finfo

_MASK = 1e30
_FEWEST_STEPS = 2
_QUANTISERS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_LONGEST_WEIGHT_RECIPE = 8


class Rounding(NamedTuple):
    """How a node rounds a tensor that it reads.

    `axes` are the summed axes, and `covering` is the calibrated range. `may_be_masked` says that the tensor
    may hold an attention mask.
    """

    number_format: NumberFormat
    axes: tuple[int, ...] = (-1,)
    covering: Range | None = None
    may_be_masked: bool = False

    def apply(self, array: Array) -> tuple[Array, int]:
        """The rounded values, and how many saturated."""
        if self.may_be_masked and array.size and array.min() < -_MASK:
            return array, 0  # a chip applies an attention mask as a flag, and no scale has to cover it
        return self.number_format.round(array, self.axes, self.covering)

    def underflows(self, array: Array) -> int:
        """Count the nonzero values if the whole tensor is too small for a fixed range. Otherwise give 0."""
        number_format = self.number_format
        if self.covering is not None and number_format.is_integer:
            least = (
                min(_FEWEST_STEPS, 2 ** (number_format.element_bits - 5))
                * number_format.scale_for(*self.covering)[0]
            )
        elif not number_format.is_integer and number_format.scaling is None:
            least = finfo(number_format.dtype).smallest_normal.astype(np.float32)
        else:
            return 0
        return int(np.count_nonzero(array)) if np.abs(array).max(initial=0) < least else 0


class Precision:
    """One model's formats and calibrated ranges."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._chip: Chip = session.options
        self._ranges: dict[NumberFormat, Mapping[str, Range]] = {}
        self._before_products: set[Node] = set()
        self._after_products: set[Node] = set()
        self._warn_of_unused_layers()
        if _has_one_scale(activations := self._chip.formats(LayerFormats())[1]):
            # Calibrate now, so that bad samples fail the load and do not move nodes to another device.
            self._ranges_for(activations)

    def layer_formats(self, nodes: Iterable[Node]) -> LayerFormats:
        """The formats that the option `layers` gives a step's nodes. Later entries win."""
        names = [name for node in nodes for name in origins(node)]
        found = LayerFormats()
        for pattern, given in self._chip.layers.items():
            if _matches(pattern, names):
                found = LayerFormats(given.weights or found.weights, given.activations or found.activations)
        return found

    def rounding(self, node: Node, index: int, step: Sequence[Node], layer: LayerFormats) -> Rounding | None:
        """How a node rounds an input that comes from outside its step, or None if it does not."""
        value, name = node.inputs[index], op_name(node)
        if value is None or str(info(value).dtype) not in FLOATS or own_bits(value):
            return None
        if name in FLOAT_PRODUCTS and index < 2:
            weights, activations = self._chip.formats(layer)
            if is_weight(value):
                return Rounding(weights, summed_axes(node, index))
            return self._activation(value, activations, summed_axes(node, index), may_be_masked=False)
        if name in MOVES or name in _QUANTISERS or not self._is_between_products(value, step[-1]):
            return None
        return self._activation(value, self._chip.vector_format(layer), (-1,), may_be_masked=True)

    def _activation(
        self, value: Value, number_format: NumberFormat, axes: tuple[int, ...], may_be_masked: bool
    ) -> Rounding:
        if number_format.scaling in ("channel", "block"):
            return Rounding(number_format, axes, None, may_be_masked)
        if not _has_one_scale(number_format):
            return Rounding(number_format)
        covering = self._ranges_for(number_format).get(value.name or "")
        if covering is None:
            cause = (
                "there is no `calibration`"
                if self._chip.calibration is None
                else "no sample reaches some tensors"
            )
            self._session.warn(
                f"{cause}, so the scales of {number_format.element} activations come from each run's "
                "own values. A chip with fixed scales would be less exact."
            )
        return Rounding(
            number_format, (-1,), covering, may_be_masked and (covering is None or covering[0] < -_MASK)
        )

    def _ranges_for(self, number_format: NumberFormat) -> Mapping[str, Range]:
        chip, calibration = self._chip, self._chip.calibration
        if calibration is None:
            return {}
        if number_format not in self._ranges:
            if chip.ranges == "percentile":
                calibration = ClippedCalibration(calibration, percentile=chip.percentile)
            elif chip.ranges == "least_error":
                calibration = ClippedCalibration(calibration, least_error=number_format)
            self._ranges[number_format] = self._session.host.ranges(calibration)
        return self._ranges[number_format]

    def _is_between_products(self, value: Value, last: Node) -> bool:
        """Whether a product comes before the value, and another after the step that ends with `last`.

        Only such values count as activations, which leaves out masks, positions, and pre- and postprocessing.
        """
        source = value.producer()
        if source is None or not _reaches_product([source], _sources, self._before_products):
            return False
        return _reaches_product(_readers(last), _readers, self._after_products)

    def _warn_of_unused_layers(self) -> None:
        if not self._chip.layers:
            return
        names = [name for node in self._session.graph.all_nodes() for name in origins(node)]
        for pattern in self._chip.layers:
            if not _matches(pattern, names):
                self._session.warn(
                    f"`layers` has {pattern!r}, which matches no node.{did_you_mean(pattern, names)}"
                )


def summed_axes(node: Node, index: int) -> tuple[int, ...]:
    """The axes of one side of a product that are summed. A filter's channels lie closest together."""
    name, value = op_name(node), node.inputs[index]
    rank = (info(value).rank if value else None) or 0
    if name == "MatMul":
        return (-2,) if index and rank > 1 else (-1,)
    if name == "Gemm":
        return (0,) if bool(attributes(node).get("transB" if index else "transA")) != bool(index) else (1,)
    return (*range(2, rank), 1 if name == "Conv" else 0) if index else (1,)


def is_weight(value: Value, depth: int = _LONGEST_WEIGHT_RECIPE) -> bool:
    """Whether a value is a constant, or follows from constants alone as a dequantised weight does."""
    node = value.producer()
    if is_constant(value) or node is None or not depth:
        return is_constant(value)
    is_recipe = op_name(node) in MOVES or op_name(node) in (*_QUANTISERS, "Cast")
    return is_recipe and all(is_weight(each, depth - 1) for each in filter(None, node.inputs))


def own_bits(value: Value) -> int | None:
    """The width to which the model itself has quantised a float tensor, if it has."""
    while (node := value.producer()) is not None and node.inputs and node.inputs[0] is not None:
        if op_name(node) == "DequantizeLinear":
            return type_bits(node.inputs[0])
        if op_name(node) == "Concat":
            widths = [own_bits(each) for each in filter(None, node.inputs) if _is_dequantised(each)]
            return widths[0] if len(widths) == len(node.inputs) else None
        if op_name(node) not in MOVES and op_name(node) not in ("Cast", "MaxPool"):
            return None
        value = node.inputs[0]
    if stored := BlockWeights.of(value, 0) or BlockWeights.of(value, 1):
        integers = stored.read()[0]
        return max((int(integers.max()) - int(integers.min())).bit_length(), 2)
    return None


def type_bits(value: Value) -> int:
    """The width of a value's own element type."""
    return ir.DataType.from_numpy(np.dtype(info(value).dtype)).bitwidth


def _is_dequantised(value: Value) -> bool:
    node = value.producer()
    return node is not None and op_name(node) == "DequantizeLinear"


def _has_one_scale(number_format: NumberFormat) -> bool:
    return number_format.scaling == "tensor" or (number_format.is_integer and number_format.scaling is None)


def _matches(pattern: str, names: Iterable[str]) -> bool:
    return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for name in names)


def _sources(node: Node) -> list[Node]:
    return [source for value in filter(None, node.inputs) if (source := value.producer()) is not None]


def _readers(node: Node) -> list[Node]:
    return [reader for value in node.outputs for reader in value.consumers()]


def _reaches_product(start: list[Node], neighbours: Callable[[Node], list[Node]], barren: set[Node]) -> bool:
    """Whether following `neighbours` from `start` leads to a product, on whichever device.

    `barren` caches the nodes that are known to lead to none.
    """
    seen: set[Node] = set()
    pending = list(start)
    while pending:
        node = pending.pop()
        if op_name(node) in PRODUCTS:
            return True
        if node not in seen and node not in barren and op_name(node) not in ("Shape", "Size"):
            seen.add(node)
            pending += neighbours(node)
    barren.update(seen)
    return False
