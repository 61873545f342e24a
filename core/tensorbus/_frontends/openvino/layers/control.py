"""Converters for the layers that have bodies: If, Loop and TensorIterator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from tensorbus._frontends.openvino.builder import BOOL, INT64, LAST, LayerBuilder
from tensorbus._frontends.openvino.document import Dims, Layer, Net, integer_attribute
from tensorbus._frontends.openvino.elements import element_type
from tensorbus._frontends.openvino.layers.movement import flipped
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import bounded, dims, dtype, rank


@dataclass(frozen=True)
class _Link:
    """An entry of a port map: a port of the layer, and a Parameter or Result of its body."""

    port: int
    layer: Layer
    purpose: str
    axis: int | None
    start: int
    end: int
    backwards: bool
    part: int


def _body_layer(body: Net, number: int, kind: str) -> Layer:
    layer = body.layers.get(number)
    if layer is None or layer.kind != kind:
        raise ValueError(f"it refers to layer {number} of its body, which is no {kind.title()}")
    return layer


def _links(layer: Layer, prefix: str, side: str) -> list[_Link]:
    """One side of a port map, in the order of the layer's ports."""
    body, kind = layer.bodies[f"{prefix}body"], "parameter" if side == "input" else "result"
    links = [
        _Link(
            integer_attribute(entry, "external_port_id"),
            _body_layer(body, integer_attribute(entry, "internal_layer_id"), kind),
            entry.get("purpose", ""),
            integer_attribute(entry, "axis") if "axis" in entry.attrib else None,
            integer_attribute(entry, "start", 0),
            integer_attribute(entry, "end", -1),
            integer_attribute(entry, "stride", 1) < 0,
            integer_attribute(entry, "part_size", 1),
        )
        for entry in layer.element.findall(f"{prefix}port_map/{side}")
    ]
    return sorted(links, key=lambda link: link.port)


@converts("If")
def _if(b: LayerBuilder, *inputs: Value) -> Sequence[Value]:
    branches = {}
    for prefix in ("then_", "else_"):
        inner = b.inner()
        arguments = {link.layer: inputs[link.port] for link in _links(b.layer, prefix, "input")}
        b.scope.context.convert_body(inner.scope, b.layer.bodies[f"{prefix}body"], arguments)
        results = [inner.scope.values[link.layer.inputs[0]] for link in _links(b.layer, prefix, "output")]
        if len(results) != len(b.layer.outputs):
            raise ValueError(
                f"it has {len(b.layer.outputs)} outputs, but its {prefix}body gives {len(results)}"
            )
        branches[f"{prefix}branch"] = inner.body([], results)
    return _typed(b.ops("If", len(results), b.cast(inputs[0], BOOL), **branches), results)


def _typed(outputs: Sequence[Value], like: Sequence[Value]) -> Sequence[Value]:
    for output, result in zip(outputs, like, strict=True):
        output.dtype = dtype(result)
    return outputs


