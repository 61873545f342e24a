"""What `tensorbus explain` prints for people. The summary is about a screen, however large the model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from rich.console import RenderableType

from tensorbus._cli.messages import byte_size, count, counts
from tensorbus._cli.terminal import table, text
from tensorbus._graph import format_shape
from tensorbus._model import MemoryUse
from tensorbus._placement import StageRecord
from tensorbus._tensors import TensorSpec
from tensorbus._tools.estimates import estimates_by_device, spread_notes
from tensorbus._tools.explain import Explanation, NodeGroup, tally
from tensorbus._tools.figures import format_figure
from tensorbus.errors import name_list

Level = Literal["summary", "details", "all"]
"""How much to print: no tables but that of the devices, the first rows of each table, or everything."""

_MOST_TENSORS = 8
_MOST_STAGES = 30
_MOST_REASONS = 10
_REASONS_IN_SUMMARY = 7
_MOST_ROWS = 12
_FIT_STYLES = {"wholly": "green", "partly": "yellow", "not at all": "red"}
_KIND_STYLES = {"known": "green", "unknown": "yellow", "control": "magenta"}


def answer_parts(explanation: Explanation, level: Level) -> Iterator[RenderableType]:
    """Whether the model fits, and then what stands in the way."""
    yield text(explanation.answer, f"bold {_FIT_STYLES[explanation.fit]}")
    refusals = explanation.causes()
    limit = {"summary": _REASONS_IN_SUMMARY, "details": _MOST_REASONS, "all": len(refusals)}[level]
    if refusals:
        yield ""
    for group in refusals[:limit]:
        share = f", {group.share:.1%} of the arithmetic" * explanation.is_weighed
        example = "such as " * (len(group.records) > 1) + name_list([group.records[0].node])
        yield text(
            f"On {' and '.join(group.devices)}{share}: {counts(explanation.kinds(group), 3)} ({example})"
        )
        reasons = list(tally(record.reason for record in group.records))
        yield from (text(f"  {reason}") for reason in (reasons if level == "all" else [group.key]))
        if remedy := explanation.remedies.get(group.key):
            yield text(f"  remedy: {remedy}", "cyan")
    if len(refusals) > limit:
        yield text(f"... and {count(len(refusals) - limit, 'more reason')}; --all shows them", "dim")


def explanation_parts(explanation: Explanation, level: Level) -> Iterator[RenderableType]:
    """What follows the answer: the devices' shares, the totals of copies and time, and any tables."""
    model, placement = explanation.model, explanation.placement
    kinds = f" ({counts(tally(stage.kind for stage in model.stages))})" if len(model.stages) > 1 else ""
    size = f"{count(len(placement), 'node')} in {count(len(model.stages), 'stage')}{kinds}"
    yield text(f"{explanation.title}: {size}", "bold")
    if placement:
        yield _devices_table(explanation)
    if crossings := explanation.crossings():
        yield f"Copied in one run: {byte_size(sum(each.nbytes for each in crossings))}"
    if totals := estimates_by_device(model.steps):
        times = (f"{format_figure('time', total.seconds)} on {device}" for device, total in totals.items())
        yield f"Estimated time: {', '.join(times)}"
        yield from (text(note, "dim") for note in spread_notes(model.steps))
    if level == "summary":
        yield text("--details adds tables of the inputs, stages, copies, memory map and cycles.", "dim")
    else:
        yield from _details(explanation, level == "all")


def _devices_table(explanation: Explanation) -> RenderableType:
    memory = explanation.model.memory
    devices = [
        (
            group.key,
            len(group.records),
            f"{group.share:.1%}",
            *_memory_cells(memory[group.key]),
            counts(group.kernels),
        )
        for group in explanation.groups("device")
    ]
    share = _share_header(explanation)
    return table(("device", "nodes", share, "weights", "workspace", "peak memory", "kernels"), devices)


def _share_header(explanation: Explanation) -> str:
    return "arithmetic" if explanation.is_weighed else "share"


