"""Run shards of a data set on one model. Every engine does its work through this."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import statistics
import time
import warnings
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tensorbus._config import Settings, Workload
from tensorbus._data import DataSettings, Feeder, Item, Sample, dims_of
from tensorbus._graph import Array, op_name
from tensorbus._model import Model, loaded_model
from tensorbus._observers import Meter
from tensorbus._registry import HOST
from tensorbus._runtime import Runtime
from tensorbus._schema import setting_error
from tensorbus._tools.evaluation.batching import BadSample, Runner, SampleBatcher
from tensorbus._tools.evaluation.records import Cost, Result
from tensorbus._tools.evaluation.scoring import Outputs, Scorer
from tensorbus._tools.explain import describe_chips
from tensorbus.errors import ExecutionError, InputError, TensorbusWarning, name_list

_TIMES_KEPT = 256
_SHAPES_WARMED = 4
_MOVES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Cast"}


@dataclass(frozen=True)
class Job:
    """One row of a sweep, as a worker needs it. `key` changes whenever its results would.

    With `only_compares`, labels are not looked at, and `cpu` alone is set against the NumPy kernels.
    """

    key: str
    settings: Settings
    data: DataSettings | None = None
    format: str = "arrays"
    classes: tuple[str, ...] = ()
    only_compares: bool = False


class _NotesAsWarnings:
    """A `Reporter` for a worker, which has no terminal."""

    def note(self, message: str) -> None:
        warnings.warn(message, TensorbusWarning, stacklevel=2)

    def working(self, activity: str) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()


@dataclass
class _Open:
    """An item whose frames are on their way through the model."""

    item: Item
    frames: list[Outputs] = field(default_factory=list)
    reference: list[Outputs] = field(default_factory=list)
    problem: BadSample | None = None


class Evaluator:
    """Holds the model, and its baseline on the host to set it against, for any number of shards."""

    def __init__(self, job: Job, host_threads: int | None = None) -> None:
        self._job = job
        self._host_threads = host_threads
        self._meter = Meter()
        self._work: Counter[str] = Counter()
        self._times: deque[tuple[float, ...]] = deque(maxlen=_TIMES_KEPT)
        self._estimated = False
        self._warmed: set[object] = set()
        self._warnings: list[str] = []
        with contextlib.ExitStack() as stack, self._noting_warnings(), job.settings.located():
            self._load(stack)
            self.close = stack.pop_all().close

    @property
    def is_stateful(self) -> bool:
        return bool(self._model.state)

    def shard(self, items: Iterable[Item]) -> Iterator[Result | Cost]:
        """A result for each item, in order, and last what they cost. A bad item's result has a `problem`."""
        for _, stream in itertools.groupby(items, lambda item: item.stream if self.is_stateful else None):
            for model in self._models:
                model.state.reset()
            yield from self._results(stream)
        if self._times:
            yield self._cost()

    def _load(self, stack: contextlib.ExitStack) -> None:
        job = self._job
        settings, config = job.settings, job.settings.config
        runtime = stack.enter_context(Runtime())
        runtime.register(self._meter)
        if self._host_threads:  # the user's own setting wins
            options = {
                **config.options,
                HOST: {"threads": self._host_threads, **config.options.get(HOST, {})},
            }
            settings = dataclasses.replace(settings, config=dataclasses.replace(config, options=options))
        workload = Workload(runtime, settings, _NotesAsWarnings())
        self._model = workload.model
        self._models = [self._model]
        self._may_repeat = not (self.is_stateful or config.faults or config.dump)
        data = self._job.data
        fixed = workload.given_inputs() if data else workload.run().inputs
        fed = {spec.name: dims_of(spec.shape) for spec in self._model.inputs if spec.name not in fixed}
        if data and not fed:
            raise setting_error(
                ["dataset"], "`inputs` gives all of the model's inputs, so none is left to feed"
            )
        self._feeder = data and Feeder(data, self._job.format, fed, list(fed))
        size = data.batch if data else 1
        self._batcher = SampleBatcher(self._model, fixed, size, self._timed_run)
        self._reference: SampleBatcher | None = None
        is_plain = list(config.devices or workload.graph.devices) in ([], [HOST])
        if not is_plain or config.options or config.faults or config.has_other_baseline or job.only_compares:
            is_against_numpy = is_plain and job.only_compares and not config.has_other_baseline
            more = {"jit": False} if is_against_numpy else {}
            plain = stack.enter_context(Runtime())
            reference = workload.on_host(plain, config.baseline, threads=workload.host_threads, **more)
            self._models.append(reference)
            self._reference = SampleBatcher(reference, fixed, size, _baseline_runner(reference, self._model))
        self._scorer = Scorer(config, job.classes, _makers(self._model))
        self._chips = describe_chips(self._model)

    def _results(self, items: Iterable[Item]) -> Iterator[Result]:
        waiting: deque[_Open] = deque()
        batch: list[tuple[_Open, Sample]] = []
        for item in items:
            waiting.append(current := _Open(item))
            try:
                for sample in self._feeder.samples(item) if self._feeder else [{}]:
                    batch.append((current, sample))
                    if len(batch) >= self._batcher.size:
                        self._flush(batch)
            except (InputError, ExecutionError) as error:
                current.problem = error
            while waiting and not (batch and batch[0][0] is waiting[0]):
                yield self._result(waiting.popleft())
        self._flush(batch)
        yield from map(self._result, waiting)

    def _flush(self, batch: list[tuple[_Open, Sample]]) -> None:
        samples = [sample for _, sample in batch]
        with self._noting_warnings():
            got = self._batcher.outputs(samples)
        wanted = self._reference.outputs(samples) if self._reference else got
        for (owner, _), outputs, reference in zip(batch, got, wanted, strict=True):
            if isinstance(outputs, dict) and isinstance(reference, dict):
                owner.frames.append(outputs)
                owner.reference.append(reference)
            else:
                problems = [
                    each for each in (owner.problem, outputs, reference) if isinstance(each, Exception)
                ]
                owner.problem = problems[0]
        batch.clear()

    def _result(self, done: _Open) -> Result:
        problem = done.problem or (None if done.frames else InputError("it gave no samples"))
        if problem is None:
            try:
                reference = done.reference if self._reference else done.frames
                is_framed = self._job.format in ("wav", "ark")
                result = self._scorer.result(done.item, done.frames, reference, is_framed)
                if not self._job.only_compares:
                    self._scorer.add_label_scores(result, reference[0])
                return result
            except InputError as error:
                problem = error
        return Result(done.item.index, done.item.name, done.item.label, problem=str(problem))

    def _timed_run(self, inputs: dict[str, Array], count: int) -> Mapping[str, Any]:
        # The first run of a shape binds and may compile, which a short job's median must not hold.
        shapes = tuple(getattr(array, "shape", ()) for array in inputs.values())
        if self._may_repeat and len(self._warmed) < _SHAPES_WARMED and shapes not in self._warmed:
            self._warmed.add(shapes)
            self._model.run(inputs)
        self._meter.take()
        start = time.perf_counter()
        outputs = self._model.run(inputs)
        seconds, reading = time.perf_counter() - start, self._meter.take()
        copies = seconds - reading.launch_seconds
        parts = (reading.device_seconds, reading.real_device_seconds, copies, reading.host_seconds)
        self._times.append(tuple(part / count for part in parts))
        self._work += reading.work
        self._estimated |= reading.estimated
        return outputs

    def _cost(self) -> Cost:
        memory = {device: use.peak for device, use in self._model.memory.items()}
        device, real, copies, host = map(statistics.median, zip(*self._times, strict=True))
        cost = Cost(
            dict(self._work), memory, device, copies, host, self._estimated, self._warnings, self._chips
        )
        cost.counted, cost.real_device_seconds = list(self._model.counters), real
        self._work, self._warnings = Counter(), []
        self._times.clear()
        return cost

    @contextlib.contextmanager
    def _noting_warnings(self) -> Iterator[None]:
        """Collect warnings for the shard's `Cost`, since a worker's terminal may be on another machine."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", TensorbusWarning)
            yield
        self._warnings += [str(each.message) for each in caught]


def _baseline_runner(baseline: Model, model: Model) -> Runner:
    """Runs the baseline under the model's names. Where the two share no name, they go by position."""

    def pairs(side: str) -> dict[str, str]:
        ours, theirs = ([spec.name for spec in getattr(each, side)] for each in (model, baseline))
        if len(ours) == len(theirs) and not set(ours) & set(theirs):
            return dict(zip(ours, theirs, strict=True))
        if not set(ours) <= set(theirs):
            problem = f"its {side} are {name_list(theirs)}, but those of {model.name} are {name_list(ours)}."
            raise setting_error(["baseline"], problem)
        return dict(zip(ours, ours, strict=True))

    inputs, outputs = pairs("inputs"), pairs("outputs")

    def run(given: dict[str, Array], count: int) -> dict[str, Any]:
        made = baseline.run({inputs.get(name, name): array for name, array in given.items()})
        return {ours: made[theirs] for ours, theirs in outputs.items()}

    return run


def _makers(model: Model) -> dict[str, str]:
    """For each output, the last operator on the way to it that does more than move values."""
    makers = dict.fromkeys((spec.name for spec in model.outputs), "")
    for value in loaded_model(model).graph.outputs:
        node = value.producer()
        while node is not None and op_name(node) in _MOVES and node.inputs[0] is not None:
            node = node.inputs[0].producer()
        if node is not None and value.name in makers:
            makers[value.name] = op_name(node)
    return makers
