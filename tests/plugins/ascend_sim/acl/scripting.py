"""The steps that pyACL scripts share."""

import sys

import numpy as np

H2H, H2D, D2H, D2D = range(4)
FLOAT, ND = 0, 2


def ok(result):
    """A call's value, once its code is seen to be 0."""
    *values, code = result if isinstance(result, tuple) else (result,)
    assert type(code) is int and code == 0, code
    return values[0] if len(values) == 1 else tuple(values)


def line():
    return sys._getframe(1).f_lineno


def kinds(acl):
    return [finding.kind for finding in acl.sim.findings()]


def upload(acl, array, size=None):
    pointer = ok(acl.rt.malloc(size or array.nbytes, 0))
    ok(acl.rt.memcpy(pointer, array.nbytes, acl.util.bytes_to_ptr(array.tobytes()), array.nbytes, H2D))
    return pointer


def download(acl, pointer, shape, dtype=np.float32):
    array = np.empty(shape, dtype)
    ok(acl.rt.memcpy(array.ctypes.data, array.nbytes, pointer, array.nbytes, D2H))
    return array


def dataset(acl, *buffers):
    """From pairs of a pointer and a size."""
    handle = acl.mdl.create_dataset()
    for pointer, size in buffers:
        assert acl.mdl.add_dataset_buffer(handle, acl.create_data_buffer(pointer, size)) == (handle, 0)
    return handle


class Loaded:
    """A model with buffers of the sizes that its description gives."""

    def __init__(self, acl, path):
        self.acl, mdl = acl, acl.mdl
        self.id = ok(mdl.load_from_file(str(path)))
        self.desc = desc = mdl.create_desc()
        ok(mdl.get_desc(desc, self.id))
        self.sources, self.targets = (
            [(ok(acl.rt.malloc(size, 0)) if size else 0, size) for size in sizes]
            for sizes in (
                [mdl.get_input_size_by_index(desc, n) for n in range(mdl.get_num_inputs(desc))],
                [mdl.get_output_size_by_index(desc, n) for n in range(mdl.get_num_outputs(desc))],
            )
        )
        self.inputs, self.outputs = dataset(acl, *self.sources), dataset(acl, *self.targets)

    def write(self, *arrays):
        for (pointer, size), array in zip(self.sources, arrays, strict=False):
            ok(self.acl.rt.memcpy(pointer, size, array.ctypes.data, array.nbytes, H2D))

    def execute(self):
        return self.acl.mdl.execute(self.id, self.inputs, self.outputs)

    def execute_async(self, stream):
        return self.acl.mdl.execute_async(self.id, self.inputs, self.outputs, stream)

    def read(self, shape, dtype=np.float32):
        return download(self.acl, self.targets[0][0], shape, dtype)


def function_model(acl, function, shape=(4,)):
    tensor = ("float32", shape)
    acl.sim.map_model("function.om", function, inputs={"x": tensor}, outputs={"y": tensor})
    return Loaded(acl, "function.om")


def counting(*shape):
    """Small whole numbers, which float16 holds exactly."""
    return (np.arange(np.prod(shape)) % 100).astype(np.float32).reshape(shape)
