"""ONNX's standard backend interface. The module itself is the backend.

`device` is ONNX's "CPU", which says that inputs and outputs are in the host's memory. Choose Tensorbus's
devices with the keywords of `tensorbus.load`: `prepare(model, devices=["ascend_sim", "cpu"])`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from tensorbus._runtime import load
from tensorbus.errors import ConfigError, InputError, name_list

if TYPE_CHECKING:
    from tensorbus._model import Model

__all__ = [
    "PreparedModel",
    "TensorbusBackend",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class PreparedModel(BackendRep):
    """A loaded model. `model` is the `tensorbus.Model` behind it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = namedtupledict("Outputs", [output.name for output in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take the inputs by name, in order, or as one array. The outputs can be had by position or name."""
        results = self.model.run(_by_name([spec.name for spec in self.model.inputs], inputs))
        outputs: tuple[Any, ...] = self._outputs(*(results[spec.name] for spec in self.model.outputs))
        return outputs


class TensorbusBackend(Backend):
    """Each method passes its keywords on to `tensorbus.load`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.upper() in ("CPU", "CPU:0")

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise ConfigError(f"device must be 'CPU', not {device!r}; choose others with `devices=[...]`")
        # ONNX's test runner hands its tolerances to the backend along with the user's keywords.
        settings = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return PreparedModel(load(model, **settings))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the device is supported.

        Any model is tried, so one that cannot run fails with its reason instead of being skipped.
        """
        return cls.supports_device(device)

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        prepared = cls.prepare(model, device, **kwargs)
        with prepared.model:
            return prepared.run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, in the latest opset of its domain unless `opset_version` names another."""
        feeds = _by_name([name for name in node.input if name], inputs)
        graph = onnx.helper.make_graph(
            [node],
            node.name or node.op_type,
            [onnx.helper.make_value_info(name, _type_of(value)) for name, value in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        latest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
        latest[node.domain] = kwargs.pop("opset_version", latest.get(node.domain, 1))
        opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in latest.items()]
        return cls.run_model(onnx.helper.make_model(graph, opset_imports=opsets), feeds, device, **kwargs)


def _by_name(names: Sequence[str], inputs: Any) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise InputError(f"expected {len(names)} inputs ({name_list(names)}), but got {len(values)}")
    return dict(zip(names, values, strict=True))


def _type_of(value: Any) -> onnx.TypeProto:
    """The ONNX type of an input's value. A list of arrays is a sequence."""
    is_sequence = isinstance(value, list) and bool(value) and isinstance(value[0], np.ndarray)
    array = np.asarray(value[0] if is_sequence else value)
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = onnx.helper.make_tensor_type_proto(element, None if is_sequence else array.shape)
    return onnx.helper.make_sequence_type_proto(tensor) if is_sequence else tensor


is_compatible = TensorbusBackend.is_compatible
prepare = TensorbusBackend.prepare
run_model = TensorbusBackend.run_model
run_node = TensorbusBackend.run_node
supports_device = TensorbusBackend.supports_device
