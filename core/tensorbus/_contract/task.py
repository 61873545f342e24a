"""Compiled work: a task for each subgraph, a plan for each shape, a launch for each request."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeVar

import onnx_ir as ir

from tensorbus._graph import Array, DType, TensorInfo, origins_of
from tensorbus.errors import InvalidParameterError, TensorbusError

Result = TypeVar("Result")


class Refusal(TensorbusError):
    """The error that `compile` or `bind` raises when the device cannot run a subgraph that it claimed.

    The core then gives the work to a later device, and warns once.

    Args:
        reason: what a person could change. Give the limit, and the value that broke it.
        nodes: the nodes at fault, if known. The device is then offered the subgraph's other nodes again.
    """

    def __init__(self, reason: str, nodes: Iterable[ir.Node] = ()) -> None:
        super().__init__(reason)
        self.node_names = frozenset(node.name for node in nodes)


@dataclass(frozen=True)
class Estimate:
    """A simulator's prediction of what one `Step` costs on the real chip. Every field is optional.

    A report draws a roofline for the steps that have `multiplications`, `memory_bytes` and `roof`.

    Attributes:
        seconds: the step's time.
        cycles: the same time in clock cycles.
        memory_bytes: the bytes that the step moves to and from off-chip memory.
        bound: a word for what limits the step's speed, such as "compute" or "memory".
        spread: the mean and the worst factor by which the simulator's times for whole models were off on the
            real chip, if that has been measured.
        multiplications: the step's multiply-adds.
        utilization: the share of the chip's multipliers that are busy during the step, from 0 to 1.
        roof: the chip's peak rates, as multiply-adds per second and bytes of memory traffic per second.
    """

    seconds: float | None = None
    cycles: int | None = None
    memory_bytes: int | None = None
    bound: str = ""
    spread: tuple[float, float] | None = None
    multiplications: int | None = None
    utilization: float | None = None
    roof: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class Step:
    """One kernel or layer of a plan, as profiles and reports show it. Make one with `Step.of`.

    Attributes:
        label: what the step is called, such as the name of its kernel.
        nodes: the names of the nodes in the user's model file that it computes.
        estimate: its predicted cost on the real chip, if the device is a simulator.
        unit: the part of the chip that runs it, such as "cube" or "host".
    """

    label: str
    nodes: tuple[str, ...] = ()
    estimate: Estimate | None = None
    unit: str = ""

    @classmethod
    def of(
        cls, label: str, nodes: Iterable[ir.Node], estimate: Estimate | None = None, unit: str = ""
    ) -> Step:
        """Make the step that computes these nodes of a subgraph, named as in the user's model file."""
        return cls(label, origins_of(nodes), estimate, unit)


@dataclass(frozen=True)
class MemoryRegion:
    """A named range of bytes in a device's memory. `Plan.memory_map` lists them for reports."""

    name: str
    offset: int
    nbytes: int


class Binding(ABC):
    """The argument of `Task.bind`: the shapes of a subgraph's values for one set of input shapes.

    It also allocates whatever the new plan needs for those shapes, and frees that with the plan.

    Attributes:
        formulas: the same shapes as formulas, or None if the core has none. Most devices ignore it.
    """

    formulas: ShapeFormulas | None = None

    @abstractmethod
    def info(self, value: ir.Value) -> TensorInfo:
        """A value's element type and shape.

        Every dimension is a number, except in the outputs of a node whose output shapes depend on its data,
        such as NonZero.
        """

    def shape(self, value: ir.Value) -> tuple[int, ...]:
        """A value's shape, as a tuple of numbers."""
        return self.info(value).static_shape

    @abstractmethod
    def value(self, value: ir.Value) -> Array:
        """The contents of one of the subgraph's `parameters` or `constants`."""

    def allocate(self, dtype: DType, shape: tuple[int, ...]) -> Any:
        """Allocate a tensor in the device's memory. The core frees it when it drops the plan."""
        raise InvalidParameterError("this binding belongs to no plan, so it cannot allocate")

    def upload(self, array: Array) -> Any:
        """Copy an array to a tensor in the device's memory. The core frees it when it drops the plan."""
        raise InvalidParameterError("this binding belongs to no plan, so it cannot upload")

    def on_close(self, close: Callable[[], object]) -> None:
        """Have `close` called once when the core drops the plan, after its last launch has ended."""
        raise InvalidParameterError("this binding belongs to no plan, so nothing closes it")


