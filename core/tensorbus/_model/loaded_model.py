"""A loaded model as the core sees it. The public `Model` is a handle on one."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from tensorbus._contract import Device
from tensorbus._device import ModelContext, SharedDevice
from tensorbus._executor import HybridModel, Recovery
from tensorbus._model.defaults import Defaults
from tensorbus._model.host import HostService
from tensorbus._observers import Dump, DumpOptions, Profile
from tensorbus._placement import Flow, StageRecord


class LoadedModel:
    """Owns a model's programs and observers. It never refers to its `Model`, so it outlives a dropped one.

    Attributes:
        graph: the simplified graph, until the model is closed.
        recovery: runs the requests, once `load` has succeeded.
        profiles: those that time its requests now.
        defaults: the inputs that a run may leave out, with the `Model`s that take them.
        mappings: of the files that it was read from.
        on_closed: called once it has given everything back.
    """

    recovery: Recovery

    def __init__(
        self, context: ModelContext, hybrid: HybridModel, host: HostService, observers: dict[str, Any]
    ) -> None:
        self.name = context.name
        self.graph = context.graph
        self.variables = context.variables
        self.hybrid = hybrid
        self.is_loaded = False
        self.defaults: Defaults[Any] | None = None
        self.mappings: Sequence[weakref.ref[Any]] = ()
        self.on_closed: Callable[[LoadedModel], object] = lambda _: None
        self._host = host
        self._observers = observers
        self._final_stages: list[StageRecord] | None = None
        self.profiles = self._active_profiles()

    def load(self, flow: Flow, *, fallback: bool) -> None:
        self.recovery = Recovery(self.hybrid, flow, fallback=fallback)
        self.is_loaded = True

    @property
    def stages(self) -> list[StageRecord]:
        program = self.recovery.program
        return program.records() if self._final_stages is None else list(self._final_stages)

    @property
    def is_dumping(self) -> bool:
        return self._observers["dump"] is not None

    def set_dump(self, options: DumpOptions | None) -> None:
        self._observe("dump", None if options is None else Dump(options, self.name))

    def set_profile(self, profile: Profile | None) -> None:
        self._observe("profile", profile)

    def set_shared_profile(self, profile: Profile | None) -> None:
        """Set the profile of a tool or of the runtime, which runs beside the model's own."""
        self._observe("shared_profile", profile)

    def observe_like(self, other: LoadedModel) -> None:
        """Take over another model's dump and profiles."""
        for name, observer in other._observers.items():
            self._observe(name, observer)

    def border_devices(self) -> dict[str | None, Device]:
        """For each tensor at the border of a subgraph, the first device that touches it."""
        return {
            value.name: call.session.device
            for call in reversed(self.hybrid.active_calls())
            for value in (*call.subgraph.inputs, *call.subgraph.outputs)
        }

    @property
    def devices(self) -> list[SharedDevice]:
        return self.hybrid.devices

    def refuse_requests(self) -> None:
        self.hybrid.refuse_requests()

    def is_in_use_by_this_thread(self) -> bool:
        return self.hybrid.is_in_use_by_this_thread()

    def close_now(self) -> None:
        self.hybrid.close_now()
        self._host.close()
        for variant in self.defaults.variants() if self.defaults else ():
            variant.close()
        self.defaults = None
        if self.is_loaded:
            if self._final_stages is None:
                self._final_stages = self.stages
            self.recovery.release()
        self.graph = ir.Graph((), (), nodes=())
        self.on_closed(self)
        if any(mapping() is not None for mapping in self.mappings):
            gc.collect()  # graphs are full of cycles, and Windows locks a file while it is mapped
        self.mappings = ()

    def _observe(self, name: str, observer: Dump | Profile | None) -> None:
        if observer != self._observers[name]:
            self._observers[name] = observer
            self.profiles = self._active_profiles()
            self.hybrid.rewrap()

    def _active_profiles(self) -> list[Profile]:
        return [observer for observer in self._observers.values() if isinstance(observer, Profile)]
