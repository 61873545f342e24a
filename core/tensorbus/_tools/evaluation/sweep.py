"""Run every row of a config over its data set."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import PurePath
from typing import Protocol

from tensorbus._config import Config, Settings
from tensorbus._data import DataSet, Item
from tensorbus._observers import safe_name
from tensorbus._registry import HOST
from tensorbus._schema import setting_error
from tensorbus._tools.evaluation.differences import Difference
from tensorbus._tools.evaluation.engines import Engine, LocalEngine
from tensorbus._tools.evaluation.evaluator import Job
from tensorbus._tools.evaluation.fingerprint import fingerprint
from tensorbus._tools.evaluation.ray_engine import ray_engine
from tensorbus._tools.evaluation.records import Cost, Result
from tensorbus._tools.evaluation.store import ResultStore
from tensorbus._tools.evaluation.summary import Row, RowTally
from tensorbus._tools.evaluation.variants import variants
from tensorbus.errors import DeviceError, InputError, ModelError, PlacementError

_PROBLEMS_SHOWN = 20
_UNUSED_LABELS = (
    "the labels were not used, since this output predicts none. "
    "Set `task` to classes, tokens or ctc, or give a `metric`"
)


class Progress(Protocol):
    """Receives a sweep's notes and counts, to show them to the user."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    def counting(
        self, name: str, total: int, done: int
    ) -> contextlib.AbstractContextManager[Callable[[], None]]:
        """Surrounds a row's work, and gives a function to call for each sample."""


def sweep(settings: Settings, progress: Progress, only_compares: bool = False) -> list[Row]:
    """Run each row over the data set. In a matrix, a row that cannot be run says why, and the rest go on."""
    config = settings.config
    with settings.located(), contextlib.ExitStack() as stack:
        data = open_data(config)
        chosen = variants(settings)
        engine: Engine = (
            stack.enter_context(ray_engine(config.ray)) if config.engine == "ray" else LocalEngine()
        )
        rows = []
        for name, row_settings in chosen:
            try:
                rows.append(_run_row(name, _job(row_settings, data, only_compares), data, engine, progress))
            except (PlacementError, DeviceError, ModelError) as error:
                if config.matrix is None:
                    raise
                rows.append(Row(name, failure=str(error)))
        return rows


def compare_samples(
    settings: Settings, data: DataSet | None, progress: Progress, indices: Collection[int] | None = None
) -> Row:
    """Compare one placement with the baseline, over the samples with these indices or else over all."""
    with settings.located():
        return _run_row("trial", _job(settings, data, True), data, LocalEngine(), progress, indices)


def score_samples(
    name: str, settings: Settings, data: DataSet | None, progress: Progress, indices: Collection[int] | None
) -> Row:
    """Like `compare_samples`, with the labels and the metric too."""
    with settings.located():
        return _run_row(name, _job(settings, data, False), data, LocalEngine(), progress, indices)


def open_data(config: Config) -> DataSet | None:
    if config.dataset is None:
        return None
    try:
        return DataSet(config.dataset, config.has_text_labels)
    except InputError as error:
        raise setting_error(["dataset"], str(error)) from error


def _job(settings: Settings, data: DataSet | None, only_compares: bool) -> Job:
    if only_compares:  # its runs are no part of the user's results, dumps and traces
        settings = settings.replaced(results=None, dump=None, profile=None)
    job = Job(fingerprint(settings.config, data), settings, only_compares=only_compares)
    if only_compares:
        job = dataclasses.replace(job, key=f"compare-{job.key}")
    return (
        dataclasses.replace(job, data=data.settings, format=data.format, classes=data.classes)
        if data
        else job
    )


def _run_row(
    name: str,
    job: Job,
    data: DataSet | None,
    engine: Engine,
    progress: Progress,
    indices: Collection[int] | None = None,
) -> Row:
    config = job.settings.config
    items: Iterable[Item] = data or [Item("the inputs", "", {})]
    total = data.count if data else 1
    if indices is not None:
        items = (item for item in items if item.index in indices)
        total = len(indices)
    skips = bool(data and data.settings.on_error == "skip")
    folder = config.results and config.results / f"{safe_name(name)}-{job.key}"
    tally = RowTally()
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(ResultStore(folder, name)) if folder else None
        for record in _upgraded(store.recover(), job, items) if store else ():
            if isinstance(record, Result) and record.problem is not None and not skips:
                _report(record, skips, 1, progress)
            tally.add(record)
        done, problems = tally.items, 0
        if done:
            progress.note(f"{name}: {done:,} of {total:,} results are already in {folder}")
        advance = stack.enter_context(progress.counting(name, total, done))
        # The last shard is always run, if its cost was lost to a kill.
        start = done if tally.is_costed else min(done, total - 1)
        for record in engine.run(job, items, start) if start < total else ():
            if isinstance(record, Result):
                if record.index < done:
                    continue
                if record.problem is not None:
                    problems += 1
                    _report(record, skips, problems, progress)
                advance()
            if store:
                store.add(record)
            tally.add(record)
    row = tally.row(name, config.bounds("accuracy", "agreement"))
    if not row.samples:
        raise setting_error(["dataset"], f"all {total:,} samples were skipped")
    row.warnings[:0] = data.notes if data else ()
    is_scored = "accuracy" in row.figures or config.metric or job.only_compares
    if data and data.settings.labels and not is_scored:
        row.warnings.append(_UNUSED_LABELS)
    row.results = str(folder) if folder else None
    row.model = str(config.model)
    row.has_other_baseline = config.has_other_baseline
    row.baseline = _baseline_name(job, row)
    return row


def _upgraded(records: Iterable[Result | Cost], job: Job, items: Iterable[Item]) -> Iterator[Result | Cost]:
    """Fill in what stored results of version 1 lack: the task, the chips and the outputs' names.

    One sample is run again to find them.
    """
    fresh: Result | None = None
    chips = ""
    for record in records:
        if isinstance(record, Result) and record.problem is None and not record.errors:
            if fresh is None:
                item = next(item for item in items if item.index == record.index)
                made = list(LocalEngine().run(job, [item], 0))
                (fresh,) = (each for each in made if isinstance(each, Result))
                chips = next((each.chips for each in made if isinstance(each, Cost)), "")
            whole = functools.reduce(
                Difference.plus, map(Difference._make, fresh.errors.values()), Difference()
            )
            whole = whole._replace(squared_error=record.squared_error, squared_size=record.squared_size)
            whole = whole._replace(lost=int(math.isinf(record.squared_error)))
            record.errors = {" and ".join(fresh.errors): list(whole)}
            if not fresh.measures:  # version 1 knew only classes and acceptance
                record.task, record.judged = fresh.task, fresh.judged
        elif isinstance(record, Cost):
            record.chips = record.chips or chips
        yield record


def _baseline_name(job: Job, row: Row) -> str | None:
    config = job.settings.config
    if config.has_other_baseline or row.chips != HOST or config.options or config.faults:
        return f"{PurePath(config.baseline or config.model).name} on {HOST}"
    return "the NumPy kernels" if job.only_compares else None


def _report(record: Result, skips: bool, count: int, progress: Progress) -> None:
    problem = f"sample {record.name!r}: {(record.problem or '').rstrip('.')}.".replace("?.", "?")
    if not skips:
        raise InputError(f"{problem} To go on past bad samples, set `on_error: skip` under `dataset`.")
    if count <= _PROBLEMS_SHOWN:
        progress.note(f"skipped {problem}" + " Further ones are only counted." * (count == _PROBLEMS_SHOWN))
