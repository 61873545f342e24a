"""The table of all built-in operators, by name."""

from __future__ import annotations

import dataclasses
from functools import cache
from importlib import import_module
from types import MappingProxyType

from tensorbus._ops.definition import Operators
from tensorbus._ops.parts import RECIPES

_FAMILIES = (
    "activations",
    "binary",
    "cast",
    "generators",
    "indexing",
    "joining",
    "matrices",
    "ml",
    "nn",
    "random",
    "reductions",
    "reshaping",
    "selection",
    "sequences",
    "slicing",
    "strings",
    "unary",
    "withdrawn",
)


@cache
def builtin_operators() -> Operators:
    """The definitions that come with Tensorbus, keyed by `op_name`."""
    families = [import_module(f"tensorbus._ops.{name}") for name in _FAMILIES]
    table = {operator.name: operator for family in families for operator in family.OPERATORS}
    table |= {name: dataclasses.replace(table[name], parts=recipes) for name, recipes in RECIPES.items()}
    return MappingProxyType(table)


def with_fused(operators: Operators) -> Operators:
    """The operators for a device that takes fused ones.

    This adds the fused operators, and the lowerings that write them. A plugin's own definitions stay.
    """
    from tensorbus._ops.nn import decoding, microsoft

    builtin = builtin_operators()
    fused = (*decoding.OPERATORS, *microsoft.FUSING)
    return {**operators, **{f.name: f for f in fused if operators.get(f.name) is builtin.get(f.name)}}
