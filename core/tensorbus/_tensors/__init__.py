"""Tensors as users give and get them: their specs, conversion, layout and files."""

from tensorbus._tensors.conversion import cast, integer_range, with_native_type
from tensorbus._tensors.formulas import FormulaTable, GuardFailed, Traced, evaluated
from tensorbus._tensors.layout import frozen, host_layout
from tensorbus._tensors.shapes import shape_fits
from tensorbus._tensors.specs import TensorSpec, fitted, in_order, not_by_sample, owned

__all__ = [
    "FormulaTable",
    "GuardFailed",
    "TensorSpec",
    "Traced",
    "cast",
    "evaluated",
    "fitted",
    "frozen",
    "host_layout",
    "in_order",
    "integer_range",
    "not_by_sample",
    "owned",
    "shape_fits",
    "with_native_type",
]
