"""Run samples through a model in batches, and take the outputs apart again."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorbus._data import Sample, as_batch_of_one, dims_of
from tensorbus._graph import Array
from tensorbus._model import Model
from tensorbus._tensors import not_by_sample
from tensorbus._tensors.files import storable_arrays
from tensorbus._tools.evaluation.scoring import Outputs
from tensorbus.errors import ExecutionError, InputError

BadSample = InputError | ExecutionError
Runner = Callable[[dict[str, Array], int], Mapping[str, Any]]
"""Runs the inputs of so many samples."""


class SampleBatcher:
    """Runs samples through a model in batches, and gives each sample its own outputs.

    `fixed` inputs are the same for every sample, and are repeated where they share the batch's axis.

    Attributes:
        size: how many samples it runs at once.
    """

    def __init__(self, model: Model, fixed: Mapping[str, Array], size: int, run: Runner) -> None:
        self._specs = {spec.name: spec for spec in model.inputs if spec.name not in fixed}
        self._fixed = fixed
        self._run = run
        leading = {(dims_of(spec.shape) or [1])[0] for spec in self._specs.values() if spec.shape != ()}
        first = leading.pop() if len(leading) == 1 else 1
        self._padded = first not in (None, 1)
        is_batchable = not (model.state or not_by_sample(model.inputs, model.outputs))
        self.size = first or (size if is_batchable else 1)
        axes = {spec.shape[0] for spec in self._specs.values() if spec.shape} - {None, 1}
        self._repeated = {
            spec.name
            for spec in model.inputs
            if spec.name in fixed and spec.shape and spec.shape[0] in axes and len(fixed[spec.name]) == 1
        }

    def outputs(self, samples: Sequence[Sample]) -> list[Outputs | BadSample]:
        """For each sample its outputs, without a batch axis, or what is wrong with it."""
        results: list[Outputs | BadSample] = []
        for _, group in itertools.groupby(map(self._shaped, samples), _signature):
            alike = list(group)
            for start in range(0, len(alike), self.size):
                results += self._batch(alike[start : start + self.size])
        return results

    def _shaped(self, sample: Sample) -> Sample | InputError:
        try:
            return {
                name: as_batch_of_one(array, name, self._specs[name].dtype, dims_of(self._specs[name].shape))
                for name, array in sample.items()
            }
        except InputError as error:
            return error

    def _batch(self, batch: list[Any]) -> list[Outputs | BadSample]:
        if isinstance(batch[0], InputError):
            return batch
        stackable = all(array.shape[:1] in ((), (1,)) for array in batch[0].values())
        if stackable and (len(batch) > 1 or self._padded):
            full = batch + batch[-1:] * (self.size - len(batch) if self._padded else 0)
            joined = {n: np.concatenate([s[n] for s in full]) if a.ndim else a for n, a in batch[0].items()}
            joined |= {name: np.repeat(self._fixed[name], len(full), axis=0) for name in self._repeated}
            outputs = self._attempt(joined, len(batch))
            if isinstance(outputs, dict) and all(a.shape[:1] == (len(full),) for a in outputs.values()):
                return [{name: a[index, ...] for name, a in outputs.items()} for index in range(len(batch))]
            if len(batch) == 1:
                return [outputs]
        # One of them is bad, or the model's first axis is no batch.
        if len(batch) > 1:
            return [result for sample in batch for result in self._batch([sample])]
        outputs = self._attempt(batch[0], 1)
        if not isinstance(outputs, dict):
            return [outputs]
        return [{name: a[0, ...] if a.shape[:1] == (1,) else a for name, a in outputs.items()}]

    def _attempt(self, inputs: Sample, count: int) -> Outputs | BadSample:
        try:
            return storable_arrays(self._run({**self._fixed, **inputs}, count))
        except (InputError, ExecutionError) as error:
            return error


def _signature(sample: Sample | InputError) -> object:
    """Equal for samples that can share a batch. A scalar cannot be stacked, so it must be the same."""
    if isinstance(sample, InputError):
        return id(sample)
    return [(name, array.dtype, array.shape or array.item()) for name, array in sample.items()]
