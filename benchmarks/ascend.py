"""The targets of `ascend_sim`: ``python -m benchmarks.ascend [models | costs | fit]``.

`models` runs real models on the simulator and on `cpu`, for their error and the process's CPU time.
`costs` sets the cost model's estimates beside published throughputs, and `fit` fits its constants.
The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import sys
import time
import warnings
from collections.abc import Iterator

import tensorbus
from benchmarks.ascend_costs import costs, fit
from benchmarks.models import CASES, Tensors, answer_error
from tensorbus.plugin import Task, hookimpl
from tensorbus_ascend_sim._davinci.products import product_of
from tensorbus_ascend_sim._executor.known_subgraph import KnownNodeTask

MOST_ERROR, MOST_SLOWDOWN, LEAST_IN_CUBE = 1e-2, 3, 0.95


class Multiplications:
    """A plugin that counts the multiplications of the latest plan, by unit.

    Outside products it counts generously: ten for each element that a node gives.
    """

    def __init__(self) -> None:
        self.by_unit: dict[str, int] = {}

    @hookimpl
    def tensorbus_wrap_task(self, task: Task) -> None:
        if isinstance(task, KnownNodeTask):
            bind = task.bind
            task.bind = lambda binding: (self._count(task, binding), bind(binding))[1]

    def _count(self, task: KnownNodeTask, binding: tensorbus.plugin.Binding) -> None:
        self.by_unit = dict.fromkeys(("cube", "vector", "aicpu"), 0)
        for each in task.davinci_model.task_list.tasks:
            for node in (op.node for op in each.ops if not op.converts):
                product = product_of(node, binding)
                count = product.multiplications if product else 10 * binding.info(node.outputs[0]).size
                self.by_unit[each.unit] += count


def _requests() -> Iterator[tuple[str, str, Tensors]]:
    yield "resnet50", "resnet50", CASES["resnet50"].inputs()
    for length in (4, 16, 128, 512):
        yield f"minilm, length {length}", "minilm-128", CASES["minilm-128"].inputs(length=length)
    padded = CASES["minilm-128"].inputs(batch=2)
    padded["attention_mask"][1, 40:] = padded["input_ids"][1, 40:] = 0
    yield "minilm, 2 x 128, padded", "minilm-128", padded


def _cpu_seconds(model: tensorbus.Model, inputs: Tensors) -> float:
    start = time.process_time()
    model.run(inputs)
    return time.process_time() - start


def models(rounds: int = 10) -> bool:
    print("| Model | Error | `cpu` ms | `ascend_sim` ms | Ratio | In cube tasks |\n| --- |" + " --: |" * 5)
    met, counted, loaded = True, Multiplications(), {}
    with tensorbus.Runtime() as runtime, warnings.catch_warnings(action="ignore"):
        runtime.register(counted)
        for label, case, inputs in _requests():
            if case not in loaded:
                options = {"cpu": {"threads": 1}}
                loaded[case] = [
                    runtime.compile(CASES[case].path(), each, options) for each in ("cpu", "ascend_sim")
                ]
            cpu, ascend = loaded[case]
            error = answer_error(ascend.run(inputs), cpu.run(inputs))
            times = [(_cpu_seconds(cpu, inputs), _cpu_seconds(ascend, inputs)) for _ in range(rounds)]
            native, simulated = map(min, zip(*times, strict=True))
            share = counted.by_unit["cube"] / sum(counted.by_unit.values())
            met &= error <= MOST_ERROR and simulated <= MOST_SLOWDOWN * native and share >= LEAST_IN_CUBE
            print(
                f"| {label} | {error:.1e} | {native * 1e3:.1f} | {simulated * 1e3:.1f} "
                f"| {simulated / native:.2f} | {share:.1%} |"
            )
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suite", nargs="?", choices=["models", "costs", "fit"], help="the first two by default"
    )
    chosen = parser.parse_args().suite
    if chosen == "fit":
        print(fit())
        return 0
    results = [suite() for suite in (models, costs) if chosen in (None, suite.__name__)]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