def _details(explanation: Explanation, in_full: bool) -> Iterator[RenderableType]:
    """The tables of inputs, outputs, stages, copies, parts, memory and cycles."""

    def first(items: Sequence[Any], limit: int) -> Sequence[Any]:
        return items if in_full else items[:limit]

    def rest(items: Sequence[Any], limit: int, noun: str) -> Iterator[RenderableType]:
        if not in_full and len(items) > limit:
            yield text(f"... and {count(len(items) - limit, f'more {noun}')}; --all shows them", "dim")

    model, placement, share = explanation.model, explanation.placement, _share_header(explanation)
    for side, specs in (("input", model.inputs), ("output", model.outputs)):
        if specs:
            yield ""
            yield table((side, "type", "shape"), map(_tensor_row, first(specs, _MOST_TENSORS)))
            yield from rest(specs, _MOST_TENSORS, side)
    if not placement:
        return

    yield ""
    stages = list(_stage_rows(explanation, model.stages, 0))
    yield table(
        ("stage", "kind", "device", "nodes", share, "kernels", "operators"), first(stages, _MOST_STAGES)
    )
    yield from rest(stages, _MOST_STAGES, "row")

    numbers = {stage.name: str(number) for number, stage in enumerate(model.stages, 1)}
    if crossings := sorted(explanation.crossings(), key=lambda crossing: -crossing.nbytes):
        yield ""
        yield text("Copies", "bold")
        rows = [(numbers.get(c.stage, c.stage), c.source, c.target, byte_size(c.nbytes)) for c in crossings]
        yield table(("for stage", "from", "to", "bytes"), first(rows, _MOST_REASONS))
        yield from rest(rows, _MOST_REASONS, "border")

    if splits := explanation.groups("part_of"):
        yield ""
        yield text("Split into parts", "bold")
        yield table(
            (share, "nodes", "operator", "run on", "parts"), map(_split_row, first(splits, _MOST_REASONS))
        )
        yield from rest(splits, _MOST_REASONS, "operator")

    device_of = {record.subgraph: record.device for record in placement}
    regions = [
        (subgraph, device_of.get(subgraph, ""), region.name, region.offset, region.nbytes)
        for subgraph, memory_map in model.memory_maps.items()
        for region in memory_map
    ]
    if regions:
        yield ""
        yield text("Memory map", "bold")
        yield table(("subgraph", "device", "region", "offset", "bytes"), first(regions, _MOST_ROWS))
        yield from rest(regions, _MOST_ROWS, "region")

    steps = [
        (step.device, step.label, step.estimate.cycles, step.estimate.bound, name_list(step.nodes, 2))
        for step in model.steps
        if step.estimate and step.estimate.cycles is not None
    ]
    if steps:
        yield ""
        yield text("Estimated cycles", "bold")
        yield table(("device", "step", "cycles", "bound by", "nodes"), first(steps, _MOST_ROWS))
        yield from rest(steps, _MOST_ROWS, "step")

    if in_full:
        yield ""
        nodes = [(record.node, record.op, record.device, record.kernel) for record in placement]
        yield table(("node", "operator", "device", "kernel"), nodes)


def _memory_cells(use: MemoryUse) -> tuple[str, str, str]:
    room = "" if use.capacity is None else f" of {byte_size(use.capacity)}"
    return byte_size(use.weights), byte_size(use.workspace), byte_size(use.peak) + room


def _tensor_row(spec: TensorSpec) -> tuple[str, str, str]:
    shape = spec.shape and ["?" if dim is None else dim for dim in spec.shape]
    return spec.name, "?" if spec.dtype is None else spec.dtype.name, format_shape(shape)


def _stage_rows(
    explanation: Explanation, stages: Sequence[StageRecord], depth: int
) -> Iterator[tuple[object, ...]]:
    indent = "  " * depth
    for number, stage in enumerate(stages, 1):
        nodes = explanation.group(stage.name, stage.nodes)
        alone = len(nodes.records) == 1
        operators = f"{nodes.records[0].op} {nodes.records[0].node!r}" if alone else counts(nodes.ops, 3)
        kind = text(stage.kind, _KIND_STYLES.get(stage.kind, ""))
        yield (
            f"{indent}{number}",
            kind,
            stage.device or "",
            len(nodes.records),
            f"{nodes.share:.1%}" if stage.nodes else "",
            counts(nodes.kernels, 3),
            operators,
        )
        for name, body in stage.bodies.items():
            yield text(f"{indent}  {name}", "dim"), "", "", "", "", "", "" if body else "no work"
            yield from _stage_rows(explanation, body, depth + 1)


def _split_row(group: NodeGroup) -> tuple[object, ...]:
    return f"{group.share:.1%}", group.sources, group.key, ", ".join(group.devices), counts(group.ops)
