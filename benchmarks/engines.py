"""Tensorbus and its peers behind one interface. Each engine is imported only when it is used."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from tensorbus._tools.peers import onnxruntime_session, openvino_model

OURS = "tensorbus"


class Engine:
    """A loaded model. ``run`` is the engine's own call, with nothing of ours around it to be timed."""

    modules: ClassVar[tuple[str, ...]]
    """What loading a model imports, for timings that leave imports out."""

    run: Callable[[Mapping[str, Any]], Any]

    def __init__(self, path: Path, threads: int) -> None:
        raise NotImplementedError

    def answer(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name."""
        return dict(self.run(inputs))


class Tensorbus(Engine):
    modules = (
        "tensorbus._runtime",
        "tensorbus._ops.nn",
        "tensorbus_cpu._jit.task",
        "tensorbus_gna_sim",
        "tensorbus_ascend_sim._plugin",
    )

    def __init__(self, path: Path, threads: int, precision: str = "float32") -> None:
        import tensorbus

        self.run = tensorbus.load(path, options={"cpu": {"threads": threads, "precision": precision}}).run


class OnnxRuntime(Engine):
    modules = ("onnxruntime",)

    def __init__(self, path: Path, threads: int) -> None:
        session = onnxruntime_session(path, threads)
        self._names = [output.name for output in session.get_outputs()]
        self.run = partial(session.run, self._names)

    def answer(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self._names, self.run(inputs), strict=True))


class OpenVino(Engine):
    modules = ("openvino",)

    def __init__(self, path: Path, threads: int, *, in_float32: bool = True) -> None:
        model = openvino_model(path, threads, in_float32=in_float32)
        self.precision: str = model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        request = model.create_infer_request()
        self.run = partial(request.infer, share_inputs=True)

    def answer(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        # A port may go by several names, of which the file's own is that of its Result node.
        return {
            port.get_node().get_friendly_name().removesuffix("/sink_port_0"): array
            for port, array in self.run(inputs).items()
        }


ENGINES: dict[str, type[Engine]] = {OURS: Tensorbus, "onnxruntime": OnnxRuntime, "openvino": OpenVino}
PEERS = [name for name in ENGINES if name != OURS]
