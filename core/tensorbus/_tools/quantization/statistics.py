"""What a model's tensors hold over the calibration samples, in memory that does not grow with them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from tensorbus._contract import Launch, Session, Task, hookimpl
from tensorbus._graph import Array, Subgraph
from tensorbus._observers import ExposingTask
from tensorbus._plugin_kit import Histogram
from tensorbus._tools.quantization.layers import Channels


class ChannelStatistics:
    """The extremes, the mean and the mean square of each channel of a tensor."""

    def __init__(self, channels: int) -> None:
        self.low: Array = np.full(channels, np.inf)
        self.high: Array = np.full(channels, -np.inf)
        self._sums: Array = np.zeros((2, channels))
        self._count = 0

    def add(self, array: Array, axis: int) -> None:
        columns = array.reshape(-1, *array.shape[axis:][:1], int(np.prod(array.shape[axis:][1:])))
        with np.errstate(all="ignore"):
            self.low = np.minimum(self.low, columns.min((0, 2)))
            self.high = np.maximum(self.high, columns.max((0, 2)))
            self._sums += [columns.sum((0, 2)), np.einsum("acb,acb->c", columns, columns)]
        self._count += array.size // len(self.low)

    @property
    def mean(self) -> Array:
        return np.asarray(self._sums[0] / self._count)

    @property
    def mean_square(self) -> Array:
        return np.asarray(self._sums[1] / self._count)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._sums).all())


class TensorWatcher:
    """A plugin that gathers the statistics of some tensors, and their histograms if asked to."""

    def __init__(self, watched: Iterable[Channels], with_histograms: bool) -> None:
        self.statistics: dict[Channels, ChannelStatistics] = {}
        self.histograms: dict[str, Histogram] = defaultdict(Histogram)
        self._with_histograms = with_histograms
        self._axes: dict[str | None, set[int]] = defaultdict(set)
        for name, axis in watched:
            self._axes[name].add(axis)

    @hookimpl
    def tensorbus_wrap_task(self, task: Task, subgraph: Subgraph, session: Session) -> Task:
        values = (*subgraph.inputs, *(value for node in subgraph.nodes for value in node.outputs))
        return ExposingTask(
            task, subgraph, session, [v for v in values if v.name in self._axes], self._observe
        )

    def _observe(self, launch: Launch, tensors: dict[ir.Value, Array]) -> None:
        for value, array in tensors.items():
            name = value.name or ""
            for axis in self._axes[name] if array.size else ():
                self.statistics.setdefault((name, axis), ChannelStatistics(array.shape[axis])).add(
                    array, axis
                )
            if self._with_histograms:
                self.histograms[name].add(array)
