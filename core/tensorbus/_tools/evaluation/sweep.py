"""Run every row of a config over its data set."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from typing import Protocol

from tensorbus._config import Config, Settings
from tensorbus._data import DataSet, Item
from tensorbus._observers import safe_name
from tensorbus._schema import setting_error
from tensorbus._tools.evaluation.engines import Engine, LocalEngine
from tensorbus._tools.evaluation.evaluator import Job
from tensorbus._tools.evaluation.ray_engine import ray_engine
from tensorbus._tools.evaluation.records import Result
from tensorbus._tools.evaluation.store import ResultStore
from tensorbus._tools.evaluation.summary import Row, RowTally
from tensorbus._tools.evaluation.variants import fingerprint, variants
from tensorbus.errors import DeviceError, InputError, ModelError, PlacementError

_PROBLEMS_SHOWN = 20


class Progress(Protocol):
    def note(self, message: str) -> None:
        """Something that the user should know."""

    def counting(
        self, name: str, total: int, done: int
    ) -> contextlib.AbstractContextManager[Callable[[], None]]:
        """Surrounds a row's work, and gives a function to call for each sample."""


def sweep(settings: Settings, progress: Progress) -> list[Row]:
    """In a matrix, a row that its devices cannot run says why, and the others go on."""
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
                rows.append(_run_row(name, row_settings, data, engine, progress))
            except (PlacementError, DeviceError, ModelError) as error:
                if config.matrix is None:
                    raise
                rows.append(Row(name, failure=str(error)))
        return rows


def open_data(config: Config) -> DataSet | None:
    if config.dataset is None:
        return None
    try:
        return DataSet(config.dataset)
    except InputError as error:
        raise setting_error(["dataset"], str(error)) from error


def _run_row(name: str, settings: Settings, data: DataSet | None, engine: Engine, progress: Progress) -> Row:
    config = settings.config
    key = fingerprint(config, data)
    job = Job(key, settings, data.settings, data.format, data.classes) if data else Job(key, settings)
    items: Iterable[Item] = data or [Item("the inputs", "", {})]
    total = data.count if data else 1
    skips = bool(data and data.settings.on_error == "skip")
    folder = config.results and config.results / f"{safe_name(name)}-{key}"
    tally = RowTally(is_detector=config.score.threshold is not None)
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(ResultStore(folder, name)) if folder else None
        for record in store.recover() if store else ():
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
    row = tally.row(name)
    if not row.samples:
        raise setting_error(["dataset"], f"all {total:,} samples were skipped")
    return dataclasses.replace(row, results=str(folder) if folder else None)


def _report(record: Result, skips: bool, count: int, progress: Progress) -> None:
    problem = f"sample {record.name!r}: {(record.problem or '').rstrip('.')}.".replace("?.", "?")
    if not skips:
        raise InputError(f"{problem} To go on past bad samples, set `on_error: skip` under `dataset`.")
    if count <= _PROBLEMS_SHOWN:
        progress.note(f"skipped {problem}" + " Further ones are only counted." * (count == _PROBLEMS_SHOWN))
