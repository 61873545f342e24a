"""How Tensorbus grows with a model's size and age: ``python -m benchmarks.scaling``.

Times are the process's CPU time, so they hold on a busy machine. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import gc
import multiprocessing
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import psutil
from onnx import helper, numpy_helper

import tensorbus
from tensorbus.testing import MockDevice

WIDTH = 8
GROWTH = 10
MOST_SLOWDOWN = 12
RUNS, SHAPES = 10_000, 1_000
MOST_GROWTH_MIB = 5
LARGE_LAYERS, LARGE_SIDE = 9, 8192

Graph = tuple[onnx.ModelProto, Callable[[np.ndarray], np.ndarray]]
"""A model from `x` to `y`, and the same function in NumPy."""


def _model(nodes: list[onnx.NodeProto], weights: list[onnx.TensorProto], width: int) -> onnx.ModelProto:
    nodes[-1].output[0] = "y"
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", width]) for name in "xy")
    graph = helper.make_graph(nodes, "scaling", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def chain(count: int) -> Graph:
    """Add and Neg by turns, each reading the one before. Every Add has a constant of its own."""
    terms = np.random.default_rng(0).integers(-9, 10, (count // 2, WIDTH)).astype(np.float32)
    nodes = []
    for index in range(len(terms)):
        nodes.append(helper.make_node("Add", [f"n{index - 1}" if index else "x", f"c{index}"], [f"a{index}"]))
        nodes.append(helper.make_node("Neg", [f"a{index}"], [f"n{index}"]))
    weights = [numpy_helper.from_array(term, f"c{index}") for index, term in enumerate(terms)]
    signs = (-1) ** np.arange(len(terms), 0, -1)
    return _model(nodes, weights, WIDTH), lambda x: x * signs[0] + signs @ terms


def wide(count: int) -> Graph:
    """Every node but the last reads the input, and the last joins them all."""
    terms = np.arange(count - 1, dtype=np.float32)
    nodes = [helper.make_node("Add", ["x", f"c{index}"], [f"a{index}"]) for index in range(len(terms))]
    nodes.append(helper.make_node("Concat", [node.output[0] for node in nodes], ["y"], axis=0))
    weights = [numpy_helper.from_array(np.asarray(term), f"c{index}") for index, term in enumerate(terms)]
    model = _model(nodes, weights, WIDTH)
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "m"
    return model, lambda x: (x + terms[:, None, None]).reshape(-1, WIDTH)


LAYOUTS = {
    "chain": (chain, ["cpu"]),
    "wide": (wide, ["cpu"]),
    "alternating": (chain, ["mock", "cpu"]),
}


def live_through(layout: str, count: int) -> tuple[float, float]:
    """Load, run, check, close and collect a model. Gives the seconds of the load and of all the rest."""
    build, devices = LAYOUTS[layout]
    proto, function = build(count)
    content, x = proto.SerializeToString(), np.arange(2 * WIDTH, dtype=np.float32).reshape(2, WIDTH)
    gc.collect()
    with tensorbus.Runtime() as runtime, warnings.catch_warnings():
        warnings.simplefilter("ignore", tensorbus.TensorbusWarning)  # of the many small subgraphs
        runtime.register(MockDevice(ops="Neg"))
        start = time.process_time()
        model = runtime.compile(content, devices)
        loaded = time.process_time()
        np.testing.assert_array_equal(model.run({"x": x})["y"], function(x))
        assert len(model.stages) == (count if len(devices) > 1 else 1)
    del model, runtime
    gc.collect()
    return loaded - start, time.process_time() - loaded


def _when_warm(layout: str, count: int) -> tuple[float, float]:
    live_through(layout, 200)
    return live_through(layout, count)


def loading(layout: str, nodes: int) -> bool:
    (small, rest_small), (large, rest_large) = (
        _in_a_new_process(_when_warm, layout, count) for count in (nodes, GROWTH * nodes)
    )
    print(
        f"{layout}: {nodes:,} nodes load in {small:.2f} s and {GROWTH * nodes:,} in {large:.2f} s, "
        f"{large / small:.1f} times as long; first run and close {rest_small:.2f} s and {rest_large:.2f} s"
    )
    return large <= MOST_SLOWDOWN * small and rest_large <= 2 * MOST_SLOWDOWN * rest_small


def many_shapes() -> onnx.ModelProto:
    """Native kernels, shape arithmetic, and a node that sizes its own output."""
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 18]>
        shapes (float[n, 8] x) => (float[n, 8] y, int64[2, m] found) {
            a = MatMul(x, w) b = Relu(a) s = Shape(x) c = Flatten<axis = 0>(b) d = Reshape(c, s)
            y = Softmax(d) e = NonZero(b) found = Neg(e)
        }"""
    )
    weights = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return model


