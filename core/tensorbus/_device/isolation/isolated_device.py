"""The proxy for a device that runs in another process. To the core, it takes and returns host arrays.

The other process has the real device, with a session, memory and host services of its own. A launch is one
call, which carries the inputs there and the outputs back. So state stays here, and outlasts a crash.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from tensorbus._contract import Binding, Calibration, Device, Host, Launch, Offer, Plan, Session, Task
from tensorbus._device.calls import StaleError
from tensorbus._device.closing import GRACE_SECONDS
from tensorbus._device.garbage import Garbage
from tensorbus._device.heap import MemoryCounts
from tensorbus._device.isolation.device_copy import DeviceCopy, pickled
from tensorbus._device.isolation.mirror import MirrorWriter
from tensorbus._device.isolation.worker import Worker, WorkerDied
from tensorbus._device.session import DeviceSession, ModelContext
from tensorbus._device.shared_device import SharedDevice
from tensorbus._device.waiting import this_thread
from tensorbus._graph import Subgraph, op_name
from tensorbus._plugin_kit import SimulatedMemory
from tensorbus._registry import Registry, device_label
from tensorbus.errors import DeviceLostError

# Named, not imported: it is a runtime of its own, and so lies above this layer.
_SERVICE = "tensorbus._runtime.device_service:DeviceService"

# How long giving something back may take before the process is killed, which gives back everything.
_RELEASE_SECONDS = 10.0


class IsolatedDevice(Device):
    """Stands in for `original`. Its process starts with the first session, and again after each loss."""

    reads_host_memory = True

    def __init__(self, original: Device, registry: Registry) -> None:
        self.original = original
        for name in ("name", "index", "description", "Options", "static_shapes", "takes_parts"):
            setattr(self, name, getattr(original, name))
        self._registry = registry
        self._worker: Worker | None = None
        self._mirror = MirrorWriter()
        self._numbers = itertools.count()
        self._patience = GRACE_SECONDS

    def open(self, session: Session) -> None:
        assert isinstance(session, _IsolatedSession)
        if self._worker is None:
            self._start(session)
        context = session.context
        used = {op_name(node) for node in context.graph.all_nodes()}
        operators = {name: each for name, each in self._registry.registered_operators.items() if name in used}
        session.number = next(self._numbers)
        model = (context.name, context.graph, context.ties, dict(context.variables))
        custom = pickled(operators, "a custom operator")
        is_fused = not context.operators.keys() <= self._registry.operators.keys()
        limits = self.call(session, "open", model, session.options, custom, is_fused)
        if limits is not None:  # placement and reports ask a session about its memory
            session.memory = memory = SimulatedMemory()
            memory.capacity, memory.alignment, memory.largest_allocation = limits

    def claim(self, offer: Offer) -> None:
        self.call(offer.session, "claim", _graphs_of(offer.nodes), offer=offer)

    def compile(self, subgraph: Subgraph, session: Session) -> Task:
        number = next(self._numbers)
        fields = {name: getattr(subgraph, name) for name in subgraph.__dataclass_fields__}
        kernels = self.call(session, "compile", _graphs_of(subgraph.nodes), number, fields, _dump_of(session))
        return _RemoteTask(self, session, subgraph, number, kernels)

    def bind(self, session: Session, task: int, infos: Mapping[ir.Value, Any], binding: Binding) -> Plan:
        number = next(self._numbers)
        fields = self.call(session, "bind", task, number, infos, _dump_of(session))
        binding.on_close(functools.partial(self.give_back, session, "drop", number))
        return _RemotePlan(self, session, number, fields)

    def takes_fused(self, options: Any) -> bool:
        return self.original.takes_fused(options)

    def tolerance(self, options: Any) -> Any:
        return self.original.tolerance(options)

    def buffer_size(self, nbytes: int) -> int:
        return self.original.buffer_size(nbytes)

    def abort(self) -> None:
        worker = self._worker
        if worker is not None and worker.is_busy:
            worker.kill()
            raise DeviceLostError("its process was killed after a timeout")

    def reset(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.stop()

    def release(self, session: Session) -> None:
        assert isinstance(session, _IsolatedSession)
        self._mirror.drop(session.number)
        self.give_back(session, "release")

    def close(self) -> None:
        worker = self._worker
        if worker is None:
            return
        try:
            with contextlib.suppress(WorkerDied):
                worker.call("close", listener=_Listener(None), seconds=_RELEASE_SECONDS)
                worker.stop(gently=True)
        finally:
            self.reset()

    def call(self, session: Any, method: str, *arguments: object, **how: Any) -> Any:
        """Call the service for a session. The death of its process is the loss of the device."""
        worker, listener = self._worker, _Listener(session, how.pop("offer", None))
        assert worker is not None
        self._mirror.owner = session.number
        try:
            result, session.counts = worker.call(
                method, session.number, *arguments, listener=listener, give_up=self._is_overdue, **how
            )
        except WorkerDied as death:
            # Whoever stopped it has had an error, so a request that finds it gone just starts again.
            raise (StaleError if death.expected else DeviceLostError)(f"its process {death}") from None
        finally:
            listener.issue_warnings()
        return result

    def give_back(self, session: Any, method: str, *arguments: object) -> None:
        """Release something in the other process. A loss meanwhile is recorded, not raised."""
        if not session.lost:
            try:
                self.call(session, method, *arguments, seconds=_RELEASE_SECONDS)
            except DeviceLostError as error:
                session.generation.lost = True
                if not isinstance(error, StaleError):
                    session.warn(f"was lost while it gave a resource back: {error}")

    def _start(self, session: DeviceSession) -> None:
        registry, original = self._registry, self.original
        copy = DeviceCopy.of(None if registry.is_installed(original) else original, registry.task_loaders())
        deadline = this_thread.deadline
        # A timeout that suits a request would never let a process start, which has a limit of its own.
        with deadline.paused() if deadline else contextlib.nullcontext():
            try:
                self._mirror = MirrorWriter()
                worker = Worker(_SERVICE, self._mirror)
                try:
                    worker.call("start", device_label(original), copy, seconds=Worker.START_SECONDS)
                    self._worker = worker
                finally:
                    if self._worker is None:
                        worker.stop()
            except WorkerDied as death:
                raise DeviceLostError(f"its process {death} while it started") from None

    def _is_overdue(self) -> bool:
        """Whether to kill the process after a timeout. The grace doubles each time, for slow compiles."""
        deadline = this_thread.deadline
        if deadline is None or deadline.abandoned_at is None:
            return False
        is_overdue = bool(time.monotonic() > deadline.abandoned_at + self._patience)
        self._patience *= 1 + is_overdue
        return is_overdue


class _IsolatedSession(DeviceSession):
    """A session on an isolated device.

    Attributes:
        number: its id in the other process.
        counts: the use of the device's memory there, as of the latest call.
    """

    number = -1
    counts: MemoryCounts | None = None

    def memory_counts(self) -> MemoryCounts | None:
        return None if self.lost or not self.is_open else self.counts

    def _new_task(self, subgraph: Subgraph) -> Task:
        """Skip `tensorbus_load_task`. The other process calls it, so that no device code runs in this one."""
        return self.device.compile(subgraph, self)


def new_session(
    shared: SharedDevice, options: Any, context: ModelContext, host: Host, garbage: Garbage
) -> DeviceSession:
    """Create the right kind of session for a device, isolated or not."""
    kind = _IsolatedSession if isinstance(shared.device, IsolatedDevice) else DeviceSession
    return kind(shared, options, context, host, garbage)


class _Listener:
    """Answers the other process during one call."""

    def __init__(self, session: DeviceSession | None, offer: Offer | None = None) -> None:
        self._session = session
        self._offer = offer
        self._warnings: list[tuple[str, type[Warning], bool]] = []

    def offer(self, member: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        found = getattr(self._offer, member)
        return found(*arguments, **keywords) if callable(found) else found

    def host_options(self) -> object:
        assert self._session is not None
        host: Any = self._session.host
        return host.device()[1]

    def calibrate(self, calibration: Calibration) -> int:
        """Measure ranges in this process, which knows the parts on offer, and return a key for `ranges`."""
        assert self._session is not None
        self._session.data[key := len(self._session.data)] = self._session.host.ranges(calibration)
        return key

    def ranges(self, key: int, name: str | None) -> dict[str, tuple[float, float]]:
        """The range of one tensor, if it has one, or else of all."""
        assert self._session is not None
        known = self._session.data[key]
        return {each: known[each] for each in (known if name is None else [name]) if each in known}

    def warn(self, message: str, category: type[Warning], is_the_devices: bool) -> None:
        self._warnings.append((message, category, is_the_devices))

    def issue_warnings(self) -> None:
        """Issue the warnings that the call sent. They wait until it ends, since one may be raised."""
        for message, category, is_the_devices in self._warnings:
            if is_the_devices and self._session is not None:
                self._session.warn(message, category)
            else:
                warnings.warn(message, category, stacklevel=2)


class _RemoteTask(Task):
    def __init__(
        self,
        device: IsolatedDevice,
        session: Session,
        subgraph: Subgraph,
        number: int,
        kernels: Mapping[str | None, str],
    ) -> None:
        self._device = device
        self._session = session
        self._number = number
        self._kernels = kernels
        self._subgraph = subgraph  # the other process keeps its copy as long as this lives
        touched = (value for node in subgraph.nodes for value in (*node.inputs, *node.outputs))
        values = dict.fromkeys((*session.graph.inputs, *subgraph.inputs, *subgraph.parameters, *touched))
        self._variable = [value for value in values if value is not None and value.const_value is None]

    def bind(self, binding: Binding) -> Plan:
        infos = {value: binding.info(value) for value in self._variable}
        return self._device.bind(self._session, self._number, infos, binding)

    def kernel(self, node: ir.Node) -> str | None:
        return self._kernels.get(node.name)

    def close(self) -> None:
        self._device.give_back(self._session, "drop", self._number)


class _RemotePlan(Plan):
    def __init__(
        self, device: IsolatedDevice, session: Session, number: int, fields: Mapping[str, Any]
    ) -> None:
        vars(self).update(fields)
        self._device = device
        self._session = session
        self._number = number

    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        variables = self._session.variables
        given = [array.tobytes() for array in variables.values()]
        outputs, events, changed = self._device.call(
            self._session, "launch", self._number, list(inputs), launch.request, launch.timed, given
        )
        for name, array in changed.items():
            variables[name][...] = array
        for method, step, *numbers in events:
            getattr(launch, method)(self.steps[step] if type(step) is int else step, *numbers)
        return outputs  # type: ignore[no-any-return]


def _graphs_of(nodes: Iterable[ir.Node]) -> list[ir.Graph]:
    return list(dict.fromkeys(node.graph for node in nodes if node.graph is not None))


def _dump_of(session: Session) -> tuple[Any, Any] | None:
    dump = session.settings.get("dump")
    return None if dump is None else (dump.path, dump.layers)
