"""The errors for operators and attributes that Tensorbus cannot run."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping

import onnx_ir as ir

from tensorbus._graph import describe
from tensorbus._ops import Operator
from tensorbus._ops.definition import Prepared
from tensorbus._simplify.canonical import signature
from tensorbus.errors import ModelError, did_you_mean

_ADVICE = {
    r"com\.microsoft\.nchwc\.|com\.ms\.internal\.": (
        "ONNX Runtime optimised this file for one processor: use the original model, or save it again with "
        "graph_optimization_level at most ORT_ENABLE_EXTENDED."
    ),
    r"com\.microsoft\.(\w*BeamSearch|GreedySearch|Sampling) ": (
        "The model holds a whole loop of text generation: export its encoder and decoder without the search, "
        "and call the decoder once for each token."
    ),
    r"com\.microsoft\.EPContext ": (
        "The model holds code compiled for one execution provider: use the model that it was made from."
    ),
    r"com\.microsoft\.(Paged|Packed|Sparse|Varlen|DecoderMasked|GatedDeltaNet|GroupNorm|NhwcConv)": (
        "The model was built for a GPU: use its variant for the CPU, or build it again for that."
    ),
    r"ai\.onnx\.contrib\.|com\.microsoft\.extensions\.": (
        "The model has steps from onnxruntime-extensions: export it without them, and do them in Python."
    ),
    r"org\.pytorch\.|ATen ": (
        "PyTorch left operators of its own in the file: export it again with dynamo=True and a recent opset."
    ),
}


def unknown_operators(nodes: Mapping[str, str]) -> ModelError:
    """The error for operators that nothing can run. `nodes` maps each to the name of a node that has it."""
    listed = ", ".join(f"{operator} at node {node!r}" for operator, node in nodes.items())
    advice = [text for start, text in _ADVICE.items() if any(re.match(start, name) for name in nodes)]
    advice.append("A plugin can add them through the hook `tensorbus_operators`.")
    return ModelError(
        f"the model has operators that neither Tensorbus nor ONNX can run: {listed}. {' '.join(advice)}"
    )


def check_attribute_names(node: ir.Node, operator: Operator) -> None:
    """Raise `ModelError` for an attribute of a canonical node that its kernel would not understand."""
    schema = signature(node.domain, node.op_type, node.version or 1)
    for name in node.attributes:
        if schema is None or name not in schema.types:
            (named, open_rule), (known, open_kernel) = map(_keywords, (operator.infer, operator.kernel))
            if name not in known + named and not (open_rule and open_kernel and schema is None):
                advice = did_you_mean(name, schema.types if schema else known)
                raise ModelError(
                    f"{describe(node)} has the attribute {name!r}, which is not supported.{advice}"
                )


def _keywords(function: Callable[..., object]) -> tuple[list[str], bool]:
    """The names that a shape rule or a kernel takes, and whether it takes any other too."""
    try:
        parameters = inspect.signature(
            function.make if isinstance(function, Prepared) else function
        ).parameters
    except (TypeError, ValueError):  # a built-in function
        return [], True
    return list(parameters), any(each.kind == each.VAR_KEYWORD for each in parameters.values())
