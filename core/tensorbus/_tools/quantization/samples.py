"""The samples that ranges are taken from, and the others on which a quantised model is judged."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tensorbus._config import Settings, Workload
from tensorbus._data import DataSet, DataSettings, Feeder, Item, Sample, dims_of, filled_batch
from tensorbus._schema import setting_error
from tensorbus._tensors import TensorSpec
from tensorbus._tools.evaluation import open_data
from tensorbus.errors import InputError

_JUDGED_ONE_IN = 4
_LARGEST_BATCH = 4


@dataclass(frozen=True)
class Selection:
    """Some items of a data set. Without one, it stands for the config's `inputs`, or random ones."""

    data: DataSet | None
    indices: Collection[int] | None = None

    def __len__(self) -> int:
        return len(self.indices) if self.indices is not None else self.data.count if self.data else 1


@dataclass(frozen=True)
class _AllBut:
    """The numbers below `count` that are not in `others`."""

    count: int
    others: range

    def __contains__(self, index: object) -> bool:
        return index not in self.others

    def __iter__(self) -> Iterator[int]:
        return (index for index in range(self.count) if index in self)

    def __len__(self) -> int:
        return self.count - len(self.others)


def divide(settings: Settings, calibration: object, is_stateful: bool) -> tuple[Selection, Selection]:
    """The samples to calibrate on, and those to judge on. They are the same only if there is just one."""
    with settings.located():
        dataset = settings.config.dataset
        judged = open_data(
            dataclasses.replace(settings.config, dataset=dataset and _in_small_batches(dataset))
        )
    given = judged if calibration is None else _open_calibration(calibration, dataset)
    if given and judged and not _files(given) & _files(judged):
        return Selection(given), Selection(judged)
    data = judged or given
    if data is None or data.count == 1:
        return Selection(data), Selection(data)
    count = data.count
    if is_stateful:  # its samples follow each other
        held_out = range(count - max(count // _JUDGED_ONE_IN, 1), count)
    else:
        held_out = range(min(_JUDGED_ONE_IN, count) - 1, count, _JUDGED_ONE_IN)
    return Selection(data, _AllBut(count, held_out)), Selection(data, held_out)


def _in_small_batches(dataset: DataSettings) -> DataSettings:
    """The data set with small batches, so that judging takes the same memory for few samples and many."""
    return dataclasses.replace(dataset, batch=min(dataset.batch, _LARGEST_BATCH))


def _files(data: DataSet) -> set[object]:
    return {path.resolve() for _, path in data.files}


def _open_calibration(given: object, dataset: DataSettings | None) -> DataSet:
    """Open the calibration's data set. A bare path is read with the keys of the config's own."""
    chosen = DataSettings.parse_setting(given, ("calibration",), None)
    if dataset is not None and not isinstance(given, Mapping):
        labels = dataset.labels if dataset.labels and dataset.labels.column and not dataset.text else None
        chosen = dataclasses.replace(dataset, path=chosen.path, labels=labels, limit=None)
    try:
        return DataSet(_in_small_batches(chosen))
    except InputError as error:
        raise setting_error(["calibration"], str(error)) from error


class Requests:
    """Turns a selection's samples into the inputs of each run, with the config's constants among them."""

    def __init__(self, selection: Selection, workload: Workload) -> None:
        self.selection = selection
        self._fixed = (
            workload.given_inputs() if selection.data else workload.run().inputs
        ) | workload.constants
        self._specs: dict[str, TensorSpec] = {
            spec.name: spec for spec in workload.model.inputs if spec.name not in self._fixed
        }
        if selection.data and not self._specs:
            raise InputError("`inputs` gives all of the model's inputs, so the samples have none to feed.")

    def streams(self, advance: Callable[[], None] = lambda: None) -> Iterator[Iterator[Sample]]:
        """The requests of each file or recording, through which a model's state is carried."""
        data, indices = self.selection.data, self.selection.indices
        if data is None:
            yield iter([self._fixed])
            return
        shapes = {name: dims_of(spec.shape) for name, spec in self._specs.items()}
        feeder = Feeder(data.settings, data.format, shapes, list(shapes))

        def requests(item: Item) -> Iterator[Sample]:
            try:
                for sample in feeder.samples(item):
                    yield self._fixed | {
                        name: _finite(name, filled_batch(array, name, self._specs[name].dtype, shapes[name]))
                        for name, array in sample.items()
                    }
            except InputError as error:
                if data.settings.on_error == "stop":
                    raise InputError(
                        f"sample {item.name!r}: {str(error).rstrip('.')}. "
                        "To go on past bad samples, set `on_error: skip` for the data set."
                    ) from error
            advance()

        items = (item for item in data if indices is None or item.index in indices)
        for _, stream in itertools.groupby(items, lambda item: item.stream):
            yield itertools.chain.from_iterable(map(requests, stream))

    def __iter__(self) -> Iterator[Sample]:
        return itertools.chain.from_iterable(self.streams())

    def at(self, index: int, frame: int) -> Iterator[Sample]:
        """The request for one frame of one item, or none if the item was skipped."""
        one = copy.copy(self)
        one.selection = Selection(self.selection.data, [index])
        return itertools.islice(one, frame, frame + 1)

    def last(self) -> Sample:
        """The last request. Reading up to it finds any bad sample before the real work starts."""
        for request in deque(self, maxlen=1):
            return request
        raise InputError("there are no usable samples to judge on: all were skipped.")

    def check(self) -> None:
        """Read all the samples, and raise `InputError` unless ranges can be taken from them."""
        first: Sequence[np.ndarray] | None = None
        count, is_varied, is_flat = 0, False, True
        for request in self:
            arrays = [request[name] for name in self._specs if name in request]
            first = first or arrays
            count += any(array.size for array in arrays)
            is_varied = is_varied or not all(map(np.array_equal, arrays, first))
            is_flat = is_flat and all((array == array.reshape(-1)[:1]).all() for array in arrays)
        if not count:
            raise InputError("calibration: there are no usable samples: all are empty, or were skipped.")
        if not is_varied and (count > 1 or is_flat):
            found = "every sample is the same" if count > 1 else "the sample holds one value"
            raise InputError(
                f"calibration: the data is constant: {found}. Ranges that are taken from it would fit no "
                "other input, so give samples like those that the model will see."
            )


def _finite(name: str, array: np.ndarray) -> np.ndarray:
    """Refuse an array with NaN or infinity, unless it is a mask of zeros and minus infinities."""
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        is_mask = ((array == 0) | (array == -np.inf)).all() and (array == 0).any()
        if not is_mask:
            raise InputError(f"input {name!r} holds NaN or infinity, which no range can cover")
    return array
