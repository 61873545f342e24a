"""What it costs to run a device in a process of its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx

import tensorbus
from benchmarks.harness import Settings
from benchmarks.report import Table

ELEMENTS = {"32 bytes": 8, "4 MB": 1_000_000}


def overhead(settings: Settings) -> Iterator[Table]:
    """what a process of its own adds to a request, small and large"""
    source = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> relu (float[N] x) => (float[N] y) { y = Relu(x) }'
    )
    settings = dataclasses.replace(
        settings, clock="wall"
    )  # this process's CPU time would leave out the other's
    load = partial(tensorbus.load, source, options={"cpu": {"threads": 1}})
    table = Table("One Relu on cpu, by the size of its input", "µs", compare=False)
    with load() as here, load(isolate=["cpu"]) as apart:
        for label, count in ELEMENTS.items():
            with table.row(label) as row:
                x = np.arange(count, dtype=np.float32) - 4
                calls = {"in process": partial(here.run, {"x": x}), "isolated": partial(apart.run, {"x": x})}
                for call in calls.values():
                    np.testing.assert_array_equal(call()["y"], np.maximum(x, 0))
                row.values.update(settings.interleave(calls, 1))
                row.values["added"] = row.values["isolated"] - row.values["in process"]
    yield table
