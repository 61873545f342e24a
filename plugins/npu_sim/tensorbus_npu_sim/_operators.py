"""The operators that a chip can have, grouped by the kind of work that they do."""

from __future__ import annotations


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


FLOAT_PRODUCTS = _names("Conv ConvTranspose MatMul Gemm")
PRODUCTS = FLOAT_PRODUCTS | _names("ConvInteger QLinearConv MatMulInteger QLinearMatMul")

RESHAPES = _names("Reshape Flatten Squeeze Unsqueeze Identity")
REORDERINGS = RESHAPES | _names("Transpose DepthToSpace SpaceToDepth")
SELECTIONS = _names("Slice Gather GatherElements GatherND")
"""These read only as much of their first input as they give."""
MOVES = REORDERINGS | SELECTIONS | _names("Concat Split Pad Expand Tile Trilu ConstantOfShape ScatterND")
"""These copy values without computing on them, so they round nothing."""

AT_THE_ACCUMULATORS = _names("Relu Clip BatchNormalization QuantizeLinear")
"""Straight after a product, these are part of scaling its sums and take no time."""
TRANSCENDENTAL = _names(
    "Reciprocal Sqrt Pow Exp Log Erf Sin Cos Tanh Sigmoid Swish Gelu Mish Elu Celu Selu Softplus Softsign"
)
ELEMENTWISE = (
    AT_THE_ACCUMULATORS
    | TRANSCENDENTAL
    | _names(
        "Add Sub Mul Div Sum Mean Max Min Neg Abs Sign Floor Ceil Round HardSigmoid HardSwish LeakyRelu "
        "Equal Greater GreaterOrEqual Less LessOrEqual And Or Xor Not IsNaN IsInf Where Cast "
        "PRelu DequantizeLinear"
    )
)

SOFTMAXES = _names("Softmax LogSoftmax")
ROW_PASSES = {
    **dict.fromkeys(SOFTMAXES, 3),  # the maximum, the sum and the scaling; the exponentials come on top
    **dict.fromkeys(("LayerNormalization", "GroupNormalization", "InstanceNormalization"), 4),
    **dict.fromkeys(("RMSNormalization", "LpNormalization", "DynamicQuantizeLinear"), 2),
}
"""How many times the vector unit goes over the input."""
POOLS = _names("MaxPool AveragePool")
REDUCTIONS = _names(
    "GlobalAveragePool GlobalMaxPool ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 "
    "ReduceSumSquare ArgMax ArgMin CumSum"
)

KNOWN = PRODUCTS | MOVES | ELEMENTWISE | POOLS | REDUCTIONS | {*ROW_PASSES, "Resize"}
