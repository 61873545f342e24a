"""Tensors as users give and get them: their specs, conversion and layout."""

from tensorbus._tensors.layout import frozen, host_layout
from tensorbus._tensors.specs import TensorSpec, fitted, in_order, not_by_sample, owned

__all__ = ["TensorSpec", "fitted", "frozen", "host_layout", "in_order", "not_by_sample", "owned"]
