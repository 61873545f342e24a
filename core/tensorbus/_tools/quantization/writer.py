"""Writes a simplified graph as standard ONNX, with some of its sites quantised."""

from __future__ import annotations

import hashlib
from collections import ChainMap
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from tensorbus import __version__
from tensorbus._graph import (
    Array,
    constant,
    constant_value,
    copy_node,
    copy_value,
    declare,
    info,
    is_constant,
    lowest_opset,
    model_of,
    op_name,
    write_for_opset,
)
from tensorbus._tools.quantization.encoding import Encoder
from tensorbus._tools.quantization.layers import LookupTable, RoundedResult, Site, WeightedLayer

_OLDEST_OPSET = 13
_MOST_INLINE_BYTES = onnx.checker.MAXIMUM_PROTOBUF - (64 << 20)


class ModelWriter:
    """Makes one model from `graph`, with the inputs, outputs and metadata of its `source`.

    With `switched`, each site gets a boolean input that turns its quantisation on, so that one compiled model
    can show what each costs alone.

    Attributes:
        switches: the name of each site's input.
    """

    def __init__(
        self,
        source: ir.Model,
        graph: ir.Graph,
        encoder: Encoder | None = None,
        sites: Collection[Site] = (),
        *,
        switched: bool = False,
    ) -> None:
        self._source, self._graph, self._encoder = source, graph, encoder
        least = max(source.opset_imports.get("", 0), encoder.opset if encoder else _OLDEST_OPSET)
        self._opset = lowest_opset(graph, least)
        self._by_node = {site.node: site for site in sites if not isinstance(site, RoundedResult)}
        self._adders = {site.adder for site in sites if isinstance(site, WeightedLayer)}
        self._results = {
            tensor: site
            for site in sites
            if isinstance(site, RoundedResult) and site.node in self._by_node
            for tensor in site.tensors
        }
        graphs = (graph, *graph.subgraphs())
        self._names = {value.name for each in graphs for value in (*each.inputs, *each.outputs)}
        self._names.update(name for n in graph.all_nodes() for name in (n.name, *(v.name for v in n.outputs)))
        self.switches = {site: self._unique("switch") for site in sites} if switched else {}
        self._switches = {site: ir.val(name, ir.DataType.BOOL, []) for site, name in self.switches.items()}
        self._copies: dict[ir.Value, ir.Value] = {}
        self._constants: dict[object, ir.Value] = {}
        # These two are those of the graph or body that is being written.
        self._nodes: list[ir.Node] = []
        self._rounded: ChainMap[ir.Value, ir.Value] = ChainMap()

    def model(self) -> ir.Model:
        source, graph = self._source, self._copy_graph(self._graph)
        declared = {value.name: value for value in (*source.graph.inputs, *source.graph.outputs)}
        for value in (*graph.inputs, *graph.outputs):
            if (own := declared.get(value.name)) is not None:
                value.type, value.doc_string = own.type or value.type, own.doc_string
                value.shape = value.shape if own.shape is None else own.shape
        for value in graph.inputs:
            if (own := declared.get(value.name)) is not None and own.const_value is not None:
                value.const_value = own.const_value
                graph.initializers.add(value)
        graph.inputs.extend(self._switches.values())
        for value in self._constants.values():
            if value.uses():
                graph.initializers.add(value)
        graph.opset_imports[""] = self._opset
        for node in graph.all_nodes():
            if node.domain:
                graph.opset_imports[node.domain] = max(
                    graph.opset_imports.get(node.domain, 1), node.version or 1
                )
        graph.doc_string = source.graph.doc_string
        graph.metadata_props.update(source.graph.metadata_props)
        model = model_of(graph)
        model.producer_version, model.doc_string = __version__, source.doc_string
        model.domain, model.model_version = source.domain, source.model_version
        model.metadata_props.update(source.metadata_props)
        return model

    def _copy_graph(self, graph: ir.Graph) -> ir.Graph:
        self._copies.update({value: copy_value(value) for value in graph.inputs})

        def write() -> list[ir.Value]:
            for node in graph:
                self._write(node)
            return [self._output(value) for value in graph.outputs]

        return self._body(graph.name or "graph", [self._copies[value] for value in graph.inputs], write)

    def _body(self, name: str, inputs: list[ir.Value], write: Callable[[], list[ir.Value]]) -> ir.Graph:
        outer = self._nodes, self._rounded
        self._nodes, self._rounded = [], self._rounded.new_child()
        outputs = write()
        for value in (*inputs, *outputs):
            declare(value)
        graph = ir.Graph(inputs, outputs, nodes=self._nodes, name=name)
        self._nodes, self._rounded = outer
        return graph

    def _output(self, value: ir.Value) -> ir.Value:
        """Runtimes want a graph's output to be made by one of its own nodes."""
        is_main = value.graph is self._graph and value.is_graph_output()
        copy = self._value(value)
        if copy.producer() in self._nodes or (is_main and value.is_graph_input()):
            return copy
        result = copy_value(value)
        result.const_value, result.name = None, value.name if is_main and is_constant(value) else None
        return self._op("Identity", [copy], f"{value.name}.output", result)

    def _write(self, node: ir.Node) -> None:
        site = self._by_node.get(node)
        if site is None and node not in self._adders:
            self._copy_nodes([node])
        elif site is not None:
            self._write_site(site)
        for value in node.outputs:
            if (result := self._results.get(value)) is not None:
                rounded = self._round(value)
                if self._switches:
                    chosen = [self._switches[result], rounded, self._copies[value]]
                    rounded = self._op("Where", chosen, f"{value.name}.switched")
                self._copies[value] = rounded

    def _write_site(self, site: WeightedLayer | LookupTable) -> None:
        nodes = [site.node, *([site.adder] if isinstance(site, WeightedLayer) and site.adder else [])]
        result = copy_value(nodes[-1].outputs[0])

        def quantised() -> ir.Value:
            return self._layer(site) if isinstance(site, WeightedLayer) else self._table(site)

        if self._switches:
            exact = self._body("float", [], lambda: [self._copy_nodes(nodes)])
            exact.outputs[0].name = self._unique(f"{result.name}.float")
            branches = {
                "then_branch": self._body("quantised", [], lambda: [quantised()]),
                "else_branch": exact,
            }
            made = self._op("If", [self._switches[site]], f"{site.node.name}.switched", **branches)
        else:
            made = quantised()
        made.name = result.name
        made.meta.update(result.meta)
        self._copies[nodes[-1].outputs[0]] = made

    def _copy_nodes(self, nodes: Sequence[ir.Node]) -> ir.Value:
        for node in nodes:
            for value in filter(None, node.inputs):
                self._value(value)
            copy = copy_node(node, self._copies, self._copy_graph)
            write_for_opset(copy, self._opset)
            self._nodes.append(copy)
        return self._nodes[-1].outputs[0]

    def _layer(self, layer: WeightedLayer) -> ir.Value:
        assert self._encoder is not None
        node, name, stored = layer.node, layer.weights.name, info(layer.weights).static_shape
        (codes, scales, zeros, given), bias = self._encoder.layer(layer)
        weights = self._dequantized(f"{name}", codes, scales, zeros, **given)
        if codes.shape != stored:
            weights = self._op(
                "Reshape", [weights, self._constant(np.array(stored), f"{name}.shape")], f"{name}.r"
            )
        in_integers = self._encoder.rounds_activations
        inputs = [self._round(layer.input) if in_integers else self._value(layer.input), weights]
        if node.op_type != "MatMul" and in_integers:
            steps = scales * self._encoder.tensor(layer.input)[0]
            whole = np.rint(bias.astype(np.float64) / steps).astype(np.int32)
            inputs.append(self._dequantized(f"{node.name}.bias", whole, steps, np.zeros_like(whole), axis=0))
        elif node.op_type != "MatMul":
            inputs.append(self._constant(bias, f"{node.name}.bias"))
        result = self._op(node.op_type, inputs, f"{node.name}.product", **node.attributes)
        if not self._switches:
            self._nodes[-1].name = node.name
        if node.op_type == "MatMul" and (layer.adder or bias.any()):
            result = self._op("Add", [result, self._constant(bias, f"{node.name}.bias")], f"{node.name}.sum")
            if layer.adder and not self._switches:
                self._nodes[-1].name = layer.adder.name
        return result

    def _table(self, table: LookupTable) -> ir.Value:
        """Rows are picked before they are widened, so that no runtime widens the whole table."""
        assert self._encoder is not None
        source, indices = table.node.inputs
        assert source is not None and indices is not None
        codes, scales = (
            self._op("Gather", [self._constant(array, name), self._value(indices)], f"{name}.rows")
            for array, name in zip(
                self._encoder.table(table), (f"{source.name}.codes", f"{source.name}.scale"), strict=True
            )
        )
        widened = self._op("Cast", [codes], f"{source.name}.widened", to=ir.DataType.FLOAT.value)
        result = self._op("Mul", [widened, scales], f"{source.name}.scaled")
        if not self._switches:
            self._nodes[-1].name = table.node.name
        return result

    def _round(self, value: ir.Value) -> ir.Value:
        """The value after QuantizeLinear and DequantizeLinear."""
        assert self._encoder is not None
        if value not in self._rounded or self._switches:
            scale, zero = self._encoder.tensor(value)
            given = [self._constant(scale, f"{value.name}.scale"), self._constant(zero, f"{value.name}.zero")]
            codes = self._op("QuantizeLinear", [self._value(value), *given], f"{value.name}.quantized")
            self._rounded[value] = self._op("DequantizeLinear", [codes, *given], f"{value.name}.dequantized")
        return self._rounded[value]

    def _dequantized(self, name: str, codes: Array, scales: Array, zeros: Array, **given: int) -> ir.Value:
        parts = {"codes": codes, "scale": scales, "zero": zeros}
        inputs = [self._constant(array, f"{name}.{part}") for part, array in parts.items()]
        return self._op("DequantizeLinear", inputs, f"{name}.dequantized", None, **given)

    def _value(self, value: ir.Value) -> ir.Value:
        if value not in self._copies:
            self._constants[value] = self._copies[value] = constant_value(
                np.asarray(constant(value)), self._unique(value.name or "constant")
            )
        return self._copies[value]

    def _constant(self, array: Array, name: str) -> ir.Value:
        """A constant that holds the array. Equal arrays share one, so shared weights stay shared."""
        key = (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
        if key not in self._constants:
            self._constants[key] = constant_value(array, self._unique(name))
        return self._constants[key]

    def _op(
        self,
        op_type: str,
        inputs: list[ir.Value],
        name: str,
        result: ir.Value | None = None,
        /,
        **given: object,
    ) -> ir.Value:
        name, result = self._unique(name), result or ir.Value()
        result.name = result.name or name
        attributes = ir.convenience.convert_attributes(given)  # type: ignore[arg-type]
        self._nodes.append(ir.Node("", op_type, inputs, attributes, outputs=[result], name=name))
        return result

    def _unique(self, name: str) -> str:
        unique, count = name, len(self._names)
        while unique in self._names:
            unique, count = f"{name}_{count}", count + 1
        self._names.add(unique)
        return unique


def save_model(model: ir.Model, path: Path) -> list[Path]:
    """Write a model and list its files, the model last. Weights too large for protobuf go beside it."""
    files = [path]
    if sum(info(value).nbytes for value in model.graph.initializers.values()) > _MOST_INLINE_BYTES:
        files.insert(0, path.with_name(f"{path.name}.data"))
        model = ir.external_data.unload_from_model(
            model, path.parent, files[0].name, size_threshold_bytes=1024
        )
    proto = ir.serde.serialize_model(model)
    for value, declared in zip(model.graph.outputs, proto.graph.output, strict=True):
        if (maker := value.producer()) is not None and op_name(maker) == "ai.onnx.ml.ZipMap":
            key = (
                onnx.TensorProto.STRING
                if "classlabels_strings" in maker.attributes
                else onnx.TensorProto.INT64
            )
            scores = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])  # onnx-ir has no map type
            declared.type.CopyFrom(
                onnx.helper.make_sequence_type_proto(onnx.helper.make_map_type_proto(key, scores))
            )
    path.write_bytes(proto.SerializeToString())
    return files
