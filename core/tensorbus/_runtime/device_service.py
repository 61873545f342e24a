"""The service in an isolated device's process. It holds the real device, and answers `IsolatedDevice`."""

from __future__ import annotations

import functools
import gc
import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._contract import Buffer, Calibration, GrowingArray, Offer, Step
from tensorbus._device import DeviceSession, Garbage, HeldTask, ModelContext, SharedDevice
from tensorbus._device.isolation import DeviceCopy, MirrorReader, Parent
from tensorbus._executor import BoundShapes, HeldPlan, LaunchTarget, RequestContext, bind_plan
from tensorbus._graph import Subgraph, origins_of
from tensorbus._model import HostService
from tensorbus._observers import DumpOptions
from tensorbus._ops import with_fused
from tensorbus._plugin_kit import PLAN_FIELDS
from tensorbus._runtime.runtime import Runtime, environment_of
from tensorbus.errors import DeviceError, TensorbusWarning


class DeviceService:
    """Carries out the calls of one `IsolatedDevice` on the real device.

    A method that takes a session's number returns that session's memory counts beside its result. Methods
    that are not defined here are those of the session's `_RemoteModel`.
    """

    def __init__(self, parent: Parent) -> None:
        parent.codec = MirrorReader()
        self._parent = parent
        self._runtime = Runtime()
        self._environment = environment_of(self._runtime)
        self._models: dict[int, _RemoteModel] = {}
        warnings.showwarning = lambda message, category, *_, **__: parent.tell(
            "warn", str(message), category, False
        )

    def start(self, label: str, copy: DeviceCopy) -> None:
        registry = self._environment.registry
        device, loaders = copy.load()
        for plugin in loaders:
            registry.add_hooks(plugin)
        if device is not None:
            registry.substitute(device)
        self._shared = self._environment.shared(registry.device(label))
        gc.freeze()

    def open(self, number: int, model: Any, options: Any, custom: bytes, is_fused: bool) -> Any:
        name, graph, ties, variables = model
        registry = self._environment.registry
        standard = with_fused(registry.operators) if is_fused else registry.operators
        operators = {**standard, **pickle.loads(custom)}
        context = ModelContext(name, graph, registry, operators, variables, {"dump": None}, ties, tuple)
        host = _WorkerHost(context, self._host_device, self._parent)
        session = _ReportingSession(self._shared, options, context, host, Garbage())
        session.parent = self._parent
        try:
            session.open()
        except BaseException:
            host.close()
            raise
        self._models[number] = _RemoteModel(session, host)
        memory = session.memory
        return memory and (
            memory.capacity,
            memory.alignment,
            memory.largest_allocation,
        ), session.memory_counts()

    def release(self, number: int) -> Any:
        self._models.pop(number).close()
        gc.collect()  # a graph is full of cycles, and holds the weights
        return None, None

    def close(self) -> None:
        for number in list(self._models):
            self.release(number)
        self._runtime.close()

    def _host_device(self) -> tuple[SharedDevice, Any]:
        return self._environment.host({})[0], self._parent.ask("host_options")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def of_model(number: int, *arguments: object) -> Any:
            model = self._models[number]
            return getattr(model, name)(*arguments), model.session.memory_counts()

        return of_model


class _RemoteModel:
    """One model's tasks and plans, by the numbers that the stand-in gave them."""

    def __init__(self, session: _ReportingSession, host: HostService) -> None:
        self.session = session
        self._host = host
        self._context = _RecordingContext(session.garbage)
        self._tasks: dict[int, HeldTask] = {}
        self._plans: dict[int, tuple[HeldPlan, LaunchTarget, dict[int, int]]] = {}

    def claim(self, graphs: object) -> None:
        self.session.claim(_RemoteOffer(self.session))

    def compile(self, graphs: object, number: int, fields: Mapping[str, Any], dump: Any) -> object:
        self._set_dump(dump)
        held = self.session.load(Subgraph(**fields))
        kernels = self.session.kernels(held)
        self._tasks[number] = held
        return kernels

    def bind(self, task: int, number: int, infos: dict[ir.Value | None, Any], dump: Any) -> object:
        self._set_dump(dump)
        session, subgraph = self.session, self._tasks[task].subgraph
        nodes = origins_of(subgraph.nodes)
        held = bind_plan(session, self._tasks[task], BoundShapes(infos), nodes)
        sources = [(index, False) for index in range(len(subgraph.inputs))]
        target = LaunchTarget(session, session.heap, nodes, sources)
        fields = {name: getattr(held.plan, name) for name in PLAN_FIELDS}
        fields["growing_inputs"] = ()  # spare room does not travel between processes
        self._plans[number] = (held, target, {id(step): index for index, step in enumerate(fields["steps"])})
        return fields

    def launch(
        self, number: int, inputs: list[Any], request: int, timed: bool, variables: list[bytes]
    ) -> object:
        held, target, positions = self._plans[number]
        context, shared = self._context, self.session.variables
        context.request, context.timed, context.events = request, timed, []
        for array, contents in zip(shared.values(), variables, strict=True):
            array[...] = np.frombuffer(contents, array.dtype)
        try:
            outputs = context.fetch_results(_checked(context.launch(target, held.plan, inputs, held)))
        finally:
            context.finish(())
        outputs = [np.asarray(each) if type(each) is GrowingArray else each for each in outputs]
        events = [(method, positions.get(id(step), step), *rest) for method, step, *rest in context.events]
        pairs = zip(shared.items(), variables, strict=True)
        return outputs, events, {name: array for (name, array), before in pairs if array.tobytes() != before}

    def drop(self, number: int) -> None:
        """Close a task or a plan."""
        self._tasks.pop(number, None)
        self._plans.pop(number, None)
        self.session.garbage.collect()

    def close(self) -> None:
        self.session.close()
        self._host.close()

    def _set_dump(self, dump: Any) -> None:
        self.session.settings["dump"] = dump and DumpOptions(*dump)  # type: ignore[index]


