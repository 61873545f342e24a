"""The keys of a config, and where each value came from."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tensorbus._config.evaluation import EvaluationKeys, Matrix
from tensorbus._config.inputs import Tensors
from tensorbus._config.names import DeviceList, Location, device_name
from tensorbus._config.serving import ServeSettings
from tensorbus._config.tensor_types import Sizes
from tensorbus._config.yaml_text import read_yaml
from tensorbus._data import encoding_of
from tensorbus._model import LoadOptions
from tensorbus._schema import KeyPath, normal_key, parse
from tensorbus.errors import ConfigError

_MODEL_KEY = re.compile(r"""^[\s{]*["']?model["']?\s*:""", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Config(LoadOptions, EvaluationKeys):
    """The keys of a config file. Flags are parsed into the same class."""

    version: Literal[1] = field(default=1, metadata={"help": "the version of this format"})
    model: Location = field(metadata={"help": "a model file, or hf://owner/repo/path"})
    weights: Path | None = field(default=None, metadata={"help": "a separate weights file"})
    devices: DeviceList = field(
        default=DeviceList(), metadata={"help": "devices by priority; cpu by default"}
    )
    options: dict[str, dict[str, object]] = field(
        default_factory=dict, metadata={"help": "each device's options"}
    )
    shapes: dict[str, Sizes] = field(
        default_factory=dict, metadata={"help": "shapes that pin dynamic inputs"}
    )
    constants: Tensors = field(default=Tensors(), metadata={"help": "inputs to freeze at load"})
    inputs: Tensors = field(default=Tensors(), metadata={"help": "a source for each input, or one .npz"})
    report: Path | None = field(default=None, metadata={"help": "an HTML page to write"})
    serve: ServeSettings = field(default=ServeSettings(), metadata={"help": "for `tensorbus serve`"})
    output: Path | None = field(default=None, metadata={"help": "the .npz to save the outputs to"})

    def __post_init__(self) -> None:
        for key in ("postprocess", "metric", "results", "junit"):
            if getattr(self, key) and not self.is_evaluation:
                raise ConfigError(f"{key}: this needs `dataset`, `matrix` or `expect` too.", path=[key])
        if self.preprocess and not self.dataset:
            raise ConfigError("preprocess: this needs `dataset` too.", path=["preprocess"])
        if self.preprocess and self.dataset:
            object.__setattr__(self, "dataset", dataclasses.replace(self.dataset, preprocess=self.preprocess))
        if self.output and self.is_evaluation:
            raise ConfigError("output: this holds one run. For many, use `results`.", path=["output"])
        if self.output and self.output.suffix.lower() != ".npz":
            name = self.output.name
            raise ConfigError(f"output: expected a name that ends in .npz, got {name!r}.", path=["output"])
        for name in sorted(self.inputs.names & self.constants.names):
            raise ConfigError(f"{name!r} is both a constant and an input. Keep one.", path=["inputs", name])

    @property
    def has_text_labels(self) -> bool:
        return self.task == "ctc" and self.score.alphabet is not None

    @property
    def has_other_baseline(self) -> bool:
        return self.baseline is not None and os.path.abspath(self.baseline) != os.path.abspath(self.model)

    def without_devices(self, names: Collection[str]) -> Config:
        """A copy without the pins and faults of these devices, which belong to other rows of a sweep."""
        return dataclasses.replace(
            self,
            pin={device: pin for device, pin in self.pin.items() if device_name(device) not in names},
            faults=tuple(fault for fault in self.faults if device_name(fault.device) not in names),
        )


def is_config(target: str) -> bool:
    """Whether a command's argument names a config: by its suffix, or else by a `model:` near its start."""
    path = Path(target)
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        return True
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(1 << 14)
    except OSError:
        return False
    text = head.decode(encoding_of(head), errors="replace").removeprefix("\ufeff")
    return "\0" not in text and not text.lstrip().startswith("<") and bool(_MODEL_KEY.search(text))


@dataclass(frozen=True)
class Settings:
    """A config, with the origin of each setting: its `file:line`, or "" for a flag."""

    config: Config
    origins: Mapping[KeyPath, str] = field(default_factory=dict)

    @classmethod
    def read(cls, target: str, flags: Mapping[str, Any] | None = None) -> Settings:
        """The settings of a config file or a bare model, overridden by `flags`, which has a config's keys."""
        if is_config(target):
            document = read_yaml(Path(target))
            origins = {(): target} | {path: f"{target}:{line}" for path, line in document.lines.items()}
            with at_origins(origins):
                config = parse(Config, with_first_model(document.data))
            settings = cls(config, origins)
        else:
            settings = cls(parse(Config, {"model": target}))
        return settings._overridden(flags) if flags else settings

    def _overridden(self, flags: Mapping[str, Any]) -> Settings:
        # The flags are checked apart from the file, but `--results` and `--junit` rest on its data set.
        stand_in = {"task": "values"} if self.config.is_evaluation else {}
        given = parse(Config, {"model": self.config.model, **stand_in, **flags})
        changes: dict[str, Any] = {
            "inputs": self.config.inputs.without(given.constants.names),
            "constants": self.config.constants.without(given.inputs.names),
        }
        replaced: list[KeyPath] = []
        for key in flags:
            old = changes.get(key, getattr(self.config, key))
            changes[key] = _merged(old, getattr(given, key), (key,), replaced)
        if "serve" in flags:
            limits = {key: getattr(given.serve, key) for key in flags["serve"]}
            changes["serve"] = dataclasses.replace(self.config.serve, **limits)
        if "devices" in flags:  # the file's options for a device that is no longer listed have no use
            listed = {device_name(device) for device in given.devices} | set(map(device_name, given.options))
            options = changes.get("options", self.config.options)
            changes["options"] = {
                name: value for name, value in options.items() if device_name(name) in listed
            }
            if self.config.matrix is not None:  # the flag picks one row's devices out of a sweep
                swept = {k: v for k, v in self.config.matrix.options.items() if device_name(k) in listed}
                changes["matrix"] = dataclasses.replace(self.config.matrix, devices=(), options=swept)
        config = dataclasses.replace(self.config, **changes)
        if self.config.matrix is not None:
            config = _narrowed(config, self.config.matrix, given)
        gone = {_normal(path) for path in replaced}
        origins = {
            path: origin
            for path, origin in self.origins.items()
            if not any(_normal(path[:length]) in gone for length in range(len(path) + 1))
        }
        return Settings(config, origins | dict.fromkeys(replaced, ""))

    def replaced(self, **changes: Any) -> Settings:
        return Settings(dataclasses.replace(self.config, **changes), self.origins)

    def located(self) -> contextlib.AbstractContextManager[None]:
        """Inside this, a `ConfigError` gains the file and line of the setting that it is about."""
        return at_origins(self.origins)


def _narrowed(config: Config, whole: Matrix, flags: Config) -> Config:
    """Take out of a sweep the options that flags set, and the pins of devices that `--device` drops."""
    matrix = config.matrix or whole
    fixed = {(normal_key(device), normal_key(key)) for device, keys in flags.options.items() for key in keys}
    swept = {
        device: {key: values for key, values in axes.items() if _normal((device, key)) not in fixed}
        for device, axes in matrix.options.items()
    }
    if flags.devices:
        listed = {device_name(device) for devices in whole.devices for device in devices}
        config = config.without_devices(listed - set(map(device_name, flags.devices)))
    return dataclasses.replace(config, matrix=dataclasses.replace(matrix, options=swept))


def with_first_model(data: Any) -> Any:
    """Fill in a missing `model` with the first of `matrix.models`, for commands that take one model."""
    keys = {normal_key(key): value for key, value in data.items()} if isinstance(data, Mapping) else {}
    if "model" in keys or not isinstance(keys.get("matrix"), Mapping):
        return data
    models = parse(Matrix, keys["matrix"], path=["matrix"]).models
    return {**data, "model": str(models[0])} if models else data


def _merged(old: Any, new: Any, path: KeyPath, replaced: list[KeyPath]) -> Any:
    """Lay a flag's value over the config's, and add the paths that it overrides to `replaced`."""
    if isinstance(new, Tensors):
        replaced.extend(entry.path for entry in new.entries)
        return Tensors(old.entries + new.entries)
    if not (isinstance(old, dict) and isinstance(new, dict)):
        replaced.append(path)
        return new
    merged = dict(old)
    spelling = {} if path == ("shapes",) else {normal_key(key): key for key in old}
    for typed, value in new.items():
        key = str(spelling.get(normal_key(typed), typed))
        merged[key] = _merged(old.get(key), value, (*path, key), replaced)
    return merged


def _normal(path: KeyPath) -> KeyPath:
    return tuple(map(normal_key, path))


@contextlib.contextmanager
def at_origins(origins: Mapping[KeyPath, str]) -> Iterator[None]:
    """Inside this, a `ConfigError` gains the origin of the nearest setting on its path."""
    try:
        yield
    except ConfigError as error:
        known = {_normal(path): origin for path, origin in origins.items()} | dict(origins)
        prefixes = (error.path[:length] for length in range(len(error.path), -1, -1))
        origin = next((known[p] for prefix in prefixes for p in (prefix, _normal(prefix)) if p in known), "")
        if not origin or str(error).startswith(f"{origin}: "):
            raise
        raise ConfigError(f"{origin}: {error}", path=error.path) from error
