"""Lowerings, which turn nodes into steps. Importing a module registers its operators."""

from tensorbus_cpu._jit.lowerings import (  # noqa: F401
    block_weights,
    convolution,
    decoding,
    elementwise,
    gathering,
    generators,
    integer_products,
    matmul,
    movement,
    normalization,
    quantization,
    recurrent,
    reductions,
    reshaping,
    sliding,
    winograd,
)
