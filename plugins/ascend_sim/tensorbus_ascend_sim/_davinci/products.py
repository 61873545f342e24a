"""A node's matrix products, as the cube sees them."""

from __future__ import annotations

from tensorbus.plugin import Binding, MatrixProduct, Node, op_name
from tensorbus_ascend_sim._davinci.tasks import FRACTAL


def product_of(node: Node, binding: Binding) -> MatrixProduct | None:
    """A node's matrix product as the cube computes it, or None if it has none.

    A convolution's narrow groups share one fractal, along its diagonal.
    """
    product = MatrixProduct.of(node, binding)
    if product is None or "Conv" not in op_name(node):
        return product
    groups, _, depth, columns, *_ = product
    together = min(groups, max(FRACTAL // max(depth, columns, 1), 1))
    return product._replace(
        repeats=-(-groups // together), depth=depth * together, columns=columns * together
    )
