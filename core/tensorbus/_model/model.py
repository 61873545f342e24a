"""A compiled model."""

from __future__ import annotations

import contextlib
import functools
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from tensorbus._contract import MemoryRegion
from tensorbus._device import Closable, close_safely, close_when_dropped, keep_open, to_host
from tensorbus._graph import Array
from tensorbus._model.loaded_model import LoadedModel
from tensorbus._model.state import State, Variable
from tensorbus._model.usage import MemoryUse, StepRecord, counters, memory_maps, memory_use, step_records
from tensorbus._observers import DumpOptions, Profile, Trace
from tensorbus._placement import PlacementRecord, StageRecord, all_stages
from tensorbus._schema import parse_value
from tensorbus._tensors import TensorSpec, in_order, owned, shape_fits
from tensorbus.errors import InvalidParameterError

GLOBAL_STEP = "ge_global_step"

_SHAPES_REMEMBERED = 256


class Model:
    """A model that is ready to run, from `tensorbus.load` or `Runtime.compile`.

    Attributes:
        name: the stem of its file.
        inputs, outputs: in the model's order, without those that are tied as state.
        metadata: the keys and values that its file carries, such as class names or a vocabulary.
        defaulted_inputs: those that have a default in the file, which a run may replace.
        state: the state that `run` uses unless it is given another.
        variables: one-element arrays that its devices share. `ge_global_step` counts finished runs.
    """

    def __init__(
        self,
        loaded: LoadedModel,
        tied: Sequence[Variable],
        timeout: float | None,
        metadata: Mapping[str, str],
    ) -> None:
        program = loaded.recovery.program
        self.name = loaded.name
        self.metadata = dict(metadata)
        self.variables = loaded.variables
        inputs = [value for value in program.inputs if value is not None]
        self.inputs = [TensorSpec.of(value) for value in inputs[: len(inputs) - len(tied)]]
        self.outputs = [TensorSpec.of(value) for value in program.outputs[: len(program.outputs) - len(tied)]]
        self.defaulted_inputs = list(loaded.defaults.specs) if loaded.defaults else []
        self._loaded = loaded
        self._closable: Closable = loaded
        self._execute = loaded.recovery.execute
        self._timeout = timeout
        self._tied = tied
        self._output_names = list(enumerate(spec.name for spec in self.outputs))
        self._expected = [(spec.name, spec.dtype, spec, set[tuple[int, ...]]()) for spec in self.inputs]
        self._step = loaded.variables[GLOBAL_STEP].data
        self.state = self.new_state()
        close_when_dropped(self, loaded)

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self!r} cannot be pickled or copied. Each process must load the model itself.")

    def run(
        self, inputs: Mapping[str, Any], *, state: State | None = None, timeout: float | None = None
    ) -> dict[str, Array]:
        """Compute the outputs, by name. Several threads may call this; the arrays returned are the caller's.

        After `timeout` seconds, or else those given at load, it raises `DeviceTimeoutError`.
        """
        model, tensors = self, self._as_given(inputs)
        if not tensors:
            model = self._variant_for(inputs)
            tensors = in_order(model.inputs, inputs)
        if (
            self._tied
            or self._loaded.profiles
            or state is not None
            or timeout is not None
            or model is not self
        ):
            results = model._run_in_full(tensors, self._own(state), timeout)
        else:
            results = self._execute(tensors, 0, self._timeout)
        self._step[0] += 1
        outputs = {}
        for index, name in self._output_names:
            outputs[name] = owned(results[index], tensors)
        return outputs

    def new_state(self) -> State:
        """A fresh state, for another stream of requests."""
        return State(self._tied, self._loaded.hybrid.collect)

    @property
    def stages(self) -> list[StageRecord]:
        """The known subgraphs, unknown nodes and control-flow nodes, in running order."""
        return self._loaded.stages

    @property
    def placement(self) -> list[PlacementRecord]:
        """A record for each placed node, bodies included."""
        return [record for stage in all_stages(self.stages) for record in stage.nodes]

    @property
    def memory(self) -> dict[str, MemoryUse]:
        """The bytes used on each device, and copied to and from it."""
        return memory_use(self._loaded.hybrid)

    @property
    def memory_maps(self) -> dict[str, list[MemoryRegion]]:
        """The memory regions of each subgraph's latest plan, by subgraph, if the device reports them."""
        return memory_maps(self._loaded.hybrid)

    @property
    def steps(self) -> list[StepRecord]:
        """The kernels or layers of each subgraph's latest plan, with their estimates and counters."""
        return step_records(self._loaded.hybrid)

    @property
    def counters(self) -> dict[str, dict[str, int]]:
        """What devices have counted so far, such as "overflow" or "saturation", by the user's node."""
        return counters(self._loaded.hybrid)

    @property
    def closed(self) -> bool:
        return self._loaded.hybrid.closed

    def set_dump(self, dump: DumpOptions | Mapping[str, Any] | None) -> None:
        """From the next run on, write the tensors of `{"path": ..., "layers": [...]}`. None stops that."""
        options = None if dump is None else parse_value(DumpOptions, dump, ("dump",))
        if options is not None:
            options.check(self._loaded.graph)
        self._loaded.set_dump(options)

    def set_profile(self, path: str | os.PathLike[str] | None) -> None:
        """From the next run on, write a trace to this file. None stops that."""
        self._loaded.set_profile(None if path is None else Profile(Trace(Path(path))))

    def close(self) -> None:
        """Let running requests finish, and give back all memory.

        From a signal handler or a kernel, or beside a device that hangs, this finishes in the background.
        """
        if close_safely(self._closable):
            self.state.reset()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run_in_full(self, tensors: list[Any], state: State, timeout: float | None) -> Sequence[Any]:
        if timeout is None:
            timeout = self._timeout
        elif isinstance(timeout, bool) or not isinstance(timeout, numbers.Real) or not timeout >= 0:
            raise InvalidParameterError(f"timeout: expected seconds, at least 0, but got {timeout!r}")
        with contextlib.ExitStack() as requests:
            for profile in self._loaded.profiles:
                requests.enter_context(profile.request(self.name))
            execute = functools.partial(self._execute, timeout=timeout)
            if self._tied and state._variables is not self._tied:
                execute = functools.partial(_through_the_host, execute)
            return state._advance(self.inputs, tensors, execute) if self._tied else execute(tensors)

    def _variant_for(self, inputs: object) -> Model:
        """The model that takes these inputs: a variant if they replace defaults, or else this one."""
        if self.defaulted_inputs and self.closed:
            raise InvalidParameterError(f"model {self.name!r} is closed")
        defaults = self._loaded.defaults
        variant: Model | None = defaults.variant_for(inputs) if defaults else None
        if variant is not None:
            variant._loaded.observe_like(self._loaded)
        return variant or self

    def _as_given(self, inputs: Any) -> list[Any] | None:
        """The inputs in order if they need no conversion, or else None. This is the fast path of `run`."""
        if type(inputs) is not dict or len(inputs) != len(self._expected):
            return None
        tensors = []
        for name, dtype, spec, fitting in self._expected:
            tensor = inputs.get(name)
            if type(tensor) is not np.ndarray or tensor.dtype is not dtype:
                return None
            if tensor.shape not in fitting:
                if (
                    spec.kind != "tensor"
                    or dtype is None
                    or dtype.hasobject
                    or not shape_fits(tensor.shape, spec.shape)
                ):
                    return None
                if len(fitting) < _SHAPES_REMEMBERED:
                    fitting.add(tensor.shape)
            tensors.append(tensor)
        return tensors

    def _own(self, state: State | None) -> State:
        if state is None:
            return self.state
        if not isinstance(state, State) or state._variables is not self._tied:
            raise InvalidParameterError(f"expected a state from new_state() of model {self.name!r}")
        return state


def _through_the_host(execute: Callable[..., Sequence[Any]], tensors: list[Any], kept: int) -> Sequence[Any]:
    """Run a variant with its state copied through the host, since the state is in the main model's memory."""
    return execute([*tensors[:-kept], *map(to_host, tensors[-kept:])], 0)


def given_specs(model: Model, inputs: object) -> list[TensorSpec]:
    """The model's inputs, with those whose defaults these inputs replace."""
    names = inputs if isinstance(inputs, Mapping) else ()
    return [*model.inputs, *(spec for spec in model.defaulted_inputs if spec.name in names)]


def loaded_model(model: Model) -> LoadedModel:
    """A model's private `LoadedModel`, for the manager and the tools."""
    return model._loaded


def close_with(model: Model, owner: Closable) -> None:
    """Have closing or dropping a model close all of `owner`, which holds the model."""
    model._closable = owner
    close_when_dropped(model, owner)
    keep_open(model._loaded)
