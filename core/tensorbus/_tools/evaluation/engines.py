"""Cuts a data set into shards, and defines the engines that run them: this process, or Ray."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Protocol

from tensorbus._data import Item
from tensorbus._tools.evaluation.evaluator import Evaluator, Job
from tensorbus._tools.evaluation.records import Cost, Result

_ITEMS_IN_SHARD = {"wav": 4, "ark": 16, "images": 32, "samples": 32}
_ROWS_IN_SHARD = 256


class Engine(Protocol):
    def run(self, job: Job, items: Iterable[Item], done: int) -> Iterator[Result | Cost]:
        """The results of the shards that hold any item from number `done` on, in order."""


def shards(job: Job, items: Iterable[Item], done: int, stateful: bool) -> Iterator[Iterator[Item]]:
    """Cut the items the same way every time, so that a resumed run makes the same batches.

    A stateful model must see a whole stream, so there a stream is a shard.
    """
    batch = job.data.batch if job.data else 1
    size = _ITEMS_IN_SHARD.get(job.format, _ROWS_IN_SHARD)
    if job.format not in ("wav", "ark"):
        size = -(-size // batch) * batch
    for _, shard in itertools.groupby(items, lambda item: item.stream if stateful else item.index // size):
        head = next(shard)
        if head.index + (head.stream_length if stateful else size) > done:
            yield itertools.chain([head], shard)  # noqa: B031


class LocalEngine:
    """Runs the shards one after another, in this process."""

    def run(self, job: Job, items: Iterable[Item], done: int) -> Iterator[Result | Cost]:
        with contextlib.closing(Evaluator(job)) as evaluator:
            for shard in shards(job, items, done, evaluator.is_stateful):
                yield from evaluator.shard(shard)
