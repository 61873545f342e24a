"""Run one node through simplify and the NumPy kernels, holding every shape rule to what its kernel gives."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorbus._frontends import builtin_front_ends, read_model
from tensorbus._graph import TensorInfo, constant, info
from tensorbus._ops import builtin_operators, operation
from tensorbus._simplify import simplify
from tests.helpers import assert_outputs_match, onnxruntime_outputs

KNOWLEDGE = ("static", "dynamic", "unranked")


class Fixed:
    """An input that the model holds as a constant."""

    def __init__(self, values, dtype=None):
        self.array = np.asarray(values, dtype)


class Random:
    def __init__(self, seed=0):
        self.generator = np.random.default_rng(seed)

    def __call__(self, *shape):
        return np.asarray(self.generator.standard_normal(shape), np.float32)

    def positive(self, *shape):
        return np.asarray(self.generator.uniform(0.5, 1.5, shape), np.float32)

    def ints(self, low, high, count=None):
        """From `low` to `high`, both included."""
        return self.generator.integers(low, high + 1, count).tolist()

    def bytes(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return np.asarray(self.generator.integers(limits.min, limits.max + 1, shape), dtype)

    def choice(self, *options):
        return options[self.generator.integers(len(options))]


def node_model(op, *inputs, outputs=1, opset=22, knowledge="static", **attributes):
    """A model of one node, and its feed. `outputs` is a count, or the names with "" for those left out."""
    domain, _, op_type = op.rpartition(".")
    names = ["" if item is None else f"x{index}" for index, item in enumerate(inputs)]
    results = [f"y{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)], op, [], []
    )
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in results if name)
    feed = {}
    for name, item in zip(names, inputs, strict=True):
        if isinstance(item, Fixed):
            graph.initializer.append(numpy_helper.from_array(item.array, name))
        elif item is not None:
            feed[name] = array = np.array(item)
            array.flags.writeable = False
            shape = {"static": array.shape, "dynamic": [None] * array.ndim, "unranked": None}[knowledge]
            graph.input.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
            )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def simplified(model):
    return simplify(read_model(model, builtin_front_ends()), builtin_operators())


def assert_describes(found, array):
    assert found.dtype is None or found.dtype == array.dtype
    if found.shape is not None:
        assert len(found.shape) == array.ndim
        assert all(
            dim == size for dim, size in zip(found.shape, array.shape, strict=True) if type(dim) is int
        )


def interpret(model, feed):
    graph = simplified(model)
    arrays = {value: feed[value.name] for value in graph.inputs}

    def read(value):
        return arrays[value] if value in arrays else constant(value)

    for node in graph:
        step, inputs = operation(node, builtin_operators()), [read(value) for value in node.inputs]
        bound = step.infer([None if array is None else TensorInfo.of(array) for array in inputs])
        with np.errstate(all="ignore"):
            results = step.compute(inputs)
        for value, exact, array in zip(node.outputs, bound, results, strict=True):
            assert exact.is_static or step.operator.data_dependent
            assert_describes(exact, array)
            assert_describes(info(value), array)
            arrays[value] = array
    return {value.name: read(value) for value in graph.outputs}


def run(op, *inputs, **keywords):
    """The node's first output."""
    return next(iter(interpret(*node_model(op, *inputs, **keywords)).values()))


def check(op, *inputs, rtol=1e-4, atol=2e-5, levels=KNOWLEDGE, **keywords):
    """Compare with ONNX Runtime, however much the model says of its inputs' shapes."""
    expected = onnxruntime_outputs(*node_model(op, *inputs, **keywords))
    for knowledge in levels:
        actual = interpret(*node_model(op, *inputs, knowledge=knowledge, **keywords))
        assert_outputs_match(actual, expected, rtol, atol)
