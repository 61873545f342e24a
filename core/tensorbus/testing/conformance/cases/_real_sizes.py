"""Cases as large as real models have them: past 4,096, 32,767 and 65,535, where kernels and drivers give way.

Each is large along one axis only, so that it stays cheap. Sizes that are no round number leave a tail.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx

from tensorbus._graph import Array
from tensorbus.testing.conformance.cases._builder import DYNAMIC, GraphBuilder, Style, Tensor
from tensorbus.testing.conformance.cases._case import Case
from tensorbus.testing.conformance.cases._graphs import Chain
from tensorbus.testing.conformance.cases._recipes import RECIPES, Recipe

_TRIES = 20
_EXTREME = 6.0  # beyond any other value of a normal distribution at these sizes
_MOST_GROWTH = 4  # of a result over its input
_MOST_ELEMENTS = 1_500_000  # unless the input is nearly as large


@dataclass(frozen=True)
class RealSize:
    """An input's shape, the operators that get it, and the first `level` of depth that tries it.

    `words` name the size in a message. `recipe` replaces the operators' usual recipes.
    """

    words: str
    shape: tuple[int, ...]
    operators: str
    level: int = 0
    recipe: partial[Tensor] | None = None


def _along(axis: int, op: str, b: GraphBuilder, x: Tensor) -> Tensor:
    if op.startswith("Reduce"):
        return b.op(op, x, b.integers([axis]))
    return b.op(op, x, b.integers(axis)) if op == "CumSum" else b.op(op, x, axis=axis)


def _product(width: int, op: str, b: GraphBuilder, x: Tensor) -> Tensor:
    depth = x.size(-1)
    if op == "MatMul":
        return b.op(op, x, b.weight((depth, width), depth**-0.5))
    return b.op(op, x, b.weight((width, depth), depth**-0.5), b.weight((width,), 0.5), transB=1)


def _lookup(count: int, op: str, b: GraphBuilder, x: Tensor) -> Tensor:
    rows = x.size(0)
    return b.op(op, x, b.integers([*b.rng.integers(rows, size=count - 2), rows - 1, -rows]))


def _convolution(side: int, op: str, b: GraphBuilder, x: Tensor) -> Tensor:
    filters, channels = 8 if x.size(1) > 3 else 16, x.size(1)
    weight = b.weight((filters, channels, side, side), (channels * side * side) ** -0.5)
    return b.op(op, x, weight, b.weight((filters,), 0.5), kernel_shape=[side, side], pads=[side // 2] * 4)


_SOFTMAXES = "Softmax LogSoftmax"
_NORMS = "LayerNormalization RMSNormalization"
_REDUCTIONS = "ReduceSum ReduceMean ReduceMax"
_RARER = "ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp ArgMax ArgMin CumSum"
_POOLS = "MaxPool AveragePool"
_BY_CHANNEL = "GlobalAveragePool GlobalMaxPool BatchNormalization InstanceNormalization"
_MOVES = "Concat Split Slice Pad Expand Tile"
_PRODUCTS = "MatMul Gemm"

REAL_SIZES = (
    RealSize("a row of 50,000", (3, 50_000), f"{_SOFTMAXES} {_REDUCTIONS} {_RARER}", 0, partial(_along, -1)),
    RealSize("a row of 50,000", (3, 50_000), _NORMS),
    RealSize("a row of 150,001", (2, 150_001), f"{_SOFTMAXES} {_REDUCTIONS} ArgMax", 1, partial(_along, -1)),
    RealSize("a column of 70,001", (70_001, 3), f"Softmax {_REDUCTIONS}", 1, partial(_along, 0)),
    RealSize("70,001 rows", (70_001, 4), f"Softmax {_REDUCTIONS}", 0, partial(_along, -1)),
    RealSize("70,001 rows", (70_001, 4), f"LogSoftmax {_RARER}", 1, partial(_along, -1)),
    RealSize("70,001 rows", (70_001, 4), f"{_NORMS} Transpose"),
    RealSize("70,001 rows", (70_001, 4), _MOVES, 1),
    RealSize("a product 4,096 deep", (4, 4096), _PRODUCTS),
    RealSize("a product 4,096 deep", (1, 4096), _PRODUCTS, 1, partial(_product, 136)),
    RealSize("a product 14,336 deep", (33, 14_336), _PRODUCTS, 1, partial(_product, 24)),
    RealSize("a product 70,001 wide", (2, 8), _PRODUCTS, 0, partial(_product, 70_001)),
    RealSize("a product of 70,001 rows", (70_001, 8), _PRODUCTS, 0, partial(_product, 4)),
    RealSize("a sequence of 1,100", (1, 1100, 16), "attention", 1),
    RealSize("a convolution 4,608 deep", (1, 512, 5, 5), "Conv", 0, partial(_convolution, 3)),
    RealSize("an image of 260 x 260", (1, 3, 260, 260), "Conv", 0, partial(_convolution, 3)),
    RealSize("an image of 260 x 260", (1, 3, 260, 260), f"{_POOLS} {_BY_CHANNEL}"),
    RealSize("an image of 260 x 260", (1, 3, 260, 260), "ConvTranspose Resize", 1),
    RealSize("70,001 channels", (1, 70_001, 1, 1), "Conv", 1, partial(_convolution, 1)),
    RealSize("70,001 channels", (1, 70_001, 2, 2), f"{_POOLS} {_BY_CHANNEL}", 1),
    RealSize("a table of 70,001 rows", (70_001, 4), "Gather", 0, partial(_lookup, 300)),
    RealSize("70,001 indices", (300, 4), "Gather", 0, partial(_lookup, 70_001)),
)
# A GPU launches at most 65,535 groups along an axis, and a group has 64 or 256 threads.
_ANY_OPERATOR = (
    RealSize("70,007 elements", (7, 10_001), ""),
    RealSize("4.2 million elements", (2049, 2051), "", 1),
    RealSize("16.8 million elements", (4097, 4099), "", 2),
)
_ELEMENTWISE = ("Add", "Relu", "Mul", "Sigmoid", "Tanh", "Exp", "Sub", "Neg", "Abs")
_GROUPS = (2, 8, 1000)  # by level
_OTHER_OPERATORS = (3, 1000, 1000)


def real_size_cases(
    taken: Collection[str], groups: Sequence[Chain], level: int, seed: int
) -> Iterator[tuple[str, Case]]:
    """Cases of the `taken` operators and of the first `groups`, each with the words for its size.

    `level` is 0 for the depth quick, 1 for default and 2 for long. The cases are made one at a time.
    """
    for size, chain in _chosen(taken, groups, level):
        if case := _case(size, chain, seed):
            yield size.words, case
            if size.level < level and size.operators:
                yield f"{size.words}, on a dynamic axis", _with_dynamic_axis(case)


def _chosen(taken: Collection[str], groups: Sequence[Chain], level: int) -> Iterator[tuple[RealSize, Chain]]:
    sizes = [size for size in REAL_SIZES if size.level <= level]
    for size in sizes:
        yield from ((size, (name,)) for name in size.operators.split() if name in taken)
    listed = {name for size in REAL_SIZES for name in size.operators.split()}
    # Among so many elements, a device that rounds its inputs is bound to make two of them Equal.
    unlisted = set(taken) - listed - {"Equal"}
    others = [name for name in dict.fromkeys([*_ELEMENTWISE, *RECIPES]) if name in unlisted]
    yield from ((_ANY_OPERATOR[0], (name,)) for name in others[: _OTHER_OPERATORS[level]])
    yield from ((size, (name,)) for size in _ANY_OPERATOR[1 : level + 1] for name in others[:1])
    for chain in groups[: _GROUPS[level]]:
        head = "Conv" if "Conv" in chain else next((name for name in chain if name in listed), "")
        yield next((size for size in sizes if head in size.operators.split()), _ANY_OPERATOR[0]), chain


def _case(size: RealSize, chain: Chain, seed: int) -> Case | None:
    name = f"{'_'.join(chain)}_{'x'.join(map(str, size.shape))}"
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    recipes: list[Recipe] = [
        partial(size.recipe, step) if size.recipe and step in size.operators.split() else RECIPES[step]
        for step in chain
    ]
    style = Style(usual=True, quantised=len(chain) > 1 and "qdq" in chain)
    most = max(_MOST_ELEMENTS, _MOST_GROWTH * math.prod(size.shape))
    for _ in range(_TRIES):
        builder = GraphBuilder(rng, style, most_elements=most)
        with builder.attempt():
            x = first = builder.input(size.shape)
            for recipe in recipes:
                x = recipe(builder, x)
            case = builder.finish(name, exposed=0)
            _plant_extremes(case.feeds[0][first.name])
            return Case(name, case.model, case.feeds[:1])
    return None


def _plant_extremes(array: Array) -> None:
    """Put the largest and the smallest value at the far end, where a kernel that stops early misses them."""
    last = np.moveaxis(array, int(np.argmax(array.shape)), 0)[-1, ...]
    last.flat[:2] = [_EXTREME, -_EXTREME if array.min() < 0 else _EXTREME]


def _with_dynamic_axis(case: Case) -> Case:
    """The same case, for which a device learns the length of its longest axis only when it binds."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    max(model.graph.input[0].type.tensor_type.shape.dim, key=lambda dim: dim.dim_value).dim_param = DYNAMIC
    for output in model.graph.output:
        for dim in output.type.tensor_type.shape.dim:
            dim.Clear()
    return Case(f"{case.name}_dynamic", model, case.feeds)
