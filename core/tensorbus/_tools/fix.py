"""Search for a few nodes to move to a later device, so that the outputs come within a tolerance."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

from tensorbus._config import DeviceList, Reporter, Settings, WithoutNotes
from tensorbus._placement import Pin
from tensorbus._registry import HOST, label_key
from tensorbus._tools.compare import Comparison, compare
from tensorbus._tools.evaluation import Progress, Row, compare_samples, open_data
from tensorbus.errors import PlacementError

Moves = Mapping[tuple[str, ...], str]
"""For a layer's nodes, the device that they move to."""

_SINGLE_STEPS = 6
_MOST_PRUNED = 24

LEAST_KEPT = 0.05
"""A search that keeps less than this of the arithmetic that it began with has found nothing of use."""


@dataclass(frozen=True)
class Fix:
    """The outcome of `find_fix`. `settings` has the pins, and `after` may still be over the tolerance."""

    settings: Settings
    moved: list[str]
    before: Row
    after: Row

    @property
    def is_pointless(self) -> bool:
        """Whether the devices are left with next to nothing of the arithmetic that they had."""
        return self.after.figures["offloaded"] < LEAST_KEPT * self.before.figures["offloaded"]


def find_fix(settings: Settings, tolerance: float, reporter: Reporter, progress: Progress) -> Fix:
    """Search for the layers to move to a later device, so that the error comes within the tolerance.

    It moves the layer that adds most and then looks again, since the next may overflow on its true result.

    If the error is spread over many layers, each round moves more. Moves that prove needless are undone.
    Trials run on the samples that have been the worst so far, and the outcome is checked on all.
    """
    devices = list(settings.config.devices or [HOST])
    devices += [HOST] * (HOST not in map(str.lower, devices))
    settings = settings.replaced(devices=DeviceList(devices))
    data, quiet = open_data(settings.config), WithoutNotes(reporter)
    moves: dict[tuple[str, ...], str] = {}
    watched: set[int] = set()

    def trial(moves: Moves, indices: set[int] | None = None) -> Row:
        return compare_samples(_pinned(settings, moves), data, progress, indices)

    before = row = trial(moves)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # those of trials that the user will never run
        while row.worst_error > tolerance:
            worst = row.worst_samples[0]
            watched.add(worst.index)
            found = compare(_pinned(settings, moves), quiet, worst.index, worst.frame)
            if not (more := _next_moves(found, moves, devices)):
                break
            try:
                row = trial(moves | more, watched)
            except PlacementError:
                more = dict.fromkeys(more, HOST)
                row = trial(moves | more, watched)
            moves |= more
            if row.worst_error <= tolerance and row.samples < before.samples:
                row = trial(moves)
        needed = dict(moves)
        for nodes in list(moves)[-2 : -_MOST_PRUNED - 2 : -1] if row.worst_error <= tolerance else ():
            fewer = {key: device for key, device in needed.items() if key != nodes}
            if trial(fewer, watched).worst_error <= tolerance:
                needed = fewer
        if needed != moves and (pruned := trial(needed)).worst_error <= tolerance:
            moves, row = needed, pruned
    return Fix(_pinned(settings, moves), [node for nodes in moves for node in nodes], before, row)


def _next_moves(found: Comparison, moves: Moves, devices: list[str]) -> dict[tuple[str, ...], str]:
    following = {label_key(name): after for name, after in itertools.pairwise(devices)}
    suspects = [(layer.nodes, layer.device) for layer in found.worst]
    for border in found.borders:
        if border.is_hidden:  # no layer shows the fault, so halve the subgraph to break the fusion
            suspects.insert(0, (border.nodes[len(border.nodes) // 2 :], border.device))
    movable = [
        (nodes, following[device.lower()]) for nodes, device in suspects if device.lower() in following
    ]
    fresh = [(nodes, device) for nodes, device in movable if moves.get(nodes) != device]
    return dict(fresh[: 1 if len(moves) < _SINGLE_STEPS else len(moves) // 2])


def _pinned(settings: Settings, moves: Moves) -> Settings:
    homes = {node: device for nodes, device in moves.items() for node in nodes}
    pins = dict(settings.config.pin)
    for device in {*pins, *homes.values()}:
        old = pins.get(device, Pin())
        nodes = [
            *(node for node in old.nodes if node not in homes),
            *(n for n in homes if homes[n] == device),
        ]
        pins[device] = Pin(tuple(nodes), old.ops)
    return settings.replaced(pin=pins)
