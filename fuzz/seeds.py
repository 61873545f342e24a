"""Sound files for the fuzzer to start from, made by the project's own code and its tests' builders."""

from __future__ import annotations

import io
import json
from pathlib import Path

import numpy as np
import onnx

from tensorbus._graph import Array
from tensorbus._serve import tensors
from tensorbus._tensors.files import save_arrays
from tensorbus_ascend_sim import build_om
from tensorbus_ascend_sim._om import container
from tensorbus_ascend_sim._om.container import Partition
from tests.helpers import normal, text_model
from tests.plugins.ascend_sim.om_files import adder
from tests.plugins.ascend_sim.support import data_dependent, dense, residual

SEPARATOR = b"\n--raw--\n"
"""Joins text and the bytes that go with it: an IR and its weights, or a request and its tensors."""

_ROOT = Path(__file__).parent.parent
_LARGEST = 12_000
_CONTROL = """g (float[N, 4] x, bool c) => (float[?, ?] y) {
    s = Shape(x) r = Reshape(x, s) t = local.twice(r)
    u = Loop(n, c, t) <body = b (int64 i, bool go, float[?, 4] v) => (bool on, float[?, 4] w) {
        on = Identity(go) w = Add(v, x) }>
    y = If(c) <then_branch = p () => (float[?, 4] a) { a = Softmax<axis=-1>(u) },
        else_branch = q () => (float[?, 4] e) { k = Constant<value_float=2.0>() e = Pow(u, k) }>
}
<domain: "local", opset_import: ["": 18]> twice (a) => (b) { b = Add(a, a) }"""


def onnx_models(folder: Path) -> list[bytes]:
    control = text_model(_CONTROL, n=3)
    control.opset_import.append(onnx.helper.make_opsetid("local", 1))
    external = text_model("g (float[4] x) => (float[4] y) { y = Add(x, w) }", w=normal(4))
    onnx.external_data_helper.set_external_data(external.graph.initializer[0], "w.bin", 8, 16)
    external.graph.initializer[0].ClearField("raw_data")
    return [m.SerializeToString() for m in (control, external, dense("N"), residual(), data_dependent())]


def ir_models(folder: Path) -> list[bytes]:
    from tests.core.frontends.ir_files import save_function
    from tests.core.frontends.layer_cases import CASES

    paths = (save_function(folder, build, *arrays)[0] for build, arrays in CASES.values())
    pairs = (path.read_bytes() + SEPARATOR + path.with_suffix(".bin").read_bytes() for path in paths)
    return [pair for pair in pairs if len(pair) < _LARGEST]


def om_files(folder: Path) -> list[bytes]:
    ours = build_om(dense(width=2), folder / "seed").read_bytes()
    return [ours, adder(), adder(new_table=True, batches=(1, 2))]


def om_model_defs(folder: Path) -> list[bytes]:
    files = (container.unpack(np.frombuffer(data, np.uint8), "seed", None) for data in om_files(folder))
    return [file.partitions[Partition.MODEL_DEF].tobytes() for file in files]


def signed_om(model_def: bytes) -> bytes:
    partitions = {Partition.MODEL_DEF: [model_def], Partition.WEIGHTS_DATA: [bytes(4096)]}
    return b"".join(container.pack("seed", False, partitions))


def configs(folder: Path) -> list[bytes]:
    typed = b"""model: m.onnx
devices: npu, cpu
options: {npu: &shared {rate: 1e-3, fast: on}, cpu: {<<: *shared}}
shapes: {x: 1x3}
constants: {rate: 16000}
inputs: {x: {random: normal, shape: [1, 3], seed: 0}, y: [[1, 2]], z: z.npy}
state: {h: h_out}
timeout: 2.5
serve: {max_batch: 8}
"""
    return [typed, *(path.read_bytes() for path in sorted(_ROOT.glob("configs/*.yaml")))]


def _npy(array: Array) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def array_files(folder: Path) -> list[bytes]:
    save_arrays(folder / "seed.npz", {"x": normal(3, 2), "y": np.arange(3), "rate": np.array(8)})
    np.savez_compressed(packed := io.BytesIO(), x=normal(3, 2))
    arrays = (normal(3, 2), normal(2, 3).T, np.array(["a", "bc", "d"]))
    return [(folder / "seed.npz").read_bytes(), packed.getvalue(), *map(_npy, arrays)]


def input_files(folder: Path) -> list[bytes]:
    arrays = (normal(2, 2), np.array(["a", "b"], object))
    return [*array_files(folder), *(onnx.numpy_helper.from_array(x, "x").SerializeToString() for x in arrays)]


def tables(folder: Path) -> list[bytes]:
    plain = "name,a,b,label\nfirst,1.5,-2e3,0\nsecond,0.25,nan,1\n"
    german = 'Messung\n\na;b;c\n1,5;"1.200,5";0\n2,25;3;1\n'
    return [plain.encode(), plain.replace(",", "\t").encode("utf-16"), german.encode(), b"1 2 3\r\n4 5 6\r\n"]


def label_files(folder: Path) -> list[bytes]:
    named = b"file,label\na.png,cat\nb,dog\nc.png,cat\n"
    return [b"0\n1\n2\n", named, b",label\n0,1\n1,0\n2,1\n", _npy(np.arange(3)), _npy(np.eye(3))]


def requests(folder: Path) -> list[bytes]:
    x, text = normal(2, 2), np.array(["a", "ü"], object)
    raw = [tensors.to_bytes(x), tensors.to_bytes(text)]
    entries = [
        {"name": "x", "datatype": "FP32", "shape": x.shape},
        {"name": "text", "datatype": "BYTES", "shape": text.shape},
    ]
    plain = [entry | {"data": a.tolist()} for entry, a in zip(entries, (x, text), strict=True)]
    binary = [e | {"parameters": {"binary_data_size": len(b)}} for e, b in zip(entries, raw, strict=True)]
    rest = {
        "id": "1",
        "outputs": [{"name": "x", "parameters": {"binary_data": True}}],
        "parameters": {"sequence_id": 4, "sequence_start": True},
    }
    scalars = ({"name": "any", "datatype": kind, "shape": [1], "data": [7]} for kind in ("UINT8", "BF16"))
    return [
        json.dumps({"inputs": plain, **rest}).encode(),
        json.dumps({"inputs": binary}).encode() + SEPARATOR + b"".join(raw),
        *(json.dumps({"inputs": [scalar]}).encode() for scalar in scalars),
    ]
