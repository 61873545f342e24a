"""A compiled model keeps the packed copy of a weight, and not the mapped one too."""

import sys

import numpy as np
import onnx
import openvino
import psutil
import pytest

import tensorbus
from tests.helpers import normal, relative_error, text_model


@pytest.mark.skipif(sys.platform != "linux", reason="reads each mapping's resident size")
@pytest.mark.parametrize("form", ["onnx", "ir", "ir-fp16"])
def test_a_packed_weight_leaves_resident_memory(tmp_path, form):
    weight, x = normal(2048, 2048), normal(4, 2048)
    path = weights = tmp_path / "model.onnx"
    onnx.save(text_model("g (float[4, 2048] x) => (float[4, 2048] y) { y = MatMul(x, w) }", w=weight), path)
    if form != "onnx":
        path, weights = tmp_path / "model.xml", tmp_path / "model.bin"
        openvino.save_model(openvino.convert_model(tmp_path / "model.onnx"), path, form == "ir-fp16")
    with tensorbus.Runtime() as runtime:
        graph = runtime.read_model(path)
        model = runtime.compile(graph)
        assert relative_error(model.run({"x": x})["y"], x.astype(np.float64) @ weight) < 1e-3
        (mapping,) = (each for each in psutil.Process().memory_maps() if each.path == str(weights))
        assert mapping.rss < weights.stat().st_size / 10
