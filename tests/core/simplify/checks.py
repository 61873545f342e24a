"""Simplify a model, holding the result to what `simplify` promises."""

import onnx_ir as ir
import onnxruntime

import tensorbus
from tensorbus._frontends import builtin_front_ends, read_model
from tensorbus._graph import UNKNOWN, bodies, info, is_constant, reads
from tensorbus._ops import builtin_operators
from tensorbus._simplify import simplify
from tests.helpers import assert_outputs_match


def simplified(model, **settings):
    source = read_model(model, builtin_front_ends())
    graph = simplify(source, builtin_operators(), **settings)
    assert [value.name for value in graph.outputs] == [value.name for value in source.model.graph.outputs]
    nodes = list(graph.all_nodes())
    assert len({node.name for node in nodes if node.name}) == len(nodes)
    values = {value for node in nodes for value in (*node.inputs, *node.outputs) if value is not None}
    assert len({value.name for value in values if value.name}) == len(values)
    assert {use.node for value in values for use in value.uses()} <= set(nodes)
    _check_graph(graph, set())
    return graph


def _check_graph(graph, outer):
    defined = outer | set(graph.inputs)
    needed = {*graph.outputs, *(value for node in graph for value in reads(node))}
    for node in graph:
        assert node.version
        assert node.op_type != "Constant"
        assert all(value in defined or is_constant(value) for value in reads(node))
        assert needed.intersection(node.outputs)
        for body in bodies(node):
            _check_graph(body, defined)
        defined.update(node.outputs)
    assert all(info(value) is not UNKNOWN for value in graph.inputs)


def op_types(graph: ir.Graph):
    return [node.op_type for node in graph]


def assert_runs_like_onnxruntime(model, *feeds, **tolerances):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Its own layer-norm fusion takes some of the near misses for the real thing.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    oracle = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    names = [output.name for output in model.graph.output]
    with tensorbus.load(model) as loaded:
        for inputs in feeds:
            expected = dict(zip(names, oracle.run(names, inputs), strict=True))
            assert_outputs_match(loaded.run(inputs), expected, **tolerances)
