"""All the built-in definitions, by name."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from types import MappingProxyType

from tensorbus._ops.definition import Operators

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
    return MappingProxyType({operator.name: operator for family in families for operator in family.OPERATORS})