def usage_by_round(devices: list[str], shapes: int, rounds: int, measure: Callable[[], float]) -> list[float]:
    """A measure of memory after each round of runs, each of which meets every shape once."""
    rng, readings = np.random.default_rng(0), []
    with tensorbus.Runtime() as runtime:
        runtime.register(mock := MockDevice(ops="Relu"))
        model = runtime.compile(many_shapes(), devices)
        for _ in range(rounds):
            for rows in rng.permutation(shapes) + 1:
                model.run({"x": rng.standard_normal((rows, WIDTH), np.float32)})
                mock.calls.clear()
            gc.collect()
            readings.append(measure())
    return readings


def _resident_mib() -> float:
    return float(psutil.Process().memory_info().rss / 2**20)


def memory(devices: list[str]) -> bool:
    sizes = _in_a_new_process(usage_by_round, devices, SHAPES, RUNS // SHAPES, _resident_mib)
    print(
        f"memory on {' and '.join(devices)}: resident MiB after each {SHAPES:,} runs:",
        *(f"{size:.1f}" for size in sizes),
    )
    return bool(max(sizes) - sizes[0] <= MOST_GROWTH_MIB)


def save_large(folder: Path, layers: int, side: int, start: int = 0) -> Graph:
    """MatMuls that each shuffle the columns, with their weights from offset `start` of a sparse file."""
    rng, nodes, weights, columns = np.random.default_rng(0), [], [], np.arange(side)
    data = np.memmap(folder / "weights.bin", np.float32, "w+", start, (layers, side, side))
    for index, matrix in enumerate(data):
        order = rng.permutation(side)
        matrix[order, np.arange(side)] = 1
        columns = columns[order]
        place = {"location": "weights.bin", "offset": start + index * matrix.nbytes, "length": matrix.nbytes}
        tensor = onnx.TensorProto(name=f"w{index}", dims=matrix.shape, data_type=onnx.TensorProto.FLOAT)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        weights.append(tensor)
        nodes.append(
            helper.make_node("MatMul", [f"t{index - 1}" if index else "x", tensor.name], [f"t{index}"])
        )
    data.flush()
    model = _model(nodes, weights, side)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return model, lambda x: x[:, columns]


def large() -> bool:
    x = np.random.default_rng(0).standard_normal((3, LARGE_SIDE), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        _, function = save_large(Path(folder), LARGE_LAYERS, LARGE_SIDE)
        start = time.process_time()
        with tensorbus.load(Path(folder, "model.onnx")) as model:
            right = np.array_equal(model.run({"x": x})["y"], function(x))
            seconds, resident = time.process_time() - start, _resident_mib()
    print(
        f"large: {LARGE_LAYERS * LARGE_SIDE**2 * 4 / 2**30:.2f} GiB of weights give a "
        f"{'right' if right else 'WRONG'} answer in {seconds:.1f} s, with {resident / 1024:.2f} GiB resident"
    )
    return right


def _in_a_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    checks: dict[str, Callable[[], bool]] = {
        **{name: lambda name=name: loading(name, arguments.nodes) for name in LAYOUTS},
        "memory": lambda: memory(["cpu"]) & memory(["mock", "cpu"]),
        "large": large,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"any of {', '.join(checks)}")
    parser.add_argument("--nodes", type=int, default=5_000, help="the size of the smaller graph")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.checks if name not in checks]:
        parser.error(f"no such check: {', '.join(unknown)}")
    missed = [name for name in arguments.checks or checks if not checks[name]()]
    if missed:
        print("missed:", ", ".join(missed))
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
