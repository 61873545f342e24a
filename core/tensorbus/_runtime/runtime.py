"""A runtime, and loading a model on one of its own."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from tensorbus._contract import Device, FrontEnd, hookimpl
from tensorbus._device import close_safely, finish_closing
from tensorbus._frontends import builtin_front_ends, find_front_end, read_model
from tensorbus._frontends.reading import FileLike, ModelLike
from tensorbus._graph import ModelGraph
from tensorbus._manager import ModelManager
from tensorbus._model import Environment, LoadOptions, Model, close_with, compile_model
from tensorbus._observers import Observers
from tensorbus._registry import PluginRecord, Registry
from tensorbus._schema import parse


class BuiltInFrontEnds:
    """The plugin that provides the readers of the built-in model formats."""

    @hookimpl
    def tensorbus_front_ends(self) -> list[FrontEnd]:
        return builtin_front_ends()


class Runtime:
    """A set of plugins with their devices, and the models compiled on them. Two runtimes share no state.

    Attributes:
        mmap: whether weights are mapped from their files, or else read into memory.
        models: the model manager.
    """

    def __init__(self, mmap: bool = True) -> None:
        self.mmap = mmap
        self._registry = Registry([BuiltInFrontEnds(), Observers()])
        self._environment = Environment(self._registry)
        self.models = ModelManager(self, self._environment)
        _environments.add(self._environment)
        for adopt in list(on_created):
            adopt(self)

    @property
    def devices(self) -> Mapping[str, Device]:
        """Every device, by the name that users list it as."""
        return self._registry.devices

    @property
    def plugins(self) -> list[PluginRecord]:
        """Every plugin that was found or registered, those that failed to load included."""
        return self._registry.plugins

    def device(self, name: str) -> Device:
        """The device of that name, or an error that says why there is none."""
        return self._registry.device(name)

    def register(self, plugin: object, name: str | None = None) -> None:
        """Add a `Device`, or a module or object with hook implementations, to this runtime alone."""
        self._registry.register(plugin, name)

    def find_front_end(self, model: FileLike) -> FrontEnd:
        """The front end that recognises a file's content, to `load` and `convert` it step by step."""
        return find_front_end(model, self._registry.front_ends)

    def read_model(
        self,
        path: ModelLike,
        weights: FileLike | None = None,
        *,
        format: str | None = None,
        key: str | None = None,
    ) -> ModelGraph:
        """Read a model without compiling it. `format` names a front end outright; `key` decrypts."""
        front_ends = self._registry.front_ends
        return read_model(path, front_ends, weights=weights, mmap=self.mmap, format=format, key=key)

    def compile(
        self,
        model: ModelLike,
        devices: str | Sequence[str] | None = None,
        options: Mapping[str, Any] | None = None,
        *,
        shapes: Mapping[str, Sequence[int]] | None = None,
        constants: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Model:
        """Place and compile a model on this runtime's devices. The arguments are those of `load`."""
        self._environment.require_open()
        parsed = parse(LoadOptions, settings)
        graph = self.read_model(model)
        finish_closing()  # a model that was just dropped may hold the memory that this one needs
        return compile_model(self._environment, graph, devices, options, shapes, constants, parsed)

    def close(self) -> None:
        """Close every model, once its running requests have finished, and then every device."""
        self._environment.closed = True
        self._environment.end_faults()
        self.models._close()
        close_safely(self._environment)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


on_created: list[Callable[[Runtime], None]] = []
"""Callbacks that get every new runtime, in any thread. This is how a sandbox reaches the code under test."""

_environments: weakref.WeakSet[Environment] = weakref.WeakSet()


def open_environments() -> list[Environment]:
    """The environments of all open runtimes. One outlives its `Runtime` object while it has a model."""
    return [environment for environment in list(_environments) if not environment.closed]


def environment_of(runtime: Runtime) -> Environment:
    """A runtime's private `Environment`, for the testing tools."""
    return runtime._environment


def load(
    model: ModelLike,
    devices: str | Sequence[str] | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Model:
    """Read, place and compile a model, on a runtime of its own.

    Args:
        model: a path, `hf://owner/repo/path`, bytes, an `onnx.ModelProto` or a graph.
        devices: names in order of priority; `["cpu"]` by default. Only these are used.
        options: each device's options, under its name.
        shapes: pins the shapes of dynamic inputs.
        constants: freezes inputs at these values.
        settings: the core's own options, such as `state={"input": "output"}`.
    """
    runtime = Runtime()
    try:
        compiled = runtime.compile(model, devices, options, shapes=shapes, constants=constants, **settings)
    except BaseException:
        runtime.close()
        raise
    close_with(compiled, runtime._environment)
    return compiled
