"""Make IR files with OpenVINO, and ask it what they compute."""

import os
import platform
from functools import cache

import numpy as np

import tensorbus

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino as ov

ON_ARM = platform.machine().lower() in ("aarch64", "arm64")
NUMPY_TIER = {"cpu": {"jit": False, "reference": False}}


@cache
def _core():
    return ov.Core()


def openvino_request(path):
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": 1,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    return _core().compile_model(str(path), "CPU", settings).create_infer_request()


def openvino_outputs(path, inputs):
    return [np.array(array) for array in openvino_request(path).infer(inputs).to_tuple()]


def parameter(array, name, dynamic=False):
    value = ov.opset1.parameter([-1] * array.ndim if dynamic else array.shape, array.dtype, name=name)
    value.output(0).set_names({name})
    return value


def save(path, outputs, parameters, sinks=(), fp16=False):
    outputs = outputs if isinstance(outputs, list) else [outputs]
    ports = [port for each in outputs for port in (each.outputs() if isinstance(each, ov.Node) else [each])]
    model = ov.Model([ov.opset1.result(port) for port in ports], list(sinks), parameters)
    ov.save_model(model, path, compress_to_fp16=fp16)
    return path


def save_function(folder, build, *arrays, dynamic=False, fp16=False):
    """Save `build` of one Parameter for each array. Gives the path, and the arrays by name."""
    inputs = {f"x{index}": array for index, array in enumerate(arrays)}
    parameters = [parameter(array, name, dynamic) for name, array in inputs.items()]
    return save(folder / "model.xml", build(*parameters), parameters, fp16=fp16), inputs


def assert_same(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5)


def assert_agrees(path, inputs):
    """Check Tensorbus against OpenVINO on one file, and give the operators that were placed."""
    with tensorbus.load(path, options=NUMPY_TIER) as model:
        assert_same(list(model.run(inputs).values()), openvino_outputs(path, inputs))
        return [record.op for record in model.placement]
