"""ONNX Runtime's own operators, which optimised and quantised models hold. Most are lowered to ONNX's."""

from tensorbus._ops.definition import Operator
from tensorbus._ops.nn.microsoft import (
    attention,
    embeddings,
    experts,
    fused,
    group_query,
    linear_attention,
    packed_weights,
    quantized,
    tensors,
    text,
)

_LOWERED = (attention, embeddings, fused, group_query, linear_attention, packed_weights, quantized, tensors)

OPERATORS = [
    *(
        Operator.lowered(f"com.microsoft.{name}", lower)
        for family in _LOWERED
        for name, lower in family.LOWERINGS.items()
    ),
    *(operator for family in (experts, linear_attention, tensors, text) for operator in family.OPERATORS),
    # ONNX Runtime put this one in ONNX's domain.
    Operator.lowered("SimplifiedLayerNormalization", fused.simplified_layer_normalization),
]

FUSING = [
    Operator.lowered(f"com.microsoft.{name}", lower)
    for family in (embeddings, group_query)
    for name, lower in family.FUSING.items()
]
"""Other lowerings of some of them, for devices that take fused operators."""
