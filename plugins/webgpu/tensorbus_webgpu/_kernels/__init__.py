"""The kernel of each operator."""

from tensorbus_webgpu._kernels import elementwise, movement, products, rows, windows

KERNELS = elementwise.KERNELS | movement.KERNELS | products.KERNELS | rows.KERNELS | windows.KERNELS

RESHAPES = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})
"""These need no kernel: `WorkspaceLayout` makes the result an alias of the input."""
