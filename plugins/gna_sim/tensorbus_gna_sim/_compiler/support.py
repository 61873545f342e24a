"""Checks whether a node can be lowered: once when claiming, and again when all shapes are known."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tensorbus.plugin import Node, Refusal, Session, Value, attributes, constant, format_shape, info, op_name
from tensorbus_gna_sim._compiler import recurrent, windows
from tensorbus_gna_sim._hardware import GENERATIONS, MODEL_BYTES

RESHAPES = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"})
MOVES = RESHAPES | {"Slice", "Split", "Concat", "Gather", "Pad"}
QUANTISATION = frozenset({"QuantizeLinear", "DequantizeLinear"})
ARITHMETIC = frozenset({"Add", "Sub", "Sum", "Mul", "Div"})
MEANS = frozenset({"GlobalAveragePool", "ReduceMean"})

# Without calibration, any guess at their range would leave few bits for the values that occur.
STEEP = frozenset({"Exp", "Log", "Pow", "Reciprocal", "Sqrt"})
ACTIVATIONS = STEEP | {
    *("Abs", "Celu", "Clip", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Max", "Min"),
    *("Mish", "Relu", "Selu", "Sigmoid", "Sign", "Softplus", "Softsign", "Swish", "Tanh"),
}

# As a share of a reciprocal's largest result. It is the loosest accuracy that the device promises.
_MOST_ROUNDING_ERROR = 0.03

_OTHERS = {"Gemm", "MatMul", "Conv", "BatchNormalization", "Neg", "PRelu", *recurrent.DEFAULT_ACTIVATIONS}
_SUPPORTED = MOVES | QUANTISATION | ARITHMETIC | ACTIVATIONS | MEANS | windows.POOLS | _OTHERS

# The inputs that go in the read-only section, or decide the layers.
_CONSTANT_INPUTS = {
    "BatchNormalization": {1: "scale", 2: "bias", 3: "mean", 4: "variance"},
    "Conv": {1: "weights", 2: "bias"},
    "Div": {1: "divisor"},
    "Gather": {1: "indices"},
    "Pad": {2: "padding value"},
    "PRelu": {1: "slope"},
    "ReduceMean": {1: "axes"},
    **{name: {1: "scale", 2: "zero point"} for name in QUANTISATION},
    **{name: {1: "W", 2: "R", 3: "B", 7: "P"} for name in recurrent.DEFAULT_ACTIVATIONS},
}


def check(node: Node, session: Session, is_fixed: Callable[[Value], bool]) -> None:
    """Raise `Refusal` if the node is known to break a limit. `is_fixed` says whether a value is constant."""
    name = op_name(node)
    if name not in _SUPPORTED:
        raise Refusal(f"has no layer for {name}")
    inputs = dict(enumerate(node.inputs))
    for position, role in _CONSTANT_INPUTS.get(name, {}).items():
        if (value := inputs.get(position)) is not None and not is_fixed(value):
            raise Refusal(f"needs the {role} of {name} to be constant, but {value.name!r} is computed")
    variables = [value for value in node.inputs if value is not None and not is_fixed(value)]
    if name in QUANTISATION:
        _check_quantisation(node)
        return
    _check_tensors(node)
    if name in ACTIVATIONS:
        _check_activation(node, variables, session)
    if name in ACTIVATIONS or name in ARITHMETIC:
        _check_broadcast(node, variables)
    elif name in ("Gemm", "MatMul"):
        _check_product(node, variables)
    elif name == "Conv" or name in windows.POOLS:
        windows.forms(node, GENERATIONS[session.options.generation])
    elif name in recurrent.DEFAULT_ACTIVATIONS:
        recurrent.gate_functions(node, session.operators)
        if (lengths := inputs.get(4)) is not None and lengths.is_graph_input() and not is_fixed(lengths):
            raise Refusal(f"unrolls a fixed number of steps, but sequence_lens is the input {lengths.name!r}")
    elif attributes(node).get("training_mode"):
        raise Refusal("normalises with fixed statistics, not in training mode")


def _check_tensors(node: Node) -> None:
    for value in (node.inputs[0], *node.outputs):
        assert value is not None
        found = info(value)
        if found.dtype is not None and found.dtype != np.float32:
            raise Refusal(f"takes float32 tensors, but {value.name!r} is {found.dtype.name}")
        if found.shape is not None and 0 in found.shape:
            raise Refusal(f"needs at least 1 element, but {value.name!r} is {format_shape(found.shape)}")
        if found.is_static and 2 * found.size > MODEL_BYTES:
            raise Refusal(f"holds at most {MODEL_BYTES:,} bytes, but {value.name!r} needs {2 * found.size:,}")


def _size(value: Value | None) -> int | None:
    return info(value).size if value is not None and info(value).is_static else None


def _check_activation(node: Node, variables: list[Value], session: Session) -> None:
    name = op_name(node)
    if len(variables) > 1:
        raise Refusal(f"takes {name} as an activation of 1 computed tensor, not {len(variables)}")
    for value in node.inputs:
        if value is not None and value not in variables and variables and _size(value) != 1:
            raise Refusal(f"takes {name} with a single constant, not with {format_shape(info(value).shape)}")
    if name in STEEP and session.options.calibration is None:
        raise Refusal(f"needs the option calibration to fit {name} in 16 bits")
    if variables == [node.inputs[0]] and session.options.precision != "float32":
        _check_pole(node, session)


def _check_pole(node: Node, session: Session) -> None:
    """Refuse a negative power whose largest calibrated result is spoilt by rounding its input to 16 bits."""
    name, source, result = op_name(node), node.inputs[0], node.outputs[0]
    exponent = constant(node.inputs[1]) if name == "Pow" else None
    power = -1.0 if name == "Reciprocal" else 0.0 if exponent is None else float(exponent.item())
    if source is None or not power < 0 or _may_share_a_layer(source, result):
        return
    ranges = session.data["ranges"]
    farthest, peak = (max(map(abs, ranges.get(value.name, (0, 0)))) for value in (source, result))
    if not farthest or not peak:
        return
    with np.errstate(all="ignore"):
        nearest = np.float64(peak) ** (1 / power)
        half_step = 2 ** np.ceil(np.log2(farthest)) / 2**15
        error = -power * half_step / nearest
    if error > _MOST_ROUNDING_ERROR and error * peak > session.options.input_range / 2048:
        raise Refusal(
            f"takes {name} if rounding its input to 16 bits moves a result by at most "
            f"{_MOST_ROUNDING_ERROR:.0%}, but the calibrated inputs span a factor of "
            f"{farthest / nearest:,.0f}, which makes that {error:.1%}"
        )


def _may_share_a_layer(source: Value, result: Value) -> bool:
    """Whether an activation may read a layer's 32-bit sums, or have its results squashed by another one."""
    producer = source.producer()
    follows_a_layer = producer is not None and op_name(producer) in _SUPPORTED
    return follows_a_layer or any(op_name(reader) in ACTIVATIONS for reader in result.consumers())


