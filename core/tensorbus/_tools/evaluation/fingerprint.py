"""The key under which a row's results are kept. It changes with everything that they came from."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import importlib.util
import itertools
import mmap
import modulefinder
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from tensorbus import __version__
from tensorbus._config import Config, device_name
from tensorbus._data import DataSet, DataSettings, TokenizerSource, UserFunction, list_files
from tensorbus._frontends.reading import open_source
from tensorbus._schema import Scalar, parse_value
from tensorbus.errors import InvalidParameterError, ModelError

# These came after the first release. At their defaults they are left out, so its results are still found.
_LATER_KEYS = {
    "Config": ("parts", "isolate", "task", "baseline"),
    "ScoreSettings": ("match", "blank", "alphabet", "layout", "iou"),
    "DataSettings": ("text",),
    "CsvSettings": ("encoding", "quotes"),
}

# These change how or where results are reported, never the results.
_NOT_IN_KEY = {
    "results",
    "matrix",
    "expect",
    "junit",
    "engine",
    "ray",
    "report",
    "profile",
    "dump",
    "output",
    "serve",
}
_CODE_SUFFIXES = (".py", ".so", ".pyd", ".dll", ".dylib")
_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f])")  # a tensor's entry in protobuf, up to the name


def fingerprint(config: Config, data: DataSet | None) -> str:
    """A digest of the settings, and of the size and date of each file that the results come from."""
    kept = {key: value for key, value in _fields(config).items() if key not in _NOT_IN_KEY}
    if config.dataset is not None:  # so that a run that stopped at a bad sample can go on past it
        kept["dataset"] = dataclasses.replace(config.dataset, on_error="stop")
    model = Path(kept.pop("model"))
    indirect = [*model_files(config.model, config.weights), *_plugin_files(config.devices)]
    indirect += model_files(config.baseline, None) if config.baseline else ()
    weights = [model.with_suffix(".bin"), *(model.parent / name for name in _external_data(model))]
    named = list(_parts([kept, model, weights], indirect))
    more = sorted({_stamp(path) for path in indirect if path.is_file()}.difference(named))
    files = (path for _, path in data.files) if data else ()
    digest = hashlib.sha256(__version__.encode())
    for part in itertools.chain(named, map(_stamp, files), more):
        digest.update(part.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:12]


def _fields(settings: Any) -> dict[str, Any]:
    later = _LATER_KEYS.get(type(settings).__name__, ())
    return {
        each.name: getattr(settings, each.name)
        for each in dataclasses.fields(settings)
        if each.name not in later or getattr(settings, each.name) != each.default
    }


def _plugin_files(devices: Iterable[str]) -> Iterator[Path]:
    """The code of the plugins of other packages, if a listed device is not one of Tensorbus's own."""
    plugins = entry_points(group="tensorbus")
    own = {each.name for each in plugins if each.dist and each.dist.name == "tensorbus"}
    for plugin in () if own.issuperset(map(device_name, devices)) else plugins:
        spec = None if plugin.name in own else importlib.util.find_spec(plugin.module.partition(".")[0])
        if spec and spec.submodule_search_locations:
            for folder in spec.submodule_search_locations:
                yield from (path for path in Path(folder).rglob("*") if path.suffix in _CODE_SUFFIXES)
        elif spec and spec.origin:
            yield Path(spec.origin)


def model_files(model: str, weights: Path | None) -> list[Path]:
    """The model and each place that its weights may come from. The path of a hub's file names its commit."""
    try:
        source = open_source(model, weights, mmap=True)
    except ModelError:
        return []  # the load will say what is wrong with it
    assert source.path is not None
    folders = [source.path.parent, source.path.resolve().parent]
    given = [source.weights] if isinstance(source.weights, Path) else []
    names = [source.path.with_suffix(".bin").name, *_external_data(source.path)]
    # A hub's weights belong to the commit, and may not have been fetched yet.
    beside = [folder / name for folder in (given if source.fetch else given + folders) for name in names]
    return [source.path, *given, *beside]


def _imported_files(function: UserFunction) -> list[Path]:
    """The user's own modules that the function's file imports, at any depth and even within functions."""
    paths = [str(function.file.parent), os.getcwd(), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    finder = modulefinder.ModuleFinder(list(filter(None, paths)))
    with contextlib.suppress(Exception):  # loading the function will say what is wrong with it
        finder.run_script(str(function.file))
    found = (getattr(module, "__file__", None) for module in finder.modules.values())
    return list(map(Path, filter(None, found)))


def _external_data(model: Path) -> list[str]:
    """The files that an ONNX model names, found without parsing what may be gigabytes."""
    try:
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            names = {data[m.end() : m.end() + m[1][0]] for m in _LOCATION.finditer(data)}
    except (OSError, ValueError):
        return []
    return [os.fsdecode(name) for name in sorted(names)]


def _calibration(given: object) -> object:
    """The data set that a device's `calibration` option names, with its files. It is not parsed yet."""
    try:
        settings = parse_value(DataSettings, given, ())
        return [settings, [path for _, path in list_files(settings)]]
    except InvalidParameterError:
        return given  # the device will say what is wrong with it


def _parts(value: Any, indirect: list[Path]) -> Iterator[str]:
    """Settings as text. The files that they lead to without naming them are added to `indirect`."""
    if isinstance(value, UserFunction):
        indirect += _imported_files(value)
    elif isinstance(value, TokenizerSource):
        indirect.append(value.path())
    if dataclasses.is_dataclass(value):
        value = _fields(value)
    if isinstance(value, Mapping):
        value = [(key, _calibration(item) if key == "calibration" else item) for key, item in value.items()]
    if isinstance(value, Path):
        yield _stamp(value)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item, indirect)
    elif isinstance(value, Scalar) and os.path.isfile(path := (value.base or Path()) / value):
        yield _stamp(path)
    else:
        yield repr(value)


def _stamp(path: Path) -> str:
    if not os.path.isfile(path):
        return os.path.abspath(path)
    status = path.stat()
    return f"{os.path.abspath(path)} {status.st_size} {status.st_mtime_ns}"
