"""Search for a few nodes to move to a later device, so that the outputs come within a tolerance."""

from __future__ import annotations

import dataclasses
import itertools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

from tensorbus._config import DeviceList, Reporter, Settings, WithoutNotes, Workload
from tensorbus._placement import Pin
from tensorbus._registry import HOST
from tensorbus._runtime import Runtime
from tensorbus._tools.compare import Comparison, compare, output_errors
from tensorbus.errors import PlacementError

Moves = Mapping[tuple[str, ...], str]
"""For a layer's nodes, the device that they move to."""

_SINGLE_STEPS = 6
_MOST_PRUNED = 24


@dataclass(frozen=True)
class Fix:
    """`settings` has the pins. If `error` is still over the tolerance, nothing more could be moved."""

    settings: Settings
    moved: list[str]
    error_before: float
    error: float


def find_fix(settings: Settings, tolerance: float, reporter: Reporter) -> Fix:
    """Move the layer that adds most and look again, since the next may overflow on its true result.

    If the error is spread over many layers, each round moves more. Moves that prove needless are undone.
    """
    devices = list(settings.config.devices or [HOST])
    devices += [HOST] * (HOST not in map(str.lower, devices))
    settings = Settings(dataclasses.replace(settings.config, devices=DeviceList(devices)), settings.origins)
    found = compare(settings, reporter)
    before, moves = found.error, dict[tuple[str, ...], str]()
    quiet = WithoutNotes(reporter)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # those of trials that the user will never run
        while found.error > tolerance and (more := _next_moves(found, moves, devices)):
            try:
                found = compare(_pinned(settings, moves | more), quiet)
            except PlacementError:
                more = dict.fromkeys(more, HOST)
                found = compare(_pinned(settings, moves | more), quiet)
            moves |= more
        error = found.error
        for nodes in list(moves)[-2 : -_MOST_PRUNED - 2 : -1] if error <= tolerance else ():
            fewer = {key: device for key, device in moves.items() if key != nodes}
            if (trial := _error(_pinned(settings, fewer), quiet)) <= tolerance:
                moves, error = fewer, trial
    return Fix(_pinned(settings, moves), [node for nodes in moves for node in nodes], before, error)


def _next_moves(found: Comparison, moves: Moves, devices: list[str]) -> dict[tuple[str, ...], str]:
    following = {name.lower().removesuffix(":0"): after for name, after in itertools.pairwise(devices)}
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
    return Settings(dataclasses.replace(settings.config, pin=pins), settings.origins)


def _error(settings: Settings, reporter: Reporter) -> float:
    with Runtime() as runtime, Runtime() as host:
        workload = Workload(runtime, settings, reporter)
        inputs, outputs = workload.run()
        return max(output_errors(outputs, workload.on_host(host, jit=False).run(inputs)).values(), default=0)
