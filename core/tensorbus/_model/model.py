"""A compiled model."""

from __future__ import annotations

import contextlib
import functools
import numbers
import os
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from tensorbus._contract import Device, MemoryRegion
from tensorbus._device import ModelContext
from tensorbus._executor import HybridModel, Recovery
from tensorbus._graph import Array
from tensorbus._model.state import State, Variable
from tensorbus._model.usage import MemoryUse, StepRecord, counters, memory_maps, memory_use, step_records
from tensorbus._observers import Dump, DumpOptions, Profile, Trace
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
        state: the state that `run` uses unless it is given another.
        variables: one-element arrays that its devices share. `ge_global_step` counts finished runs.
    """

    def __init__(
        self,
        context: ModelContext,
        engine: HybridModel,
        supervisor: Recovery,
        tied: Sequence[Variable],
        settings: dict[str, Any],
        timeout: float | None,
    ) -> None:
        program = supervisor.program
        self.name = context.name
        self.variables = context.variables
        inputs = [value for value in program.inputs if value is not None]
        self.inputs = [TensorSpec.of(value) for value in inputs[: len(inputs) - len(tied)]]
        self.outputs = [TensorSpec.of(value) for value in program.outputs[: len(program.outputs) - len(tied)]]
        self._graph = context.graph
        self._settings = settings
        self._profiles = self._active_profiles()
        self._engine = engine
        self._supervisor = supervisor
        self._timeout = timeout
        self._stages: list[StageRecord] | None = None
        self._tied = tied
        self._output_names = list(enumerate(spec.name for spec in self.outputs))
        self._expected = [(spec.name, spec.dtype, spec, set[tuple[int, ...]]()) for spec in self.inputs]
        self._step = context.variables[GLOBAL_STEP].data
        self.state = self.new_state()
        weakref.finalize(self, engine.close, wait=False).atexit = False

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    def run(
        self, inputs: Mapping[str, Any], *, state: State | None = None, timeout: float | None = None
    ) -> dict[str, Array]:
        """Compute the outputs, by name. Several threads may call this; the arrays returned are the caller's.

        After `timeout` seconds, or else those given at load, it raises `DeviceTimeoutError`.
        """
        tensors = self._as_given(inputs) or in_order(self.inputs, inputs)
        if self._tied or self._profiles or state is not None or timeout is not None:
            results = self._run_in_full(tensors, self._own(state), timeout)
        else:
            results = self._supervisor.execute(tensors, 0, self._timeout)
        self._step[0] += 1
        outputs = {}
        for index, name in self._output_names:
            outputs[name] = owned(results[index], tensors)
        return outputs

    def new_state(self) -> State:
        """A fresh state, for another stream of requests."""
        return State(self._tied, self._engine.collect)

    @property
    def stages(self) -> list[StageRecord]:
        """The known subgraphs, unknown nodes and control-flow nodes, in running order."""
        return list(self._supervisor.program.records() if self._stages is None else self._stages)

    @property
    def placement(self) -> list[PlacementRecord]:
        """A record for each placed node, bodies included."""
        return [record for stage in all_stages(self.stages) for record in stage.nodes]

    @property
    def memory(self) -> dict[str, MemoryUse]:
        """The bytes used on each device, and copied to and from it."""
        return memory_use(self._engine)

    @property
    def memory_maps(self) -> dict[str, list[MemoryRegion]]:
        """By subgraph, the regions of its latest plan, where the device reports them."""
        return memory_maps(self._engine)

    @property
    def steps(self) -> list[StepRecord]:
        """The kernels or layers of each subgraph's latest plan, with their estimates and counters."""
        return step_records(self._engine)

    @property
    def counters(self) -> dict[str, dict[str, int]]:
        """What devices have counted so far, such as "overflow" or "saturation", by the user's node."""
        return counters(self._engine)

    @property
    def closed(self) -> bool:
        return self._engine.closed

    def set_dump(self, dump: DumpOptions | Mapping[str, Any] | None) -> None:
        """From the next run on, write the tensors of `{"path": ..., "layers": [...]}`. None stops that."""
        options = None if dump is None else parse_value(DumpOptions, dump, ("dump",))
        if options is not None:
            options.check(self._graph)
        self._start_dump(options)

    def set_profile(self, path: str | os.PathLike[str] | None) -> None:
        """From the next run on, write a trace to this file. None stops that."""
        self._observe("profile", None if path is None else Profile(Trace(Path(path))))

    def close(self) -> None:
        """Let running requests finish, and give back all memory."""
        self._engine.close()
        if self._stages is None:
            self._stages = self._supervisor.program.records()
            self._supervisor.release()
            self._graph = ir.Graph((), (), nodes=())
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
            for profile in self._profiles:
                requests.enter_context(profile.request(self.name))
            execute = functools.partial(self._supervisor.execute, timeout=timeout)
            return state._advance(self.inputs, tensors, execute) if self._tied else execute(tensors)

    def _start_dump(self, options: DumpOptions | None) -> None:
        self._observe("dump", None if options is None else Dump(options, self.name))

    def _set_shared_profile(self, profile: Profile | None) -> None:
        self._observe("shared_profile", profile)

    def _observe(self, name: str, observer: Dump | Profile | None) -> None:
        if observer != self._settings[name]:
            self._settings[name] = observer
            self._profiles = self._active_profiles()
            self._engine.rewrap()

    def _active_profiles(self) -> list[Profile]:
        return [observer for observer in self._settings.values() if isinstance(observer, Profile)]

    def _trim(self) -> None:
        self._engine.trim()

    def _border_devices(self) -> dict[str | None, Device]:
        """For each tensor at the border of a subgraph, the first device that touches it."""
        return {
            value.name: call.session.device
            for call in reversed(self._engine.active_calls())
            for value in (*call.subgraph.inputs, *call.subgraph.outputs)
        }

    def _as_given(self, inputs: Any) -> list[Any] | None:
        """The inputs in order, if they are arrays that need no conversion. Small models notice this."""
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