def _check_broadcast(node: Node, variables: list[Value]) -> None:
    result = info(node.outputs[0]).shape
    for value in variables:
        shape = info(value).shape
        if shape is None or result is None:
            continue
        aligned = (*[1] * (len(result) - len(shape)), *shape)
        if any(
            size == 1 and isinstance(wanted, int) and wanted != 1
            for size, wanted in zip(aligned, result, strict=True)
        ):
            raise Refusal(
                f"broadcasts only constants, but {value.name!r} is {format_shape(shape)} "
                f"and the result {format_shape(result)}"
            )


def _check_product(node: Node, variables: list[Value]) -> None:
    factors = [value for value in node.inputs[:2] if value is not None]
    weights = [value for value in factors if value not in variables]
    if not weights:
        raise Refusal(f"needs constant weights, but both factors of {op_name(node)} are computed")
    shape = info(weights[-1]).shape
    if shape is not None and math.prod(shape[:-2]) != 1:
        raise Refusal(f"takes 1 matrix of weights, not {format_shape(shape)}")
    _check_broadcast(node, [value for value in node.inputs[2:] if value is not None and value in variables])


def _check_quantisation(node: Node) -> None:
    """Check a QuantizeLinear or DequantizeLinear. A pair only sets a scale factor for one tensor."""
    quantises = op_name(node) == "QuantizeLinear"
    real, levels = (node.inputs[0], node.outputs[0])[:: 1 if quantises else -1]
    assert real is not None and levels is not None
    if info(real).dtype != np.float32:
        raise Refusal(f"takes float32 tensors, but {real.name!r} is {info(real).dtype}")
    dtype = info(levels).dtype
    if dtype is None or dtype.kind not in "iu" or dtype.itemsize > 2:
        raise Refusal(f"quantises tensors to 8- or 16-bit integers, not to {dtype}")
    if _size(node.inputs[1]) != 1:
        raise Refusal(f"has 1 scale factor for a tensor, not {_size(node.inputs[1])}")
    if _size(real) == 0:
        raise Refusal(f"needs at least 1 element, but {real.name!r} has none")
