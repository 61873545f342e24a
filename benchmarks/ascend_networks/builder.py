"""Builds graphs that have real layers and no real weights."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir


class Network:
    """Builds one network's graph, layer by layer, with constant weights.

    Batch normalisation after a convolution is left out, as exporters fold it.

    `quantised` gives QDQ products.
    """

    def __init__(self, batch: int, quantised: bool = False) -> None:
        self.batch = batch
        self.graph = ir.Graph([], [], nodes=[], opset_imports={"": 21})
        self._quantised = quantised
        self._channels: dict[ir.Value, int] = {}
        self._requantised: dict[ir.Value, ir.Value] = {}

    def input(self, name: str, dtype: ir.DataType, *shape: int) -> ir.Value:
        value = ir.Value(name=name, type=ir.TensorType(dtype), shape=ir.Shape([self.batch, *shape]))
        self.graph.inputs.append(value)
        self._channels[value] = shape[0]
        return value

    def image(self, side: int = 224) -> ir.Value:
        return self.input("x", ir.DataType.FLOAT, 3, side, side)

    def channels(self, x: ir.Value) -> int:
        return self._channels[x]

    def op(self, name: str, *inputs: ir.Value, channels: int = 0, **attributes: Any) -> ir.Value:
        node = ir.node(name, inputs, attributes)
        self.graph.append(node)
        self._channels[node.outputs[0]] = channels or self._channels.get(inputs[0], 0)
        return node.outputs[0]

    def constant(self, *shape: int, dtype: str = "float32") -> ir.Value:
        return self._initializer(np.broadcast_to(np.full((), 2, dtype), shape))

    def integers(self, *values: int) -> ir.Value:
        return self._initializer(np.array(values, np.int64))

    def conv(
        self, x: ir.Value, filters: int, size: int, stride: int = 1, group: int = 1, pad: int | None = None
    ) -> ir.Value:
        operands = self._operands(x, filters, self.channels(x) // group, size, size)
        pads = [size // 2 if pad is None else pad] * 4
        return self.op("Conv", *operands, channels=filters, strides=[stride] * 2, pads=pads, group=group)

    def conv_relu(self, x: ir.Value, *sizes: int, **more: int) -> ir.Value:
        return self.op("Relu", self.conv(x, *sizes, **more))

    def max_pool(self, x: ir.Value, size: int = 3, stride: int = 2, pad: int = 0, ceil: int = 0) -> ir.Value:
        return self.op(
            "MaxPool", x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[pad] * 4, ceil_mode=ceil
        )

    def concat(self, *parts: ir.Value) -> ir.Value:
        return self.op("Concat", *parts, axis=1, channels=sum(map(self.channels, parts)))

    def dense(self, x: ir.Value, inputs: int, outputs: int) -> ir.Value:
        return self.op("Gemm", *self._operands(x, outputs, inputs), transB=1)

    def reshape(self, x: ir.Value, *shape: int) -> ir.Value:
        return self.op("Reshape", x, self.integers(*shape))

    def transpose(self, x: ir.Value, *order: int) -> ir.Value:
        return self.op("Transpose", x, perm=order)

    def slice(self, x: ir.Value, axis: int, start: int, end: int, step: int = 1) -> ir.Value:
        bounds = map(self.integers, (start, end, axis, step))
        return self.op("Slice", x, *bounds, channels=(end - start) * (axis == 1))

    def _initializer(self, array: np.ndarray) -> ir.Value:
        value = ir.Value(name=f"constant_{len(self.graph.initializers)}", const_value=ir.Tensor(array))
        self.graph.register_initializer(value)
        return value

    def _operands(self, x: ir.Value, *weight_shape: int) -> tuple[ir.Value, ir.Value, ir.Value]:
        bias = self.constant(weight_shape[0])
        if not self._quantised:
            return x, self.constant(*weight_shape), bias
        scale, zero = self.constant(), self.constant(dtype="int8")
        if x not in self._requantised:
            integers = self.op("QuantizeLinear", x, scale, zero)
            self._requantised[x] = self.op("DequantizeLinear", integers, scale, zero)
        weights = self.op("DequantizeLinear", self.constant(*weight_shape, dtype="int8"), scale)
        return self._requantised[x], weights, bias
