"""Mixtures of experts. Only the experts that a run chooses are read, and dequantised."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorbus._graph import Array, TensorInfo
from tensorbus._ops.activations import gelu, sigmoid
from tensorbus._ops.definition import Operator
from tensorbus._ops.dtypes import widen
from tensorbus._ops.nn.common import shared_type
from tensorbus._ops.nn.microsoft.packed_weights import fields
from tensorbus._ops.nn.softmax import softmax
from tensorbus._ops.shapes import check_choice, check_rank

_ACTIVATIONS: dict[str, Callable[[Array], Any]] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * sigmoid(x),
    "gelu": partial(gelu, approximate="tanh"),
}
_DEFAULTS: dict[str, Any] = {
    "k": 1,
    "normalize_routing_weights": 0,
    "activation_type": "relu",
    "activation_alpha": 1.0,
    "activation_beta": 0.0,
    "swiglu_fusion": 0,
    "swiglu_limit": np.inf,
    "expert_weight_bits": 4,
    "fc1_expert_weight_bits": 0,
    "fc2_expert_weight_bits": 0,
    "fc3_expert_weight_bits": 0,
    "block_size": 0,
    "accuracy_level": 0,
    "weights_prepacked": -1,
}
_FIXED = {"use_sparse_mixer": 0, "swiglu_limit_after_activation": 0, "quant_type": "int"}
_ROUTER_WEIGHTS = 12  # among QMoE's inputs after the first two


class _Projection(NamedTuple):
    """One layer of all the experts, with weights [experts, outputs, inputs]."""

    weights: Array
    bias: Array | None
    scales: Array | None = None
    zeros: Array | None = None
    bits: int = 0

    def __call__(self, expert: int, x: Array) -> Array:
        matrix = widen(self.weights[expert])
        if self.scales is not None:
            steps, scales = fields(matrix, self.bits), widen(self.scales[expert])
            zeros: Any = 1 << self.bits - 1
            if self.zeros is not None:
                zeros = fields(self.zeros[expert], self.bits)[..., : scales.shape[-1]]
                zeros = zeros.reshape(len(steps), -1, 1)
            scales = scales.reshape(len(steps), -1, 1)
            blocks = steps.reshape(len(steps), scales.shape[1], -1).astype(scales.dtype)
            matrix = ((blocks - zeros) * scales).reshape(steps.shape)
        result: Array = x @ matrix.T
        return result if self.bias is None else result + widen(self.bias[expert])


def _infer(
    quantized: bool, x: TensorInfo, logits: TensorInfo, *rest: TensorInfo | None, **given: Any
) -> TensorInfo:
    for name, value in given.items():
        if name not in _DEFAULTS and value != _FIXED.get(name):
            raise ValueError(f"the attribute {name}={value!r} is not supported")
        if name.endswith("weight_bits"):
            check_choice(value, (2, 4, 8), name)
    given = _DEFAULTS | given
    check_choice(given["activation_type"], ("swiglu", *_ACTIVATIONS), "activation_type")
    check_choice(given["weights_prepacked"], (-1, 0), "weights_prepacked")
    experts = check_rank(logits, 2, "router_probs")[1]
    if given["k"] < 1 or (isinstance(experts, int) and given["k"] > experts):
        raise ValueError(f"k must lie between 1 and the number of experts, but is {given['k']}")
    needed = (0, 1, 3, 4) if quantized else (0, 2)
    if len(rest) <= needed[-1] or any(rest[index] is None for index in needed):
        raise ValueError("the weights of fc1 or fc2 are missing")
    if any(rest[_ROUTER_WEIGHTS + 1 :]):
        raise ValueError("global scales and scales of activations are not supported")
    return TensorInfo(shared_type(x), x.shape)


def _hidden(first: Array, third: Array | None, given: Mapping[str, Any]) -> Any:
    if given["activation_type"] != "swiglu":
        hidden = _ACTIVATIONS[given["activation_type"]](first)
        return hidden if third is None else hidden * third
    if third is not None:
        gate, linear = first, third
    elif given["swiglu_fusion"] == 2:
        gate, linear = np.split(first, 2, axis=1)
    else:
        gate, linear = first[:, ::2], first[:, 1::2]
    limit = given["swiglu_limit"]
    gate = np.minimum(gate, limit)
    return (
        gate
        * sigmoid(given["activation_alpha"] * gate)
        * (linear.clip(-limit, limit) + given["activation_beta"])
    )


def _mix(
    x: Array, logits: Array, layers: list[_Projection], given: Mapping[str, Any], shares: Array | None = None
) -> Array:
    """Route each token to its `k` best experts, and add up their results by weight."""
    rows, scores = widen(x).reshape(-1, x.shape[-1]), widen(logits)
    chosen = np.argsort(-scores, axis=1, kind="stable")[:, : given["k"]]
    if shares is None:
        shares = softmax(scores)
    shares = np.take_along_axis(widen(shares), chosen, 1)
    if given["normalize_routing_weights"]:
        shares = shares / shares.sum(1, keepdims=True)
    result = np.zeros_like(rows)
    for expert in np.unique(chosen).tolist():
        tokens, ranks = np.nonzero(chosen == expert)
        own = rows[tokens]
        third = layers[2](expert, own) if len(layers) > 2 else None
        result[tokens] += shares[tokens, ranks, None] * layers[1](
            expert, _hidden(layers[0](expert, own), third, given)
        )
    return result.reshape(x.shape).astype(x.dtype, copy=False)


def _experts(x: Array, logits: Array, *rest: Any, **given: Any) -> Array:
    rest = (*rest, *[None] * 6)
    layers = [_Projection(*rest[at : at + 2]) for at in (0, 2, 4) if rest[at] is not None]
    return _mix(x, logits, layers, _DEFAULTS | given)


def _quantized_experts(x: Array, logits: Array, *rest: Any, **given: Any) -> Array:
    rest, given, layers = (*rest, *[None] * 13), _DEFAULTS | given, []
    for number in range(3):
        weights, scales, bias = rest[3 * number : 3 * number + 3]
        if weights is not None:
            bits = given[f"fc{number + 1}_expert_weight_bits"] or given["expert_weight_bits"]
            layers.append(_Projection(weights, bias, scales, rest[9 + number], bits))
    if rest[_ROUTER_WEIGHTS] is None:  # ONNX Runtime then takes the softmax of the chosen experts alone
        given["normalize_routing_weights"] = 1
    return _mix(x, logits, layers, given, rest[_ROUTER_WEIGHTS])


OPERATORS = [
    Operator("com.microsoft.MoE", partial(_infer, False), _experts),
    Operator("com.microsoft.QMoE", partial(_infer, True), _quantized_experts),
]
