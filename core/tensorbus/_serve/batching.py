"""Join requests of the same shape along their first axis."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorbus._config import ServeSettings
from tensorbus._graph import Array
from tensorbus._model import Model
from tensorbus._schema import setting_error
from tensorbus._tensors import not_by_sample
from tensorbus.errors import ExecutionError, InputError

Tensors = dict[str, Array]


@dataclass
class _Waiting:
    inputs: Tensors
    rows: int
    deadline: float
    answer: asyncio.Future[Tensors]


def check_batchable(model: Model) -> None:
    """Raise `ConfigError` unless the model's requests can be joined along their first axis."""
    if model.state:
        raise setting_error(("serve", "max_batch"), "a stateful model's requests cannot be joined")
    for spec in (*model.inputs, *model.outputs):
        if spec.kind != "tensor" or (
            spec.shape is not None and not (spec.shape and not isinstance(spec.shape[0], int))
        ):
            raise setting_error(
                ("serve", "max_batch"), f"{spec.name!r} is {spec}, which has no dynamic first axis"
            )
    for spec in not_by_sample(model.inputs, model.outputs):
        raise setting_error(("serve", "max_batch"), f"{spec.name!r} is {spec}, whose first axis is no batch")


class Batcher:
    """Joins requests into batches.

    A batch is run when a worker is free, and it is full or its oldest request has waited long enough.
    """

    def __init__(self, run: Callable[[Tensors], Awaitable[Tensors]], settings: ServeSettings) -> None:
        self._run = run
        self._settings = settings
        self._groups: dict[Hashable, list[_Waiting]] = {}
        self._arrived = asyncio.Event()
        self._workers = 0
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, inputs: Tensors) -> Tensors:
        rows = {array.shape[0] if array.ndim else 0 for array in inputs.values()}
        if len(rows) != 1 or not 0 < min(rows) < self._settings.max_batch:
            return await self._run(inputs)
        loop = asyncio.get_running_loop()
        waiting = _Waiting(
            inputs, min(rows), loop.time() + self._settings.max_delay_ms / 1e3, loop.create_future()
        )
        key = tuple(sorted((name, array.shape[1:]) for name, array in inputs.items()))
        self._groups.setdefault(key, []).append(waiting)
        self._arrived.set()
        if self._workers < self._settings.workers:
            self._workers += 1
            self._tasks.add(task := loop.create_task(self._work()))
            task.add_done_callback(self._tasks.discard)
        return await waiting.answer

    async def _work(self) -> None:
        try:
            while self._groups:
                key = min(self._groups, key=self._leaves_at)
                group = self._groups[key]
                totals = list(itertools.accumulate(each.rows for each in group))
                if asyncio.get_running_loop().time() < self._leaves_at(key):
                    self._arrived.clear()
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout_at(group[0].deadline):
                            await self._arrived.wait()
                    continue
                count = sum(total <= self._settings.max_batch for total in totals)
                batch, group[:] = group[:count], group[count:]
                if not group:
                    del self._groups[key]
                await self._answer(batch)
        finally:
            self._workers -= 1

    def _leaves_at(self, key: Hashable) -> float:
        """When a group is due to run. A full one has been due since its oldest request came."""
        group = self._groups[key]
        is_full = sum(each.rows for each in group) >= self._settings.max_batch
        return group[0].deadline - is_full * self._settings.max_delay_ms / 1e3

    async def _answer(self, batch: list[_Waiting]) -> None:
        answers: list[Any]
        try:
            answers = await self._together(batch)
        except Exception as error:
            if len(batch) > 1 and isinstance(error, InputError | ExecutionError):
                for each in batch:  # one bad request must not fail the others
                    await self._answer([each])
                return
            answers = [error] * len(batch)
        for each, answer in zip(batch, answers, strict=True):
            if each.answer.done():
                continue
            if isinstance(answer, Exception):
                each.answer.set_exception(answer)
            else:
                each.answer.set_result(answer)

    async def _together(self, batch: list[_Waiting]) -> list[Tensors]:
        if len(batch) == 1:
            return [await self._run(batch[0].inputs)]
        outputs = await self._run(
            {name: np.concatenate([each.inputs[name] for each in batch]) for name in batch[0].inputs}
        )
        ends = list(itertools.accumulate(each.rows for each in batch))
        if any(array.shape[:1] != (ends[-1],) for array in outputs.values()):
            raise ExecutionError("an output's first axis is not the batch")
        return [
            {name: a[end - each.rows : end] for name, a in outputs.items()}
            for each, end in zip(batch, ends, strict=True)
        ]
