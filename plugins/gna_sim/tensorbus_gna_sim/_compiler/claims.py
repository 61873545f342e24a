"""Choose the nodes that the device takes."""

from __future__ import annotations

from collections.abc import Iterator

from tensorbus.plugin import Node, Offer, Refusal, Value, constant, is_constant, op_name
from tensorbus_gna_sim._compiler import recurrent, windows
from tensorbus_gna_sim._compiler.support import ACTIVATIONS, MEANS, MOVES, QUANTISATION, check

_SQUARES = "squares that lead to a root or a logarithm need 32 bits, and a layer's inputs have 16"
_KEEP_SQUARES = MOVES | MEANS | {"Add", "Sum", "Max", "Clip", "MatMul", "Gemm", "Mul", "Div"}


def claim(offer: Offer) -> None:
    """Take the nodes that the device can run, and refuse each of the others with a reason."""
    fixed = _constant_nodes(offer)

    def is_fixed(value: Value) -> bool:
        return is_constant(value) or value.producer() in fixed

    taken: dict[Node, None] = {}
    for node in offer.nodes:
        try:
            if node not in fixed:
                check(node, offer.session, is_fixed)
                if not offer.is_known(node):
                    raise Refusal("needs shapes that follow from the shapes of the inputs")
                taken[node] = None
        except Refusal as refusal:
            offer.refuse(node, str(refusal))
    for rule in (_unpaired, _magnitudes, _idle_moves):
        for node, reason in list(rule(offer, taken)):
            taken.pop(node, None)
            offer.refuse(node, reason)
    for node in reversed(fixed):
        if any(reader in taken for value in node.outputs for reader in offer.consumers(value)):
            taken[node] = None
        else:
            offer.refuse(node, "it makes a constant that no layer of this device reads")
    for node in offer.nodes:
        if node in taken and node in offer:
            chain = [node] if node in fixed else _chain(offer, node, taken)
            offer.take(*chain, kernel="constant" if node in fixed else _kernel(chain))


def _constant_nodes(offer: Offer) -> dict[Node, None]:
    """Nodes that only prepare weights, such as their DequantizeLinear, which the core does not fold."""
    found: dict[Node, None] = {}
    for node in offer.nodes:
        prepares = op_name(node) in QUANTISATION or op_name(node) in MOVES
        if prepares and all(v is None or is_constant(v) or v.producer() in found for v in node.inputs):
            found[node] = None
    return found


def _sole_reader(offer: Offer, node: Node) -> Node | None:
    readers = offer.consumers(node.outputs[0])
    return readers[0] if len(readers) == 1 and not offer.escapes(node.outputs[0]) else None


def _chain(offer: Offer, node: Node, taken: dict[Node, None]) -> list[Node]:
    """The nodes to claim together with `node`: a quantisation pair, or activations in a row."""
    if op_name(node) == "QuantizeLinear":
        return [node, *offer.consumers(node.outputs[0])]
    chain = [node]
    while op_name(node) in ACTIVATIONS and (reader := _sole_reader(offer, chain[-1])) is not None:
        if reader not in taken or op_name(reader) not in ACTIVATIONS:
            break
        chain.append(reader)
    return chain


def _kernel(chain: list[Node]) -> str:
    """The name of the kernel that a placement shows for a chain."""
    name = op_name(chain[0])
    if name in ACTIVATIONS:
        return f"pwl({','.join(map(op_name, chain))})"
    kernels = {
        **dict.fromkeys(MOVES, "bind"),
        **dict.fromkeys(QUANTISATION, "scale"),
        **dict.fromkeys(windows.POOLS, "pool"),
        **dict.fromkeys(recurrent.DEFAULT_ACTIVATIONS, "unrolled"),
        **dict.fromkeys(("Gemm", "MatMul", *MEANS), "affine"),
        "Conv": "conv",
    }
    return kernels.get(name, "diagonal")


def _unpaired(offer: Offer, taken: dict[Node, None]) -> Iterator[tuple[Node, str]]:
    """Find the QuantizeLinear and DequantizeLinear nodes to refuse because they form no pair."""
    paired: set[Node] = set()
    for node in taken:
        if op_name(node) == "QuantizeLinear" and not offer.escapes(node.outputs[0]):
            readers = offer.consumers(node.outputs[0])
            if all(reader in taken and op_name(reader) == "DequantizeLinear" for reader in readers):
                paired.update((node, *readers))
        if op_name(node) in QUANTISATION and node not in paired:
            yield node, "takes QuantizeLinear and DequantizeLinear only as a pair"


def _exponent(node: Node) -> float | None:
    """The power to which a node raises its input, with 0 for Log. None for other operators."""
    if op_name(node) == "Mul" and node.inputs[0] is node.inputs[1]:
        return 2.0
    if op_name(node) == "Pow" and (power := constant(node.inputs[1])) is not None and power.size == 1:
        return float(power.item())
    return {"Sqrt": 0.5, "Log": 0.0}.get(op_name(node))


def _magnitudes(offer: Offer, taken: dict[Node, None]) -> Iterator[tuple[Node, str]]:
    """Find the sums of squares to refuse because a root or a logarithm follows.

    In 16 bits the quiet parts of such a sum, as in a spectrum's magnitude, would all round to zero.
    """
    squared: set[Node] = set()
    rooted: dict[Node, None] = {}
    for node in offer.nodes:
        exponent, follows = _exponent(node), any(producer in squared for producer in node.predecessors())
        if exponent == 2 or (follows and op_name(node) in _KEEP_SQUARES):
            squared.add(node)
        elif follows and exponent is not None and exponent < 1:
            rooted[node] = None
    for node in reversed(offer.nodes):
        if node in rooted or (node in squared and any(reader in rooted for reader in node.successors())):
            rooted[node] = None
            yield node, _SQUARES


def _idle_moves(offer: Offer, taken: dict[Node, None]) -> Iterator[tuple[Node, str]]:
    """Find the data movements to refuse because no layer is next to them: they would only round data."""
    computing = {node for node in taken if op_name(node) not in MOVES}
    after, before = set(computing), set(computing)
    for node in taken:
        data = node.inputs if op_name(node) == "Concat" else node.inputs[:1]
        sources = [value.producer() for value in data if value is not None and not is_constant(value)]
        if sources and after.issuperset(sources):
            after.add(node)
    for node in reversed(taken):
        readers = [reader for value in node.outputs for reader in offer.consumers(value)]
        if not before.isdisjoint(readers):
            before.add(node)
        elif node not in after:
            yield node, "it only moves data, and neither feeds a layer of this device nor follows one"
