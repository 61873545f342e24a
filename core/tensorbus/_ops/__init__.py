"""The operator definitions. Each has a canonical form, a shape rule, a NumPy kernel and perhaps recipes."""

from tensorbus._ops.definition import OPSET, Builder, Operation, Operator, Operators, Recipe, operation
from tensorbus._ops.nn.resampling import Resampling
from tensorbus._ops.nn.window import Window
from tensorbus._ops.parts import GEOMETRY
from tensorbus._ops.reference import has_reference, reference_operator
from tensorbus._ops.table import builtin_operators, with_fused

__all__ = [
    "GEOMETRY",
    "OPSET",
    "Builder",
    "Operation",
    "Operator",
    "Operators",
    "Recipe",
    "Resampling",
    "Window",
    "builtin_operators",
    "has_reference",
    "operation",
    "reference_operator",
    "with_fused",
]
