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
    """Raised from `compile` or `bind`: the device cannot run this after all.

    The core places the subgraph again, and warns once. If `nodes` are named, the device is offered the
    others again. The reason should tell a person what to change: the limit, and the value that broke it.
    """

    def __init__(self, reason: str, nodes: Iterable[ir.Node] = ()) -> None:
        super().__init__(reason)
        self.node_names = frozenset(node.name for node in nodes)


@dataclass(frozen=True)
class Estimate:
    """What a simulator expects a step to cost on the real chip, and what `bound`s the time.

    `spread` is the mean and the worst factor by which its times for whole models were off on that chip, if
    that has been measured. A roofline needs `memory_bytes`, the traffic off the chip, and these:

    Attributes:
        multiplications: the step's multiply-adds.
        utilization: the share of the chip's multipliers that they keep busy during the step.
        roof: the most multiply-adds, and the most bytes of memory traffic, that the chip does in a second.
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
    """One part of a launch: a kernel or a layer. `nodes` are the user's, and `unit` is where it runs."""

    label: str
    nodes: tuple[str, ...] = ()
    estimate: Estimate | None = None
    unit: str = ""

    @classmethod
    def of(
        cls, label: str, nodes: Iterable[ir.Node], estimate: Estimate | None = None, unit: str = ""
    ) -> Step:
        """The step that computes these nodes of a subgraph."""
        return cls(label, origins_of(nodes), estimate, unit)


@dataclass(frozen=True)
class MemoryRegion:
    """A named range of a device's memory, for reports."""

    name: str
    offset: int
    nbytes: int


class Binding(ABC):
    """The shapes of a subgraph's values for one set of inputs, and the resources of the plan for them.

    `formulas` gives the same shapes as formulas, where the core has them. A device may ignore it.
    """

    formulas: ShapeFormulas | None = None

    @abstractmethod
    def info(self, value: ir.Value) -> TensorInfo:
        """Static for every value but the outputs of a node that sizes them itself."""

    def shape(self, value: ir.Value) -> tuple[int, ...]:
        return self.info(value).static_shape

    @abstractmethod
    def value(self, value: ir.Value) -> Array:
        """The contents of one of the subgraph's parameters or constants."""

    def allocate(self, dtype: DType, shape: tuple[int, ...]) -> Any:
        """Like `Session.allocate`, but freed when the core drops this plan."""
        raise InvalidParameterError("this binding belongs to no plan, so it cannot allocate")

    def upload(self, array: Array) -> Any:
        """Like `allocate`, and filled with the array's contents."""
        raise InvalidParameterError("this binding belongs to no plan, so it cannot upload")

    def on_close(self, close: Callable[[], object]) -> None:
        """Have `close` called once when the core drops this plan, after its last launch has ended."""
        raise InvalidParameterError("this binding belongs to no plan, so nothing closes it")


class ShapeFormulas(ABC):
    """A binding's sizes as entries of a table of formulas, so that a device need not bind each shape anew.

    Attributes:
        table: stands for the table. It is the same object for all bindings that share one, and can be
            referred to weakly. What was recorded with one table means nothing with another.
    """

    table: object

    @abstractmethod
    def record(self, function: Callable[[Binding], Result]) -> tuple[Result, Set[int]]:
        """Call a pure function with a binding whose sizes are `Traced`, and return its result and guards.

        For any binding of this table whose `numbers` are true at all the guards, the function would give
        the same result, with `numbers[x.index]` for each `Traced` x in it. Outside the call, use only
        their `index`.
        """

    @abstractmethod
    def numbers(self) -> Sequence[Any]:
        """The value of each entry of the table for this binding."""


class Launch(ABC):
    """What a plan may use during one launch.

    A tensor is a NumPy array on a device that computes in host memory, and a `Buffer` on any other.

    Attributes:
        request: tells the model's runs apart; all launches of one run have the same number.
        workspace: at least `Plan.workspace_bytes` of scratch as a uint8 tensor, with any contents.
            In a device's own memory it may be None for a plan that asks for none.
        workspace_address: where that starts if it is in host memory, a multiple of 64.
        timed: whether the plan should report its steps to `record`.
    """

    __slots__ = ()

    request: int
    workspace: Any
    workspace_address: int
    timed: bool

    @property
    def aborted(self) -> bool:
        """Whether the request has timed out, so that the launch may stop early by raising any error."""
        return False

    def defer(self, wait: Callable[[], object]) -> None:
        """Say that the work goes on after `launch` returns. `wait` blocks until it ends, or raises.

        The core keeps the plan, the inputs, the workspace and all that the launch allocated until it has
        called `wait`, which it does before it reads a result and before the request ends. It may launch
        again before then, so the device must do its launches in order.
        """
        wait()

    @abstractmethod
    def allocate(self, dtype: DType, shape: tuple[int, ...]) -> Any:
        """A new tensor. The core frees it when nothing needs it any more, also after an error."""

    @abstractmethod
    def read(self, tensor: Any) -> Array:
        """A tensor's contents on the host. Do not write to them."""

    @abstractmethod
    def write(self, array: Array) -> Any:
        """A tensor that holds the array's contents."""

    @abstractmethod
    def record(self, step: Step, start_ns: int, end_ns: int) -> None:
        """Report when a step ran, on the clock of `time.perf_counter_ns`."""

    @abstractmethod
    def count(self, step: Step, counter: str, amount: int) -> None:
        """Add to one of a step's counters, such as "overflow" or "saturation"."""


class Plan(ABC):
    """A task bound to shapes. It is immutable, since several runs may share it.

    `growing_inputs` are the positions of the inputs that it takes as a `GrowingArray`, if they are one.
    """

    workspace_bytes: int = 0
    steps: Sequence[Step] = ()
    memory_map: Sequence[MemoryRegion] = ()
    growing_inputs: Container[int] = ()

    @abstractmethod
    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        """Compute the subgraph's outputs from its inputs, in their order.

        Host inputs are C-contiguous and aligned, and must not be written to. An output may be a view of
        an input or a constant, but not of the workspace or of anything that a later launch changes.
        """


class Task(ABC):
    """A compiled subgraph."""

    @abstractmethod
    def bind(self, binding: Binding) -> Plan:
        """Work out sizes, strides and offsets for these shapes, or raise `Refusal`. The core caches plans."""

    def kernel(self, node: ir.Node) -> str | None:
        """How the node is run, if compiling changed what its claim said."""
        return None

    def close(self) -> None:  # noqa: B027
        """Give back what the task holds. The core frees what it allocated through the session."""
