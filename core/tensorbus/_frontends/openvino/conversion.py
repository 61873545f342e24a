"""Converts the layers of an OpenVINO IR to a graph of ONNX's operators."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from tensorbus._frontends.openvino.builder import Context, GraphScope, LayerBuilder
from tensorbus._frontends.openvino.document import Layer, Net, Port, split_names
from tensorbus._frontends.openvino.elements import computed_as, element_type, find_type
from tensorbus._frontends.openvino.layers import check_input_count, find_converter
from tensorbus._frontends.openvino.values import set_dims
from tensorbus._graph import Array, StateTie, set_origins
from tensorbus.errors import ExecutionError, ModelError

_OPSET, _IR_VERSION = 24, 12

# Where a layer becomes several nodes, one of these bears its name; or else the last.
_PRINCIPAL = {
    "Conv",
    "ConvTranspose",
    "Gemm",
    "MatMul",
    "LayerNormalization",
    "LSTM",
    "GRU",
    "RNN",
    "If",
    "Loop",
}


def convert(net: Net, weights: Array, weights_label: str) -> tuple[ir.Model, tuple[StateTie, ...]]:
    """The ONNX model for an IR, and the state that its variables become."""
    _check_operators(net)
    context = Context(weights, weights_label, _convert_layers)
    scope = GraphScope(context)
    parameters, results = net.of_kind("parameter"), net.of_kind("result")
    if not results:
        raise ModelError("expected at least one Result layer, but it has none")
    inputs = {layer: _input(scope, layer, net) for layer in parameters}
    passed_on = {(layer.outputs[0], value.name): value for layer, value in inputs.items()}
    wanted = [(layer.inputs[0], _output_name(layer)) for layer in results]
    # The names of outputs are taken before any inner value can have them.
    outputs = [
        passed_on.pop(key) if key in passed_on else ir.Value(name=context.value_names.fresh(key[1]))
        for key in wanted
    ]
    _convert_layers(scope, net, inputs)
    for layer, output in zip(results, outputs, strict=True):
        if output not in inputs.values():
            port = layer.inputs[0]
            _give(scope, layer.name, scope.values[port], output, _at_border(find_type(port.precision), net))
            output.shape = ir.Shape(port.dims) if port.dims else None
    variables = context.variables.values()
    for variable in variables:
        outputs.append(ir.Value(name=variable.tie.output))
        _give(scope, variable.tie.output, variable.assigned or variable.input, outputs[-1], None)
    graph = scope.graph(net.name, [*inputs.values(), *(variable.input for variable in variables)], outputs)
    graph.opset_imports.update({node.domain: 1 for node in graph.all_nodes()} | {"": _OPSET})
    return ir.Model(graph, ir_version=_IR_VERSION), tuple(variable.tie for variable in variables)


def _check_operators(net: Net) -> None:
    """Raise one `ModelError` that names every type of layer without a converter."""
    lacking: dict[str, str] = {}
    for layer in net.all_layers():
        ports = {"parameter": (0, 1), "result": (1, 0)}.get(layer.kind)
        if ports is None and find_converter(layer) is None:
            lacking.setdefault(f"{layer.type} ({layer.version})", layer.name)
        elif ports and ports != (len(layer.inputs), len(layer.outputs)):
            raise ModelError(f"expected {ports[0]} inputs and {ports[1]} outputs on {layer}")
    if lacking:
        listed = ", ".join(f"{operator} in layer {name!r}" for operator, name in sorted(lacking.items()))
        raise ModelError(f"it has operators that are not supported: {listed}")


def _tensor_name(port: Port, names: tuple[str, ...] = (), hint: str = "") -> str:
    """Of a tensor's names, the one that a person most likely gave it."""
    names, layer = names or port.names, port.layer
    if names:
        return min(names, key=lambda name: (name != hint, name.isdecimal(), name != layer.name, name))
    return layer.name if len(layer.outputs) == 1 else f"{layer.name}.{layer.outputs.index(port)}"


def _output_name(result: Layer) -> str:
    names = split_names(result.element.get("output_names"))
    return _tensor_name(result.inputs[0], names, result.name.partition("/sink_port")[0])


def _at_border(element: ir.DataType | None, net: Net) -> ir.DataType | None:
    """The element type of an input or output that the file declares as `element`.

    In version 10, half precision was a way to store a model, whose inputs and outputs stayed float32.
    """
    return ir.DataType.FLOAT if element == ir.DataType.FLOAT16 and net.version == "10" else element