@converts("Loop", "TensorIterator")
def _loop(b: LayerBuilder, *inputs: Value) -> list[Value]:
    layer, body, inner = b.layer, b.layer.bodies["body"], b.inner()
    feeds = {
        _body_layer(body, integer_attribute(edge, "to-layer"), "parameter"): _body_layer(
            body, integer_attribute(edge, "from-layer"), "result"
        )
        for edge in layer.element.findall("back_edges/edge")
    }
    iteration, going = _body_input(inner, "iteration", INT64, ()), _body_input(inner, "condition", BOOL, ())
    arguments: dict[Layer, Value] = {}
    carried: list[tuple[Value, Value, Layer]] = []  # the first value, the body's input, and its Result
    limits = [_trip_count(b, inputs[0])] if layer.kind == "loop" else []
    for link in _links(layer, "", "input"):
        shape = link.layer.outputs[0].dims
        if link.purpose == "current_iteration":
            count = inner.cast(iteration, element_type(link.layer.text("element_type")))
            arguments[link.layer] = inner.op("Reshape", count, [1]) if shape else count
        elif link.axis is not None:
            arguments[link.layer] = _part(inner, inputs[link.port], link, iteration)
            limits.append(_part_count(b, inputs[link.port], link))
        elif link.layer in feeds:
            arguments[link.layer] = _body_input(inner, link.layer.name, dtype(inputs[link.port]), None)
            carried.append((inputs[link.port], arguments[link.layer], feeds[link.layer]))
        else:
            arguments[link.layer] = inputs[link.port]
    if not limits:
        raise ValueError("no input is sliced, so the number of iterations is not known")
    b.scope.context.convert_body(inner.scope, body, arguments)

    def result(of: Layer) -> Value:
        return inner.scope.values[of.inputs[0]]

    links = _links(layer, "", "output")
    conditions = [result(link.layer) for link in links if link.purpose == "execution_condition"]
    links = [link for link in links if link.port >= 0]
    for link in links:
        if link.axis is None and all(link.layer is not source for *_, source in carried):
            last = result(link.layer)  # carried only to be had after the last iteration
            unset = b.filled(0, last, [dim or 0 for dim in dims(last)])
            carried.append((unset, _body_input(inner, link.layer.name, dtype(last), None), link.layer))
    stacked = [link for link in links if link.axis is not None]
    sources = [source for *_, source in carried]
    results = [result(source) for source in (*sources, *(link.layer for link in stacked))]
    goes_on = inner.op("Reshape", conditions[0], []) if conditions else going
    graph = inner.body([iteration, going, *(value for _, value, _ in carried)], [goes_on, *results])
    starts = b.scalar(inputs[1]) if layer.kind == "loop" else np.array(True)
    limit = b.op("Min", *limits) if len(limits) > 1 else limits[0]
    outputs = b.ops("Loop", len(results), limit, starts, *(first for first, *_ in carried), body=graph)
    stacks = iter(_typed(outputs, results)[len(carried) :])
    return [
        outputs[sources.index(link.layer)]
        if link.axis is None
        else _joined(b, next(stacks), link, rank(result(link.layer)))
        for link in links
    ]


def _body_input(inner: LayerBuilder, name: str, element: ir.DataType, shape: Dims | None) -> Value:
    value = inner.new_value(f"{inner.layer.name}/{name}", element)
    value.shape = None if shape is None else ir.Shape(shape)
    return value


def _trip_count(b: LayerBuilder, given: Value) -> Value:
    count = b.cast(b.scalar(given), INT64)
    return b.op("Where", b.op("Less", count, 0), LAST, count)


def _part_count(b: LayerBuilder, x: Value, link: _Link) -> Value:
    """How many parts lie between `start` and `end`, which both count."""
    length = b.op("Gather", b.op("Shape", x), link.axis)
    start, end = (
        b.op("Add", length, place) if place < 0 else b.op("Min", b.op("Sub", length, 1), place)
        for place in (link.start, link.end)
    )
    return b.op("Div", b.op("Min", b.op("Add", b.op("Abs", b.op("Sub", end, start)), 1), length), link.part)


def _part(inner: LayerBuilder, x: Value, link: _Link, iteration: Value) -> Value:
    """The slice of `x` for one iteration. It is a Gather, whose shape does not depend on the iteration."""
    first = np.arange(bounded(link.part, "part_size")) + link.start - (link.part - 1) * link.backwards
    places = inner.op("Add", inner.op("Mul", iteration, -link.part if link.backwards else link.part), first)
    return inner.op("Gather", x, places, axis=link.axis)


def _joined(b: LayerBuilder, stack: Value, link: _Link, count: int) -> Value:
    """Join the iterations' results along an existing axis, as OpenVINO does. ONNX's Loop stacks them."""
    axis = (link.axis or 0) % count
    stack = flipped(b, stack, [0]) if link.backwards else stack
    moved = b.transpose(stack, [*range(1, axis + 1), 0, *range(axis + 1, count + 1)])
    length = b.op("Mul", b.extent(moved, axis), b.extent(moved, axis + 1))
    shape = b.join(b.op("Shape", moved, end=axis), length, b.op("Shape", moved, start=axis + 2))
    return b.op("Reshape", moved, shape, allowzero=1)
