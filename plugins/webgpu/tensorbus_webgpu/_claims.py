"""Which nodes the device takes, and which of them share a kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise

from tensorbus.plugin import Binding, Claim, Node, Offer, info, op_name
from tensorbus_webgpu._formulas import has_formula
from tensorbus_webgpu._gpu import Gpu
from tensorbus_webgpu._kernels import KERNELS, RESHAPES
from tensorbus_webgpu._shader import MOST_OPERANDS, is_inlined
from tensorbus_webgpu._types import TYPES

_LONGEST_CHAIN = 16


def claim(offer: Offer, gpu: Gpu) -> None:
    """Take each node that has a kernel, with the elementwise nodes that follow it as its epilogue."""
    for node in offer.nodes:
        if node not in offer:
            continue
        if reason := _objection(node, offer, gpu):
            offer.refuse(node, reason)
            continue
        chain = [node]
        while (follower := _follower(chain, offer)) and not _objection(follower, offer, gpu):
            chain.append(follower)
        offer.take(*chain, kernel="+".join(map(op_name, chain)))


def split_where_broadcast(claim: Claim, binding: Binding) -> Iterator[Claim]:
    """Split a claim where these shapes broadcast a result, since an epilogue maps elements one to one."""
    shapes = [binding.shape(node.outputs[0]) for node in claim.nodes]
    cuts = [
        index for index in range(1, len(shapes)) if math.prod(shapes[index]) != math.prod(shapes[index - 1])
    ]
    for start, end in pairwise([0, *cuts, len(shapes)]):
        yield Claim(claim.nodes[start:end])


def _objection(node: Node, offer: Offer, gpu: Gpu) -> str | None:
    """Why the device cannot take a node, or None if it can."""
    name = op_name(node)
    if name not in KERNELS and name not in RESHAPES:
        return f"has no kernel for {name}"
    if not offer.is_known(node):
        return "needs shapes that follow from the inputs' shapes"
    for value in filter(None, (*node.inputs, *node.outputs)):
        found = info(value)
        if found.dtype is None or found.shape is None:
            return f"needs the type and rank of {value.name!r} before a run"
        if found.dtype.name not in TYPES:
            return f"has no {found.dtype.name}, only {', '.join(TYPES)}"
        if found.is_static and (reason := gpu.oversize(value.name, found.nbytes)):
            return reason
    return None if name in RESHAPES else KERNELS[name].objection(node)


def _follower(chain: list[Node], offer: Offer) -> Node | None:
    """The elementwise node that alone reads the chain's result, if the chain has room for it."""
    last = chain[-1]
    if op_name(last) in RESHAPES or len(last.outputs) > 1 or len(chain) == _LONGEST_CHAIN:
        return None
    readers = offer.consumers(last.outputs[0])
    if len(readers) != 1 or offer.escapes(last.outputs[0]):
        return None
    if readers[0] not in offer or not has_formula(readers[0]):
        return None
    # Only elementwise nodes get scalars as arguments. The first node may bind its own.
    later = (value for node in (*chain[1:], *readers) for value in node.inputs if value)
    operands = {*filter(None, chain[0].inputs), *(value for value in later if not is_inlined(value))}
    return readers[0] if len(operands) - len(chain) <= MOST_OPERANDS else None
