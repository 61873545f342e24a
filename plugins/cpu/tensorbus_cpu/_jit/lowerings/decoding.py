"""Lowers the fused operators of attention over a cache: Rotate, AppendToCache and CausalAttention."""

from __future__ import annotations

from collections.abc import Iterator

from tensorbus.plugin import Node, Value, attributes, info, op_name
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.chain import Chain
from tensorbus_cpu._jit.growth import header_view, rows_view
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.attention import WIDEST_HEAD, Attention
from tensorbus_cpu._jit.kernels.decoding import AppendToCache, Rotate
from tensorbus_cpu._jit.kernels.few_queries import FewQueryAttention
from tensorbus_cpu._jit.lowerings.attention import attention_tile, has_few_queries
from tensorbus_cpu._jit.lowerings.matmul import result_order, with_last_innermost
from tensorbus_cpu._jit.nodes import dtype_of, shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers
from tensorbus_cpu._jit.tensors import FLOAT32, Tensor, View, plain_order

_ATTENTION = "tensorbus.CausalAttention"
_MOST_SHARING = 1 << 15  # the results of the heads that share a key are on the stack


def _size(value: Value | None, axis: int) -> int:
    """A dimension that is compiled in, or 0 if it varies."""
    size = shape_of(value)[axis]
    return size if isinstance(size, int) else 0


def _has_fixed_heads(node: Node) -> bool:
    result = node.outputs[0]
    return dtype_of(result) == FLOAT32 and _size(result, 1) > 0 and 0 < _size(result, 3) <= WIDEST_HEAD


def _dense_rows(program: Program, node: Node, index: int) -> Tensor:
    tensor = program.tensor(node.inputs[index])
    return program.arranged(tensor, with_last_innermost(tensor.order), node)


def _plain(program: Program, node: Node, index: int) -> Tensor:
    tensor = program.tensor(node.inputs[index])
    return program.arranged(tensor, plain_order(tensor.rank), node)


@lowers("tensorbus.Rotate", accepts=lambda node: _has_fixed_heads(node) and _size(node.inputs[1], 1) > 0)
def _rotate(program: Program, unit: Unit) -> None:
    node, source = unit.node, _dense_rows(program, unit.node, 0)
    tensors = [source, *(_plain(program, node, index) for index in (1, 2, 3))]
    tensors.append(program.define(unit.result, source.order))
    interleaved = bool(attributes(node)["interleaved"])
    kernel = program.load(Rotate(_size(unit.result, 3), _size(node.inputs[1], 1), interleaved))
    program.step("Rotate", [node])(lambda binder: [kernel.call(*map(binder.view, tensors))])


def _can_grow(program: Program, node: Node) -> bool:
    """Whether the result is the next run's past, and only kernels that know of spare rows read either."""
    past, present, subgraph = node.inputs[0], node.outputs[0], program.subgraph
    assert past is not None
    tied = [name for name, made in program.states.items() if made == present.name]
    if tied != [past.name] or past not in subgraph.inputs or list(subgraph.consumers(past)) != [node]:
        return False
    return node.inputs[1] is not past and all(
        reader.op_type == "Shape"
        or (op_name(reader) == _ATTENTION and index in (1, 2) and reader in subgraph and _can_attend(reader))
        for reader, index in present.uses()
    )


@lowers("tensorbus.AppendToCache", accepts=_has_fixed_heads)
def _append(program: Program, unit: Unit) -> None:
    node, present = unit.node, unit.result
    past, new, starts = _plain(program, node, 0), _dense_rows(program, node, 1), _plain(program, node, 2)
    in_place = program.subgraph.escapes(present) and _can_grow(program, node)
    if in_place:
        program.alias(present, past, past.order)
        program.growing[present] = program.subgraph.inputs.index(node.inputs[0])
    target = program.tensor(present) if in_place else program.define(present)
    kernel = program.load(AppendToCache(_size(present, 3), in_place))

    @program.step("AppendToCache", [node])
    def bind(binder: Binder) -> Iterator[Call]:
        old = binder.view(past)
        first = header_view(old.storage) if in_place else old
        cache = _cache_view(binder, target, in_place)
        yield kernel.call(first, old.shape[2], binder.view(new), binder.view(starts), cache)


def _cache_view(binder: Binder, tensor: Tensor, grows: bool) -> View:
    view = binder.view(tensor)
    return rows_view(view.storage, view.shape) if grows else view


def _can_attend(node: Node) -> bool:
    heads, groups, depth = _size(node.inputs[0], 1), _size(node.inputs[1], 1), _size(node.inputs[0], 3)
    fits = groups > 0 and 0 < depth <= WIDEST_HEAD and heads // groups * WIDEST_HEAD <= _MOST_SHARING
    return (
        fits
        and _has_fixed_heads(node)
        and all(info(value).shape is not None for value in node.inputs if value)
    )


@lowers(_ATTENTION, accepts=_can_attend)
def _attend(program: Program, unit: Unit) -> None:
    node, given = unit.node, attributes(unit.node)
    queries, *caches = (_dense_rows(program, node, index) for index in range(3))
    grows = [value in program.growing for value in node.inputs[1:3]]
    bounds = [_plain(program, node, index) for index in (3, 4)]
    target = program.define(unit.result, result_order(program, unit.result))

    chain, cap = Chain(program), given["softcap"]
    term = chain.apply("Mul", chain.accumulator(), chain.constant(given["scale"] / (cap if cap > 0 else 1)))
    if cap > 0:
        term = chain.apply("Mul", chain.apply("Tanh", term), chain.constant(cap))
    chain.define(unit.result, term)
    groups, tile = _size(node.inputs[1], 1), attention_tile(program)
    sizes = _size(node.inputs[0], 3), _size(unit.result, 3)
    shared = (*sizes, chain.expression(unit.result, None), False, given["window"])
    many = program.load(Attention(tile, *shared))
    few = program.load(FewQueryAttention(_size(unit.result, 1) // groups, *shared))

    @program.step("Attention", [node])
    def bind(binder: Binder) -> Iterator[Call]:
        own, out = (binder.view(tensor).split(1, groups) for tensor in (queries, target))
        batch, count = out.shape[:3], out.shape[3]
        keys, values = (
            view.restrided((*batch, *view.shape[2:]), (*view.strides[:2], 0, *view.strides[2:]))
            for view in (_cache_view(binder, *each) for each in zip(caches, grows, strict=True))
        )
        operands = [binder.view(each).broadcast((*batch, count, keys.shape[3])) for each in chain.operands]
        limits = [binder.view(bound).restrided(batch, (1, 0, 0)) for bound in bounds]
        yield (few if has_few_queries(count, tile) else many).call(own, keys, values, out, operands, limits)
