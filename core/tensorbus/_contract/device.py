"""The `Device` base class, with the `Offer` that it claims nodes from and its `Tolerance`."""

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
    """The accuracy that a device promises, which the conformance kit checks.

    A float result may be off by `absolute + relative * |exact| + of_peak * peak`, where `peak` is the largest
    magnitude in the exact output. That bound is for one node: the kit works out how such errors carry through
    a graph. Integers, booleans and strings must be exact.

    The defaults suit float32. An fp16 device may say `Tolerance(relative=2e-3, of_peak=2e-3, limit=100)`, and
    an int8 one `Tolerance(of_peak=0.05, limit=1, non_finite=False)`.

    Attributes:
        relative: the error in proportion to each element, as from floating-point rounding.
        of_peak: the error in proportion to the tensor's largest magnitude, as from quantisation.
        absolute: the error that is allowed whatever the values.
        limit: the largest input magnitude for which the promise holds, or None for any.
        non_finite: whether NaN and infinity propagate as in IEEE 754. If not, they may saturate.
    """

    relative: float = 1e-4
    of_peak: float = 1e-5
    absolute: float = 1e-7
    limit: float | None = None
    non_finite: bool = True


class Offer(ABC):
    """The argument of `Device.claim`: the nodes of one graph that the device may take.

    A node is free while no device has taken it, and `node in offer` says whether it is. The body of each If,
    Loop or Scan comes as a separate offer.

    Attributes:
        session: the model's session on the device.
    """

    session: Session

    @property
    @abstractmethod
    def nodes(self) -> Sequence[ir.Node]:
        """The nodes that are free now, in graph order. It is a snapshot, so a loop over it may take nodes."""

    @abstractmethod
    def __contains__(self, node: ir.Node) -> bool:
        """Whether the node is still free."""

    @abstractmethod
    def consumers(self, value: ir.Value) -> Sequence[ir.Node]:
        """The nodes that read a value's contents, each listed once, whether they are free or not."""

    @abstractmethod
    def escapes(self, value: ir.Value) -> bool:
        """Whether the value is an output of the graph."""

    @abstractmethod
    def is_known(self, node: ir.Node) -> bool:
        """Whether a node's output shapes follow from its input shapes.

        If they depend on its data, as with NonZero, the node is always alone in its subgraph.
        """

    @abstractmethod
    def take(self, *nodes: ir.Node, kernel: str = "") -> None:
        """Claim free nodes as one group, which is never split between subgraphs.

        `kernel` names the code that will run them, for `Model.placement`.
        """

    @abstractmethod
    def refuse(self, node: ir.Node, reason: str) -> None:
        """Record why the device does not take a node. Give the limit, and the value that breaks it."""


class Device(ABC):
    """The base class of a device: an accelerator, a simulator or a library that runs nodes.

    A subclass sets `name`, chooses its nodes in `supports` or `claim`, and implements `compile`. One object
    serves every model of a runtime, and every runtime creates one, so leave slow work to `open`.

    Nodes arrive in canonical form: in one opset version, with every default attribute filled in.

    Attributes:
        name: the name by which users list the device.
        index: tells apart several devices of one name, as in `name:1`.
        description: one line for `tensorbus devices`.
        Options: a dataclass of the device's options, all with defaults. `Session.options` is an instance.
        memory: the device's own memory, or None if it computes in host memory.
        reads_host_memory: if true, launches take and return NumPy arrays although the device has a `memory`,
            which then holds only what the session allocates. This suits a chip that shares the host's memory.
        static_shapes: if true, `compile` is called for each set of input shapes, with every shape known and
            every parameter turned into a constant.
        takes_parts: if true, a node that the device refuses is offered again as simpler operators, its parts,
            and is split if the device takes them all. `claim` may then see parts that are never compiled.
        needs_hardware: if true, the device opens only on some machines, so tests marked `each_device` run on
            it only if it is named.
        concurrency: how many launches may run at once, or None for any number. With 1, the core never makes
            two calls of any kind at once, except for `abort`.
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
        """Record the arguments, so that a device that cannot be pickled can be rebuilt in another process."""
        if (arguments or keywords) and cls.__init__ is object.__init__:
            raise TypeError(f"{cls.__name__}() takes no arguments")
        device = super().__new__(cls)
        vars(device)["_constructed_with"] = (arguments, keywords)
        return device

    def open(self, session: Session) -> None:  # noqa: B027
        """Prepare for a model that is being loaded. If the device cannot be used, raise to fail the load."""

    def supports(self, node: ir.Node, session: Session) -> bool | str:
        """Return True to take a node, or a string that says why not. The default `claim` calls this.

        Refuse what is known to break a limit, and accept what might fit: `compile` and `bind` may still raise
        `Refusal`.
        """
        return False

    def claim(self, offer: Offer) -> None:
        """Take or refuse the nodes of an offer. By default it asks `supports` about each.

        To take several nodes as one, override this, and call `super().claim(offer)` for the nodes left.
        """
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
        """Compile a subgraph of claimed nodes for any input shapes, or raise `Refusal`.

        This is the place to fuse nodes, pack weights and generate code. Every tensor's element type and rank
        are known, except around a node whose output shapes depend on its data.
        """

    def takes_fused(self, options: Any) -> bool:
        """Whether the device runs the fused operators, such as `tensorbus.CausalAttention`.

        A model contains them only if this is true for all its devices. `options` is an instance of `Options`.
        """
        return False

    def tolerance(self, options: Any) -> Tolerance:
        """The accuracy that the device promises with these options, which are an instance of `Options`."""
        return Tolerance()

    def buffer_size(self, nbytes: int) -> int:
        """The size to allocate for a tensor of `nbytes`, with the padding that the device needs."""
        return nbytes

    def abort(self) -> None:  # noqa: B027
        """Stop the launches whose `Launch.aborted` is set. The core calls this when a request times out.

        The call comes from another thread while the launch is under way, whatever the `concurrency`. Raise
        `DeviceLostError` if stopping the launch destroyed the contents of the device's memory.
        """

    def reset(self) -> None:  # noqa: B027
        """Forget every allocation after a `DeviceLostError`, and get ready to be opened again.

        The core calls this once for each loss, after closing all tasks and releasing all sessions. If a
        device implements it, the core never frees the handles from before the loss. If not, the core frees
        them all before the next `open`.
        """

    def release(self, session: Session) -> None:  # noqa: B027
        """Release what `open` set up for a model. The core has closed the session's tasks already."""

    def close(self) -> None:  # noqa: B027
        """Release the device itself when the runtime closes. The core has closed its models already."""
