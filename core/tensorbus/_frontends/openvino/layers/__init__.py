"""One converter for each type of layer. Importing a family registers its converters."""

from tensorbus._frontends.openvino.layers import (  # noqa: F401
    anchors,
    control,
    convolution,
    detection,
    elementwise,
    indexing,
    linear,
    movement,
    normalization,
    pooling,
    quantization,
    recurrent,
    reduction,
    regions,
    resampling,
    signal,
    sources,
)
from tensorbus._frontends.openvino.layers.table import check_input_count, find_converter

__all__ = ["check_input_count", "find_converter"]
