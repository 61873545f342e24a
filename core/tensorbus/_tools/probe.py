"""A tiny computation that shows whether a device works."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np
import onnx

_MODEL = """
<ir_version: 10, opset_import: ["": 18]>
probe (float[1, 16] x) => (float[1, 16] y) {
    product = MatMul(x, weights)
    shifted = Add(product, bias)
    y = Relu(shifted)
}
"""
_TOLERANCE = 0.1  # of the largest value: an uncalibrated 8-bit device must pass


class ProbeResult(NamedTuple):
    """Whether a device works. One that takes none of the probe's nodes only `opens`."""

    status: Literal["computes", "opens", "fails"]
    detail: str = ""


def probe_device(runtime: Any, label: str) -> ProbeResult:
    """Run a small dense layer on a device, and check its result."""
    generator = np.random.default_rng(0)
    x, weights, bias = (generator.uniform(-1, 1, shape).astype("f4") for shape in ((1, 16), (16, 16), 16))
    proto = onnx.parser.parse_model(_MODEL)
    for name, array in (("weights", weights), ("bias", bias)):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    expected = np.maximum(x @ weights + bias, 0)
    try:
        with runtime.compile(proto, list(dict.fromkeys([label, "cpu"]))) as model:
            error = float(np.abs(model.run({"x": x})["y"] - expected).max() / expected.max())
            placed = {record.device.removesuffix(":0") for record in model.placement}
    except Exception as failure:  # whatever a plugin raises, the other devices are still listed
        return ProbeResult("fails", str(failure) or type(failure).__name__)
    if not error <= _TOLERANCE:
        return ProbeResult("fails", f"a 16 x 16 dense layer came out {error:.0%} wrong")
    if label.removesuffix(":0") in placed:
        return ProbeResult("computes")
    return ProbeResult(
        "opens", "it takes none of MatMul, Add and Relu in float32, so nothing was computed on it"
    )
