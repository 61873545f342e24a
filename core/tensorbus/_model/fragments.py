"""Notice a placement whose copies and launches are likely to cost more than the device saves."""

from __future__ import annotations

from collections.abc import Sequence

from tensorbus._device import DeviceSession
from tensorbus._placement import StageRecord, all_stages

_MANY = 24
_FEW_NODES = 3


def warn_if_fragmented(
    stages: Sequence[StageRecord], sessions: Sequence[DeviceSession], min_nodes: int
) -> None:
    """Warn of a device that got many tiny subgraphs, unless it is last or `min_subgraph_nodes` is set."""
    if min_nodes != 1:
        return
    known = [stage for stage in all_stages(stages) if stage.kind == "known"]
    for session in sessions[:-1]:
        sizes = [len(stage.nodes) for stage in known if stage.device == session.device_name]
        tiny = sum(size <= _FEW_NODES for size in sizes)
        if tiny >= _MANY and 2 * tiny > len(sizes):
            session.warn(
                f"{tiny} of its {len(sizes)} subgraphs have at most {_FEW_NODES} nodes, so launches and "
                f"copies may cost more than it saves. min_subgraph_nodes: {_FEW_NODES + 1} moves them to a "
                "later device."
            )
