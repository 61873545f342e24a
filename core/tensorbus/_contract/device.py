"""A device: which nodes it takes, and how it compiles them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import onnx_ir as ir

from tensorbus._contract.memory import Memory
from tensorbus._contract.session import Session
from tensorbus._contract.task import Task
from tensorbus._graph import Subgraph, op_name


@dataclass(frozen=True)
class NoOptions:
    """The options of a device that has none."""


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """How near the exact result a device promises to come, and on which inputs.

    A float may be off by `absolute + relative * |exact| + of_peak * peak`, where `peak` is the largest
    magnitude in the exact output. That is for one node: the kit works out how such errors carry through a
    graph. Integers, booleans and strings must be equal.

    The defaults suit float32. An fp16 device may say `Tolerance(relative=2e-3, of_peak=2e-3, limit=100)`,
    and an int8 one `Tolerance(of_peak=0.05, limit=1, non_finite=False)`.

    Attributes:
        relative: the part that grows with each element, as the rounding of floating point does.
        of_peak: the part that a whole tensor shares, as the step of a quantised one is.
        absolute: the fixed part.
        limit: the largest magnitude of an input for which the promise holds, or None for any.
        non_finite: whether NaN and infinity go through as in IEEE 754. If not, they may saturate.
    """

    relative: float = 1e-4
    of_peak: float = 1e-5
    absolute: float = 1e-7
    limit: float | None = None
    non_finite: bool = True


class Offer(ABC):
    """The nodes of one graph that no earlier device took. Each body of an If, Loop or Scan is its own.

    Attributes:
        session: the model's session on the device.
    """

    session: Session

    @property
    @abstractmethod
    def nodes(self) -> Sequence[ir.Node]:
        """The nodes that are free now, in graph order."""

    @abstractmethod
    def __contains__(self, node: ir.Node) -> bool:
        """Whether the node is still free."""

    @abstractmethod
    def consumers(self, value: ir.Value) -> Sequence[ir.Node]:
        """The nodes that read the value's contents, free or not, each once."""

    @abstractmethod
    def escapes(self, value: ir.Value) -> bool:
        """Whether the value is an output of the graph."""

    @abstractmethod
    def is_known(self, node: ir.Node) -> bool:
        """Whether the node's shapes follow from its inputs' shapes. An unknown node is taken alone."""

    @abstractmethod
    def take(self, *nodes: ir.Node, kernel: str = "") -> None:
        """Claim nodes as one: they stay in one subgraph. `kernel` labels them in the placement."""

    @abstractmethod
    def refuse(self, node: ir.Node, reason: str) -> None:
        """Say why the device does not take a node, in words that a person can act on."""


class Device(ABC):
    """Something that runs nodes. One object serves every model of a runtime, so make it cheap to create.

    Nodes come in canonical form: one opset version, with every default attribute filled in.

    Attributes:
        name: what users list the device as.
        index: tells instances of one name apart, as in `name:1`.
        description: one line for `tensorbus devices`.
        Options: a dataclass of the device's options, all with defaults.
        memory: the device's own memory, or None if it computes in host memory.
        reads_host_memory: launches take and give NumPy arrays although there is a `memory`, which then
            holds only what the session allocates. For a chip that shares the host's memory.
        static_shapes: compile once for each set of input shapes, with every shape known and every
            parameter a constant.
        takes_parts: a node that the device refuses is offered to it again as simpler operators, and is
            split if it takes them all. `claim` is then also called with parts that may never be compiled.
        needs_hardware: it opens only on some machines, so tests run on it only if it is named.
        concurrency: how many launches may run at once, or None for any number. With 1, the core never
            makes two calls of any kind at once.
    """

    name: str
    index: int = 0
    description: str = ""
    Options: type[Any] = NoOptions
    memory: Memory | None = None
    reads_host_memory: bool = False
    static_shapes: bool = False
    takes_parts: bool = True
    needs_hardware: bool = False
    concurrency: int | None = 1

    _constructed_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        """Note the arguments, so that isolation can make a device again that cannot be pickled."""
        if (arguments or keywords) and cls.__init__ is object.__init__:
            raise TypeError(f"{cls.__name__}() takes no arguments")
        device = super().__new__(cls)
        vars(device)["_constructed_with"] = (arguments, keywords)
        return device

    def open(self, session: Session) -> None:  # noqa: B027
        """Get ready for a model. Raise if the device cannot be used: the load then fails."""

    def supports(self, node: ir.Node, session: Session) -> bool | str:
        """Return True to take the node, or the reason why not.

        Refuse what is known to break a limit, and accept what might fit: `compile` and `bind` may still
        raise `Refusal`.
        """
        return False

    def claim(self, offer: Offer) -> None:
        """Take or refuse nodes. To take patterns, override this and then call it for the nodes left."""
        for node in offer.nodes:
            verdict = self.supports(node, offer.session)
            if isinstance(verdict, str):
                offer.refuse(node, verdict)
            elif verdict:
                offer.take(node)
            else:
                offer.refuse(node, f"does not support {op_name(node)}")

    @abstractmethod
    def compile(self, subgraph: Subgraph, session: Session) -> Task:
        """Prepare a subgraph for any shapes: fuse, pack weights, generate code. May raise `Refusal`.

        The type and rank of every tensor are known here, but around a node that sizes its own outputs.
        """

    def takes_fused(self, options: Any) -> bool:
        """Whether it runs the `tensorbus.*` operators. A model has them only if all its devices do."""
        return False

    def tolerance(self, options: Any) -> Tolerance:
        """What the conformance kit holds the device to, under an instance of its `Options`."""
        return Tolerance()

    def buffer_size(self, nbytes: int) -> int:
        """How large a buffer must be for the device to use it in place for a tensor of `nbytes`."""
        return nbytes

    def abort(self) -> None:  # noqa: B027
        """A request has timed out in a launch: stop the launches whose `aborted` is set.

        This is called from another thread while the launch is under way, whatever the `concurrency`. Raise
        `DeviceLostError` if stopping it cost the contents of the device's memory.
        """

    def reset(self) -> None:  # noqa: B027
        """The device was lost: forget every allocation, and get ready to be opened again.

        It is called once, after all tasks are closed and all sessions released. The core never frees the old
        handles of a device that implements this. For any other, it frees them all before the next `open`.
        """

    def release(self, session: Session) -> None:  # noqa: B027
        """The model is closed, and its tasks with it."""

    def close(self) -> None:  # noqa: B027
        """The runtime is closed, and its models with it."""
