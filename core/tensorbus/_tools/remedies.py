"""What would make a device take the nodes that it refuses: another option, or a change to the model."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import typing
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import onnx_ir as ir

from tensorbus._config import Reporter, Settings, WithoutNotes, Workload, device_name
from tensorbus._graph import is_constant, op_name, reads
from tensorbus._model import Model, loaded_model
from tensorbus._registry import HOST
from tensorbus._runtime import Runtime
from tensorbus._schema import normal_key
from tensorbus._tensors import TensorSpec
from tensorbus._tools.explain import Explanation, NodeGroup
from tensorbus.errors import TensorbusError

_MOST_TRIALS = 8
_SMALL_SHARE = 0.05
_PINNED = "pinned to"

# By the words that any device would use for the cause.
_REWRITES = {
    _PINNED: "take it out of `pin`",
    "calibration": "set the device's option `calibration` to a file of real inputs",
    "dilation": "spread the kernel out with zeros, so that its dilation is 1",
    "stride no larger": "widen the kernel with zeros until it spans the stride",
    "padding": "pad in a Pad node of its own",
    "group": "give each filter zeros for the channels of the other groups",
    "broadcasts": "repeat the smaller input with Concat, so that both have one shape",
}


def find_remedies(
    workload: Workload, explanation: Explanation, reporter: Reporter, with_options: bool = True
) -> dict[str, str]:
    """A remedy for each cause that has one. An option is named only after a load has shown that it works."""
    groups = explanation.causes()
    open_groups = [group for group in groups if _PINNED not in group.key]
    taken: dict[str, dict[str, int]] = {group.key: {} for group in groups}
    trials = _trials(workload.settings, workload.model) if open_groups and with_options else ()
    for words, settings in itertools.islice(trials, _MOST_TRIALS):
        for reason, count in _nodes_taken(settings, open_groups, reporter).items():
            taken[reason][words] = count
    finishing = _finishing_nodes(explanation)
    remedies = {}
    for group in groups:
        if most := max(taken[group.key].values(), default=0):
            best = " or ".join(words for words, count in taken[group.key].items() if count == most)
            some = "them" if most > 1 else "it"
            remedies[group.key] = f"{best} takes {some if most == len(group.records) else f'{most} of them'}"
        elif rewrite := _rewrite(group, explanation, finishing):
            remedies[group.key] = rewrite
    return remedies


def _trials(settings: Settings, model: Model) -> Iterator[tuple[str, Settings]]:
    """The settings with one thing changed: a key of the core, or a device's option that has a few values."""
    config = settings.config
    settings = settings.replaced(dump=None, profile=None, faults=())
    if not config.parts:
        yield "`parts: true`", settings.replaced(parts=True)
    if config.min_subgraph_nodes > 1:
        yield "`min_subgraph_nodes: 1`", settings.replaced(min_subgraph_nodes=1)
    for session in loaded_model(model).hybrid.sessions:
        device = device_name(session.device_name)
        if device == HOST or not dataclasses.is_dataclass(session.options):
            continue
        key = next((key for key in config.options if device_name(key) == device), device)
        given = {normal_key(name): value for name, value in config.options.get(key, {}).items()}
        for name, kind in typing.get_type_hints(type(session.options)).items():
            for value in typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ():
                if value != getattr(session.options, name):
                    options: dict[str, Any] = {**config.options, key: {**given, name: value}}
                    yield f"--option {device}.{name}={value}", settings.replaced(options=options)


def _nodes_taken(settings: Settings, groups: list[NodeGroup], reporter: Reporter) -> Mapping[str, int]:
    """For each reason, how many of its nodes no device refuses under these settings."""

    def counted(model: Model) -> dict[str, int]:
        refused = {origin for record in model.placement if record.reason for origin in record.origins}
        return {g.key: sum(refused.isdisjoint(record.origins) for record in g.records) for g in groups}

    with contextlib.suppress(TensorbusError), warnings.catch_warnings(), Runtime() as runtime:
        warnings.simplefilter("ignore")  # they are of settings that the user has not chosen
        workload = Workload(runtime, settings, WithoutNotes(reporter))
        if any(counted(workload.model).values()):
            workload.run()  # a device may still refuse once it knows the shapes
        return counted(workload.model)
    return {}


def _finishing_nodes(explanation: Explanation) -> set[str | None]:
    """The host's nodes on which no other device's work depends."""
    devices = {record.node: record.device for record in explanation.placement}
    needed: set[ir.Node | None] = set()
    for node in reversed(list(explanation.nodes.values())):
        if node in needed or devices.get(node.name or "", HOST) != HOST:
            needed.update([node, *(value.producer() for value in reads(node))])
    return {node.name for node in explanation.nodes.values() if needed and node not in needed}


def _rewrite(group: NodeGroup, explanation: Explanation, finishing: set[str | None]) -> str:
    for value in loaded_model(explanation.model).graph.inputs:
        if "constant" in group.key and repr(value.name) in group.key:
            if all(_is_embedding(explanation.nodes.get(record.node)) for record in group.records):
                return "it looks an input up in a table, so leave it on the host as pre-processing"
            return f"freeze the input with --constant {value.name}=VALUE"
    if rewrite := next((rewrite for words, rewrite in _REWRITES.items() if words in group.key), ""):
        return rewrite
    if "shape" in group.key and not all(map(_is_static, explanation.model.inputs)):
        return "pin the inputs' sizes with --shape"
    if all(record.node in finishing for record in group.records):
        if set(group.ops) <= {"Softmax", "LogSoftmax"}:
            return "drop it if only the best class counts, or else leave it on the host as post-processing"
        if group.share < _SMALL_SHARE:
            return "it follows all of the device's work, so leave it on the host as post-processing"
    return ""


def _is_embedding(node: ir.Node | None) -> bool:
    """Whether a node gathers from a table of weights, which may be quantised."""
    if node is None or op_name(node) != "Gather" or (table := node.inputs[0]) is None:
        return False
    producer = table.producer()
    return is_constant(table) or (producer is not None and all(map(is_constant, reads(producer))))


def _is_static(spec: TensorSpec) -> bool:
    return spec.shape is not None and all(isinstance(size, int) for size in spec.shape)
