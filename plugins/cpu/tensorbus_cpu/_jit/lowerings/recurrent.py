"""RNN, GRU and LSTM: one product for the inputs at all times, and then a loop."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorbus.plugin import Array, Node, attributes, info
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.constants import is_fixed
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.expression import ACCUMULATOR, LOAD, Expression, Source, Term
from tensorbus_cpu._jit.kernels.gemm import Gemm, Tile
from tensorbus_cpu._jit.kernels.pack import pack_panels
from tensorbus_cpu._jit.kernels.recurrent import GATES, PANEL_VECTORS, Cell, Recurrence
from tensorbus_cpu._jit.llvm import F32, Type
from tensorbus_cpu._jit.lowerings.matmul import with_last_innermost
from tensorbus_cpu._jit.nodes import dtype_of, input_of, on_floats
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers
from tensorbus_cpu._jit.tensors import FLOAT32, Storage, Tensor, View, plain_order

_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_BIAS, _LENGTHS, _FIRST_STATE, _PEEPHOLES = 3, 4, 5, 7
_ADD_BIAS = Expression(
    (Term(ACCUMULATOR), Term(LOAD, (0,)), Term("Add", (0, 1))), (Source(F32, "contiguous", True),), F32
)


def _is_plain(node: Node) -> bool:
    """Whether the node has fixed weights and the usual activations, and no clip, lengths or peepholes."""
    given, usual = attributes(node), _ACTIVATIONS[node.op_type]
    if any(name.lower() != usual[n % len(usual)] for n, name in enumerate(given.get("activations") or ())):
        return False
    if "clip" in given or given.get("input_forget"):
        return False
    if input_of(node, _LENGTHS) is not None or input_of(node, _PEEPHOLES) is not None:
        return False
    weights = [value for value in node.inputs[1 : _BIAS + 1] if value is not None]
    return on_floats(node) and all(is_fixed(value) and info(value).size for value in weights)


@lowers(*_ACTIVATIONS, accepts=_is_plain)
def _recurrent(program: Program, unit: Unit) -> None:
    node, given = unit.node, attributes(unit.node)
    cell: Cell = "GRU, linear before reset" if given.get("linear_before_reset") else node.op_type  # type: ignore[assignment]
    (projection, recurrence), dtype = node.inputs[1:3], dtype_of(node.inputs[0])
    assert projection is not None and recurrence is not None
    directions, _, features = info(projection).static_shape
    gates, size, width = GATES[cell], info(recurrence).static_shape[2], PANEL_VECTORS * program.target.lanes
    padded = size + -size % width
    columns = directions * gates * padded
    tile = Tile.choose(program.target, columns)

    def by_gate(array: Array) -> Array:
        """From [directions, gates * size, depth] to [directions, gates * padded, depth]."""
        split = array.reshape(directions, gates, size, -1)
        return np.pad(split, [(0, 0), (0, 0), (0, padded - size), (0, 0)]).reshape(
            directions, gates * padded, -1
        )

    def pack_projection(array: Array) -> Array:
        return pack_panels(by_gate(array).reshape(1, columns, -1).swapaxes(1, 2), tile.width, program.weights)

    def pack_recurrence(array: Array) -> Array:
        return pack_panels(by_gate(array).swapaxes(1, 2), width, program.weights)

    def view_of(storage: Storage) -> View:
        return View(storage, FLOAT32, (), ())

    projecting = view_of(
        program.weights.packed(projection, ("inputs", gates, width, tile.width), pack_projection)
    )
    recurring = view_of(program.weights.packed(recurrence, ("state", gates, width), pack_recurrence))
    biases = np.zeros((directions, 2, gates, padded), FLOAT32)
    if (bias := input_of(node, _BIAS)) is not None:
        biases[..., :size] = program.weights.contents(bias).reshape(directions, 2, gates, size)
    candidate_bias = Tensor.of(biases[:, 1, -1].copy())
    if cell == "GRU, linear before reset":
        biases[:, 1, -1] = 0
    gate_bias = Tensor.of(biases.sum(1).reshape(columns))

    # With `layout`, the batch comes first. The views below all have time, direction and batch in that order.
    batch_first = bool(given.get("layout"))
    to_usual = (1, 0, 2) if batch_first else (0, 1, 2)
    source = program.tensor(node.inputs[0])
    source = program.arranged(source, with_last_innermost(source.order), node, FLOAT32)
    given_states = [input_of(node, _FIRST_STATE + n) for n in range(2 if cell == "LSTM" else 1)]
    initial = [
        None if state is None else program.arranged(program.tensor(state), plain_order(3), node)
        for state in given_states
    ]
    zeros = Tensor.of(np.zeros(size, dtype))
    sequence, *final = map(program.define, node.outputs)
    project, loop = (
        program.load(Gemm.of(tile, features, columns, _ADD_BIAS)),
        Recurrence(cell, Type.of(dtype)),
    )
    program.load(loop)

    @program.step(node.op_type, [node])
    def bind(binder: Binder) -> Iterator[Call]:
        rows = binder.view(source).transposed(to_usual)
        time, batch, _ = rows.shape
        inputs = binder.scratch(FLOAT32, (time, batch, columns))
        results = [inputs, binder.view(gate_bias).broadcast(inputs.shape)]
        yield project.call(
            rows.restrided((time, batch), rows.strides[:2]), [0], features, projecting, results, 0
        )

        shape, states = (directions, batch, size), []
        for number, first in enumerate(initial):
            states += [
                binder.view(zeros).broadcast(shape)
                if first is None
                else binder.view(first).transposed(to_usual),
                binder.view(final[number]).transposed(to_usual)
                if number < len(final)
                else binder.scratch(dtype, shape),
            ]
        yield loop.call(
            inputs.split(2, directions).transposed((0, 2, 1, 3)),
            recurring,
            binder.view(candidate_bias),
            binder.scratch(FLOAT32, (directions * batch, gates + 2, padded)),
            binder.view(sequence).transposed((1, 2, 0, 3) if batch_first else plain_order(4)),
            states,
            reverse=given.get("direction") == "reverse",
        )
