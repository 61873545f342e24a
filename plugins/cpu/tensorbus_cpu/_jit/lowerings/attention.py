"""Finds attention (MatMul, elementwise nodes, Softmax and MatMul), and lowers it to one kernel."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorbus.plugin import Node, Subgraph, Symbol, Value, attributes, constant, op_name
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.chain import Chain, Elementwise
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.attention import WIDEST_HEAD, Attention
from tensorbus_cpu._jit.kernels.few_queries import FewQueryAttention
from tensorbus_cpu._jit.kernels.gemm import Tile, labelled
from tensorbus_cpu._jit.llvm import F32
from tensorbus_cpu._jit.lowerings.matmul import result_order, with_last_innermost
from tensorbus_cpu._jit.nodes import dtype_of, shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Lowering, Unit
from tensorbus_cpu._jit.tensors import BFLOAT16, FLOAT32, Tensor, View, per_word

_FEWEST_QUERIES = 4  # with fewer, most lanes would be idle


class AttentionNodes(NamedTuple):
    """The nodes of one attention: both products, the `scoring` nodes between them, and the Softmax.

    `guard` is the IsNaN and Where with which PyTorch zeroes the weights of a fully masked query.
    """

    first: Node
    scoring: Sequence[Node]
    softmax: Node
    guard: Sequence[Node]
    second: Node

    @property
    def nodes(self) -> list[Node]:
        return [self.first, *self.scoring, self.softmax, *self.guard, self.second]


def find_attention(
    subgraph: Subgraph, rules: Mapping[Node, Lowering | Elementwise | None]
) -> Iterator[AttentionNodes]:
    """The subgraph's attention patterns, which share no node. `rules` says which nodes get native code."""
    taken: set[Node] = set()
    for node in subgraph.nodes:
        found = _match(subgraph, node, rules) if op_name(node) == "MatMul" else None
        if found is not None and taken.isdisjoint(found.nodes) and all(map(rules.get, found.nodes)):
            taken.update(found.nodes)
            yield found


def _readers(subgraph: Subgraph, node: Node) -> list[Node]:
    value = node.outputs[0]
    return [] if subgraph.escapes(value) else list(dict.fromkeys(subgraph.consumers(value)))


def _match(subgraph: Subgraph, first: Node, rules: Mapping[Node, object]) -> AttentionNodes | None:
    path = [first]
    while len(readers := _readers(subgraph, path[-1])) == 1 and isinstance(rules[readers[0]], Elementwise):
        path += readers
    if list(map(op_name, readers)) != ["Softmax"]:
        return None
    softmax = readers[0]
    guard = _nan_guard(subgraph, softmax)
    last = [softmax, *guard][-1]
    readers = _readers(subgraph, last)
    if list(map(op_name, readers)) != ["MatMul"] or readers[0].inputs[1] is last.outputs[0]:
        return None
    found = AttentionNodes(first, path[1:], softmax, guard, readers[0])
    return found if _fits(found) else None


def _nan_guard(subgraph: Subgraph, softmax: Node) -> list[Node]:
    readers = _readers(subgraph, softmax)
    if list(map(op_name, readers)) != ["IsNaN", "Where"] or _readers(subgraph, readers[0]) != readers[1:]:
        return []
    condition, filler, otherwise = readers[1].inputs
    zero = constant(filler)
    in_order = condition is readers[0].outputs[0] and otherwise is softmax.outputs[0]
    return readers if in_order and zero is not None and zero.size == 1 and zero.item() == 0 else []


def _fits(found: AttentionNodes) -> bool:
    """Whether the kernel can take the pattern's types, ranks and sizes."""
    operands = [*found.first.inputs, found.second.inputs[1]]
    results = [node.outputs[0] for node in (found.first, found.softmax, found.second)]
    if any(dtype_of(value) != FLOAT32 or len(shape_of(value)) < 2 for value in (*operands, *results)):
        return False
    scores = shape_of(results[1])
    count, depth, columns = scores[-2], _depth(found), shape_of(operands[2])[-1]
    return (
        attributes(found.softmax).get("axis", -1) % len(scores) == len(scores) - 1
        and all(isinstance(size, int) and 0 < size <= WIDEST_HEAD for size in (depth, columns))
        and not (isinstance(count, int) and count < _FEWEST_QUERIES)
    )


def _depth(found: AttentionNodes) -> int:
    queries, keys = map(shape_of, found.first.inputs)
    return next((size for size in (queries[-1], keys[-2]) if isinstance(size, int)), 0)


