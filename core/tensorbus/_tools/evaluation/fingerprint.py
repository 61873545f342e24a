"""The key under which a row's results are kept. It changes with everything that they came from."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import modulefinder
import os
import re
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from tensorbus import __version__
from tensorbus._config import Config
from tensorbus._data import DataSet, DataSettings, TokenizerSource, UserFunction, list_files
from tensorbus._frontends.reading import open_source
from tensorbus._schema import Scalar, parse_value
from tensorbus.errors import InvalidParameterError, ModelError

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
_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f])")  # a tensor's entry in protobuf, up to the name


def fingerprint(config: Config, data: DataSet | None) -> str:
    """Changes with the settings, the installed plugins, and the size or date of any file that is read."""
    digest = hashlib.sha256(__version__.encode())
    kept = {key: value for key, value in vars(config).items() if key not in _NOT_IN_KEY}
    if config.dataset is not None:  # so that a run that stopped at a bad sample can go on past it
        kept["dataset"] = dataclasses.replace(config.dataset, on_error="stop")
    kept["bounded"] = [config.bounds(figure) for figure in ("accuracy", "agreement")]  # which tell the task
    kept["model"] = _model_files(config.model, kept.pop("weights"))
    kept["baseline"] = config.baseline and _model_files(config.baseline, None)
    plugins = sorted(
        (each.value, each.dist and each.dist.version) for each in entry_points(group="tensorbus")
    )
    files = (path for _, path in data.files) if data else ()
    for part in itertools.chain(_parts([kept, plugins]), map(_stamp, files)):
        digest.update(part.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:12]


def _model_files(model: str, weights: Path | None) -> list[Path]:
    """The model and each place that its weights may come from. The path of a hub's file names its commit."""
    try:
        source = open_source(model, weights, mmap=True)
    except ModelError:
        return [Path(model)]  # the load will say what is wrong with it
    assert source.path is not None
    folders = [source.path.parent, source.path.resolve().parent]
    given = [source.weights] if isinstance(source.weights, Path) else []
    names = [source.path.with_suffix(".bin").name, *_external_data(source.data.data)]
    # A hub's weights belong to the commit, and may not have been fetched yet.
    beside = [folder / name for folder in (given if source.fetch else given + folders) for name in names]
    return [source.path, *given, *beside]


def _imported_files(function: UserFunction) -> list[Path]:
    """The function's file and the user's own modules that it imports, at any depth and even within functions."""
    paths = [str(function.file.parent), os.getcwd(), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    finder = modulefinder.ModuleFinder(list(filter(None, paths)))
    with contextlib.suppress(Exception):  # loading the function will say what is wrong with it
        finder.run_script(str(function.file))
    found = (getattr(module, "__file__", None) for module in finder.modules.values())
    return sorted({function.file, *map(Path, filter(None, found))})


def _external_data(model: memoryview) -> list[str]:
    """The files that an ONNX model names, found without parsing what may be gigabytes."""
    return sorted({os.fsdecode(bytes(model[m.end() : m.end() + m[1][0]])) for m in _LOCATION.finditer(model)})


def _calibration(given: object) -> object:
    """A device's options are not parsed yet, but this one may name a folder, a glob or a function."""
    try:
        settings = parse_value(DataSettings, given, ())
        return [settings, [path for _, path in list_files(settings)]]
    except InvalidParameterError:
        return given  # the device will say what is wrong with it


def _parts(value: Any) -> Iterator[str]:
    if isinstance(value, UserFunction):
        value = [value.name, *_imported_files(value)]
    elif isinstance(value, TokenizerSource):
        value = value.path()
    elif dataclasses.is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        value = [(key, _calibration(item) if key == "calibration" else item) for key, item in value.items()]
    if isinstance(value, Path):
        yield _stamp(value)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item)
    elif isinstance(value, Scalar) and os.path.isfile(path := (value.base or Path()) / value):
        yield _stamp(path)
    else:
        yield repr(value)


def _stamp(path: Path) -> str:
    if not os.path.isfile(path):
        return os.path.abspath(path)
    status = path.stat()
    return f"{os.path.abspath(path)} {status.st_size} {status.st_mtime_ns}"
