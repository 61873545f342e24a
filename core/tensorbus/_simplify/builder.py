"""`NodeBuilder`, with which upgrades, fusions and recipes make the nodes that replace one node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, constant_value, origins, set_origins
from tensorbus._ops import Operators
from tensorbus._simplify.canonical import canonical_version, make_attribute, signature

_Item = TypeVar("_Item")


class NodeBuilder:
    """The implementation of `Builder`. It passes each new node to `add`, which returns its results."""

    def __init__(
        self, original: ir.Node, operators: Operators, add: Callable[[ir.Node], Sequence[ir.Value]]
    ) -> None:
        self._name = original.name
        self._origins = origins(original)
        self._operators = operators
        self._add = add

    def op(self, name: str, /, *inputs: ir.Value | Array | None, **attributes: Any) -> ir.Value:
        return self.ops(name, 1, *inputs, **attributes)[0]

    def ops(
        self, name: str, outputs: int, /, *inputs: ir.Value | Array | None, **attributes: Any
    ) -> Sequence[ir.Value]:
        domain, _, op_type = name.rpartition(".")
        version = canonical_version(domain, self._operators.get(name))
        expected = signature(domain, op_type, version)
        values = [
            item if item is None or isinstance(item, ir.Value) else constant_value(np.asarray(item))
            for item in inputs
        ]
        node = ir.Node(
            domain,
            op_type,
            without_trailing_none(values),
            [make_attribute(key, value, expected) for key, value in attributes.items() if value is not None],
            num_outputs=outputs,
            version=version,
            name=f"{self._name}/{op_type}",
        )
        set_origins(node, self._origins)
        return self._add(node)


def without_trailing_none(items: list[_Item | None]) -> list[_Item | None]:
    while items and items[-1] is None:
        items.pop()
    return items
