"""Sessions of ONNX Runtime that use one execution provider and no other."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any

from tensorbus.plugin import ConfigError, DeviceError, Refusal, Subgraph, import_real

_SUFFIX = "ExecutionProvider"
_CPU = "CPU" + _SUFFIX
_FATAL_ONLY = 4  # its errors reach the user as exceptions


@dataclass(frozen=True)
class BridgeOptions:
    provider: str = field(default="CPU", metadata={"help": "the execution provider, such as CUDA or CoreML"})
    provider_options: dict[str, str | int] = field(
        default_factory=dict, metadata={"help": "the provider's own options, such as {device_id: 1}"}
    )
    threads: int = field(
        default=0, metadata={"help": "the threads for one run; 0 lets ONNX Runtime choose", "min": 0}
    )


class Provider:
    """The execution provider that the options name. Raises `ConfigError` if it is not installed."""

    def __init__(self, options: BridgeOptions) -> None:
        self._runtime = _import_runtime()
        self._options = options
        available = self._runtime.get_available_providers()
        wanted = options.provider.lower().removesuffix(_SUFFIX.lower())
        by_name = {name.removesuffix(_SUFFIX).lower(): name for name in available}
        version = f"ONNX Runtime {self._runtime.__version__}"
        if wanted not in by_name:
            raise ConfigError(f"{version} has no provider {options.provider!r}, only {', '.join(available)}")
        self.name: str = by_name[wanted]
        self.label = f"{self.name} of {version}"

    def load(self, subgraph: Subgraph) -> Any:
        """Return an `InferenceSession` that runs the whole subgraph on this provider, or raise `Refusal`."""
        settings = self._runtime.SessionOptions()
        settings.log_severity_level = _FATAL_ONLY
        settings.intra_op_num_threads = self._options.threads
        # Each subgraph has a pool of its own, whose idle threads would slow the next stage down.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if self.name == _CPU:
            # Its integer kernels for quantised groups saturate on processors without VNNI.
            settings.add_session_config_entry("session.disable_quant_qdq", "1")
        else:
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        options = {key: str(value) for key, value in self._options.provider_options.items()}
        model = subgraph.to_onnx()
        try:
            session = self._runtime.InferenceSession(
                model.SerializeToString(), settings, [(self.name, options)], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise Refusal(f"{self.label} does not take it: {cause(error)}") from error
        session.disable_fallback()
        if self.name not in session.get_providers():  # it only logs a provider that fails to start
            raise DeviceError(f"{self.label} did not start: check its driver and libraries")
        return session


def cause(error: Exception) -> str:
    """ONNX Runtime's message on one line, without its prefix."""
    message = " ".join(str(error).split())
    if "fallback to CPU EP has been explicitly disabled" in message:
        return "it would run on ONNX Runtime's CPU instead"
    return message.split(" : ", 3)[-1]


def _import_runtime() -> Any:
    """Import ONNX Runtime with its telemetry off, and only now: every runtime imports every plugin."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        onnxruntime = import_real("onnxruntime")  # under `tensorbus exec`, the name leads to a stand-in
    except ImportError as error:
        raise DeviceError(f"install the build of onnxruntime that has your provider ({error})") from error
    onnxruntime.disable_telemetry_events()
    return onnxruntime
