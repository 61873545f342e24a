"""Converters for layers that make a tensor: constants, ranges, random numbers and state."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from tensorbus._frontends.openvino.builder import INT64, LayerBuilder, StateVariable
from tensorbus._frontends.openvino.elements import computed_as, element_type, stored_tensor
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import dims, dtype, evaluate
from tensorbus._graph import StateTie


@converts("Const")
def _const(b: LayerBuilder) -> Value:
    context = b.scope.context
    tensor = stored_tensor(b.layer, context.weights, context.weights_label)
    return b.cast(b.constant(tensor, b.layer.name), computed_as(tensor.dtype))


def output_type(b: LayerBuilder, attribute: str = "output_type", default: str = "i64") -> ir.DataType:
    """The element type that one of the layer's attributes names."""
    return computed_as(element_type(b.layer.text(attribute, default)))


@converts("ShapeOf")
def _shape_of(b: LayerBuilder, x: Value) -> Value:
    return b.cast(b.op("Shape", x), output_type(b))


@converts("Range")
def _range(b: LayerBuilder, start: Value, stop: Value, step: Value) -> Value:
    result = output_type(b) if "output_type" in b.layer.data else dtype(start)
    working = result if result.is_floating_point() else INT64
    return b.cast(b.op("Range", *(b.cast(b.scalar(x), working) for x in (start, stop, step))), result)


@converts("Eye")
def _eye(b: LayerBuilder, rows: Value, columns: Value, diagonal: Value, batch: Value | None = None) -> Value:
    wanted = b.op("Add", b.op("Unsqueeze", b.count_to(b.vector(rows)), [1]), b.vector(diagonal))
    eye = b.cast(b.op("Equal", wanted, b.count_to(b.vector(columns))), output_type(b))
    return eye if batch is None else b.op("Expand", eye, b.join(b.vector(batch), [1, 1]))


@converts("RandomUniform")
def _random_uniform(b: LayerBuilder, shape: Value, low: Value, high: Value) -> Value:
    result = output_type(b)
    working = result if result.is_floating_point() else ir.DataType.DOUBLE
    low, high = (b.cast(b.scalar(x), working) for x in (low, high))
    seeds = b.layer.integer("global_seed", 0), b.layer.integer("op_seed", 0)
    seed = float(hash(seeds) % 2**24) if any(seeds) else None
    unit = b.op("RandomUniformLike", b.filled(0, low, b.vector(shape)), seed=seed)
    drawn = b.op("Add", b.op("Mul", unit, b.op("Sub", high, low)), low)
    return drawn if working == result else b.cast(b.op("Floor", drawn), result)


@converts("ReadValue")
def _read_value(b: LayerBuilder, initial: Value | None = None) -> Value:
    if b.scope.nested:
        raise ValueError("state inside the body of another layer is not supported")
    name, variables = b.layer.data["variable_id"], b.scope.context.variables
    if name not in variables:
        variables[name] = _new_variable(b, name, initial)
    return variables[name].read


def _new_variable(b: LayerBuilder, name: str, initial: Value | None) -> StateVariable:
    layer = b.layer
    declared = layer.shape("variable_shape") if "variable_shape" in layer.data else None
    shape = layer.outputs[0].dims if declared is None else declared
    element = (
        output_type(b, "variable_type", layer.outputs[0].precision) if initial is None else dtype(initial)
    )
    state = read = b.new_value(name, element)
    first = None if initial is None else evaluate(initial, trust_ports=False)
    if first is not None:
        if len(shape) != first.ndim:
            shape = first.shape
    elif initial is not None:
        # The first value depends on the inputs. An empty state stands for "not yet set".
        shape = shape if None in shape else (None, *shape[1:])
        is_unset = b.op("Equal", b.op("Size", state), 0)
        is_scalar = not layer.outputs[0].dims
        read = b.choose(
            is_unset, lambda _: initial, lambda b: b.op("Reshape", state, []) if is_scalar else state
        )
    if first is None:
        first = np.zeros([dim or 0 for dim in shape], element.numpy())
    state.shape = None if layer.text("variable_shape", "") == "..." else ir.Shape(shape)
    output = b.scope.context.value_names.fresh(f"{name}/next")
    return StateVariable(StateTie(name, state.name or name, output, np.array(first)), state, read)


@converts("Assign")
def _assign(b: LayerBuilder, x: Value) -> Value:
    name = b.layer.data["variable_id"]
    variable = None if b.scope.nested else b.scope.context.variables.get(name)
    if variable is None:
        raise ValueError(f"no ReadValue in its graph reads the variable {name!r}")
    kept_as_vector = not dims(x) and variable.read is not variable.input
    variable.assigned = b.op("Reshape", x, [1]) if kept_as_vector else x
    return x
