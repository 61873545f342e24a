"""Adds up the journals of an application's sessions, for each model."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from tensorbus._applications.journal import SessionRecord
from tensorbus._applications.recording import Recording
from tensorbus._registry import HOST
from tensorbus._tools.explain import tally


@dataclass(frozen=True)
class DeviceShare:
    """A device's nodes, and its share of the arithmetic over all requests, if any ran."""

    device: str
    nodes: int
    share: float | None
    ops: dict[str, int]


@dataclass(frozen=True)
class RefusedNodes:
    """Nodes that the earlier devices do not run, for one reason."""

    reason: str
    ops: dict[str, int]
    nodes: list[str]


@dataclass
class ModelSummary:
    """All sessions of one model. The fields are the keys of the JSON summary."""

    name: str
    file: str | None
    sessions: int
    processes: int
    requests: int
    failed: int
    failure: str | None
    device_failures: int
    load_seconds: float
    seconds: float
    estimated_seconds: float | None
    devices: list[DeviceShare]
    refusals: list[RefusedNodes]
    counters: dict[str, dict[str, int]]
    random: bool
    compared: int
    mean_error: float | None
    worst: dict[str, Any] | None
    recording: str | None
    recorded: int

    @property
    def error(self) -> float | None:
        return None if self.worst is None else float(self.worst["error"])


def by_model(records: Iterable[SessionRecord]) -> dict[str, list[SessionRecord]]:
    """Group sessions by their model's name. Where two files are named alike, the name includes folders."""
    groups = defaultdict(list)
    for record in records:
        groups[record.facts.identity].append(record)
    paths = [PurePath(group[0].facts.file or group[0].facts.name) for group in groups.values()]

    def shortest_name(path: PurePath) -> str:
        for length in range(1, len(path.parts)):
            if sum(other.parts[-length:] == path.parts[-length:] for other in paths) == 1:
                return "/".join(path.parts[-length:])
        return str(path)

    named: dict[str, list[SessionRecord]] = defaultdict(list)  # a link may lead to several files in turn
    for path, group in zip(paths, groups.values(), strict=True):
        named[shortest_name(path)] += group
    return dict(named)


def summarise(name: str, sessions: Sequence[SessionRecord], recording: Recording | None) -> ModelSummary:
    facts, tallies = [each.facts for each in sessions], [each.tally for each in sessions]
    placement = list(dict.fromkeys(tuple(row) for each in facts for row in each.placement))
    requests, failed = sum(each.requests for each in tallies), sum(each.failed for each in tallies)
    work = sum((Counter(each.work) for each in tallies), Counter())
    devices = list(dict.fromkeys(device for each in facts for device in each.devices))
    if devices == [HOST] and requests > failed:
        work[HOST] = 1
    counters: dict[str, Counter[str]] = defaultdict(Counter)
    for counter, by_node in (item for each in tallies for item in each.counters.items()):
        counters[counter].update(by_node)
    refused = defaultdict(list)
    for node, op, _, reason in placement:
        if reason:
            refused[reason].append((node, op))
    compared = sum(each.compared for each in tallies)
    is_estimated = any(each.is_estimated for each in tallies)
    return ModelSummary(
        name=name,
        file=facts[0].file or None,
        sessions=len(sessions),
        processes=len({each.process for each in tallies}),
        requests=requests,
        failed=failed,
        failure=next((each.failure for each in tallies if each.failure), None),
        device_failures=sum(each.device_failures for each in tallies),
        load_seconds=sum(each.load_seconds for each in facts),
        seconds=sum(each.seconds for each in tallies),
        estimated_seconds=sum(each.estimated_seconds for each in tallies) if is_estimated else None,
        devices=[_share_of(device, placement, work) for device in devices],
        refusals=[
            RefusedNodes(reason, tally(op for _, op in nodes), [node for node, _ in nodes])
            for reason, nodes in sorted(refused.items(), key=lambda item: -len(item[1]))
        ],
        counters={counter: dict(by_node) for counter, by_node in counters.items()},
        random=any(each.random for each in facts),
        compared=compared,
        mean_error=sum(each.errors for each in tallies) / compared if compared else None,
        worst=max((each.worst for each in tallies if each.worst), key=lambda w: w["error"], default=None),
        recording=str(recording.config) if recording else None,
        recorded=recording.samples if recording else 0,
    )


def _share_of(device: str, placement: Sequence[tuple[str, ...]], work: Counter[str]) -> DeviceShare:
    ops = [op for _, op, home, _ in placement if home == device]
    return DeviceShare(device, len(ops), work[device] / work.total() if work.total() else None, tally(ops))
