"""Seeded random graphs. A seed gives the same graph and inputs every time."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Collection, Sequence

import numpy as np
import onnx

from tensorbus.testing.conformance.cases._builder import DYNAMIC, Dims, GraphBuilder, Style, Tensor
from tensorbus.testing.conformance.cases._case import Case
from tensorbus.testing.conformance.cases._recipes import RECIPES

Chain = tuple[str, ...]

_TRIES = 60
_ACTIVATIONS = ("Relu", "Clip", "Sigmoid", "Tanh", "LeakyRelu", "HardSwish", "Gelu", "swish")
_HEAVY = ("Conv", "MatMul", "Gemm", "MaxPool", "AveragePool", "LayerNormalization", "Softmax", "Add", "Mul")

PATTERNS: tuple[Chain, ...] = (
    *((*head, last) for head in (["Conv"], ["Gemm"], ["MatMul"], ["MatMul", "Add"]) for last in _ACTIVATIONS),
    *(
        tuple(chain.split())
        for chain in (
            "MatMul Add",
            "MatMul Add residual LayerNormalization",
            "MatMul Add Relu MatMul Add",
            "MatMul BatchNormalization Relu",
            "Gemm Relu Gemm Softmax",
            "Gemm Sigmoid gate",
            "Conv Add",
            "Conv Add Relu",
            "Conv Mul Add Relu",
            "Conv BatchNormalization",
            "Conv BatchNormalization Relu",
            "Conv BatchNormalization residual Relu",
            "Conv residual Relu",
            "Conv MaxPool",
            "Conv Relu MaxPool",
            "Conv MaxPool Relu",
            "Conv Relu AveragePool",
            "Conv Relu Conv Relu",
            "Conv Relu Flatten Gemm",
            "Conv Relu GlobalAveragePool Flatten Gemm",
            "Pad Conv",
            "Transpose Conv",
            "ConvTranspose Relu",
            "BatchNormalization Relu",
            "Transpose MatMul",
            "Reshape MatMul Add",
            "Concat MatMul",
            "Split Tanh",
            "Slice MatMul",
            "Mul Add",
            "Mul Add Relu",
            "residual",
            "residual Relu",
            "gate",
            "swish",
            "attention",
            "qdq",
            "qdq Conv qdq",
            "qdq Conv Relu qdq",
            "qdq MatMul qdq",
            "qdq Gemm qdq",
            "qdq MaxPool qdq",
        )
    ),
)
"""The groups that devices commonly take as one, by the names of their recipes."""


@functools.lru_cache(maxsize=2048)
def chain_graph(chain: Chain, seed: int) -> Case | None:
    """A graph that applies a chain of recipes in order, or None if they do not fit.

    Even seeds give what real models hold, which even a narrow device takes. Odd seeds give the corners.
    """
    name = f"{'_'.join(chain)}_{seed}"
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    usual = seed % 2 == 0
    for _ in range(_TRIES):
        style = Style(
            usual=usual,
            dynamic=seed % 4 >= 2 and seed % 3 != 0,
            empty=not usual and rng.random() < 0.15,
            non_finite=not usual and rng.random() < 0.25,
            quantised=len(chain) > 1 and "qdq" in chain,
        )
        builder = GraphBuilder(rng, style)
        with builder.attempt():
            _follow(builder, builder.input(_input_shape(builder, chain)), chain)
            return builder.finish(name, exposed=0 if usual else 0.2)
    return None


def random_graph(
    seed: int,
    operators: Collection[str] | None = None,
    *,
    patterns: Sequence[Chain] = PATTERNS,
    most_nodes: int = 10,
    style: Style | None = None,
) -> Case | None:
    """A graph of the given operators, or of any. None if there is no recipe for any of them.

    Some of its steps are whole `patterns`. The `style` is drawn from the seed unless it is given.
    """
    rng = np.random.default_rng(seed)
    usual, dynamic, empty, non_finite = (bool(draw) for draw in rng.random(4) < (0.35, 0.35, 0.1, 0.15))
    style = style or Style(usual, dynamic, empty and not usual, non_finite and not usual)
    builder = GraphBuilder(rng, style, operators)
    known = {name for name in RECIPES if operators is None or name in operators or name.islower()}
    singles = [(name,) for name in RECIPES if name in known and name != "qdq"]
    heavy = [(name,) for name in _HEAVY if name in known]
    groups = [
        kind for kind in (singles, singles, heavy, [c for c in patterns if known.issuperset(c)]) if kind
    ]
    wanted = builder.pick(range(min(2, most_nodes), most_nodes + 1))
    for _ in range(_TRIES * 2):
        if len(builder.nodes) >= wanted:
            break
        with builder.attempt():
            chain = builder.pick(builder.pick(groups))
            _follow(builder, _start(builder, chain), chain)
    return builder.finish(f"random_{seed}", exposed=0.15) if builder.nodes else None


def _follow(builder: GraphBuilder, x: Tensor, chain: Chain) -> None:
    for name in chain:
        x = RECIPES[name](builder, x)


def _start(builder: GraphBuilder, chain: Chain) -> Tensor:
    """Choose the tensor that the next chain of nodes starts from.

    It is mostly the latest result, so that graphs are deep, or else an earlier one, so that some are shared.
    """
    floats = [tensor for tensor in builder.tensors if tensor.element == onnx.TensorProto.FLOAT]
    if not floats or builder.chance(0.05):
        return builder.input(_input_shape(builder, chain))
    return floats[-1] if builder.chance(0.7) else builder.pick(floats)


def _input_shape(builder: GraphBuilder, chain: Chain) -> Dims:
    pick, style = builder.pick, builder.style
    shape: list[int | str]
    if any("Conv" in name or "Pool" in name or name == "Resize" for name in chain) or builder.chance(0.2):
        channels = pick([1, 3, 4, 8, 16] if style.usual else [1, 2, 3, 6, 17])
        sides = [pick([6, 8, 12] if style.usual else [1, 3, 4, 7, 11]) for _ in range(pick([1, 2, 2, 2]))]
        shape = [1 if style.usual else pick([1, 2]), channels, *sides]
        if len(sides) == 2 and builder.unusual(0.1):
            shape.append(3)
    elif style.usual:
        shape = [*pick([(1,), (1,), (4,), (1, 6)]), pick([8, 16, 32, 48])]
    else:
        shape = [pick([1, 2, 3, 4, 5, 7]) for _ in range(pick([0, 1, 2, 2, 2, 3, 3, 4]))]
        if shape and builder.chance(0.5):
            shape[-1] = pick([8, 15, 16, 17, 33, 67])
    if shape and style.empty:
        shape[pick(range(len(shape)))] = 0
    if shape and style.dynamic:
        shape[pick(range(len(shape))) if builder.unusual(0.4) else 0] = DYNAMIC
    return tuple(shape)
