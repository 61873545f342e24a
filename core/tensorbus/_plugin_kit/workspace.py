"""Where each tensor of a subgraph lies during a launch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._contract import Binding, Buffer, Launch, MemoryRegion
from tensorbus._graph import RESHAPES, Claim, DType, Subgraph, is_constant, op_name
from tensorbus._plugin_kit.memory_plan import Lifetime, plan_memory
from tensorbus._plugin_kit.simulated_memory import ALIGNMENT
from tensorbus.errors import InvalidParameterError


class WorkspaceLayout:
    """The places of a subgraph's tensors in the workspace, for a device that runs one claim after another.

    Create it in `Task.bind`, and call `tensors` in each launch. Tensors that are never alive together share
    bytes. A claim that only reshapes needs no work: its result is an alias of its input. Tensors that stay
    inside a claim get no room, and the subgraph's outputs get allocations of their own.

    Args:
        alignment: every offset is a multiple of this, which is 64 by default.
        claims: the groups of nodes in running order, if they differ from the subgraph's `claims`.

    Attributes:
        nbytes: the size of the workspace, for `Plan.workspace_bytes`.
        claims: the claims that have work to do, in running order.
        offsets: the offset of each value that lies in the workspace, aliases included.
        aliases: for each value that is only a reshape of another, that other value.
        regions: the offsets and sizes as `MemoryRegion`s, for `Plan.memory_map`.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        binding: Binding,
        alignment: int = ALIGNMENT,
        claims: Iterable[Claim] | None = None,
    ) -> None:
        if not subgraph.known and not all(binding.info(value).is_static for value in subgraph.outputs):
            raise InvalidParameterError(f"{subgraph.name} sizes its own outputs, so they cannot be laid out")
        self._inputs = subgraph.inputs
        self.claims: list[Claim] = []
        self.aliases: dict[ir.Value, ir.Value] = {}
        born: dict[ir.Value, int] = {}
        last_use: dict[ir.Value, int] = {}
        for claim in subgraph.claims if claims is None else claims:
            if all(op_name(node) in RESHAPES for node in claim.nodes):
                self.aliases.update((node.outputs[0], self._source(node.inputs[0])) for node in claim.nodes)
                continue
            step = len(self.claims)
            self.claims.append(claim)
            born.update(dict.fromkeys(_stored_results(subgraph, claim), step))
            last_use.update(
                (self._source(value), step) for node in claim.nodes for value in node.inputs if value
            )

        # What leaves the subgraph outlives the workspace, so it gets an allocation of its own.
        leaving = set(map(self._source, subgraph.outputs))
        self._allocated = [value for value in born if value in leaving]
        lifetimes = {
            value: Lifetime(binding.info(value).nbytes, first, last_use.get(value, first))
            for value, first in born.items()
            if value not in leaving
        }
        self._placed, self.nbytes = plan_memory(lifetimes, alignment)
        if lifetimes:
            self.nbytes = max(self.nbytes, alignment)  # even empty tensors need a workspace to be views of
        aliased = {alias: self._placed[of] for alias, of in self.aliases.items() if of in self._placed}
        self.offsets = self._placed | aliased
        self.regions = [MemoryRegion(v.name or "", at, lifetimes[v].nbytes) for v, at in self._placed.items()]
        self._types = {v: (np.dtype(binding.info(v).dtype), binding.shape(v)) for v in (*born, *self.aliases)}

    def tensors(
        self, inputs: Sequence[Any], launch: Launch, fixed: Mapping[ir.Value, Any]
    ) -> dict[ir.Value, Any]:
        """Return the tensor of every value for one launch.

        `fixed` holds the tensors of the subgraph's constants and parameters, which the device has uploaded.
        The outputs are newly allocated, and the other results are views of the launch's workspace.
        """
        tensors = {**fixed, **dict(zip(self._inputs, inputs, strict=True))}
        for value in self._allocated:
            tensors[value] = launch.allocate(*self._types[value])
        for value, offset in self._placed.items():
            tensors[value] = _view(launch.workspace, *self._types[value], offset)
        for alias, source in self.aliases.items():
            if source not in tensors:
                role = "constant" if is_constant(source) else "parameter"
                raise InvalidParameterError(f"expected the {role} {source.name!r} among the fixed tensors")
            tensors[alias] = tensors[source].reshape(self._types[alias][1])
        return tensors

    def _source(self, value: ir.Value | None) -> ir.Value:
        assert value is not None
        return self.aliases.get(value, value)


def claim_results(subgraph: Subgraph, claim: Claim) -> list[ir.Value]:
    """The values of a claim that are read outside it. The others need never exist on the device."""
    members = set(claim.nodes)
    return [
        value
        for node in claim.nodes
        for value in node.outputs
        if subgraph.escapes(value) or not members.issuperset(subgraph.consumers(value))
    ]


def _stored_results(subgraph: Subgraph, claim: Claim) -> list[ir.Value]:
    """The values of a claim that need memory. A kernel also writes unread ones, such as TopK's indices."""
    unread = [value for node in claim.nodes for value in node.outputs if not subgraph.consumers(value)]
    return [*claim_results(subgraph, claim), *unread]


def _view(workspace: Any, dtype: DType, shape: tuple[int, ...], offset: int) -> Any:
    if isinstance(workspace, Buffer):
        return workspace.view(dtype, shape, offset)
    return np.ndarray(shape, dtype, workspace, offset)
