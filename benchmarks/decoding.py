"""Benchmarks of a language model that writes text with its cache held as state."""

from __future__ import annotations

import gc
import multiprocessing
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import tensorbus
from benchmarks.engines import OURS, OnnxRuntime
from benchmarks.harness import Expectation, Settings
from benchmarks.models import Case, Tensors
from benchmarks.report import Table

CACHE = {"past_key_values.*": "present.*"}
PROMPT, TOKENS = 16, 47


def _language_models(settings: Settings, *default: str) -> list[Case]:
    return [case for case in settings.cases(*default) if case.name.startswith("smol")]


def bandwidth(settings: Settings) -> Iterator[Table]:
    """decoding with the cache as state: the weights over a token's time, as a share of the read bandwidth"""
    table = Table(
        "Decoding with the cache as state: share of the read bandwidth, 1 thread", "%", compare=False
    )
    for case in _language_models(settings, "smol", "smol-int4"):
        with table.row(case.name) as row:
            model = tensorbus.load(case.path(), options={"cpu": {"threads": 1}}, state=CACHE)
            prompt = case.inputs(length=PROMPT, past=0)
            exact = Expectation.of(case, prompt)
            first = model.run({spec.name: prompt[spec.name] for spec in model.inputs})
            cache = {name.replace("past_key_values", "present"): model.state[name] for name in model.state}
            row.check(OURS, first | cache, exact)
            # As many bytes as the weights, so that both are found in the same level of the caches.
            weights = np.ones(case.path().with_suffix(".onnx.data").stat().st_size // 8, np.int64)
            seconds = settings.take_turns(
                {
                    "token": partial(_token_time, model, prompt["input_ids"], settings),
                    "read": partial(_read_time, weights, settings),
                }
            )
            row.values[OURS] = seconds["read"] / seconds["token"]
            row.label += (
                f": {seconds['token'] * 1e3:.1f} ms; {weights.nbytes / seconds['read'] / 1e9:.1f} GB/s"
            )
    if table.rows:
        yield table


def _read_time(array: np.typing.NDArray[np.int64], settings: Settings) -> float:
    return min(settings.timed(array.max) for _ in range(5))


def _token_time(model: tensorbus.Model, prompt: np.typing.NDArray[np.int64], settings: Settings) -> float:
    model.state.reset()
    model.run(_step(prompt, PROMPT))
    steps = (_step(prompt[:, :1], PROMPT + count + 1) for count in range(TOKENS))
    return statistics.mean(settings.timed(partial(model.run, inputs)) for inputs in steps)


def _step(tokens: np.typing.NDArray[np.int64], total: int) -> Tensors:
    return {"input_ids": tokens, "attention_mask": np.ones((1, total), np.int64)}


def resident_weights(settings: Settings) -> Iterator[Table]:
    """the resident memory that a 4-bit model adds, over the size of its files"""
    table = Table("Resident memory of a loaded model, over its files", "x", compare=False)
    for case in _language_models(settings, "smol-int4"):
        with table.row(case.name) as row:
            # In a new process, since memory that earlier work has freed would be used again unseen.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                first, second = pool.submit(_resident_with_copies, case.path(), case.inputs(past=0)).result()
            size = sum(file.stat().st_size for file in case.path().parent.glob(f"{case.file}*"))
            row.values[OURS] = (second - first) / size
            row.label += f": {first / 1e6:.0f} MB with one copy, {second / 1e6:.0f} MB with two"
    if table.rows:
        yield table


def _resident_with_copies(path: Path, inputs: Tensors) -> list[int]:
    """The resident bytes with one copy of a model, which pays for imports and code, and with two."""
    models, resident = [], []
    for _ in range(2):
        models.append(tensorbus.load(path, options={"cpu": {"threads": 1}}))
        models[-1].run(inputs)
        gc.collect()
        resident.append(psutil.Process().memory_info().rss)
    return resident


def same_text(settings: Settings) -> Iterator[Table]:
    """how many of 30 greedy tokens are ONNX Runtime's"""
    table = Table("Greedy tokens that are ONNX Runtime's, of 30", "x", compare=False)
    for case in _language_models(settings, "smol"):
        with table.row(case.name) as row:
            model = tensorbus.load(case.path(), options={"cpu": {"threads": 1}}, state=CACHE)
            ours, theirs = (_greedy(run, case) for run in (model.run, _with_cache_fed_back(case)))
            row.values[OURS] = np.equal(ours, theirs).sum().item()
            row.check(OURS, {"tokens": np.array(ours)}, Expectation({"tokens": np.array(theirs)}, 0.0))
    if table.rows:
        yield table


def _with_cache_fed_back(case: Case) -> Callable[[Tensors], Tensors]:
    engine, feed = OnnxRuntime(case.path(), 1), case.inputs(past=0)

    def run(inputs: Tensors) -> Tensors:
        answer = engine.answer(feed | inputs)
        feed.update({n.replace("present", "past_key_values"): x for n, x in answer.items() if n != "logits"})
        return answer

    return run


def _greedy(run: Callable[[Tensors], Tensors], case: Case) -> list[int]:
    tokens, written = case.inputs(length=PROMPT)["input_ids"], list[int]()
    while len(written) < 30:
        tokens = run(_step(tokens, PROMPT + len(written)))["logits"][:, -1:].argmax(-1)
        written.append(tokens.item())
    return written
