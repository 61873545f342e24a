"""Rewrites that a device may opt into. They give new constants, and leave the graph as it is."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, attributes, constant, is_constant, op_name


def fold_batch_norm(node: ir.Node, norm: ir.Node) -> tuple[Array, Array] | None:
    """Fold the BatchNormalization `norm` into the Conv or Gemm before it, and return new weights and bias.

    The graph is not changed. The weights keep their layout and type. A Gemm's `alpha` and `beta` are folded
    in too, so take both as 1. The result is None unless `norm` has fixed statistics, all parameters are
    constants, and the new ones are finite. Find the pair with `match_chain`, which makes sure that nothing
    else reads the tensor between them.
    """
    if op_name(node) not in ("Conv", "Gemm") or op_name(norm) != "BatchNormalization":
        return None
    own, settings = attributes(node), attributes(norm)
    parameters = [value for value in (*node.inputs[1:], *norm.inputs[1:]) if value is not None]
    if norm.inputs[0] is not node.outputs[0] or settings.get("training_mode"):
        return None
    if not all(map(is_constant, parameters)):
        return None
    stored, *rest = (np.asarray(constant(value)) for value in parameters)
    if stored.dtype.kind in "iu":
        return None
    *given_bias, scale, shift, mean, variance = (array.astype(np.float64) for array in rest)
    by_output = [1] * stored.ndim
    by_output[1 if op_name(node) == "Gemm" and not own.get("transB") else 0] = -1
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + settings.get("epsilon", 1e-5))
        weight = stored.astype(np.float64) * (own.get("alpha", 1.0) * factor).reshape(by_output)
        bias = ((given_bias[0] * own.get("beta", 1.0) if given_bias else 0.0) - mean) * factor + shift
        weight, bias = weight.astype(stored.dtype), bias.astype(stored.dtype)
    return (weight, bias) if np.isfinite(weight).all() and np.isfinite(bias).all() else None