def attention_tile(program: Program) -> Tile:
    return Tile(6 if program.target.registers < 32 else 8, 2, program.target.lanes)


def has_few_queries(count: int, tile: Tile) -> bool:
    """Whether so few queries would leave a tile's lanes idle that `FewQueryAttention` is quicker."""
    return 4 * count <= tile.width


class _Rounder:
    """Copies queries, keys and values into the words of bfloat16 that a `paired` kernel reads."""

    def __init__(self, program: Program, columns: int) -> None:
        self._narrow = program.copier(FLOAT32, BFLOAT16, "contiguous")
        self._join = program.joiner("join_bfloat16", F32, 2)
        self._zeros = Tensor.of(np.zeros(columns, FLOAT32))

    def bind(self, binder: Binder, queries: View, keys: View, values: View) -> tuple[list[View], list[Call]]:
        words, calls = [], []
        for source in (queries, keys):
            copy = binder.scratch(BFLOAT16, source.shape)
            calls.append(self._narrow.call(copy, [source], len(source.shape) - 1))
            copy = copy.as_words()
            words.append(copy.restrided((*copy.shape[:-1], copy.shape[-1] // 2), (*copy.strides[:-1], 1)))
        *batch, length, columns = values.shape
        axis, pairs, odd = len(batch), length // 2, length % 2
        copy = binder.scratch(FLOAT32, (*batch, pairs + odd, columns))
        whole = [values.sliced(axis, first, pairs, 2) for first in (0, 1)]
        last = [values.sliced(axis, 2 * pairs, odd), binder.view(self._zeros)]
        calls.append(self._join.call(copy.sliced(axis, 0, pairs), whole, axis + 1))
        calls.append(self._join.call(copy.sliced(axis, pairs, odd), last, axis + 1))
        return [*words, copy], calls


def lower_attention(program: Program, found: AttentionNodes) -> None:
    def rows_of(value: Value | None, *, flipped: bool = False) -> Tensor:
        tensor = program.tensor(value)
        if flipped:
            tensor = tensor.transposed((*range(tensor.rank - 2), tensor.rank - 1, tensor.rank - 2))
        return program.arranged(tensor, with_last_innermost(tensor.order), found.first)

    matrices = (
        rows_of(found.first.inputs[0]),
        rows_of(found.first.inputs[1], flipped=True),
        rows_of(found.second.inputs[1]),
    )
    scores, result = Unit(found.first, found.scoring).result, found.second.outputs[0]
    chain = Chain(program)
    chain.define(found.first.outputs[0], chain.accumulator())
    chain.extend(found.scoring)
    target = program.define(result, result_order(program, result))
    tile = attention_tile(program)
    columns = shape_of(found.second.inputs[1])[-1]
    assert isinstance(columns, int)
    expression = chain.expression(scores, len(shape_of(scores)) - 2)
    factors = program.factor_type(_depth(found))
    rounder = _Rounder(program, columns) if factors == BFLOAT16 else None
    depth = _depth(found) // per_word(factors)
    kernel = program.load(
        Attention(tile, depth, columns, expression, bool(found.guard), paired=bool(rounder))
    )
    few = None
    if isinstance(count := shape_of(result)[-2], Symbol) or has_few_queries(count, tile):
        expression = chain.expression(scores, len(shape_of(scores)) - 1)
        few = program.load(FewQueryAttention(1, _depth(found), columns, expression, bool(found.guard)))

    @program.step(labelled("Attention", factors), found.nodes)
    def bind(binder: Binder) -> Iterator[Call]:
        out = binder.view(target)
        queries, keys, values = map(binder.view, matrices)
        *batch, count, _ = out.shape
        length = values.shape[-2]
        chosen = few if few is not None and has_few_queries(count, tile) else kernel
        if rounder is not None and chosen is kernel:
            (queries, keys, values), calls = rounder.bind(binder, queries, keys, values)
            yield from calls
        views = [
            queries.broadcast((*batch, count, queries.shape[-1])),
            keys.broadcast((*batch, length, keys.shape[-1])),
            values.broadcast((*batch, *values.shape[-2:])),
            out,
            *(binder.view(operand).broadcast((*batch, count, length)) for operand in chain.operands),
        ]
        if chosen is few:
            views = [view.unsqueezed(len(batch)) for view in views]
        yield chosen.call(views[0], views[1], views[2], views[3], views[4:])
