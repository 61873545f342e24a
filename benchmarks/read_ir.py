"""The time and resident memory that reading a 1 GiB OpenVINO IR takes: ``python -m benchmarks.read_ir``.

The model is a stack of fully connected layers with fp16-compressed weights, as `save_model` writes them.
The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil

import tensorbus

MIB = 1 << 20
MOST_MEMORY, MOST_SECONDS = 30 * MIB, 0.2


def write_model(path: Path, layers: int, width: int) -> None:
    import openvino as ov

    op, rng = ov.opset13, np.random.default_rng(0)

    def widened(*shape: int) -> ov.Node:
        return op.convert(op.constant(rng.random(shape, np.float32).astype(np.float16)), "f32")

    x = y = op.parameter([-1, width], np.float32)
    for index in range(layers):
        y = op.relu(op.add(op.matmul(y, widened(width, width), False, True), widened(1, width)))
        y = op.mvn(y, np.array([-1] if index % 2 else [1]), True, 1e-5, "inside_sqrt")
    ov.save_model(ov.Model([y], [x]), path, compress_to_fp16=False)


def measure(tiny: Path, large: Path) -> tuple[float, int]:
    runtime, process = tensorbus.Runtime(), psutil.Process()
    runtime.read_model(tiny)  # so that imports don't count
    before, start = process.memory_info().rss, time.perf_counter()
    graph = runtime.read_model(large)
    seconds, growth = time.perf_counter() - start, process.memory_info().rss - before
    del graph
    return seconds, growth


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=128, help="of 8 MiB each (default: 128)")
    layers = parser.parse_args().layers
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh,
    ):
        tiny, large = Path(folder, "tiny.xml"), Path(folder, "large.xml")
        fresh.submit(write_model, tiny, 1, 8).result()
        fresh.submit(write_model, large, layers, 2048).result()
        size = large.with_suffix(".bin").stat().st_size
        runs = [fresh.submit(measure, tiny, large).result() for _ in range(5)]
    seconds, growth = statistics.median(run[0] for run in runs), max(run[1] for run in runs)
    print(f"weights  {size / MIB:7.0f} MiB")
    print(f"time     {seconds:7.3f} s    target: under {MOST_SECONDS}; median of {len(runs)} fresh processes")
    print(f"memory   {growth / MIB:7.1f} MiB  target: under {MOST_MEMORY // MIB}; the most of those")
    return int(seconds >= MOST_SECONDS or growth >= MOST_MEMORY)


if __name__ == "__main__":
    sys.exit(main())
