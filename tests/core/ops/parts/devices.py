"""Devices with few operators, and a model of one node to try on them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tensorbus
from tensorbus.plugin import NumpyDevice

BASICS = (
    "MatMul Add Sub Mul Div Max Min Exp Erf Sqrt ReduceSum ReduceMax Reshape Flatten Squeeze Unsqueeze "
    "Transpose Slice Concat Pad Gather Cast"
)


class Few(NumpyDevice):
    def __init__(self, ops=BASICS, name="few", **attributes):
        self.name = name
        self.kernels = dict.fromkeys(ops.split())
        vars(self).update(attributes)


def load(model, *devices, **settings):
    """The model on these devices, which are objects or names."""
    runtime = tensorbus.Runtime()
    for device in devices:
        if not isinstance(device, str):
            runtime.register(device)
    return runtime.compile(model, [getattr(device, "name", device) for device in devices], **settings)


def one_node(op, x, *constants, dynamic=(), opset=23, **attributes):
    """A model of `op` over an input like `x`, whose `dynamic` axes may vary."""
    names = ["" if each is None else f"c{index}" for index, each in enumerate(constants)]
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    shape = [f"d{axis}" if axis in dynamic else size for axis, size in enumerate(x.shape)]
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], ["y"], name="node", **attributes)],
        "one",
        [helper.make_tensor_value_info("x", code, shape)],
        [helper.make_value_info("y", onnx.TypeProto())],
        [
            numpy_helper.from_array(np.asarray(c), name)
            for c, name in zip(constants, names, strict=True)
            if name
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
