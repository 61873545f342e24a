"""A runtime, and loading a model on one of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

from tensorbus._contract import Device, FrontEnd, hookimpl
from tensorbus._frontends import builtin_front_ends, find_front_end, read_model
from tensorbus._frontends.reading import FileLike, ModelLike, collector_paused
from tensorbus._graph import ModelGraph
from tensorbus._manager import ModelManager
from tensorbus._model import Environment, LoadOptions, Model, compile_model
from tensorbus._observers import Observers
from tensorbus._registry import PluginRecord, Registry
from tensorbus._schema import parse
from tensorbus.errors import InvalidParameterError


class BuiltInFrontEnds:
    @hookimpl
    def tensorbus_front_ends(self) -> list[FrontEnd]:
        return builtin_front_ends()


class Runtime:
    """Plugins, their devices, and the models compiled on them. Two runtimes share no state.

    Attributes:
        mmap: whether weights are mapped from their files, or else read into memory.
        models: the model manager.
    """

    def __init__(self, mmap: bool = True) -> None:
        self.mmap = mmap
        self._registry = Registry([BuiltInFrontEnds(), Observers()])
        self._environment = Environment(self._registry)
        self.models = ModelManager(self, self._environment)
        self._closed = False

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
        if self._closed:
            raise InvalidParameterError("this runtime is closed")
        parsed = parse(LoadOptions, settings)
        with collector_paused():
            graph = self.read_model(model)
            return compile_model(self._environment, graph, devices, options, shapes, constants, parsed)

    def close(self) -> None:
        """Close every model, once its running requests have finished, and then every device."""
        if not self._closed:
            self._closed = True
            self._environment.disarm()
            self.models._close()
        self._environment.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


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
    compiled._engine.after_close(runtime.close)
    return compiled
