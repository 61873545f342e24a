"""Benchmarks of a loaded model, inside this process."""

from __future__ import annotations

import gc
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from benchmarks.engines import ENGINES, OURS, OpenVino, Tensorbus
from benchmarks.harness import Expectation, Settings
from benchmarks.models import CASES, Tensors
from benchmarks.report import Row, Table

NEW_LENGTHS = (23, 57, 9, 100, 41, 128, 77)
BFLOAT16_CASES = ("resnet50", "minilm-128", "minilm-512", "ocr-det", "ocr-rec")


def speed(settings: Settings) -> Iterator[Table]:
    """the time of a run, for each thread count, and the gain from more threads"""
    cases = settings.cases(*CASES)
    tables = [Table(f"One run, {n} thread{'s' * (n > 1)}", "ms") for n in settings.threads]
    for threads, table in zip(settings.threads, tables, strict=True):
        for case in cases:
            with table.row(case.name) as row:
                trials = [
                    (inputs, Expectation.of(case, inputs)) for inputs in map(case.inputs, range(case.seeds))
                ]
                _race(row, case.path(), trials, threads, settings, case.refused_by)
        yield table
    for threads, table in zip(settings.threads[1:], tables[1:], strict=True):
        scaling = Table(f"Speed on {threads} threads over speed on {settings.threads[0]}", "x", compare=False)
        for few, many in zip(tables[0].rows, table.rows, strict=True):
            if not (few.failure or many.failure):
                scaling.rows.append(Row(few.label, {e: few.values[e] / many.values[e] for e in few.values}))
        yield scaling


def bfloat16(settings: Settings) -> Iterator[Table]:
    """`precision: bfloat16` beside OpenVINO's default precision, with at most twice its error"""
    table = Table("One run with `precision: bfloat16`, 1 thread", "ms")
    for case in settings.cases(*BFLOAT16_CASES):
        with table.row(case.name) as row:
            gc.collect()
            inputs, peer = case.inputs(), OpenVino(case.path(), 1, in_float32=False)
            ours, exact = Tensorbus(case.path(), 1, "bfloat16"), Expectation.of(case, inputs)
            row.errors["openvino"] = theirs = exact.error(peer.answer(inputs))
            row.label += f" (OpenVINO in {peer.precision}, error {theirs:.1e})"
            row.check(
                OURS, ours.answer(inputs), Expectation(exact.answer, max(2 * theirs, exact.allowed_error))
            )
            calls = {OURS: partial(ours.run, inputs), "openvino": partial(peer.run, inputs)}
            row.values = settings.interleave(calls, 1)
    yield table


def call(settings: Settings) -> Iterator[Table]:
    """one call of a one-node model"""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> relu (float[1, 8] x) => (float[1, 8] y) { y = Relu(x) }'
    )
    x = np.arange(-4, 4, dtype=np.float32).reshape(1, 8)
    table = Table("One call of a one-node model", "µs")
    with tempfile.TemporaryDirectory() as folder, table.row("Relu") as row:
        path = Path(folder, "relu.onnx")
        onnx.save(model, path)
        _race(row, path, [({"x": x}, Expectation({"y": np.maximum(x, 0)}, 0.0))], 1, settings)
    yield table


def new_length(settings: Settings) -> Iterator[Table]:
    """what minilm's first run at a new sequence length costs beyond its second"""
    case = CASES["minilm-16"]
    table = Table("minilm at a new length: first run less second", "ms", compare=False)
    with table.row("load") as setup:
        engines = {name: engine(case.path(), 1) for name, engine in ENGINES.items()}
        for engine in engines.values():
            engine.run(case.inputs())
    if not setup.failure:
        table.rows.clear()
        for length in NEW_LENGTHS:
            with table.row(f"length {length}") as row:
                inputs = case.inputs(length=length)
                expected = Expectation.of(case, inputs)
                for name, engine in engines.items():
                    run = partial(engine.run, inputs)
                    engine.run(case.inputs())  # so that both runs find the weights in the caches
                    first, second = settings.timed(run), settings.timed(run)
                    row.values[name] = first - second
                    row.check(name, engine.answer(inputs), expected)
        if not any(row.failure for row in table.rows):
            medians = {name: statistics.median(row.values[name] for row in table.rows) for name in ENGINES}
            table.rows.append(Row("median", medians))
    yield table


def as_ir(settings: Settings) -> Iterator[Table]:
    """the speed of a model as OpenVINO IR with fp16 weights, over its own as ONNX"""
    import openvino

    table = Table("Speed as OpenVINO IR over speed as ONNX, 1 thread", "x", compare=False)
    for case in settings.cases(*(name for name, case in CASES.items() if case.float_case is None)):
        with tempfile.TemporaryDirectory() as folder, table.row(case.name) as row:
            path, inputs = Path(folder, "model.xml"), case.inputs()
            openvino.save_model(openvino.convert_model(case.path()), path)
            twins = {"onnx": ENGINES[OURS](case.path(), 1), "ir": ENGINES[OURS](path, 1)}
            expected = ENGINES["openvino"](path, 1).answer(inputs)
            answer = dict(zip(expected, twins["ir"].answer(inputs).values(), strict=True))
            row.check(OURS, answer, Expectation(expected, case.allowed_error))
            twins["onnx"].run(inputs)
            seconds = settings.interleave({name: partial(e.run, inputs) for name, e in twins.items()}, 1)
            row.values[OURS] = seconds["onnx"] / seconds["ir"]
    yield table


def _race(
    row: Row,
    path: Path,
    trials: Sequence[tuple[Tensors, Expectation]],
    threads: int,
    settings: Settings,
    absent: str | None = None,
) -> None:
    """Time the engines on the first trial's inputs, and check them on all."""
    gc.collect()  # the last row's engines, and their threads
    engines = {name: engine(path, threads) for name, engine in ENGINES.items() if name != absent}
    for name, engine in engines.items():
        row.check_median(name, [(engine.answer(inputs), expected) for inputs, expected in trials])
    timed = trials[0][0]
    row.values = settings.interleave({name: partial(e.run, timed) for name, e in engines.items()}, threads)
    # A fault may show only once buffers are reused.
    row.check_median(OURS, [(engines[OURS].answer(inputs), expected) for inputs, expected in trials])
