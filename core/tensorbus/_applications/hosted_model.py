"""Loads and runs the model of one `InferenceSession`, on the devices that the user chose for it."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tensorbus._applications.handover import Handover
from tensorbus._applications.journal import SessionFacts
from tensorbus._applications.session_log import SessionLog
from tensorbus._applications.settings import ApplicationSettings, SessionSettings, merged_options
from tensorbus._config import DeviceList, config_text, device_name
from tensorbus._graph import ModelGraph
from tensorbus._model import Model, close_with
from tensorbus._observers import safe_name
from tensorbus._registry import HOST, device_label
from tensorbus._runtime import Runtime, environment_of
from tensorbus._schema import Scalar
from tensorbus.errors import PluginError, TensorbusError

Providers = Mapping[str, Mapping[str, Any]]
"""The options of each provider that a program names, in its order."""

Shapes = Mapping[str, list[Any]]

on_session: list[Callable[[], None]] = []
"""Each is told of every attempt to make a session."""

_loading = threading.local()


class HostedModel:
    """The model of one `InferenceSession`, in a runtime of its own.

    Attributes:
        graph: as the file has it.
        is_overridden: whether the devices were chosen from outside, so that the providers mean nothing.
        named_devices: the providers that are devices of Tensorbus, and in use.
    """

    graph: ModelGraph
    model: Model

    def __init__(
        self, source: str | bytes, providers: Providers, threads: int, shapes: Callable[[ModelGraph], Shapes]
    ) -> None:
        """Load a model from a path or from bytes.

        `threads` is the number that the program asks for on the host, or 0. `shapes` gives the input shapes
        to pin, once the graph has been read.
        """
        if getattr(_loading, "is_busy", False):
            raise PluginError(
                "a device has reached the stand-in for onnxruntime, which would call that device again. "
                'It must use tensorbus.plugin.import_real("onnxruntime").'
            )
        for tell in list(on_session):
            tell()
        handover = Handover.inherited()
        settings = ApplicationSettings(handover)
        self._log: SessionLog | None = None

        def begin(graph_name: str | None) -> SessionFacts:
            facts = _facts_of(source, graph_name, settings)
            self._log = SessionLog(handover, facts, source, start) if handover.journal else None
            return facts

        # Programs overwrite a model's file while its session lives, so the weights are not mapped.
        start, runtime = time.perf_counter(), Runtime(mmap=False)
        _loading.is_busy = True
        try:
            graph = runtime.read_model(source)
            facts = begin(graph.model.graph.name)
            self.graph = dataclasses.replace(graph, name=Path(facts.name).stem)
            with settings.located(facts.patterns):
                chosen = self._completed(settings.for_patterns(facts.patterns), runtime, providers, threads)
                self._compile(runtime, chosen, shapes(self.graph))
        except BaseException as error:
            runtime.close()
            if self._log is None:
                begin(None)
            if self._log and isinstance(error, TensorbusError):
                self._log.failed(error, in_request=False)
            raise
        finally:
            _loading.is_busy = False
        close_with(self.model, environment_of(runtime))

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return self.model.run(inputs) if self._log is None else self._log.run(self.model, inputs)

    def _completed(
        self, given: SessionSettings, runtime: Runtime, providers: Providers, threads: int
    ) -> SessionSettings:
        """Fill in the devices and their options.

        The devices are those given, or else a test's mocks, or else the providers that name devices.
        """
        mocks = environment_of(runtime).registry.substitutes
        outside = list(given.devices) or (list(dict.fromkeys([*mocks, HOST])) if mocks else [])
        known = set(map(device_name, runtime.devices))
        self.is_overridden = bool(outside)
        self.named_devices = [] if outside else [name for name in providers if device_name(name) in known]
        # As in ONNX Runtime, the host stands behind the providers that a program names.
        behind = [HOST] if self.named_devices and HOST not in map(device_name, self.named_devices) else []
        devices = outside or self.named_devices + behind
        wished = {HOST: {"threads": threads}} if threads > 0 and HOST not in mocks else {}
        named = {name: {k: Scalar(v) for k, v in providers[name].items()} for name in self.named_devices}
        options = merged_options(wished, named, given.options)
        return dataclasses.replace(given, devices=DeviceList(devices), options=options)

    def _compile(self, runtime: Runtime, settings: SessionSettings, shapes: Shapes) -> None:
        devices = list(settings.devices or self.graph.devices or [HOST])
        if self._log:
            chosen = environment_of(runtime).choose(devices, settings.options)
            labels = [device_label(shared.device) for shared, _ in chosen]
            self._log.watch(runtime, labels, _config_of(labels, settings))
        self.model = runtime.compile(
            self.graph, devices, settings.options, shapes=shapes, **settings.load_options
        )
        if self._log:
            self._log.loaded(self.model, self.graph, shapes)


def _facts_of(source: str | bytes, graph_name: str | None, settings: ApplicationSettings) -> SessionFacts:
    """Name a session's model. One given as bytes is named after its graph and the digest of the bytes."""
    if isinstance(source, bytes):
        name = f"{safe_name(graph_name or 'bytes')}.{hashlib.sha256(source).hexdigest()[:8]}"
        return SessionFacts(name, "", name, settings.patterns_for(name))
    file = source if "://" in source else os.path.abspath(source)
    return SessionFacts(Path(file).name, file, os.path.realpath(file), settings.patterns_for(file))


def _config_of(devices: list[str], settings: SessionSettings) -> str:
    """The keys of a config that place the model in the same way. Faults, dumps and traces are left out."""
    defaults = SessionSettings().load_options
    keys = {
        key: value
        for key, value in settings.load_options.items()
        if value != defaults[key] and key not in ("faults", "dump", "profile")
    }
    keys["pin"] = {device: vars(pin) for device, pin in settings.pin.items()} or None
    return config_text(
        "", {}, {"model": None, "devices": devices, "options": settings.options or None, **keys}
    )
