"""The graph as a few dozen labelled blocks of consecutive nodes."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from html import escape

from tensorbus._graph import reads
from tensorbus._placement import PlacementRecord
from tensorbus._tools.compare import Comparison
from tensorbus._tools.explain import Explanation, NodeGroup
from tensorbus._tools.report import markup

_BLOCKS = 36
_MOST_LISTED = 60
_MOST_SOURCES = 4
_MOST_MERGED = 4
_BLAMED = 3
_NOTABLE_ERROR = 0.01


def graph_blocks(explanation: Explanation, comparison: Comparison, colours: Mapping[str, str]) -> str:
    """The markup of the graph's picture: a card for each block, in the colours of its devices."""
    records = {record.node: record for record in explanation.placement}
    nodes = [node for name, node in explanation.nodes.items() if name in records]
    ordered = [records[node.name or ""] for node in nodes]
    places = {node: index for index, node in enumerate(nodes)}
    sources = [
        {places[made] for v in reads(node) if (made := v.producer()) and made in places} for node in nodes
    ]
    spans: list[range] = []
    for _, same in itertools.groupby(
        _spans(ordered, sources), lambda s: _scope(ordered[s.start : s.stop]) or s
    ):
        first, *rest = same  # neighbours of one scope are one block, unless that would hide most of the graph
        whole = range(first.start, (rest or [first])[-1].stop)
        spans += [whole] if len(rest) < _MOST_MERGED else [first, *rest]
    numbers = {index: number for number, span in enumerate(spans, 1) for index in span}
    so_far = {name: layer.so_far for layer in comparison.layers for name in layer.nodes}
    blamed = {layer.name for layer in comparison.worst[:_BLAMED] if layer.alone > _NOTABLE_ERROR}
    cards = []
    for number, span in enumerate(spans, 1):
        group = explanation.group(_title([ordered[index] for index in span]), ordered[span.start : span.stop])
        origins = [origin for record in group.records for origin in record.origins]
        given = {numbers[source] for index in span for source in sources[index]} - {number}
        facts = [f"{group.share:.1%} of the work"]
        facts += [
            f"error so far {so_far[o]:.1e}" for o in origins if not math.isnan(so_far.get(o, math.nan))
        ][-1:]
        if others := [str(other) for other in sorted(given - {number - 1})]:
            facts.append(f"reads {', '.join(others[:_MOST_SOURCES])}" + "…" * (len(others) > _MOST_SOURCES))
        kinds = "block" + " follows" * (number - 1 in given) + " blamed" * (not blamed.isdisjoint(origins))
        cards.append(f'<div class="{kinds}">{_card(number, group, explanation, facts, colours)}</div>')
    legend = "".join(
        f'<span class="swatch" style="background: {colour}"></span>{escape(device)}'
        for device, colour in colours.items()
    )
    return f'<p class="note">{legend}</p><div class="blocks">{"".join(cards)}</div>'


def _spans(records: Sequence[PlacementRecord], sources: Sequence[set[int]]) -> Iterator[range]:
    """Cut where the names' scope changes most, then where the device does, then where few tensors cross."""
    last_uses = {source: index for index, given in enumerate(sources) for source in given}
    changes = [0] * (len(records) + 1)
    for source, last_use in last_uses.items():
        changes[source + 1] += 1
        changes[last_use + 1] -= 1
    crossing = list(itertools.accumulate(changes))
    size, start = math.ceil(len(records) / _BLOCKS), 0

    def cost(cut: int) -> tuple[int, bool, int, int]:
        before, after = records[cut - 1], records[cut]
        return (
            len(_scope([before, after])),
            before.device == after.device,
            crossing[cut],
            abs(cut - start - size),
        )

    while start < len(records):
        cuts = range(start + size - size // 3, start + size + size // 2 + 1)
        end = min(cuts, key=cost) if cuts[-1] < len(records) else len(records)
        yield range(start, end)
        start = end


def _scope(records: Sequence[PlacementRecord]) -> Sequence[str]:
    """The folders that the names share, as in /encoder/layer.0/MatMul. A name with none has no say."""
    paths = [re.findall("([^/]+)/", (record.origins or (record.node,))[0]) for record in records]
    levels = zip(*filter(None, paths), strict=False)
    return [names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels)]


def _title(records: Sequence[PlacementRecord]) -> str:
    first, last = ((record.origins or (record.node,))[0] for record in (records[0], records[-1]))
    if len(records) == 1:
        return first
    return "/".join(_scope(records)[-3:]) or f"{first} to {last}"


def _card(
    number: int, group: NodeGroup, explanation: Explanation, facts: Sequence[str], colours: Mapping[str, str]
) -> str:
    strip = "".join(
        f'<div style="flex: {count}; background: {colours[device]}"></div>'
        for device, count in group.devices.items()
    )
    kinds = [f"{count} {kind}" if count > 1 else kind for kind, count in explanation.kinds(group).items()]
    label = markup.tags("b", [f"{number}. {group.key}"])
    label += markup.tags("span", [", ".join(kinds[:4]) + "…" * (len(kinds) > 4), *facts])
    lines = [
        escape(f"{r.node}: {r.op} on {r.device}") + f" ({markup.sentence(r.reason)})" * bool(r.reason)
        for r in group.records
    ]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED:,} more"]
    listed = "".join(f"<li>{line}</li>" for line in lines)
    return f'<div class="strip">{strip}</div><details><summary>{label}</summary><ul>{listed}</ul></details>'