def _checked(results: Any) -> Sequence[Any]:
    """Check a launch's results just enough to read them. The parent process checks the rest."""
    if not isinstance(results, list | tuple):
        raise DeviceError(f"a launch must return a list of tensors, not {results!r:.80}")
    if any(type(tensor) is Buffer and tensor.owner is None for tensor in results):
        raise DeviceError("it gave a buffer that the core did not allocate")
    return results


class _RecordingContext(RequestContext):
    """Keeps what a launch reports, for the other process to report in turn."""

    events: list[tuple[Any, ...]]

    def record(self, step: Step, start_ns: int, end_ns: int) -> None:
        self.events.append(("record", step, int(start_ns), int(end_ns)))

    def count(self, step: Step, counter: str, amount: int) -> None:
        if amount or self.timed:
            self.events.append(("count", step, counter, int(amount)))


class _ReportingSession(DeviceSession):
    """A session that sends its warnings to the parent process."""

    parent: Parent

    def warn(self, message: str, category: type[Warning] = TensorbusWarning) -> None:
        if message not in self.history.warnings:
            self.history.warnings.add(message)
            self.parent.tell("warn", message, category, True)


class _RemoteOffer(Offer):
    """An offer that forwards every call to the real one in the parent process."""

    def __init__(self, session: _ReportingSession) -> None:
        self.session = session
        self._parent = session.parent

    @property
    def nodes(self) -> Sequence[ir.Node]:
        return tuple(self._ask("nodes"))

    def __contains__(self, node: ir.Node) -> bool:
        return bool(self._ask("__contains__", node))

    def consumers(self, value: ir.Value) -> Sequence[ir.Node]:
        return tuple(self._ask("consumers", value))

    def escapes(self, value: ir.Value) -> bool:
        return bool(self._ask("escapes", value))

    def is_known(self, node: ir.Node) -> bool:
        return bool(self._ask("is_known", node))

    def take(self, *nodes: ir.Node, kernel: str = "") -> None:
        self._ask("take", *nodes, kernel=kernel)

    def refuse(self, node: ir.Node, reason: str) -> None:
        self._parent.tell("offer", "refuse", (node, reason), {})

    def _ask(self, member: str, *arguments: object, **keywords: object) -> Any:
        return self._parent.ask("offer", member, arguments, keywords)


class _WorkerHost(HostService):
    """Compiles in this process, and leaves calibration to the other."""

    def __init__(self, context: ModelContext, host_device: Any, parent: Parent) -> None:
        super().__init__(context, host_device, None)
        self._parent = parent
        self._remote: dict[Calibration, _RemoteRanges] = {}

    def ranges(self, calibration: Calibration) -> Mapping[str, tuple[float, float]]:
        if calibration not in self._remote:
            self._remote[calibration] = _RemoteRanges(
                self._parent, self._parent.ask("calibrate", calibration)
            )
        return self._remote[calibration]


class _RemoteRanges(Mapping[str, tuple[float, float]]):
    """Calibrated ranges that are fetched from the parent process as they are needed."""

    def __init__(self, parent: Parent, key: int) -> None:
        self._ask = functools.partial(parent.ask, "ranges", key)
        self._known: dict[str, tuple[float, float]] = {}

    def __getitem__(self, name: str) -> tuple[float, float]:
        if name not in self._known and name is not None:
            self._known.update(self._ask(name))
        return self._known[name]

    def __iter__(self) -> Iterator[str]:
        self._known.update(self._ask(None))
        return iter(list(self._known))

    def __len__(self) -> int:
        return sum(1 for _ in self)
