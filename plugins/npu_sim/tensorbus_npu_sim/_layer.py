"""One step of the chip: what it reads, how it rounds that, and the host functions that compute it."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from tensorbus.plugin import (
    Array,
    Binding,
    HostFunction,
    Node,
    Session,
    TensorInfo,
    Value,
    describe,
    fold_batch_norm,
    info,
    op_name,
)
from tensorbus_npu_sim._accumulator import Accumulator, can_overflow
from tensorbus_npu_sim._chip import Chip
from tensorbus_npu_sim._host_graph import HostGraph, weight_array
from tensorbus_npu_sim._operators import FLOAT_PRODUCTS, PRODUCTS
from tensorbus_npu_sim._precision import Precision, Rounding, is_weight


class Read(NamedTuple):
    """A tensor from outside a step, and how it is rounded, if it is."""

    value: Value
    rounding: Rounding | None = None


class HostCall(NamedTuple):
    """A compiled host function, with the tensors that it reads and those that it gives."""

    function: HostFunction
    arguments: list[Read]
    results: list[Value]


class Layer:
    """One step of the chip: a claim's fused nodes, compiled to host functions.

    Attributes:
        reads: by node and input position, each tensor that comes from outside, constants included.
        results: the values that leave the step.
        sum_bits: the width of its product's sums.
        result_bits: the width of its activations.
    """

    def __init__(
        self, nodes: Sequence[Node], results: list[Value], parameters: Container[Value], session: Session
    ) -> None:
        self.nodes, self.results, self.main = nodes, results, nodes[0]
        self.is_product = op_name(self.main) in PRODUCTS
        self._session, self._parameters = session, parameters
        chip: Chip = session.options
        precision: Precision = session.data[Precision]
        formats = precision.layer_formats(nodes)
        own = {value for node in nodes for value in node.outputs}
        self.reads = {
            (node, index): Read(value, precision.rounding(node, index, nodes, formats))
            for node in nodes
            for index, value in enumerate(node.inputs)
            if value is not None and value not in own
        }
        self.result_bits = chip.formats(formats)[1].bits
        self.sum_bits = 32
        # As a chip's compiler would, fold the statistics into the filters before rounding those.
        self.folds_norm = op_name(self.main) == "Conv" and len(nodes) > 1 and self._folded() is not None

        self._accumulator = None
        sides = [
            self.reads[self.main, index].rounding for index in (0, 1) if op_name(self.main) in FLOAT_PRODUCTS
        ]
        self._sides = rounded = [side for side in sides if side]
        if len(rounded) == 2:
            self.sum_bits = chip.sum_bits(rounded[0].number_format, rounded[1].number_format)
            if can_overflow(self.main, rounded, chip, info(self.reads[self.main, 1].value).shape or ()):
                self._accumulator = Accumulator(
                    self.main, self.sum_bits, rounded, list(map(self._weight, (0, 1)))
                )
                self._bias = self._weight(2)
        split = len(nodes) if self._accumulator is None else 1 + self.folds_norm
        self._calls = [self._compile(part) for part in (nodes[:split], nodes[split:]) if part]

    def run(self, values: dict[Value, Array], rounded: dict[Value, dict[Rounding, Array]]) -> tuple[int, int]:
        """Compute the step and add its results to `values`. `rounded` caches rounded inputs between steps.

        Returns how many inputs saturated, and how many sums.
        """
        saturated = overflowed = 0
        for call in self._calls:
            arguments = []
            for value, rounding in call.arguments:
                if rounding is None:
                    arguments.append(values[value])
                    continue
                forms = rounded.setdefault(value, {})
                if (array := forms.get(rounding)) is None:
                    array, count = rounding.apply(values[value])
                    forms[rounding] = array
                    saturated += count
                arguments.append(array)
            results = call.function(*arguments)
            if self._accumulator is not None and call is self._calls[0]:
                left, right, bias = (
                    values.get(value) if value else None for value in (*self.main.inputs, None)[:3]
                )
                bias = bias if self._bias is None else self._bias
                results[0], overflowed = self._accumulator.clip(results[0], (left, right), bias)
            values.update(zip(call.results, results, strict=True))
        return saturated, overflowed

    def misses_overflow(self, binding: Binding) -> bool:
        """Whether a dynamic axis turns out so long that sums could overflow, though none are clipped."""
        if self._accumulator is not None or len(self._sides) != 2:
            return False
        shape = binding.shape(self.reads[self.main, 1].value)
        return can_overflow(self.main, self._sides, self._session.options, shape)

    def underflows(self, values: dict[Value, Array]) -> int:
        """Count the activations of its product that are too small for their format."""
        sides = self._calls[0].arguments if self.is_product else ()
        own = [self.reads.get((self.main, index)) for index in (0, 1)]
        return sum(
            read.rounding.underflows(values[read.value]) for read in sides if read.rounding and read in own
        )

    def _compile(self, nodes: Sequence[Node]) -> HostCall:
        graph = HostGraph(self._session)
        made: dict[Value, Value] = {}
        arguments: dict[Read, Value] = {}

        def copy_of(node: Node, index: int) -> Value | None:
            value = node.inputs[index]
            if value is None or value in made:
                return value and made[value]
            read = self.reads.get((node, index), Read(value))
            if is_weight(value):
                return graph.constant(functools.partial(self._rounded_weight, node, index), info(value))
            if read not in arguments:
                arguments[read] = graph.argument(value, value in self._parameters)
            return arguments[read]

        for node in nodes:
            if self.folds_norm and node is self.nodes[1]:
                made[node.outputs[0]] = made[self.main.outputs[0]]
                continue
            inputs = [copy_of(node, index) for index in range(len(node.inputs))]
            if self.folds_norm and node is self.main and (bias := self._weight(2)) is not None:
                inputs[2:] = [
                    graph.constant(functools.partial(np.asarray, bias), TensorInfo(bias.dtype, bias.shape))
                ]
            made.update(zip(node.outputs, graph.add(node, inputs), strict=True))
        results = self.results if nodes[-1] is self.nodes[-1] else [nodes[-1].outputs[0]]
        ordered = sorted(arguments, key=lambda read: read.value in self._parameters)
        return HostCall(graph.compile([made[value] for value in results]), ordered, results)

    def _folded(self) -> tuple[Array, Array] | None:
        """The Conv's weights and bias with the next node folded in, if that is a BatchNormalization."""
        filters = self.reads[self.main, 1].rounding
        return fold_batch_norm(*self.nodes[:2]) if filters else None

    def _weight(self, index: int) -> Array | None:
        """An input of the product, if it is a constant."""
        if self.folds_norm and index and (folded := self._folded()):
            return folded[index - 1]
        value = (*self.main.inputs, None)[index]
        return weight_array(value, self._session) if value is not None and is_weight(value) else None

    def _rounded_weight(self, node: Node, index: int) -> Array:
        value, rounding = self.reads[node, index]
        array = self._weight(index) if node is self.main and index < 3 else weight_array(value, self._session)
        assert array is not None
        if rounding is None:
            return array
        array, saturated = rounding.apply(array)
        if saturated and rounding.number_format.scaling is None:
            name = rounding.number_format
            message = f"{saturated:,} weights of {describe(node)} saturate in {name}. Try {name}_channel."
            # One warning for each format, since the remedy is the same for all its layers.
            self._session.warn(self._session.data.setdefault(f"first saturated weights in {name}", message))
        return array
