"""From settings to a loaded model and its inputs: the first step of every command that takes a model."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from tensorbus._config.config import Config, Settings
from tensorbus._config.names import DeviceList, Location, device_name
from tensorbus._config.random_inputs import guess_shapes, guess_source
from tensorbus._data import DataSet, DataSettings, Feeder, dims_of, filled_batch
from tensorbus._graph import Array, ModelGraph, format_shape
from tensorbus._model import LoadOptions, Model
from tensorbus._registry import HOST
from tensorbus._schema import parse
from tensorbus._tensors import TensorSpec
from tensorbus.errors import ConfigError, ExecutionError, InputError, ModelError


class Reporter(Protocol):
    """Receives a workload's notes and progress, to show them to the user."""

    def note(self, message: str) -> None:
        """Something that the user should know, though nothing is wrong."""

    def working(self, activity: str) -> contextlib.AbstractContextManager[object]:
        """Surrounds a step that may take a while."""


class WithoutNotes:
    """A `Reporter` that drops notes, for later loads of a model, which would repeat the first's."""

    def __init__(self, reporter: Reporter) -> None:
        self.working = reporter.working

    def note(self, message: str) -> None:
        pass


class Run(NamedTuple):
    inputs: dict[str, Array]
    outputs: dict[str, Any]


class Workload:
    """The model and inputs that some settings describe, loaded on first use. The runtime owns the model."""

    def __init__(self, runtime: Any, settings: Settings, reporter: Reporter) -> None:
        self.runtime = runtime
        self.settings = settings
        self.config = settings.config
        self._reporter = reporter

    @functools.cached_property
    def graph(self) -> ModelGraph:
        with self.settings.located():
            try:
                graph: ModelGraph = self.runtime.read_model(
                    str(self.config.model), weights=self.config.weights
                )
            except ModelError as error:
                raise ConfigError(str(error), path=["model"]) from error
        return graph

    @functools.cached_property
    def model(self) -> Model:
        model: Model = self._load(self.runtime.compile)
        return model

    @functools.cached_property
    def constants(self) -> dict[str, Array]:
        return self.config.constants.read(_declared_inputs(self.graph))

    @property
    def host_threads(self) -> int | None:
        """The threads that the settings give the host, if they say."""
        given = (options for key, options in self.config.options.items() if device_name(key) == HOST)
        return parse(self.runtime.device(HOST).Options, next(given, {})).threads or None

    def load_managed(self, **more: Any) -> int:
        """Load the model into the runtime's manager instead, and return its id."""
        return int(self._load(self.runtime.models.load, **more))

    def _load(self, load: Callable[..., Any], **more: Any) -> Any:
        config, graph = self.config, self.graph
        with self.settings.located(), self._reporter.working(f"Compiling {graph.name}"):
            return load(
                graph,
                list(config.devices) or None,
                config.options,
                shapes={name: list(shape) for name, shape in config.shapes.items()},
                constants=self.constants,
                **more,
                **{each.name: getattr(config, each.name) for each in dataclasses.fields(LoadOptions)},
            )

    def on_host(self, runtime: Any, baseline: Location | None = None, **options: Any) -> Model:
        """The same model, or a `baseline`, on the host alone, with nothing injected or observed."""
        config = self.config
        plain = Config(
            model=baseline or config.model,
            weights=None if baseline and config.has_other_baseline else config.weights,
            devices=DeviceList([HOST]),
            options={HOST: options},
            shapes=config.shapes,
            constants=config.constants,
            state=config.state,
        )
        origins = dict(self.settings.origins)
        if baseline and ("baseline",) in origins:
            origins["model",] = origins["baseline",]
        return Workload(runtime, Settings(plain, origins), self._reporter).model

    def given_inputs(self) -> dict[str, Array]:
        with self.settings.located():
            return self.config.inputs.read(self.model.inputs)

    def run(self, sample: int = 0, frame: int = 0) -> Run:
        """Run once, on the configured inputs and one sample or else on random inputs."""
        if self.config.dataset is not None:
            return self._run(self._sample(self.config.dataset, sample, frame))
        if self.model.inputs and not self.config.inputs.entries:
            return self._run_on_guesses(self.model.inputs)
        with self.settings.located():
            return self._run(self.given_inputs())

    def _sample(self, settings: DataSettings, index: int, frame: int) -> dict[str, Array]:
        inputs = self.given_inputs()
        specs = {spec.name: spec for spec in self.model.inputs if spec.name not in inputs}
        shapes = {name: dims_of(spec.shape) for name, spec in specs.items()}
        data = DataSet(settings, self.config.has_text_labels)
        item = next(itertools.islice(data, index, None))
        frames = Feeder(settings, data.format, shapes, list(shapes)).samples(item)
        sample = next(itertools.islice(frames, frame, None), {})
        for name, array in sample.items():
            inputs[name] = filled_batch(array, name, specs[name].dtype, shapes[name])
        return inputs

    def _run(self, inputs: dict[str, Array]) -> Run:
        with self._reporter.working(f"Running {self.model.name}"):
            return Run(inputs, self.model.run(inputs))

    def _run_on_guesses(self, wanted: Sequence[TensorSpec]) -> Run:
        """Run on random inputs. A file seldom says which dynamic sizes are valid, so a few are tried."""
        failures = []
        for shapes in guess_shapes(wanted, {}):
            inputs = {
                spec.name: guess_source(spec, shapes[spec.name]).make(spec, position, shapes[spec.name])
                for position, spec in enumerate(wanted)
            }
            try:
                run = self._run(inputs)
            except (InputError, ExecutionError) as error:
                failures.append(f"random ones ({_listed(inputs)}) do not suit the model: {error}")
                continue
            self._reporter.note(f"no inputs were given, so these are seeded random ones: {_listed(inputs)}")
            return run
        raise InputError(f"no inputs were given, and {failures[0].rstrip('.')}. Give inputs, or pin shapes.")


def _declared_inputs(graph: ModelGraph) -> list[TensorSpec]:
    return [
        TensorSpec(
            value.name or "",
            None if value.dtype is None else value.dtype.numpy(),
            None
            if value.shape is None
            else tuple(dim if isinstance(dim, int) else dim.value for dim in value.shape),
        )
        for value in graph.model.graph.inputs
    ]


def _listed(inputs: dict[str, Array], limit: int = 6) -> str:
    items = [f"{name} {array.dtype.name} {format_shape(array.shape)}" for name, array in inputs.items()]
    return ", ".join(items[:limit]) + (f" and {len(items) - limit} more" if len(items) > limit else "")
