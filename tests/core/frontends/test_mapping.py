"""Which ways of reading a model map its weights, by the resident memory of a fresh process."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.core.frontends.ir_files import ov, parameter, save
from tests.helpers import text_model

SIZE = 32 << 20

SCRIPT = """
import sys, psutil, tensorbus

def read(model, weights):
    runtime = tensorbus.Runtime()
    {steps}
    return runtime, graph

read(*sys.argv[1:3])
before = psutil.Process().memory_info().rss
kept = read(*sys.argv[3:5])
print(psutil.Process().memory_info().rss - before)
"""
WAYS = {
    "default": ("graph = runtime.read_model(model)", "mapped"),
    "named-weights": ("graph = runtime.read_model(model, weights=weights)", "mapped"),
    "mmap-on": ("runtime.mmap = True; graph = runtime.read_model(model)", "mapped"),
    "mmap-on-named-weights": (
        "runtime.mmap = True; graph = runtime.read_model(model, weights=weights)",
        "mapped",
    ),
    "mmap-off": ("runtime.mmap = False; graph = runtime.read_model(model)", "read"),
    "mmap-off-named-weights": (
        "runtime.mmap = False; graph = runtime.read_model(model, weights=weights)",
        "read",
    ),
    "front-end": ("found = runtime.find_front_end(model); graph = found.convert(found.load(model))", "read"),
}


def write(kind, path, count):
    w = np.arange(count, dtype=np.float32) % 1000 + 1
    if kind.startswith("ir"):
        x = parameter(w, "x")
        save(path.with_suffix(".xml"), ov.opset1.add(x, w), [x], fp16=kind == "ir-fp16")
    else:
        model = text_model("g (float[N] x) => (float[N] y) { y = Add(x, w) }", w=w)
        onnx.save(model, path, save_as_external_data=kind == "onnx", location=f"{path.stem}.bin")
    return [path.with_suffix(".xml") if kind.startswith("ir") else path, path.with_suffix(".bin")]


@pytest.fixture(scope="module")
def files(request, tmp_path_factory):
    folder, kind = tmp_path_factory.mktemp("mapping"), request.param
    return write(kind, folder / "tiny.onnx", 512) + write(
        kind, folder / "large.onnx", SIZE // (2 if "16" in kind else 4)
    )


@pytest.mark.parametrize(
    ("files", "way"),
    [
        *((kind, way) for kind in ("ir", "onnx") for way in WAYS),
        ("ir-fp16", "default"),
        ("onnx-inside", "default"),
        ("onnx-inside", "mmap-off"),
    ],
    indirect=["files"],
    scope="module",
)
def test_weights_are_mapped_or_read(files, way):
    steps, expected = WAYS[way]
    growth = int(subprocess.check_output([sys.executable, "-c", SCRIPT.format(steps=steps), *files]))
    assert ("read" if growth > SIZE / 2 else "mapped") == expected
