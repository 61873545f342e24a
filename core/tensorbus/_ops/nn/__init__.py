"""The operators of neural networks, one module for each family."""

from importlib import import_module

from tensorbus._ops.definition import Operator

_FAMILIES = (
    "attention",
    "blocks",
    "box_selection",
    "convolution",
    "detection",
    "einsum",
    "grids",
    "integer_products",
    "losses",
    "microsoft",
    "normalization",
    "pooling",
    "products",
    "quantization",
    "recurrent",
    "resize",
    "roi_pooling",
    "signal",
    "softmax",
)

OPERATORS: list[Operator] = [
    operator for name in _FAMILIES for operator in import_module(f"{__name__}.{name}").OPERATORS
]
