"""Pins a release: lists its public surface, and has it write one file of each stored format.

Run it from this checkout, with the Python of an environment in which the release is installed:

    /path/to/release/.venv/bin/python -m tests.releases.pin

It writes the folder `tests/releases/VERSION`, which the tests beside it find. Never edit that folder.
"""

import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

import tensorbus
from tests.helpers import text_model
from tests.releases.surface import surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.txt"))

# Multiples of 1/4, so that every product is exact, in float16 too.
X = np.array([[1, -2, 0.5, 3], [0.25, 1, -1, 2], [-3, 0.5, 2, -1]], np.float32)
W = np.array([[1, -0.5], [0.25, 2], [-1, 0.75], [0.5, 1]], np.float32)
B = np.array([0.25, -1], np.float32)
LABELS = np.array([0, 0, 0])  # the last is wrong on purpose

MODEL = """dense (float[batch, 4] x) => (float[batch, 2] y) {
    [product] p = MatMul(x, w)
    [bias] s = Add(p, b)
    [relu] y = Relu(s)
}"""
CONFIGS = {
    "run.yaml": """\
version: 1
model: dense.onnx
devices: [gna_sim, cpu]
options:
  gna_sim: {precision: int16, calibration: x.npy}
  cpu: {threads: 1}
shapes: {x: 3x4}
inputs: {x: x.npy}
pin: {cpu: {nodes: [relu]}}
min_subgraph_nodes: 1
on_device_error: fallback
timeout: 60
output: output.npz
""",
    "observe.yaml": """\
model: dense.onnx
inputs: {x: x.npy}
dump: {path: dump, layers: [product, relu]}
profile: trace.json
""",
    "dataset.yaml": """\
model: dense.onnx
dataset: {path: x.npy, labels: labels.npy}
results: results
expect: {accuracy: 60%}
""",
}
COMMANDS = [
    *(f"run {name}" for name in CONFIGS),
    "atc --model=dense.onnx --output=dense --input_shape=x:3,4",
    "atc --model=dense.onnx --output=gears --input_shape=x:-1,4 --dynamic_batch_size=1,3",
    "atc --model=dense.onnx --output=range --input_shape=x:1~8,4",
]


def pin(folder):
    folder.mkdir()
    (folder / "surface.txt").write_text("".join(f"{fact}\n" for fact in surface()), encoding="utf-8")
    with contextlib.chdir(folder):
        onnx.save(text_model(MODEL, w=W, b=B), "dense.onnx")
        np.save("x.npy", X)
        np.save("labels.npy", LABELS)
        for name, text in CONFIGS.items():
            Path(name).write_text(text, encoding="utf-8")
        for command in COMMANDS:
            subprocess.run([sys.executable, "-m", "tensorbus", *command.split()], check=True)
    for lock in list(folder.rglob(".lock")):
        lock.unlink()


if __name__ == "__main__":
    pin(Path(__file__).with_name(tensorbus.__version__))
