"""A device for tests, which computes real results or scripted ones and records its calls."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx_ir as ir

from tensorbus._contract import Device, Offer, Refusal, Session, Task
from tensorbus._device import ArmedFault, Effect, SharedDevice, Site, arm, finish_closing
from tensorbus._graph import Array, Subgraph, match_chain, op_name
from tensorbus._plugin_kit import SimulatedMemory
from tensorbus.errors import InvalidParameterError, did_you_mean, name_list
from tensorbus.testing._injection import unarmed
from tensorbus.testing._mock_task import MockTask

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]
Script: TypeAlias = "Mapping[str, Any] | Callable[[dict[str, Array]], Mapping[str, Any]] | Exception | None"


@dataclass(frozen=True)
class MockCall:
    """One call to a mock device.

    Attributes:
        kind: "open", "compile", "bind", "launch", "abort", "release" or "close"; or for its memory
            "allocate", "write", "read" or "free".
        nodes, ops: of the subgraph, in running order.
        shapes: of the subgraph's inputs, by name.
        nbytes: the size of an allocation or a copy.
    """

    kind: str
    nodes: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    shapes: Shapes | None = None
    nbytes: int | None = None


class _RecordingMemory(SimulatedMemory):
    def __init__(self, capacity: int | None, calls: list[MockCall]) -> None:
        super().__init__(capacity)
        self._calls = calls

    def allocate(self, nbytes: int) -> int:
        self._calls.append(MockCall("allocate", nbytes=nbytes))
        return super().allocate(nbytes)

    def _new_block(self, nbytes: int) -> Array:
        block = super()._new_block(nbytes)
        block.fill(0xFF)  # NaN, to whoever reads before writing
        return block

    def free(self, handle: int) -> None:
        self._calls.append(MockCall("free", nbytes=self._block(handle).size))
        super().free(handle)

    def write(self, handle: int, array: Array) -> None:
        self._calls.append(MockCall("write", nbytes=array.nbytes))
        super().write(handle, array)

    def read(self, handle: int, out: Array) -> None:
        self._calls.append(MockCall("read", nbytes=out.nbytes))
        super().read(handle, out)

    def outstanding(self) -> list[int]:
        with self._lock:
            return [block.size for block in self._blocks.values()]


class MockDevice(Device):
    """A fake accelerator for tests, which records its calls. Its methods can be spied on or patched.

    Args:
        name: what it is listed as, such as `npu` or `npu:1`.
        ops: the operators that it takes; by default all that the core has a kernel for.
        patterns: chains of operators that it claims as one, in the notation of `match_chain`.
        capacity: of its memory, in bytes.
        host_memory: compute in host memory, and have none of its own.
        workspace_bytes: the scratch memory that each of its plans asks for.
        kernels: functions that replace the core's kernels, by operator.
        results: what every launch gives, like one entry of `script`.
        refuse: given the shapes of a subgraph's inputs at bind, returns a reason to refuse them, or None.
        static_shapes, concurrency: as on any `Device`.
        takes_parts: be offered the parts of the nodes that it refuses, as other devices are.
    """

    description = "A mock device"

    def __init__(
        self,
        name: str = "mock",
        ops: str | Iterable[str] | None = None,
        *,
        patterns: Iterable[Sequence[str]] = (),
        capacity: int | None = None,
        host_memory: bool = False,
        workspace_bytes: int = 0,
        kernels: Mapping[str, Callable[..., Any]] | None = None,
        results: Script = None,
        refuse: Callable[[Shapes], str | None] | None = None,
        static_shapes: bool = False,
        concurrency: int | None = 1,
        takes_parts: bool = False,
    ) -> None:
        self.name, colon, index = name.partition(":")
        if colon and not index.isdecimal():
            raise InvalidParameterError(f"expected a name such as 'npu' or 'npu:1', but got {name!r}")
        if host_memory and capacity is not None:
            raise InvalidParameterError("a mock that computes in host memory has no capacity")
        self.index = int(index or 0)
        self._calls: list[MockCall] = []
        self.memory = None if host_memory else _RecordingMemory(capacity, self._calls)
        self.static_shapes = static_shapes
        self.concurrency = concurrency
        self.takes_parts = takes_parts
        self.workspace_bytes = workspace_bytes
        self.kernels = dict(kernels or {})
        self._label = name
        self._ops = None if ops is None else frozenset([ops] if isinstance(ops, str) else ops)
        self._patterns = [steps.split() if isinstance(steps, str) else steps for steps in patterns]
        self._results = results
        self._refuse = refuse
        self._script: deque[Script] = deque()
        self._faults: list[ArmedFault] = []
        self._shared: SharedDevice | None = None

    def __repr__(self) -> str:
        return f"MockDevice({self._label!r})"

    def __getstate__(self) -> dict[str, Any]:
        """Leave faults out of the copy for an isolated process, since they strike in this one."""
        return {**vars(self), "_faults": [], "_shared": None}

    @property
    def calls(self) -> list[MockCall]:
        """Every call so far, oldest first."""
        finish_closing()  # of the models that were just dropped
        return self._calls

    @calls.setter
    def calls(self, calls: Iterable[MockCall]) -> None:
        self._calls[:] = calls

    def script(self, *results: Script) -> None:
        """Say what the next launches give, one entry for each.

        An entry is arrays by output name, a function from the inputs to those, an exception to raise, or
        None. Outputs that it leaves out are computed. Values are cast and broadcast to the output.
        """
        self._script.extend(results)

    def fail(self, at: Site = "launch", effect: Effect = "fail", **details: Any) -> ArmedFault:
        """Inject a fault, as `inject_fault` does, in every runtime that uses this mock."""
        armed = unarmed(self._label, at, effect, details)
        self._faults.append(armed)
        self._shared = SharedDevice.of(self)  # which holds the fault, also while no runtime has this mock
        arm(armed, self._shared)
        return armed

    def called(self, kind: str) -> list[MockCall]:
        """The calls of one kind."""
        kinds = (
            "open",
            "compile",
            "bind",
            "launch",
            "abort",
            "release",
            "close",
            "allocate",
            "write",
            "read",
            "free",
        )
        if kind not in kinds:  # or a test that expects no calls could never fail
            raise InvalidParameterError(f"expected one of {name_list(kinds, len(kinds))}, but got {kind!r}")
        return [call for call in self.calls if call.kind == kind]

    @property
    def used_bytes(self) -> int:
        """How much of its memory is allocated now."""
        return sum(self._outstanding())

    def assert_no_leak(self) -> None:
        """Fail unless all of its memory is free, as it is once its models are closed."""
        if sizes := self._outstanding():
            raise AssertionError(
                f"device {self._label} leaked {sum(sizes):,} bytes in {len(sizes)} allocation(s)"
            )

    def open(self, session: Session) -> None:
        self._calls.append(MockCall("open"))
        for op in sorted((self._ops or frozenset()).difference(session.operators)):
            if advice := did_you_mean(op, session.operators):
                session.warn(f"was told to take {op!r}, which is no operator of the core.{advice}")

    def supports(self, node: ir.Node, session: Session) -> bool | str:
        if self._ops is None:
            return op_name(node) in session.operators and not self._patterns
        return op_name(node) in self._ops

    def claim(self, offer: Offer) -> None:
        for steps in self._patterns:
            for node in offer.nodes:
                if node in offer and (found := match_chain(node, offer, *steps)):
                    offer.take(*found.nodes, kernel="+".join(map(op_name, found.nodes)))
        super().claim(offer)

    def compile(self, subgraph: Subgraph, session: Session) -> Task:
        self._record("compile", subgraph)
        return MockTask(self, subgraph, session)

    def bind(self, task: MockTask, shapes: Shapes) -> None:
        """Called once for each set of shapes of a task's inputs."""
        self._record("bind", task.subgraph, shapes)
        if self._refuse is not None and (reason := self._refuse(shapes)):
            raise Refusal(reason)

    def launch(
        self, task: MockTask, inputs: dict[str, Array], compute: Callable[[], dict[str, Array]]
    ) -> Mapping[str, Any]:
        """Give a task's outputs by name. `compute` gives the real ones, which fill in for any left out."""
        self._record("launch", task.subgraph, _shapes(inputs))
        try:
            scripted = self._script.popleft()
        except IndexError:
            scripted = self._results
        if isinstance(scripted, Exception):
            raise scripted
        if scripted is None:
            return compute()
        return scripted(inputs) if callable(scripted) else scripted

    def abort(self) -> None:
        self._calls.append(MockCall("abort"))

    def release(self, session: Session) -> None:
        self._calls.append(MockCall("release"))

    def close(self) -> None:
        self._calls.append(MockCall("close"))

    def _outstanding(self) -> list[int]:
        finish_closing()
        return self.memory.outstanding() if isinstance(self.memory, _RecordingMemory) else []

    def _record(self, kind: str, subgraph: Subgraph, shapes: Shapes | None = None) -> None:
        names = tuple(node.name or "" for node in subgraph.nodes)
        self._calls.append(MockCall(kind, names, tuple(map(op_name, subgraph.nodes)), shapes))


def _shapes(inputs: Mapping[str, Any]) -> Shapes:
    return {name: tensor.shape for name, tensor in inputs.items() if hasattr(tensor, "shape")}
