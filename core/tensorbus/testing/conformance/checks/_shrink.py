"""Make a failing case as small as it can be while it still fails."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import onnx

from tensorbus._graph import Array
from tensorbus.errors import TensorbusError
from tensorbus.testing.conformance._comparison import is_float
from tensorbus.testing.conformance._oracle import Oracle
from tensorbus.testing.conformance.cases._case import Case

_Values = list[dict[str, Array]]


def shrink(case: Case, still_fails: Callable[[Case], bool], attempts: int = 200) -> Case:
    """Drop requests, nodes, attributes, elements and digits, asking `still_fails` at most `attempts` times.

    It is asked only of cases that the core's kernels can run.
    """
    values = _all_values(case) if case.is_plain else None
    while values is not None:
        for candidate in _smaller(case, values):
            if not candidate.model.graph.node or (found := _all_values(candidate)) is None:
                continue
            if attempts <= 0:
                return case
            attempts -= 1
            if still_fails(candidate):
                case, values = candidate, found
                break
        else:
            break
    return case


def _all_values(case: Case) -> _Values | None:
    """For each request, what every node gives. None if the case is not valid."""
    names = [name for node in case.model.graph.node for name in node.output if name]
    try:
        exposed = case.rebuilt(outputs=names)
        oracle = Oracle(exposed.model)
        values = [dict(zip(names, oracle.exact(feed).outputs, strict=True)) for feed in exposed.feeds]
    except (TensorbusError, onnx.shape_inference.InferenceError):
        return None
    return values if all(isinstance(item, np.ndarray) for item in values[0].values()) else None


def _smaller(case: Case, values: _Values) -> Iterator[Case]:
    nodes, feeds = list(case.model.graph.node), case.feeds
    if len(feeds) > 1:
        yield from (case.rebuilt(feeds=[feed]) for feed in feeds)
    if len(feeds) > 2:
        yield from (case.rebuilt(feeds=[*feeds[:index], *feeds[index + 1 :]]) for index in range(len(feeds)))
    outputs = [value.name for value in case.model.graph.output]
    for name in values[0]:
        candidate = case.rebuilt(outputs=[name])
        if len(candidate.model.graph.node) < len(nodes) or (name in outputs and len(outputs) > 1):
            yield candidate
    if len(outputs) > 2:
        yield from (case.rebuilt(outputs=[other for other in outputs if other != name]) for name in outputs)
    for index in reversed(range(len(nodes))):
        made = [name for name in nodes[index].output if name]
        if left := [name for name in outputs if name not in made]:
            given = [
                {**feed, **{n: found[n] for n in made}} for feed, found in zip(feeds, values, strict=True)
            ]
            yield case.rebuilt(nodes=nodes[:index] + nodes[index + 1 :], feeds=given, outputs=left)
    yield from (candidate for _, candidate in without_each_attribute(case))
    yield from _with_fewer_elements(case)
    if any(
        not np.array_equal(_rounded(a), a, equal_nan=is_float(a)) for feed in feeds for a in feed.values()
    ):
        yield case.rebuilt(feeds=[{name: _rounded(array) for name, array in feed.items()} for feed in feeds])


def without_each_attribute(case: Case) -> Iterator[tuple[str, Case]]:
    """For each attribute of each node, its name and the case without it."""
    nodes = list(case.model.graph.node)
    for index, node in enumerate(nodes):
        for position, attribute in enumerate(node.attribute):
            bare = onnx.NodeProto()
            bare.CopyFrom(node)
            del bare.attribute[position]
            yield attribute.name, case.rebuilt(nodes=[*nodes[:index], bare, *nodes[index + 1 :]])


def _with_fewer_elements(case: Case) -> Iterator[Case]:
    """Axes of one length usually belong together, so they are cut together: first all, then by position."""
    constants = case.constants
    weights = {name: array for name, array in constants.items() if is_float(array)}
    arrays = [*case.feeds[-1].values(), *weights.values()]
    axes = {
        (size, axis - array.ndim) for array in arrays for axis, size in enumerate(array.shape) if size > 1
    }
    together = {(size, 0) for size, _ in axes}
    for size, position in sorted(together, reverse=True) + sorted(axes, reverse=True):
        heads = [slice(length) for length in sorted({1, 2, size // 2, size - 1} - {size})]
        for part in (*heads[:-1], slice(size // 2, None), heads[-1]):
            feeds = [_cut(feed, size, position, part) for feed in case.feeds]
            yield case.rebuilt(feeds=feeds, constants=constants | _cut(weights, size, position, part))


def _cut(arrays: Mapping[str, Array], size: int, position: int, part: slice) -> dict[str, Array]:
    """Shorten the axes of `size` at a position counted from the end, or at any if that is 0."""
    shorter = {}
    for name, array in arrays.items():
        chosen = [
            found == size and position in (0, axis - array.ndim) for axis, found in enumerate(array.shape)
        ]
        shorter[name] = np.array(array[tuple(part if cut else slice(None) for cut in chosen)], array.dtype)
    return shorter


def _rounded(array: Array) -> Array:
    """To quarters, which a person can compute with."""
    return np.asarray(np.rint(array * 4) / 4, array.dtype) if array.dtype.kind == "f" else array
