"""Where a model's nodes run, as users see it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx_ir as ir

Reasons: TypeAlias = Mapping[ir.Node, Mapping[str, str]]
"""For a node, why each of some devices does not run it."""


class RefusedWhole(str):
    """A reason that bars a node from a device, but not the node's parts."""


@dataclass(frozen=True)
class PlacementRecord:
    """One placed node.

    Attributes:
        node: its name.
        op: its operator, after simplification.
        device: where it runs.
        kernel: how the device runs it; on `cpu`, the tier.
        reason: why the devices listed earlier do not run it, or "" if it is on the first.
        origins: the nodes of the user's file that it stands for.
        subgraph: the name of its stage.
        part_of: the operator of the node that was split to give this one, or "" if it is whole.
    """

    node: str
    op: str
    device: str
    kernel: str
    reason: str
    origins: tuple[str, ...]
    subgraph: str
    part_of: str = ""


@dataclass(frozen=True)
class StageRecord:
    """One stage of a model: a "known" subgraph, an "unknown" node, or a "control" node with its `bodies`.

    A known subgraph's shapes follow from its input shapes. An unknown node's depend on its input data.
    """

    name: str
    kind: str
    device: str | None
    nodes: tuple[PlacementRecord, ...] = ()
    bodies: Mapping[str, tuple[StageRecord, ...]] = field(default_factory=dict)


def all_stages(stages: Iterable[StageRecord]) -> Iterator[StageRecord]:
    """The stages in running order, each followed by those of its bodies."""
    for stage in stages:
        yield stage
        for body in stage.bodies.values():
            yield from all_stages(body)
