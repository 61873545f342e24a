"""Places a flow and compiles its stages into a program."""

from __future__ import annotations

import copy
import functools
import itertools
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx_ir as ir

from tensorbus._contract import Offer, Refusal
from tensorbus._device import DeviceSession, Heap
from tensorbus._executor.call_node import CallNode
from tensorbus._executor.control_flow import CONTROL
from tensorbus._executor.known_subgraph import KnownSubgraph
from tensorbus._executor.program import Instruction, Program, ShapeValues
from tensorbus._executor.shape_binding import ShapeBinder
from tensorbus._executor.unknown_node import UnknownNode
from tensorbus._graph import Subgraph, is_constant, origins_of
from tensorbus._placement import Candidate, Flow, Placement, Reasons, Role, Splitter, Stage, place
from tensorbus.errors import FallbackWarning, name_list


class ProgramBuilder:
    """Builds the programs of one model: its graph, its bodies and its fallbacks."""

    def __init__(self, min_nodes: int = 1, splitter: Splitter | None = None) -> None:
        self._splitter = splitter
        self._calls: weakref.WeakValueDictionary[str, CallNode] = weakref.WeakValueDictionary()
        self._sessions: Mapping[str, DeviceSession] = {}
        self._candidates: Sequence[Candidate] = ()
        self._min_nodes = min_nodes
        self._numbers = itertools.count()

    def on(self, sessions: Sequence[DeviceSession], without: Mapping[str, str]) -> ProgramBuilder:
        """A builder for these sessions, in order of priority. `without` says why some are left out."""
        other = copy.copy(self)
        other._sessions = {session.device_name: session for session in sessions}
        other._candidates = [
            Candidate(each, functools.partial(_refuse_all, without[name]))
            if name in without
            else Candidate(each, each.claim, each.device.takes_parts)
            for name, each in other._sessions.items()
        ]
        return other

    def calls(self) -> list[CallNode]:
        """Every call node that is in use, oldest first."""
        return [call for reference in self._calls.valuerefs() if (call := reference()) is not None]

    def build(self, flow: Flow, barred: Reasons, invariant: Collection[ir.Value] = ()) -> Program:
        """Place and compile a flow. `invariant` are the inputs that stay the same in an enclosing loop."""
        placement = place(flow, self._candidates, barred, self._min_nodes, self._splitter)
        flow, barred, invariant = placement.placed(barred, invariant)
        instructions: list[Instruction | tuple[Stage, ShapeBinder]] = []

        for stage in placement.stages:
            if stage.role is Role.CONTROL:
                node = stage.nodes[0]
                instructions += _shape_values(flow, flow.reads[node])
                repeated = invariant if node.op_type == "If" else flow.reads[node]
                body = functools.partial(self._body, flow, barred, repeated)
                instructions.append(CONTROL[node.op_type](node, body))
            else:
                instructions.append((stage, ShapeBinder(flow, stage.nodes)))
        instructions += _shape_values(flow, flow.outputs)
        read = {
            value
            for each in instructions
            for value in (each[1].roots if isinstance(each, tuple) else each.inputs)
        }
        outputs = set(flow.outputs)
        loaded = [
            self._call(flow, placement, *each, read, outputs) if isinstance(each, tuple) else each
            for each in instructions
        ]
        _share_copies(loaded, flow.outputs, invariant)
        return Program(flow.inputs, loaded, flow.outputs)

    def _body(
        self,
        outer: Flow,
        barred: Reasons,
        repeated: Collection[ir.Value],
        body: ir.Graph,
        captures: Sequence[ir.Value],
    ) -> Program:
        keyed = outer.bound.intersection(captures)
        flow = Flow(body, (*body.inputs, *captures), body.outputs, outer.operators, keyed)
        return self.build(flow, barred, set(captures).intersection(repeated))

    def _call(
        self,
        flow: Flow,
        placement: Placement,
        stage: Stage,
        binder: ShapeBinder,
        read: set[ir.Value | None],
        graph_outputs: set[ir.Value],
    ) -> CallNode:
        nodes = stage.nodes
        known = stage.role is Role.KNOWN
        executor = KnownSubgraph if known else UnknownNode
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        used = dict.fromkeys(value for node in nodes for value in flow.reads[node])
        external = [value for value in used if value not in made and not is_constant(value)]
        parameters = dict.fromkeys(v for v in external if v in flow.bound or v in binder.keyed)
        outputs = dict.fromkeys(executor.results(flow, nodes, graph_outputs))
        subgraph = Subgraph(
            name=f"{executor.prefix}_{next(self._numbers)}",
            nodes=tuple(nodes),
            inputs=tuple(value for value in external if value not in parameters),
            outputs=tuple(outputs),
            parameters=tuple(parameters),
            claims=tuple(stage.claims),
            known=known,
        )
        shape_outputs = [value for value in made if value in read and value not in outputs]
        replace = functools.partial(self._replace, placement)
        assert stage.device is not None
        session = self._sessions[stage.device]
        call = executor(subgraph, binder, shape_outputs, session, placement.reasons, replace)
        self._calls[subgraph.name] = call
        call.load()
        return call

    def _replace(self, placement: Placement, call: CallNode, refusal: Refusal) -> Program:
        """Build the fallback for a call that its device refused, and warn of it."""
        claims = call.subgraph.claims
        named = [claim for claim in claims if any(node.name in refusal.node_names for node in claim.nodes)]
        refused = placement.to_blame([node for claim in named or claims for node in claim.nodes])
        piece = placement.spliced.unsplit(call.binder.nodes, call.binder.roots, call.outputs)
        device = call.session.device_name
        program = self.build(piece, placement.barring(refused, device, str(refusal), refusal.node_names))
        here = [record for stage in program.records() if stage.device == device for record in stage.nodes]
        split = {origin for record in here if record.part_of for origin in record.origins}
        moved = [origin for origin in origins_of(refused) if origin not in split]
        fate = "elsewhere" if moved else "as parts"
        names = name_list(moved or origins_of(refused))
        call.session.warn(f"{refusal}; {names} will run {fate}", FallbackWarning)
        return program


def _share_copies(
    instructions: Sequence[Instruction], outputs: Iterable[ir.Value], invariant: Collection[ir.Value]
) -> None:
    """Let a tensor cross into a memory once, however many stages read it there."""
    later: dict[Heap | None, set[ir.Value]] = {None: {*outputs, *invariant}}
    for call in reversed(instructions):
        if isinstance(call, CallNode):
            wanted = later.setdefault(call.session.heap, set(invariant))
            call.keep_copies(wanted)
            wanted.update(call.fetched)


def _refuse_all(reason: str, offer: Offer) -> None:
    for node in offer.nodes:
        offer.refuse(node, reason)


def _shape_values(flow: Flow, values: Iterable[ir.Value]) -> list[Instruction]:
    """An instruction for those of `values` that shape-only nodes make, if there are any."""
    wanted = [value for value in dict.fromkeys(values) if value in flow.bound and value not in flow.keyed]
    return [ShapeValues(ShapeBinder(flow, (), wanted), wanted)] if wanted else []
