"""Where a model's nodes run, in which stages, why not on an earlier device, and at what cost in bytes."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import onnx_ir as ir

from tensorbus._frontends.hub import parse_address
from tensorbus._graph import attributes, info
from tensorbus._model import Model, loaded_model
from tensorbus._observers import Meter
from tensorbus._placement import PlacementRecord, StageRecord, all_stages
from tensorbus._registry import HOST
from tensorbus._tensors import TensorSpec
from tensorbus._tools.figures import model_title

_HOST_MEMORY = "host"
_PARTICULARS = re.compile(r"'[^']*'|\[[^]]*]|\b\d[\d,x]*\b")


@dataclass(frozen=True)
class NodeGroup:
    """Placement records that have `key` in common, and their `share` of the model's arithmetic."""

    key: str
    records: Sequence[PlacementRecord]
    share: float = 0

    @property
    def ops(self) -> dict[str, int]:
        return tally(record.op for record in self.records)

    @property
    def devices(self) -> dict[str, int]:
        return tally(record.device for record in self.records)

    @property
    def sources(self) -> int:
        """How many nodes there were before any was split."""
        return len({record.origins if record.part_of else record.node for record in self.records})

    @property
    def kernels(self) -> dict[str, int]:
        return tally(record.kernel for record in self.records if record.kernel)


@dataclass(frozen=True)
class Crossing:
    """The bytes that one run copies between two memories, for a stage or for the model's "outputs"."""

    stage: str
    source: str
    target: str
    nbytes: int


def tally(names: Iterable[str]) -> dict[str, int]:
    """How often each name occurs, the commonest first."""
    return dict(Counter(names).most_common())


def describe_chips(model: Model) -> str:
    """The devices but the host, each with those of its options that are words, such as the chip's name.

    Options that have a `__str__` say it themselves.
    """
    described = []
    for session in loaded_model(model).hybrid.sessions:
        options = getattr(session.options, "__dict__", {})
        words = ", ".join(
            f"{key} {value}" for key, value in options.items() if isinstance(value, str) and value
        )
        if any("__str__" in vars(cls) for cls in type(session.options).__mro__[:-1]):
            words = str(session.options)
        if session.device_name != HOST:
            described.append(session.device_name + f" ({words})" * bool(words))
    return " and ".join(described) or HOST


