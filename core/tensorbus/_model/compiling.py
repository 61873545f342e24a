"""Compiles a graph that has been read into a `Model`, under the core's load options."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tensorbus._device import ArmedFault, Fault, Garbage, ModelContext, arm_model, close_safely
from tensorbus._device.isolation import new_session
from tensorbus._executor import HybridModel
from tensorbus._graph import Array, ModelGraph, collector_paused
from tensorbus._graph.mapped import MAPPINGS
from tensorbus._model.defaults import Defaults
from tensorbus._model.environment import Environment, Options
from tensorbus._model.fragments import warn_if_fragmented
from tensorbus._model.host import HostService
from tensorbus._model.loaded_model import LoadedModel
from tensorbus._model.model import GLOBAL_STEP, Model
from tensorbus._model.state import variables
from tensorbus._observers import DumpOptions, observers_for
from tensorbus._ops import with_fused
from tensorbus._placement import Flow, Pin, Splitter, pinned
from tensorbus._registry import HOST
from tensorbus._schema import mismatch, normal_key
from tensorbus._simplify import simplify
from tensorbus._simplify.inputs import inputs_with_defaults
from tensorbus._tensors import TensorSpec
from tensorbus.errors import FallbackWarning, ModelError


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """The core's own options for one model: keywords of `load`, and keys of a config."""

    state: dict[str, str] = field(
        default_factory=dict,
        metadata={"help": "for each input that is state, the output that feeds it; * matches any text"},
    )
    dump: DumpOptions | None = field(default=None, metadata={"help": "write layers' tensors at each run"})
    profile: Path | None = field(default=None, metadata={"help": "write a trace of all runs to this file"})
    pin: dict[str, Pin] = field(
        default_factory=dict, metadata={"help": "for a device, the nodes that must run there"}
    )
    min_subgraph_nodes: int = field(
        default=1, metadata={"help": "smaller subgraphs go to a later device, if one takes them", "min": 0}
    )
    parts: bool = field(
        default=True, metadata={"help": "offer a device the simpler parts of an operator that it refuses"}
    )
    timeout: float | None = field(
        default=None, metadata={"help": "the seconds after which a request is given up", "min": 0}
    )
    on_device_error: Literal["raise", "fallback"] = field(
        default="raise", metadata={"help": "with fallback, a request is redone without a device that fails"}
    )
    isolate: tuple[str, ...] = field(
        default=(),
        metadata={"help": "devices to run in processes of their own, where a crash is only an error"},
    )
    faults: tuple[Fault, ...] = field(default=(), metadata={"help": "faults to inject into the devices"})


def compile_model(
    environment: Environment,
    graph: ModelGraph,
    devices: str | Sequence[str] | None,
    options: Options | None,
    shapes: Mapping[str, Sequence[int]] | None,
    constants: Mapping[str, Any] | None,
    settings: LoadOptions,
    opened: frozenset[str] = frozenset(),
    shared_variables: Mapping[str, Array] | None = None,
) -> Model:
    """Simplify, place and compile a graph on the listed devices.

    The last two arguments are for a variant: `opened` names the inputs that replace their defaults.
    """
    for name, given in (("options", options), ("shapes", shapes), ("constants", constants)):
        if given is not None and not isinstance(given, Mapping):
            raise mismatch((name,), "a mapping by name", given)
    options = _with_defaults(options or {}, graph.options)
    chosen = environment.choose(
        (graph.devices or [HOST]) if devices is None else devices, options, settings.isolate
    )
    operators = environment.registry.operators
    if all(shared.device.takes_fused(parsed) for shared, parsed in chosen):
        operators = with_fused(operators)
    with collector_paused():
        simple = simplify(graph, operators, shapes=shapes or {}, constants=constants or {}, opened=opened)
    tied = variables(simple, graph.states, settings.state)
    state_inputs, state_outputs = [each.input for each in tied], [each.output for each in tied]
    flow = Flow(
        simple,
        [*(value for value in simple.inputs if value not in state_inputs), *state_inputs],
        [*(value for value in simple.outputs if value not in state_outputs), *state_outputs],
        operators,
    )
    context = ModelContext(
        name=graph.name,
        graph=simple,
        registry=environment.registry,
        operators=operators,
        variables=shared_variables or {GLOBAL_STEP: np.zeros(1, np.int64)},
        settings=(observed := observers_for(graph.name, simple, settings.dump, settings.profile)),
        ties=[(each.input, each.output, each.initial) for each in tied],
        wrappers=functools.partial(environment.registry.implementations, "tensorbus_wrap_task"),
    )
    splitter = Splitter(simple, operators, settings.pin) if settings.parts else None
    host, garbage = HostService(context, functools.partial(environment.host, options), splitter), Garbage()
    barred = pinned(simple, settings.pin, [device.label for device, _ in chosen])
    sessions = [new_session(device, parsed, context, host, garbage) for device, parsed in chosen]
    hybrid = HybridModel(sessions, min_nodes=settings.min_subgraph_nodes, barred=barred, splitter=splitter)
    loaded = LoadedModel(context, hybrid, host, observed)
    if not opened:
        loaded.mappings = graph.model.meta.get(MAPPINGS, ())
        defaulted = [each for each in inputs_with_defaults(graph.model) if each.name not in (constants or ())]
        if defaulted:
            unobserved = dataclasses.replace(settings, dump=None, profile=None)  # a variant uses this model's
            asked = copy.copy(devices), copy.copy(options), copy.copy(shapes), copy.deepcopy(constants)
            variant = functools.partial(
                compile_model, environment, graph, *asked, unobserved, shared_variables=context.variables
            )
            loaded.defaults = Defaults(list(map(TensorSpec.of, defaulted)), variant)
    try:
        environment.add(loaded)
        for index, fault in enumerate(settings.faults):
            arm_model(ArmedFault(fault), sessions, ("faults", index, "device"))
        loaded.load(flow, fallback=settings.on_device_error == "fallback")
        model = Model(
            loaded, [each.detached() for each in tied], settings.timeout, graph.model.metadata_props
        )
        _warn_if_unused(model, hybrid)
        warn_if_fragmented(model.stages, hybrid.sessions, settings.min_subgraph_nodes)
        for adopt in environment.on_compiled:
            adopt(loaded)
    except BaseException:
        close_safely(loaded)
        raise
    return model


def _with_defaults(options: Options, defaults: Mapping[str, Mapping[str, Any]]) -> Options:
    if _names_code(defaults):
        raise ModelError("the options inside this model name a Python function, and a model never runs code")
    merged = {**defaults, **options}
    for device, given in options.items():
        if device in defaults and isinstance(given, Mapping):
            merged[device] = {**defaults[device], **given}
    return merged


def _names_code(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(normal_key(key) == "preprocess" or _names_code(item) for key, item in value.items())
    return isinstance(value, list | tuple) and any(map(_names_code, value))


def _warn_if_unused(model: Model, hybrid: HybridModel) -> None:
    """Warn if the first listed device runs no node, so that a fallback is never silent."""
    first = hybrid.sessions[0]
    if len(hybrid.sessions) > 1 and not first.history.has_warned:
        placement = model.placement
        if placement and all(record.device != first.device_name for record in placement):
            example = f"{placement[0].op} {placement[0].node!r} - {placement[0].reason}"
            first.warn(f"runs none of the nodes of {model.name!r}. For example: {example}", FallbackWarning)
