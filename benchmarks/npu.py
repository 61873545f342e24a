"""Holds `npu_sim` against other models of chips, and times it: `python -m benchmarks.npu [PART...]`."""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx

import tensorbus
from benchmarks.harness import Settings
from benchmarks.models import CASES, Case, Tensors, answer_error
from benchmarks.npu_scale_sim import RESULTS

AMPLE_MEMORY = {"sram_kib": 1 << 20, "dram_gb_per_s": 1e9}
NVDLA_FRAMES_PER_SECOND = {2048: 269, 1024: 153, 512: 93, 256: 46, 128: 20, 64: 7.3, 32: 3.6}
"""For int8 ResNet-50, by the number of multipliers, from NVIDIA's NVDLA primer. It names no clock."""
FORMATS = (("float32", "float32"), ("int8", "int8"), ("int4", "int8"), ("mxfp4", "mxfp8"))


def layer_model(op: str, sizes: list[int]) -> onnx.ModelProto:
    if op == "Conv":
        height, width, kernel, channels, filters, stride = sizes
        x, w = [1, channels, height, width], (filters, channels, kernel, kernel)
        op = f"Conv <strides = [{stride}, {stride}]>"
    else:
        x, w = sizes[:2], tuple(sizes[1:])
    header = '<ir_version: 10, opset_import: ["": 18]>'
    model = onnx.parser.parse_model(f"{header} layer (float{x} x) => (y) {{ y = {op} (x, w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(w, np.float32), "w"))
    return model


def scale_sim_errors(dataflow: str) -> Iterator[float]:
    """For each recorded layer, how far the cycles are from SCALE-Sim's, as a part of those."""
    for row in json.loads(RESULTS.read_text()):
        chip = {"array": row["array"], "dataflow": dataflow, "activations": "float32", **AMPLE_MEMORY}
        options = {"npu_sim": chip, "cpu": {"jit": False}}
        with tensorbus.load(layer_model(row["op"], row["sizes"]), ["npu_sim"], options) as model:
            (step,) = model.steps
            yield step.estimate.cycles / row["cycles"][dataflow] - 1


def calibration(case: Case, samples: int = 4) -> Tensors:
    inputs = [case.inputs(seed) for seed in range(1, samples + 1)]
    return {name: np.concatenate([each[name] for each in inputs]) for name in inputs[0]}


def simulated(case: Case, samples: int = 4, **chip: Any) -> tensorbus.Model:
    options = {"npu_sim": {"calibration": calibration(case, samples), **chip}, "cpu": {"threads": 1}}
    return tensorbus.load(case.path(), ["npu_sim"], options)


def nvdla_frames_per_second(multipliers: int) -> float:
    with simulated(CASES["resnet50"], 1, chip=f"nvdla_{multipliers}") as model:
        model.run(CASES["resnet50"].inputs())
        return 1 / sum(step.estimate.seconds for step in model.steps)


def scale_sim() -> None:
    for dataflow in ("weight_stationary", "output_stationary", "input_stationary"):
        errors = [abs(error) for error in scale_sim_errors(dataflow)]
        print(f"{dataflow}: {len(errors)} layers, at worst {max(errors):.2%} from SCALE-Sim")


def nvdla() -> None:
    errors = []
    for multipliers, published in NVDLA_FRAMES_PER_SECOND.items():
        estimated = nvdla_frames_per_second(multipliers)
        errors.append(estimated / published - 1)
        print(f"nvdla_{multipliers}: {estimated:.3g} frames/s, published {published} ({errors[-1]:+.0%})")
    print(f"mean distance {statistics.mean(map(abs, errors)):.0%}")


def speed() -> None:
    settings = Settings((), (1,), 2, "cpu")
    for case in (CASES["resnet50"], CASES["minilm-128"], CASES["minilm-16"]):
        inputs = case.inputs()
        with tensorbus.load(case.path(), ["cpu"], {"cpu": {"threads": 1}}) as cpu:
            for weights, activations in FORMATS:
                with simulated(case, weights=weights, activations=activations) as npu:
                    error = answer_error(npu.run(inputs), cpu.run(inputs))
                    calls = {"cpu": partial(cpu.run, inputs), "npu": partial(npu.run, inputs)}
                    seconds = settings.interleave(calls, 1)
                ratio = seconds["npu"] / seconds["cpu"]
                print(
                    f"{case.name} {weights} x {activations}: {ratio:.2f} times cpu's time, error {error:.2g}"
                )


if __name__ == "__main__":
    parts = {"scale-sim": scale_sim, "nvdla": nvdla, "speed": speed}
    for name in sys.argv[1:] or parts:
        parts[name]()
