"""Which of the chip's units runs a node, and in which precision."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tensorbus.plugin import DType, Node, Value, info, op_name, origins
from tensorbus_ascend_sim._davinci.context import ModelContext
from tensorbus_ascend_sim._hardware.aipp import AIPP

Unit: TypeAlias = Literal["cube", "vector", "aicpu"]

FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


PRODUCTS = _names("Conv ConvTranspose MatMul Gemm")
INTEGER_PRODUCTS = _names("ConvInteger QLinearConv MatMulInteger QLinearMatMul")
RECURRENT = _names("RNN GRU LSTM")
POOLS = _names("MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool GlobalLpPool")
RESHAPES = _names("Reshape Flatten Squeeze Unsqueeze Identity")
MOVES = RESHAPES | _names(
    "Transpose Concat Split Slice Pad Expand Tile Gather GatherElements GatherND Where Trilu DepthToSpace "
    "SpaceToDepth"
)
ARITHMETIC = _names("Add Sub Mul Div Sum Mean Max Min Neg Abs Sign Floor Ceil Round Relu Clip")
ELEMENTWISE = ARITHMETIC | _names(
    "Reciprocal Sqrt Pow Exp Expm1 Log Log1p Erf Sin Cos Tanh Sigmoid HardSigmoid HardSwish Swish Gelu "
    "Mish Elu Celu Selu LeakyRelu PRelu ThresholdedRelu Shrink Softplus Softsign BatchNormalization"
)
ROWS = _names(
    "Softmax LogSoftmax LayerNormalization RMSNormalization GroupNormalization InstanceNormalization "
    "LpNormalization MeanVarianceNormalization LRN ReduceSum ReduceMean ReduceMax ReduceMin "
    "ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp"
)
QUANTISERS = _names("QuantizeLinear DequantizeLinear DynamicQuantizeLinear")

_ANY_INTEGER = MOVES | _names("Cast ConstantOfShape ArgMax ArgMin TopK MaxPool OneHot")
_VECTOR = (
    _ANY_INTEGER
    | ELEMENTWISE
    | POOLS
    | ROWS
    | QUANTISERS
    | {AIPP}
    | _names("Equal Greater GreaterOrEqual Less LessOrEqual And Or Xor Not IsNaN IsInf Resize Hardmax")
)
_AI_CORE_TYPES = _names("float32 float16 bool int8 uint8 int16 uint16 int32 uint32")


class Assignment(NamedTuple):
    """The unit that runs a node. With `half`, the node's float32 tensors are held as float16."""

    unit: Unit
    half: bool = False
    is_custom: bool = False

    @property
    def kernel(self) -> str:
        """The name of the kernel that a placement shows."""
        return "aicpu custom" if self.is_custom else self.unit


def assign(node: Node, context: ModelContext) -> Assignment:
    """Choose a node's unit and precision, from its operator, its types and the options."""
    name, options = op_name(node), context.options
    if name in context.kernels:
        return Assignment("aicpu", is_custom=True)
    operator = context.session.operators.get(name)
    sizes = operator.shape_inputs if operator else ()
    data = [value for index, value in enumerate(node.inputs) if value is not None and index not in sizes]
    types = {dtype.name for value in (*data, *node.outputs) if (dtype := info(value).dtype) is not None}
    kept = options.precision_mode == "must_keep_origin_dtype" or (
        bool(options.keep_dtype) and not {node.name, *origins(node)}.isdisjoint(options.keep_dtype)
    )
    kept = kept or _is_dequantising(node)
    if name in INTEGER_PRODUCTS:
        return Assignment("cube")
    if name in PRODUCTS or name in RECURRENT or (name == "Einsum" and len(data) == 2):
        dtype = dtype_of(data[0])
        return (
            Assignment("cube", True)
            if dtype == FLOAT16 or (dtype == FLOAT32 and not kept)
            else Assignment("aicpu")
        )
    if name in _VECTOR and types - ({"int64"} if name in _ANY_INTEGER else set()) <= _AI_CORE_TYPES:
        is_half_already = "float16" in types and "float32" not in types
        return Assignment("vector", is_half_already or (options.precision_mode == "force_fp16" and not kept))
    return Assignment("aicpu")


def _is_dequantising(node: Node) -> bool:
    """Whether the node helps to scale an integer product's int32 sums, which must stay in float32.

    In float16 the sums would overflow, and their scales underflow.
    """
    name = op_name(node)
    sources = [each for value in node.inputs if value is not None and (each := value.producer()) is not None]
    if name == "Cast":
        return any(op_name(source) in INTEGER_PRODUCTS for source in sources)
    if name == "Mul":
        return any(op_name(source) != "Mul" and _is_dequantising(source) for source in sources)
    return name == "DynamicQuantizeLinear"


def dtype_of(value: Value) -> DType:
    return np.dtype(info(value).dtype)