def _input(scope: GraphScope, layer: Layer, net: Net) -> ir.Value:
    try:
        element, shape = element_type(layer.text("element_type")), layer.shape("shape")
    except ValueError as error:
        raise ModelError(f"{layer}: {error}") from None
    name = _tensor_name(layer.outputs[0], hint=layer.name)
    value = LayerBuilder(scope, layer).new_value(name, _at_border(element, net))
    value.shape = None if shape is None else ir.Shape(shape)
    set_dims(value, shape or ())
    return value


def _give(
    scope: GraphScope, name: str, value: ir.Value, output: ir.Value, declared: ir.DataType | None
) -> None:
    """Make `value` the graph's `output`, narrowed again if it was declared in half precision."""
    narrowed = (
        declared if declared != value.dtype and declared and computed_as(declared) == value.dtype else None
    )
    output.type = ir.TensorType(narrowed) if narrowed else value.type
    operator, attributes = ("Cast", [ir.AttrInt64("to", narrowed)]) if narrowed else ("Identity", [])
    name = scope.context.node_names.fresh(name)
    scope.nodes.append(ir.Node("", operator, [value], attributes, outputs=[output], name=name))


def _turn(layer: Layer) -> int:
    """The sort key that decides when a layer is converted.

    Constants come first, so that a layer can see those of the layers that it absorbs.

    Scales and zero points are widened before the weights that they belong to. Assign needs its ReadValue.
    """
    if layer.kind == "convert" and len(layer.inputs) == 1 and layer.inputs[0].layer.kind == "const":
        subtracted = any(
            reader.kind == "subtract" and reader.inputs[-1].layer is layer
            for port in layer.outputs
            for reader in port.readers
        )
        return 1 if subtracted or "f" in layer.inputs[0].layer.text("element_type", "") else 2
    if layer.kind == "assign" and not any(port.readers for port in layer.outputs):
        return 4
    return 0 if layer.kind == "const" else 3


def _convert_layers(scope: GraphScope, net: Net, arguments: Mapping[Layer, ir.Value]) -> None:
    """Fill in `scope.values`, given the values of the Parameter layers."""
    absorbed: set[Layer] = set()
    for layer in sorted(net.order, key=_turn):
        if layer.kind == "result" or layer in absorbed:
            continue
        builder = LayerBuilder(scope, layer)
        try:
            _convert_layer(builder, arguments)
        except (ValueError, TypeError, LookupError, ArithmeticError, MemoryError, ExecutionError) as error:
            reason = f"{error} is not supported" if isinstance(error, KeyError) else error
            raise ModelError(f"{layer}: {reason}") from error
        absorbed.update(builder.layers)
        _name_nodes(builder)


def _convert_layer(builder: LayerBuilder, arguments: Mapping[Layer, ir.Value]) -> None:
    layer, values = builder.layer, builder.scope.values
    first_new = len(builder.scope.nodes)
    converter = find_converter(layer)
    if converter is not None:
        check_input_count(converter, layer)
        made = converter(builder, *(values[port] for port in layer.inputs))
    elif layer in arguments:
        made = builder.cast(arguments[layer], computed_as(arguments[layer].dtype or ir.DataType.FLOAT))
    else:
        raise ValueError("no port map gives it a value")
    new_nodes = builder.scope.nodes[first_new:]
    results = [made] if isinstance(made, ir.Value) else list(made)
    for index, port in enumerate(builder.layers[-1].outputs):
        value = results[index] if index < len(results) else None
        if value is None:
            if port.readers:
                raise ValueError(f"its output {index} is not supported")
            continue
        if value.producer() in new_nodes:
            value.name = builder.scope.context.value_names.fresh(_tensor_name(port))
        set_dims(value, port.dims)
        values[port] = value


def _name_nodes(builder: LayerBuilder) -> None:
    if not builder.nodes:
        return
    names, layer = builder.scope.context.node_names, builder.layer
    principal = next((node for node in builder.nodes if node.op_type in _PRINCIPAL), builder.nodes[-1])
    for node in builder.nodes:
        node.name = names.fresh(layer.name if node is principal else f"{layer.name}/{node.op_type}")
        set_origins(node, (each.name for each in builder.layers))