class ShapeFormulas(ABC):
    """The sizes of a `Binding` as formulas of the input sizes, for a device whose `bind` is slow.

    The device runs its sizing code once, under `record`. For each later shape it checks the recording's
    guards and looks the sizes up in `numbers`, instead of running that code again.

    Attributes:
        table: identifies the table that holds the formulas. A recording is valid only for bindings with the
            same `table`, so keep recordings under this key, in a `weakref.WeakKeyDictionary`.
    """

    table: object

    @abstractmethod
    def record(self, function: Callable[[Binding], Result]) -> tuple[Result, Set[int]]:
        """Call a pure function with a binding whose sizes are `Traced`, and return its result and guards.

        The guards are the indices of the conditions on sizes that the function relied on. The result holds
        for any binding of the same `table` in which `numbers()[guard]` is true for every guard. Each `Traced`
        x in the result then stands for `numbers()[x.index]`. After the call, read nothing of a `Traced` but
        its `index`.
        """

    @abstractmethod
    def numbers(self) -> Sequence[Any]:
        """The value of every formula in the table, for this binding's shapes."""


class Launch(ABC):
    """The argument of `Plan.launch` that provides memory, copies and reporting during one launch.

    A tensor is a NumPy array on a device that computes in host memory, and a `Buffer` on any other.

    Attributes:
        request: the number of the model's run. All launches of one run have the same number.
        workspace: scratch memory, as a uint8 tensor of at least `Plan.workspace_bytes` with undefined
            contents. On a device with its own memory, it may be None if the plan asks for none.
        workspace_address: the workspace's address if it is in host memory. It is a multiple of 64.
        timed: whether the run is being profiled, so that the plan should call `record` for its steps.
    """

    __slots__ = ()

    request: int
    workspace: Any
    workspace_address: int
    timed: bool

    @property
    def aborted(self) -> bool:
        """Whether the request has timed out. The launch may then stop early by raising any error."""
        return False

    def defer(self, wait: Callable[[], object]) -> None:
        """Tell the core that the work is only queued, and goes on after `Plan.launch` returns.

        `wait` must block until the work has ended, and raise if it failed. The core calls it before it reads
        a result and before the request ends. Until then it keeps the plan, the inputs, the workspace and all
        that the launch allocated. It may launch again first, so the device must run its launches in order.
        """
        wait()

    @abstractmethod
    def allocate(self, dtype: DType, shape: tuple[int, ...]) -> Any:
        """Allocate a tensor, such as an output. The core frees it after its last use, or after an error."""

    @abstractmethod
    def read(self, tensor: Any) -> Array:
        """Return a tensor's contents as a host array, which must not be written to."""

    @abstractmethod
    def write(self, array: Array) -> Any:
        """Return a tensor on the device with the array's contents. In host memory, that is the array."""

    @abstractmethod
    def record(self, step: Step, start_ns: int, end_ns: int) -> None:
        """Report when a step started and ended, on the clock of `time.perf_counter_ns`."""

    @abstractmethod
    def count(self, step: Step, counter: str, amount: int) -> None:
        """Add to one of a step's counters, such as "overflow". Users read them in `Model.counters`."""


class Plan(ABC):
    """A task that is prepared for one set of shapes, and ready to launch. `Task.bind` returns one.

    Several runs may share a plan, so it must not change after `bind`.

    Attributes:
        workspace_bytes: how much scratch memory a launch needs in `Launch.workspace`.
        steps: its kernels or layers, for profiles and reports.
        memory_map: where its tensors lie in the device's memory, for reports.
        growing_inputs: the positions of the inputs that it accepts as a `GrowingArray`.
    """

    workspace_bytes: int = 0
    steps: Sequence[Step] = ()
    memory_map: Sequence[MemoryRegion] = ()
    growing_inputs: Container[int] = ()

    @abstractmethod
    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        """Compute the subgraph's outputs from its inputs, both in the order that the subgraph lists them.

        Inputs must not be written to. Those in host memory are C-contiguous and aligned. An output may be a
        view of an input or a constant, but not of the workspace or of anything that a later launch changes.
        """


class Task(ABC):
    """A subgraph that is compiled for a device, for any input shapes. `Device.compile` returns one."""

    @abstractmethod
    def bind(self, binding: Binding) -> Plan:
        """Make the plan for one set of shapes, with its sizes, strides and offsets, or raise `Refusal`.

        The core caches plans, so it calls this only for shapes that it has not seen lately.
        """

    def kernel(self, node: ir.Node) -> str | None:
        """The name of the kernel that runs a node, or None to keep the name given to `Offer.take`."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release the task's own resources. The core itself frees what the session allocated for it."""
