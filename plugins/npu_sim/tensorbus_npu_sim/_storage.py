"""How many bits each tensor of a subgraph takes in the chip's memories."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorbus.plugin import Value, info, op_name
from tensorbus_npu_sim._layer import Layer, Read
from tensorbus_npu_sim._operators import MOVES, RESHAPES
from tensorbus_npu_sim._precision import is_weight, own_bits, type_bits
from tensorbus_npu_sim._support import FLOATS


def is_view(layer: Layer) -> bool:
    """Whether a step only reshapes or rescales its input, and so moves no bytes."""
    return all(op_name(node) in RESHAPES or op_name(node) == "DequantizeLinear" for node in layer.nodes)


class Storage:
    """The bits for each element of every tensor that a subgraph's steps read or write.

    A tensor is stored in the widest format that it is read in. One that no step reads has the activations'
    format.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._bits: dict[Value, float] = {}
        self._read_bits: dict[Read, float] = {}
        for layer in reversed(layers):
            for value in layer.results:
                if value not in self._bits:
                    is_float = str(info(value).dtype) in FLOATS
                    self._bits[value] = own_bits(value) or (
                        layer.result_bits if is_float else type_bits(value)
                    )
            for (node, _), read in layer.reads.items():
                value = read.value
                if read.rounding is not None:
                    bits = read.rounding.number_format.bits
                elif op_name(node) in MOVES and str(info(value).dtype) in FLOATS and not is_weight(value):
                    bits = max((self._bits[result] for result in layer.results), default=0)
                else:
                    bits = own_bits(value) or type_bits(value)
                self._read_bits[read] = max(bits, self._read_bits.get(read, 0))
                self._bits[value] = max(bits, self._bits.get(value, 0))
        self._homes: dict[Value, Value] = {}
        for layer in filter(is_view, layers):
            self._homes.update(dict.fromkeys(layer.results, self.home(layer.reads[layer.main, 0].value)))

    def bits(self, value: Value) -> float:
        return self._bits[value]

    def read_bits(self, read: Read) -> float:
        return self._read_bits[read]

    def home(self, value: Value) -> Value:
        """The tensor that owns a value's bytes: the source of a view, or else the value itself."""
        return self._homes.get(value, value)

    def weight_bytes(self) -> int:
        weights = (read for read in self._read_bits if is_weight(read.value))
        return sum(math.ceil(info(read.value).size * self._read_bits[read] / 8) for read in weights)