class Explanation:
    """A loaded model's placement, grouped and weighed for `tensorbus explain` and the report.

    Shares and bytes are those of the shapes that the meter has seen. With none, all nodes weigh alike.

    Attributes:
        title: what the answer calls the model. If its `location` is on the hub, that names the repository.
        remedies: by the key of a cause. They take more loads to find, so the caller fills them in.
    """

    def __init__(self, model: Model, meter: Meter, location: str = "") -> None:
        self.model = model
        self.title = model_title(location) if parse_address(location) else model.name
        self.placement = model.placement
        self.stages = model.stages
        self.is_weighed = any(meter.node_work.values())
        self.nodes = {node.name: node for node in loaded_model(model).graph.all_nodes()}
        self.remedies: dict[str, str] = {}
        self._meter = meter
        self._work = meter.node_work if self.is_weighed else {record.node: 1 for record in self.placement}
        self._total = sum(self._work.get(record.node, 0) for record in self.placement) or 1

    def group(self, key: str, records: Sequence[PlacementRecord]) -> NodeGroup:
        return NodeGroup(
            key, records, sum(self._work.get(record.node, 0) for record in records) / self._total
        )

    def causes(self) -> list[NodeGroup]:
        """The refusals whose reasons differ only in names and numbers, each under its weightiest reason."""
        alike: dict[str, tuple[str, list[PlacementRecord]]] = {}
        for group in self.groups("reason"):
            alike.setdefault(_PARTICULARS.sub("", group.key), (group.key, []))[1].extend(group.records)
        return sorted(
            (self.group(*each) for each in alike.values()), key=lambda g: (-g.share, -len(g.records))
        )

    def groups(self, attribute: str) -> list[NodeGroup]:
        """Group the records that have a value for the attribute, the largest share first."""
        records = defaultdict(list)
        for record in self.placement:
            if key := getattr(record, attribute):
                records[key].append(record)
        return sorted(
            (self.group(*item) for item in records.items()), key=lambda g: (-g.share, -len(g.records))
        )

    @property
    def fit(self) -> Literal["wholly", "partly", "not at all"]:
        """Whether the model runs without falling back to the host."""
        fallen = sum(record.device == HOST and bool(record.reason) for record in self.placement)
        return "wholly" if not fallen else "partly" if fallen < len(self.placement) else "not at all"

    @property
    def answer(self) -> str:
        """Whether the model fits, as a sentence."""
        name, chips, total = self.title, describe_chips(self.model), len(self.placement)
        host = self.group(HOST, [record for record in self.placement if record.device == HOST])
        if self.fit == "wholly":
            return f"{name} runs on {HOST}." if len(host.records) == total else f"{name} fits {chips}."
        if self.fit == "not at all":
            return f"{name} does not fit {chips}: no node runs there."
        share = f"{1 - host.share:.1%} of the arithmetic runs there, and " * self.is_weighed
        return f"{name} partly fits {chips}: {share}{HOST} runs {len(host.records):,} of {total:,} nodes."

    def kinds(self, group: NodeGroup) -> dict[str, int]:
        """The group's operators as users speak of them, such as "depthwise Conv". The weightiest is first."""
        records = sorted(group.records, key=lambda record: -self._work.get(record.node, 0))
        return dict(Counter(_qualifier(self.nodes.get(record.node)) + record.op for record in records))

    def crossings(self) -> list[Crossing]:
        """The copies between memories in one run. A tensor enters each memory only once."""
        homes: dict[str | None, tuple[str, int]] = {}
        copied: set[tuple[str | None, str]] = set()
        totals: Counter[tuple[str, str, str]] = Counter()

        def need(name: str | None, nbytes: int, stage: str, memory: str) -> None:
            source = homes.get(name, (_HOST_MEMORY, 0))[0]
            if source != memory and (name, memory) not in copied:
                copied.add((name, memory))
                totals[stage, source, memory] += nbytes

        for stage in all_stages(self.stages):
            if part := self._meter.parts.get(stage.name):
                memory = part.device if part.has_own_memory else _HOST_MEMORY
                for name, nbytes in part.inputs.items():
                    need(name, nbytes, stage.name, memory)
                homes.update({name: (memory, nbytes) for name, nbytes in part.outputs.items()})
        for spec in self.model.outputs:
            need(spec.name, homes.get(spec.name, ("", 0))[1], "outputs", _HOST_MEMORY)
        return [Crossing(*key, nbytes) for key, nbytes in totals.items()]

    def as_data(self) -> dict[str, Any]:
        return {
            "model": self.model.name,
            "fits": self.fit,
            "answer": self.answer,
            "inputs": [_tensor(spec) for spec in self.model.inputs],
            "outputs": [_tensor(spec) for spec in self.model.outputs],
            "shares_of": "arithmetic" if self.is_weighed else "nodes",
            "stages": [self._stage(stage) for stage in self.stages],
            "refusals": [
                {
                    "reason": g.key,
                    "share": g.share,
                    "ops": g.ops,
                    "nodes": [record.node for record in g.records],
                }
                for g in self.groups("reason")
            ],
            "remedies": [
                {
                    "remedy": self.remedies[g.key],
                    "reason": g.key,
                    "nodes": [record.node for record in g.records],
                }
                for g in self.causes()
                if g.key in self.remedies
            ],
            "parts": [
                {"op": g.key, "share": g.share, "ops": g.ops, "nodes": [record.node for record in g.records]}
                for g in self.groups("part_of")
            ],
            "copies": [vars(crossing) for crossing in self.crossings()],
            "memory": {device: vars(use) for device, use in self.model.memory.items()},
            "memory_maps": {
                name: list(map(vars, regions)) for name, regions in self.model.memory_maps.items()
            },
            "steps": [dataclasses.asdict(step) for step in self.model.steps if step.estimate],
            "placement": [dataclasses.asdict(record) for record in self.placement],
        }

    def _stage(self, stage: StageRecord) -> dict[str, Any]:
        group = self.group(stage.name, stage.nodes)
        return {
            "name": stage.name,
            "kind": stage.kind,
            "device": stage.device,
            "share": group.share,
            "kernels": group.kernels,
            "nodes": [record.node for record in stage.nodes],
            "bodies": {name: [self._stage(inner) for inner in body] for name, body in stage.bodies.items()},
        }


def _qualifier(node: ir.Node | None) -> str:
    if node is None or node.op_type not in ("Conv", "ConvTranspose") or node.inputs[1] is None:
        return ""
    given, weights = attributes(node), info(node.inputs[1]).shape or ()
    words = "dilated " * any(step > 1 for step in given.get("dilations") or ())
    if given.get("group", 1) > 1:
        return words + ("depthwise " if tuple(weights[1:2]) == (1,) else "grouped ")
    return words + "pointwise " * (set(weights[2:]) == {1})


def _tensor(spec: TensorSpec) -> dict[str, Any]:
    return {"name": spec.name, "dtype": None if spec.dtype is None else spec.dtype.name, "shape": spec.shape}
