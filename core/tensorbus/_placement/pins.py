"""The `pin` option, with which users choose the device of some nodes."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from tensorbus._graph import describe, op_name, origins
from tensorbus._placement.records import Reasons
from tensorbus._registry import label_key
from tensorbus._schema import setting, setting_error
from tensorbus.errors import did_you_mean


@dataclass(frozen=True)
class Pin:
    """The nodes that must run on one device."""

    nodes: tuple[str, ...] = setting("names of nodes, or patterns with *", ())
    ops: tuple[str, ...] = setting("operators, as the placement names them", ())


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The names that equal a pattern, or else fit it. Only `*` is special, since names hold brackets."""
    names = list(names)
    if pattern in names or "*" not in pattern:
        return [name for name in names if name == pattern]
    return fnmatch.filter(names, pattern.replace("[", "[[]").replace("?", "[?]"))


def keeps_off(pins: Mapping[str, Pin], part: ir.Node, device: str) -> bool:
    """Whether a part's operator is pinned to another device, and no pin to this one overrides that."""
    names, elsewhere = origins(part), False
    for key, pin in pins.items():
        has_operator = any(matching(pattern, [op_name(part)]) for pattern in pin.ops)
        if label_key(key) != device.lower():
            elsewhere |= has_operator
        elif op_name(part) in pin.ops or any(matching(pattern, names) for pattern in pin.nodes):
            return False
    return elsewhere


def pinned(graph: ir.Graph, pins: Mapping[str, Pin], devices: Sequence[str]) -> Reasons:
    """The devices that each pinned node is barred from. A name overrides a pattern, and both an operator."""
    by_key: dict[str, dict[str, list[ir.Node]]] = {"ops": {}, "nodes": {}}
    for node in graph.all_nodes() if pins else ():
        by_key["ops"].setdefault(op_name(node), []).append(node)
        for name in {node.name or "", *origins(node)}:
            by_key["nodes"].setdefault(name, []).append(node)
    listed = {device.lower(): device for device in devices}
    homes: dict[ir.Node, str] = {}
    for kind, exact in (("ops", False), ("ops", True), ("nodes", False), ("nodes", True)):
        nodes = by_key[kind]
        chosen: dict[ir.Node, str] = {}
        for key, pin in pins.items():
            device = listed.get(label_key(key))
            if device is None:
                raise setting_error(("pin", key), f"it is not among the listed devices, {', '.join(devices)}")
            for index, pattern in enumerate(getattr(pin, kind)):
                if (pattern in nodes) != exact:
                    continue
                names, path = [pattern] if exact else matching(pattern, nodes), ("pin", key, kind, index)
                if not names:
                    raise setting_error(path, f"nothing matches {pattern!r}.{did_you_mean(pattern, nodes)}")
                for node in (node for name in names for node in nodes[name]):
                    if chosen.setdefault(node, device) != device:
                        raise setting_error(path, f"{describe(node)} is pinned to {chosen[node]} too")
        homes |= chosen
    return {
        node: {other: f"pinned to {home}" for other in devices if other != home}
        for node, home in homes.items()
    }
