"""The manager's own commands: dumps and profiling."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorbus._locks import fork_safe_lock
from tensorbus._model import Environment, LoadedModel
from tensorbus._observers import CATEGORIES, DumpOptions, Profile, Trace
from tensorbus._schema import parse_value
from tensorbus.errors import ConfigError, InvalidParameterError, TensorbusWarning, did_you_mean

_SWITCHES = dict(zip(("ome", "cce", "runtime"), CATEGORIES, strict=True))
_TEXTS = ("profiler_jobctx", "profiler_target_path", "RTS_PATH")

Words = Sequence[tuple[str, str]]


def pairs(words: Sequence[Any] | Mapping[str, Any]) -> list[tuple[str, str]]:
    """A flat list of keys and values, or a mapping, as pairs of text."""
    if isinstance(words, Mapping):
        return [(str(key), _text(value)) for key, value in words.items()]
    if isinstance(words, str) or not isinstance(words, Sequence) or len(words) % 2:
        raise InvalidParameterError(f"expected a list of keys, each followed by its value, but got {words!r}")
    return [(str(key), _text(value)) for key, value in zip(words[::2], words[1::2], strict=True)]


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


class Observation:
    """The dumps and profiles that commands have switched on, for a runtime's present and future models."""

    def __init__(self, environment: Environment) -> None:
        self.properties: dict[str, str] = {}
        self.trace = Trace()
        self.handlers: Mapping[str, Callable[[Words], None]] = {
            "dump": self._dump,
            "profile": self._profile,
            "profiling": self._profiling,
            "prof_model_subscribe": lambda words: self._subscribe(words, True),
            "prof_model_cancel_subscribe": lambda words: self._subscribe(words, False),
        }
        self._environment = environment
        self._lock = fork_safe_lock()
        self._dumps: dict[str | None, DumpOptions | None] = {}
        self._all_profiled: bool | None = None
        self._subscribed: set[int] = set()
        self._ids: dict[LoadedModel, int] = {}
        environment.on_compiled.append(self._adopt)

    def handle(self, command: str, words: Words) -> None:
        with self._lock:
            self.handlers[command](words)

    def identify(self, model: LoadedModel, model_id: int) -> None:
        """Record a model's id in the manager, by which a subscription names it."""
        with self._lock:
            self._ids[model] = model_id
            if model_id in self._subscribed:
                self._apply_profile([model])

    def forget(self, model: LoadedModel) -> None:
        with self._lock:
            self._subscribed.discard(self._ids.pop(model))

    def _adopt(self, model: LoadedModel) -> None:
        with self._lock:
            options = self._dumps.get(model.name, self._dumps.get(None))
            if options is not None and not model.is_dumping:
                _start_dump(model, options)
            self._apply_profile([model])

    def _dump(self, words: Words) -> None:
        given = _checked("dump", words, ("status", "model_name", "path", "layer"), required="status")
        name, options = given.get("model_name"), None
        if _is_on("status", given["status"]):
            if not given.get("path"):
                raise InvalidParameterError("the dump command needs a 'path' to switch on")
            layers = [layer for key, value in words if key == "layer" for layer in value.split(",")]
            options = DumpOptions(Path(given["path"]).absolute(), tuple(filter(None, map(str.strip, layers))))
        if name is None:
            self._dumps.clear()
        self._dumps[name] = options
        for model in self._environment.open_models():
            if name in (None, model.name):
                _start_dump(model, options)

    def _profile(self, words: Words) -> None:
        given = _checked("profile", words, (*_SWITCHES, *_TEXTS))
        given |= {key: "on" if _is_on(key, given[key]) else "off" for key in _SWITCHES if key in given}
        target = given.get("profiler_target_path")
        if target is not None and target != self.properties.get("profiler_target_path"):
            path = Path(target)
            self.trace = Trace((path if path.suffix == ".json" else path / "trace.json") if target else None)
        if self._all_profiled is False and any(given.get(key) == "on" for key in _SWITCHES):
            self._all_profiled = None
        self.properties |= given
        self._apply_profile(self._environment.open_models())

    def _profiling(self, words: Words) -> None:
        self._all_profiled = _is_on("config", _checked("profiling", words, ["config"], "config")["config"])
        self._apply_profile(self._environment.open_models())

    def _subscribe(self, words: Words, wanted: bool) -> None:
        text = _checked("subscription", words, ["modelId"], required="modelId")["modelId"]
        model_id = parse_value(int, text, ("modelId",))
        (self._subscribed.add if wanted else self._subscribed.discard)(model_id)
        self._apply_profile([model for model, known in self._ids.items() if known == model_id])

    def _apply_profile(self, models: Collection[LoadedModel]) -> None:
        for model in models:
            everything = self._all_profiled or self._ids.get(model) in self._subscribed
            categories = tuple(
                category
                for key, category in _SWITCHES.items()
                if self.properties.get(key, "on" if everything else "off") == "on"
                and (everything or self._all_profiled is None)
            )
            model.set_shared_profile(Profile(self.trace, categories) if categories else None)


def _start_dump(model: LoadedModel, options: DumpOptions | None) -> None:
    """Set a model's dump. A layer that it lacks is only a warning, since a command may be for many models."""
    try:
        if options is not None:
            options.check(model.graph)
    except ConfigError as error:
        warnings.warn(f"model {model.name!r}: {error}", TensorbusWarning, stacklevel=2)
    model.set_dump(options)


def _checked(
    command: str, words: Words, keys: Collection[str], required: str | None = None
) -> dict[str, str]:
    for key, _ in words:
        if key not in keys:
            problem = f"the {command} command has no key {key!r}.{did_you_mean(key, keys)}"
            raise InvalidParameterError(f"{problem} Its keys are: {', '.join(keys)}.")
    given = dict(words)
    if required is not None and required not in given:
        raise InvalidParameterError(f"the {command} command needs the key {required!r}")
    return given


def _is_on(key: str, value: str) -> bool:
    if value.lower() not in ("on", "off"):
        raise InvalidParameterError(f"{key}: expected 'on' or 'off', but got {value!r}")
    return value.lower() == "on"
