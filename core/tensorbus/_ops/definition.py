"""`Operator`, the definition of an operator, and `Operation`, which applies one to a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, TensorInfo, attributes, describe, op_name, tensor_excess
from tensorbus.errors import ExecutionError, ShapeError, TensorbusError

OPSET = 23
"""The version of ONNX whose form of each operator is the canonical one, unless it has a later `version`."""

_RULE_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)
_NEVER_GROW = ("Reshape", "Slice", "Split", "Squeeze", "Unsqueeze", "TopK", "Reduce")


class Builder(Protocol):
    """Makes the nodes that replace one node. They inherit its name and origins."""

    def op(self, name: str, /, *inputs: ir.Value | Array | None, **attributes: Any) -> ir.Value:
        """Add a node in canonical form, and return its output, whose `info` is ready.

        An array stands for a constant, and an attribute of None is left out.
        """

    def ops(
        self, name: str, outputs: int, /, *inputs: ir.Value | Array | None, **attributes: Any
    ) -> Sequence[ir.Value]:
        """Add a node with several outputs as `op` does, and return them."""


Upgrade = Callable[[Builder, ir.Node, int], "ir.Value | Sequence[ir.Value | None] | None"]
Recipe = Callable[[Builder, ir.Node], "ir.Value | Sequence[ir.Value]"]


@dataclass(frozen=True)
class Prepared:
    """A kernel with costly set-up. `make` takes the attributes once, and returns a function of the inputs."""

    make: Callable[..., Callable[..., Any]]

    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        return self.make(**attributes)(*inputs)


@dataclass(frozen=True)
class Operator:
    """The definition of an operator: its shape rule, its NumPy kernel and its rewrites.

    Both functions take the node's inputs by position (None for one left out) and its attributes by
    keyword, and return one result or a tuple. Results beyond the node's outputs are dropped.

    Attributes:
        name: `Conv`, or `domain.Name` outside ONNX's own domain.
        infer: the shape rule, over `TensorInfo`s. It runs at load, where a dimension may be a symbol and
            a rank, type or value unknown, and at bind, where it must be exact. It raises `ValueError` for
            shapes that cannot fit.
        kernel: the computation, over NumPy arrays. It never writes to an input, and may return views.
        shape_inputs: the inputs whose values decide the shapes of the outputs.
        data_dependent: only computing tells the shapes of the outputs.
        random: equal inputs may give different outputs, so the node is never folded.
        counts_outputs: both functions also take `outputs`, the number of outputs that the node has.
        version: the opset version of the canonical form; `OPSET` by default, and 1 in another domain.
        upgrade: given a builder, a node as the file has it and the file's opset version, returns the
            values that replace its outputs, or None if it is canonical already.
        parts: recipes that write the operator in simpler ones, best first. Given a builder and a canonical
            node, each returns the values that replace its outputs, or raises `ValueError` if it cannot.
    """

    name: str
    infer: Callable[..., TensorInfo | Sequence[TensorInfo]]
    kernel: Callable[..., Any]
    shape_inputs: tuple[int, ...] = ()
    data_dependent: bool = False
    random: bool = False
    counts_outputs: bool = False
    version: int | None = None
    upgrade: Upgrade | None = None
    parts: tuple[Recipe, ...] = ()

    @classmethod
    def lowered(cls, name: str, lower: Upgrade) -> Operator:
        """An operator that no device ever sees, because `lower` always replaces it with others."""

        def absent(*_: object, **__: object) -> NoReturn:
            raise ValueError(f"{name} is not in canonical form")

        return cls(name, absent, absent, upgrade=lower)


Operators = Mapping[str, Operator]


class Operation:
    """A node with its operator and attributes looked up, to be applied without touching the graph."""

    __slots__ = ("_count", "_keywords", "_label", "_may_grow", "_prepared", "operator")

    def __init__(self, node: ir.Node, operator: Operator) -> None:
        self.operator = operator
        self._label = describe(node)
        self._count = len(node.outputs)
        self._keywords = attributes(node)
        self._prepared: Callable[..., Any] | None = None
        self._may_grow = bool(operator.shape_inputs) and not operator.name.startswith(_NEVER_GROW)
        if operator.counts_outputs:
            self._keywords["outputs"] = self._count

    def infer(self, inputs: Sequence[TensorInfo | None]) -> Sequence[TensorInfo]:
        """Apply the shape rule, or raise `ShapeError`."""
        try:
            result = self.operator.infer(*inputs, **self._keywords)
        except _RULE_ERRORS as error:
            given = ", ".join(str(found) for found in inputs if found is not None)
            raise ShapeError(f"{self._label} cannot take {given}: {error}") from error
        results = (result,) if isinstance(result, TensorInfo) else result[: self._count]
        if len(results) < self._count:
            raise ShapeError(f"{self._label} has {self._count} outputs, but its operator has {len(results)}")
        self._check_sizes(results)
        return results

    def compute(self, inputs: Sequence[Any]) -> list[Any]:
        """Apply the kernel, or raise `ExecutionError`. Callers silence NumPy's warnings with `errstate`."""
        kernel = self.operator.kernel
        if self._may_grow:
            self._check_growth(inputs)
        try:
            if isinstance(kernel, Prepared):
                self._prepared = self._prepared or kernel.make(**self._keywords)
                result = self._prepared(*inputs)
            else:
                result = kernel(*inputs, **self._keywords)
        except TensorbusError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError, MemoryError) as error:
            raise ExecutionError(f"{self._label} failed: {error}") from error
        results = result[: self._count] if type(result) is tuple else (result,)
        return [np.asarray(item) if isinstance(item, np.generic) else item for item in results]

    def _check_sizes(self, results: Sequence[TensorInfo]) -> None:
        for found in results:
            if reason := tensor_excess(found):
                raise ShapeError(f"{self._label} would make {found}: {reason}")

    def _check_growth(self, inputs: Sequence[Any]) -> None:
        """Raise `ShapeError` before computing if the inputs' values ask for too large an output.

        For a node whose shapes depend on data, this is the first place that sees those values.
        """
        given = [TensorInfo.of(x) if isinstance(x, np.ndarray) else None for x in inputs]
        for index, found in enumerate(given):
            if found is not None and index not in self.operator.shape_inputs:
                found.value = None  # or the rule might compute the result too
        try:
            result = self.operator.infer(*given, **self._keywords)
        except _RULE_ERRORS:
            return  # the kernel says what is wrong
        self._check_sizes((result,) if isinstance(result, TensorInfo) else result)


def operation(node: ir.Node, operators: Operators) -> Operation | None:
    """The node's operation, or None if its operator has no definition."""
    operator = operators.get(op_name(node))
    return None if operator is None else Operation(node, operator)
