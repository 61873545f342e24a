"""The options of sessions and runs. Most tune ONNX Runtime's own engine, and are kept without effect."""

from __future__ import annotations

import enum
import operator
from dataclasses import dataclass, field
from typing import Any

from tensorbus.onnxruntime._errors import NamesWhatItLacks, NotImplemented, lacking


class _Choice(enum.IntEnum):
    __str__ = enum.Enum.__str__


class ExecutionMode(_Choice):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(_Choice):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class GraphOptimizationLevel(_Choice):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class _TypedFields(NamesWhatItLacks):
    """A base for options that, like the real ones, refuse unknown attributes and wrongly typed values."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and name in self.__dataclass_fields__:  # type: ignore[operator]
            value = _as_type(name, value, type(getattr(type(self), name)))
        elif type(self).__module__ == __name__ and not name.startswith("_"):
            raise AttributeError(lacking(f"{type(self).__name__}.{name}"))
        super().__setattr__(name, value)


def _as_type(name: str, value: Any, kind: type) -> Any:
    if isinstance(value, kind):
        return value
    if kind is int and hasattr(value, "__index__"):
        return operator.index(value)
    if kind is bool and hasattr(value, "__bool__"):
        return bool(value)
    raise TypeError(f"{name}: expected {kind.__name__}, but got {value!r}")


def _entry(entries: dict[str, str], key: str, owner: str) -> str:
    if key not in entries:
        raise RuntimeError(f"{owner} has no entry {key!r}")
    return entries[key]


@dataclass(eq=False, kw_only=True)
class SessionOptions(_TypedFields):
    """A session's options, with the names and defaults that they have in ONNX Runtime."""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[_as_type("key", key, str)] = _as_type(key, value, str)

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key, "SessionOptions")

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = _as_type(name, size, int)

    def has_providers(self) -> bool:
        return False

    def register_custom_ops_library(self, path: str) -> None:
        problem = lacking("SessionOptions.register_custom_ops_library")
        raise NotImplemented.of(f"{problem}: the operators of {path} need a Tensorbus plugin")


@dataclass(eq=False, kw_only=True)
class RunOptions(_TypedFields):
    """A run's options. Only `terminate` has an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[_as_type("key", key, str)] = _as_type(key, value, str)

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key, "RunOptions")
