"""Offer a flow's nodes to each device in turn, and then the parts of those that it refuses."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from tensorbus._graph import op_name
from tensorbus._placement.claims import Assignment, Candidate
from tensorbus._placement.flow import Flow, Role
from tensorbus._placement.parts import Split, Splitter
from tensorbus._placement.records import Reasons
from tensorbus._placement.splice import Spliced, splice
from tensorbus.errors import DeviceError, DeviceLostError, DeviceTimeoutError

_ATTEMPTS = 3


class Assigner:
    """Assigns one flow's nodes to devices. It remembers its searches for parts from one call to the next."""

    def __init__(self, flow: Flow, candidates: Sequence[Candidate], splitter: Splitter | None) -> None:
        self._flow = flow
        self._candidates = candidates
        self._splitter = splitter
        self._searched: dict[str, dict[ir.Node, Split]] = {}

    def assign(self, barred: Reasons) -> Assignment:
        """Let each device claim from the nodes still free, less those `barred` from it."""
        assignment = Assignment(Spliced(self._flow, self._flow))
        for count, candidate in enumerate(self._candidates, 1):
            refused = assignment.offer_to(candidate, barred)
            if refused and self._splitter is not None and candidate.takes_parts:
                sources = [assignment.spliced.source_of(node) for node in refused]
                assignment = self._with_parts(assignment, sources, self._candidates[:count], barred)
        for device, searched in self._searched.items() if assignment.free else ():
            assignment.add_to_reasons(device, _missing_parts(searched))
        assignment.require_complete()
        return assignment

    def _with_parts(
        self, before: Assignment, refused: Sequence[ir.Node], candidates: Sequence[Candidate], barred: Reasons
    ) -> Assignment:
        """Return the assignment after splitting the refused nodes whose parts the last candidate takes.

        Parts are found apart from the graph. The devices then claim again with the parts in place, since
        they may look at neighbours, and may compile from what they noted at their last claim.
        """
        assert self._splitter is not None
        device, operators = candidates[-1].name, self._splitter.operators
        refused = [
            node
            for node in refused
            if self._flow.roles[node] is Role.KNOWN
            and (found := operators.get(op_name(node)))
            and found.parts
        ]
        if not refused:
            return before
        crash = None
        try:
            splits = self._search(refused, candidates[-1])
            for _ in range(_ATTEMPTS):
                if not splits:
                    break
                all_splits = {
                    **before.spliced.splits,
                    **{node: (device, each) for node, each in splits.items()},
                }
                after = _claim_again(splice(self._flow, all_splits, operators), candidates, barred)
                failed = after.incomplete_splits().intersection(splits)
                if not failed:
                    if after.keeps(before):
                        after.inherit_reasons(before)
                        return after
                    break
                splits = {node: split for node, split in splits.items() if node not in failed}
        except (DeviceLostError, DeviceTimeoutError):
            raise
        except DeviceError as error:  # a device may know only the nodes of `session.graph`
            crash = error.args[0]
        again = _claim_again(before.spliced, candidates, barred)
        again.inherit_reasons(before)
        result = again if again.keeps(before) else before
        if crash:
            result.add_to_reasons(device, dict.fromkeys(refused, f"failed when offered its parts: {crash}"))
        return result

    def _search(self, nodes: Sequence[ir.Node], candidate: Candidate) -> Mapping[ir.Node, Split]:
        assert self._splitter is not None
        searched = self._searched.setdefault(candidate.name, {})
        ask = functools.partial(_refused_parts, candidate, self._splitter)
        searched |= self._splitter.search(self._flow, [node for node in nodes if node not in searched], ask)
        return {node: searched[node] for node in nodes if searched[node].is_taken}


def _missing_parts(searched: Mapping[ir.Node, Split]) -> dict[ir.Node, str]:
    """For each node that could not be split, words that name a part that was refused."""
    return {
        node: f"refuses its part {others[0]}"
        for node, split in searched.items()
        if not split.ways and (others := [op for op in split.lacking if op != op_name(node)])
    }


def _claim_again(spliced: Spliced, candidates: Sequence[Candidate], barred: Reasons) -> Assignment:
    assignment = Assignment(spliced)
    for candidate in candidates:
        assignment.offer_to(candidate, barred)
    return assignment


def _refused_parts(candidate: Candidate, splitter: Splitter, flow: Flow) -> set[ir.Node]:
    assignment = Assignment(Spliced(flow, flow))
    unfit = {
        node: {candidate.name: "cannot be a part"}
        for node in assignment.free
        if flow.roles[node] is not Role.KNOWN or splitter.is_pinned_elsewhere(node, candidate.name)
    }
    assignment.offer_to(candidate, unfit)
    return set(assignment.free)
