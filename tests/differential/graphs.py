"""The graph and the requests that a seed stands for."""

import dataclasses

import numpy as np
import onnx

from tensorbus.testing.conformance.cases._builder import GraphBuilder, Style
from tensorbus.testing.conformance.cases._graphs import PATTERNS, _follow, _start, chain_graph, random_graph
from tensorbus.testing.conformance.cases._recipes import RECIPES
from tests.differential.recipes import HEADS


def case_for(seed):
    rng = np.random.default_rng([seed, 1])
    case = None
    if seed % 2:
        case = _after_a_head(rng, HEADS[seed // 2 % len(HEADS)])
    elif seed % 8 == 2:
        case = chain_graph(PATTERNS[rng.integers(len(PATTERNS))], seed // 8)
    case = dataclasses.replace(case or random_graph(seed), name=f"seed_{seed}")
    return _with_free_sizes(case, rng) if rng.random() < 0.35 else case


def _after_a_head(rng, head):
    dynamic, empty, non_finite = (bool(draw) for draw in rng.random(3) < (0.3, 0.08, 0.12))
    builder = GraphBuilder(rng, Style(dynamic=dynamic, empty=empty, non_finite=non_finite))
    for _ in range(20):
        if not builder.nodes:
            with builder.attempt():
                head(builder)
    if not builder.nodes:
        return None
    for _ in range(rng.integers(5)):
        with builder.attempt():
            chain = (builder.pick(list(RECIPES)),)
            _follow(builder, _start(builder, chain), chain)
    return builder.finish("", exposed=builder.pick([0, 0, 0.15]))


def _with_free_sizes(case, rng):
    """No input declares a size, and further requests change one. They need not fit the graph."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value in (*model.graph.input, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    feeds, sizes = list(case.feeds[1:]), sorted({n for x in case.feeds[0].values() for n in x.shape})
    # ONNX Runtime answers even if a slope is too wide, or if empty parts do not fit together.
    may_be_empty = 0 in sizes or case.operators & {"AveragePool", "MaxPool", "Slice"}
    lenient = "PRelu" in case.operators or ("Concat" in case.operators and may_be_empty)
    for old in [] if lenient else rng.permutation(sizes)[:3]:
        new = rng.choice([1, old + 1, old + 6, max(old - 1, 1)])
        feeds.append(
            {
                name: np.resize(x, [new if size == old else size for size in x.shape])
                for name, x in case.feeds[0].items()
            }
        )
    return dataclasses.replace(case, model=model, feeds=feeds)
