"""What is left to the real package, if it is installed: its tools, and writing an optimised model."""

from __future__ import annotations

import dataclasses
import enum
import importlib.metadata
import os
from types import ModuleType

from tensorbus._launcher import find_real, import_real
from tensorbus.onnxruntime._errors import NotImplemented, lacking
from tensorbus.onnxruntime._options import SessionOptions
from tensorbus.onnxruntime._providers import CPU_PROVIDER

# The release whose interface the stand-in follows.
_FOLLOWED_VERSION = "1.32.0"


def real_folders(*subpackage: str) -> list[str]:
    """The folders of the real package, or of a subpackage of it. There are none if it is not installed."""
    spec = find_real("onnxruntime")
    return [os.path.join(each, *subpackage) for each in (spec and spec.submodule_search_locations) or ()]


def version() -> str:
    """The real package's version if it is installed, since its tools may ask, or else the one we follow."""
    for folder in real_folders():
        for name in ("onnxruntime", *(f"onnxruntime-{kind}" for kind in ("gpu", "openvino", "directml"))):
            for found in importlib.metadata.distributions(name=name, path=[os.path.dirname(folder)]):
                return found.version
    return _FOLLOWED_VERSION


def real_package() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_real("onnxruntime")


def write_optimised_model(source: str | bytes, options: SessionOptions, keywords: dict[str, object]) -> None:
    """Have the real package write `optimized_model_filepath`, as its optimiser and quantiser need."""
    if not real_folders():
        raise NotImplemented.of(f"{lacking('optimized_model_filepath')} without the real package")
    real = real_package()
    copy = real.SessionOptions()
    for name in (each.name for each in dataclasses.fields(options) if not each.name.startswith("_")):
        value = getattr(options, name)
        if value != getattr(SessionOptions, name) and name != "enable_profiling":
            kind = type(getattr(copy, name))
            setattr(copy, name, kind(value.value) if isinstance(value, enum.Enum) else value)
    for key, entry in options._entries.items():
        copy.add_session_config_entry(key, entry)
    for name, size in options._sizes_by_name.items():
        copy.add_free_dimension_override_by_name(name, size)
    real.InferenceSession(source, copy, [CPU_PROVIDER], **keywords)
