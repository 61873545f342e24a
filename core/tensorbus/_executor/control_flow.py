"""If, Loop and Scan, which the core runs over programs of their bodies."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._device import check_timeout
from tensorbus._executor.program import Instruction, Program
from tensorbus._executor.request import RequestContext
from tensorbus._graph import Array, Dim, attributes, captured, describe, format_shape, info
from tensorbus._placement import StageRecord
from tensorbus.errors import ExecutionError, ModelError

BuildBody = Callable[[ir.Graph, Sequence[ir.Value]], Program]
"""Builds a body into a program that takes the body's inputs and then the given outer values."""


class _Control(Instruction):
    """The base of a control-flow instruction. Its inputs are the node's, then those its bodies capture."""

    def __init__(self, node: ir.Node, build: BuildBody) -> None:
        self._node = node
        self._attributes = attributes(node)
        graphs = {name: body for name, body in self._attributes.items() if isinstance(body, ir.Graph)}
        outer = list(dict.fromkeys(value for body in graphs.values() for value in captured(body)))
        self._bodies = {name: build(body, outer) for name, body in graphs.items()}
        self._own = self._own_inputs()
        self.inputs = (*self._own, *outer)
        self.outputs = node.outputs

    def _own_inputs(self) -> Sequence[ir.Value | None]:
        return self._node.inputs

    def records(self) -> list[StageRecord]:
        bodies = {name: tuple(body.records()) for name, body in self._bodies.items()}
        return [StageRecord(f"{self._node.op_type} {self._node.name}", "control", None, bodies=bodies)]

    def _scalar(self, array: Array, role: str) -> Any:
        if array.size != 1:
            shape = format_shape(array.shape)
            raise ExecutionError(f"{describe(self._node)} needs one element as its {role}, not {shape}")
        return array.item()

    def _stack(
        self, rows: list[Array], body_output: ir.Value, tensors: Sequence[Any], axis: int = 0
    ) -> Array:
        try:
            return np.stack(rows, axis) if rows else np.moveaxis(self._no_rows(body_output, tensors), 0, axis)
        except ValueError as error:
            raise ExecutionError(
                f"{describe(self._node)} cannot stack {body_output.name!r}: {error}"
            ) from None

    def _no_rows(self, body_output: ir.Value, tensors: Sequence[Any]) -> Array:
        """The empty scan output of a loop that made no trips.

        An open dimension takes the size of an input that has the same symbol, or else the file's, or else 0.
        """
        sizes: dict[Dim, int] = {}
        for value, tensor in zip(self.inputs, tensors, strict=True):
            if value is not None:
                sizes.update(zip(info(value).shape or (), getattr(tensor, "shape", ()), strict=False))
        found, declared = (
            info(body_output),
            [dim if isinstance(dim, int) else 0 for dim in body_output.shape or ()],
        )
        if found.shape is not None and len(found.shape) != len(declared):
            declared = [0] * len(found.shape)
        dims = zip(declared if found.shape is None else found.shape, declared, strict=True)
        shape = [dim if isinstance(dim, int) else sizes.get(dim, stated) for dim, stated in dims]
        return np.empty([0, *shape], found.dtype or np.float32)


class If(_Control):
    def run(self, tensors: Sequence[Any], context: RequestContext) -> Sequence[Any]:
        branch = "then_branch" if self._scalar(context.read(tensors[0]), "condition") else "else_branch"
        return self._bodies[branch].run(tensors[1:], context)[: len(self.outputs)]


class Loop(_Control):
    def _own_inputs(self) -> Sequence[ir.Value | None]:
        return (*self._node.inputs, None, None)[: max(len(self._node.inputs), 2)]

    def run(self, tensors: Sequence[Any], context: RequestContext) -> Sequence[Any]:
        body = self._bodies["body"]
        limit, condition, *carried = tensors[: len(self._own)]
        outer = tensors[len(self._own) :]
        scanned = body.outputs[1 + len(carried) :]
        rows: list[list[Array]] = [[] for _ in scanned]
        going = condition is None or bool(self._scalar(context.read(condition), "condition"))
        for trip in (
            itertools.count()
            if limit is None
            else range(int(self._scalar(context.read(limit), "trip count")))
        ):
            if not going:
                break
            check_timeout()
            counters = [self._like_input(0, trip, np.int64), self._like_input(1, True, np.bool_)]
            verdict, *results = body.run([*counters, *carried, *outer], context)
            going = bool(self._scalar(context.read(verdict), "condition"))
            carried = results[: len(carried)]
            for row, result in zip(rows, results[len(carried) :], strict=True):
                row.append(context.read(result))
        return [*carried, *map(self._stack, rows, scanned, itertools.repeat(tensors))][: len(self.outputs)]

    def _like_input(self, index: int, value: int, dtype: type) -> Array:
        """The trip number or the condition, in the rank that the body declares: a scalar or [1]."""
        declared = self._bodies["body"].inputs[index]
        assert declared is not None
        return np.full((1,) * (info(declared).rank or 0), value, dtype)


class Scan(_Control):
    def __init__(self, node: ir.Node, build: BuildBody) -> None:
        if node.version is not None and node.version < 9:
            raise ModelError(f"{describe(node)} has the batched form of opset 8, which is not supported")
        super().__init__(node, build)
        self._states = len(node.inputs) - self._attributes["num_scan_inputs"]

    def run(self, tensors: Sequence[Any], context: RequestContext) -> Sequence[Any]:
        body = self._bodies["body"]
        states, outer = tensors[: self._states], tensors[len(self._own) :]
        sequences = [
            self._in_order(i, context.read(t)) for i, t in enumerate(tensors[self._states : len(self._own)])
        ]
        lengths = sorted({len(sequence) for sequence in sequences})
        if len(lengths) != 1:
            raise ExecutionError(f"{describe(self._node)} scans inputs of different lengths: {lengths}")
        scanned = body.outputs[self._states :]
        rows: list[list[Array]] = [[] for _ in scanned]
        for trip in range(lengths[0]):
            check_timeout()
            results = body.run([*states, *(sequence[trip, ...] for sequence in sequences), *outer], context)
            states = results[: self._states]
            for row, result in zip(rows, results[self._states :], strict=True):
                row.append(context.read(result))
        stacked = [
            self._stack(
                row[::-1] if self._setting("scan_output_directions", index) else row,
                scanned[index],
                tensors,
                self._setting("scan_output_axes", index),
            )
            for index, row in enumerate(rows)
        ]
        return [*states, *stacked][: len(self.outputs)]

    def _in_order(self, index: int, array: Array) -> Array:
        try:
            array = np.moveaxis(array, self._setting("scan_input_axes", index), 0)
        except ValueError as error:
            raise ExecutionError(f"{describe(self._node)} cannot scan input {index}: {error}") from None
        return array[::-1] if self._setting("scan_input_directions", index) else array

    def _setting(self, name: str, index: int) -> int:
        values = self._attributes.get(name, ())
        return int(values[index]) if index < len(values) else 0


CONTROL: dict[str, Callable[[ir.Node, BuildBody], Instruction]] = {"If": If, "Loop": Loop, "Scan": Scan}
