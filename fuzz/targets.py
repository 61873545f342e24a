"""Each target takes bytes and a scratch folder. It may return, or raise a `TensorbusError`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from fuzz import seeds
from tensorbus._config import Settings
from tensorbus._data import DataSet, DataSettings
from tensorbus._data.labels import LabelFile
from tensorbus._frontends import builtin_front_ends, read_model
from tensorbus._graph import ModelGraph
from tensorbus._ops import builtin_operators
from tensorbus._schema import parse
from tensorbus._serve.protocol import read_request
from tensorbus._simplify import simplify
from tensorbus._tensors import TensorSpec
from tensorbus._tensors.files import open_arrays
from tensorbus_ascend_sim import read_om

_SPECS = [
    TensorSpec("x", np.dtype(np.float32), (None, 2)),
    TensorSpec("text", np.dtype(object), None),
    TensorSpec("any", None, ()),
]


@dataclass(frozen=True)
class Target:
    read: Callable[[bytes, Path], object]
    seeds: Callable[[Path], list[bytes]]


def _simplify(graph: ModelGraph) -> None:
    simplify(graph, builtin_operators())


def _file(folder: Path, name: str, data: bytes) -> Path:
    (folder / name).write_bytes(data)
    return folder / name


def _onnx(data: bytes, folder: Path) -> None:
    _simplify(read_model(data, builtin_front_ends(), weights=bytes(64)))


def _ir(data: bytes, folder: Path) -> None:
    xml, _, weights = data.partition(seeds.SEPARATOR)
    _simplify(read_model(xml, builtin_front_ends(), weights=weights))


def _om(data: bytes, folder: Path) -> None:
    _use_om(data)


def _om_model_def(data: bytes, folder: Path) -> None:
    """A checksum stops nearly every mutation of a whole file, so this one signs what it is given."""
    _use_om(seeds.signed_om(data))


def _use_om(data: bytes) -> None:
    file = read_om(data)
    if not file.is_vendor_built:
        _simplify(file.graph())


def _config(data: bytes, folder: Path) -> None:
    Settings.read(str(_file(folder, "run.yaml", data)))


def _input_file(data: bytes, folder: Path) -> None:
    with open_arrays(_file(folder, "input", data)) as arrays:
        dict(arrays)


def _rows(path: Path, **settings: Any) -> None:
    list(islice(DataSet(parse(DataSettings, {"path": str(path), **settings})), 1000))


def _csv(data: bytes, folder: Path) -> None:
    _rows(path := _file(folder, "data.csv", data))
    _rows(path, labels={"column": "-1"}, csv={"name": "1"})


def _array_rows(data: bytes, folder: Path) -> None:
    _rows(_file(folder, "data.npz", data))


def _labels(data: bytes, folder: Path) -> None:
    path = _file(folder, "labels.npy" if data.startswith(b"\x93") else "labels.csv", data)
    names, settings = ["a.png", "cat/b.png", "c.png"], parse(DataSettings, {"path": str(folder)})
    are_text = len(data) % 2 == 1
    list(LabelFile(path, settings, names, len(names), are_text).labels(iter(names)))


def _request(data: bytes, folder: Path) -> None:
    header, separator, raw = data.partition(seeds.SEPARATOR)
    read_request(header + raw, str(len(header)) if separator else None, _SPECS, _SPECS)


TARGETS = {
    "onnx": Target(_onnx, seeds.onnx_models),
    "ir": Target(_ir, seeds.ir_models),
    "om": Target(_om, seeds.om_files),
    "om_model_def": Target(_om_model_def, seeds.om_model_defs),
    "config": Target(_config, seeds.configs),
    "input_file": Target(_input_file, seeds.input_files),
    "csv": Target(_csv, seeds.tables),
    "array_rows": Target(_array_rows, seeds.array_files),
    "labels": Target(_labels, seeds.label_files),
    "request": Target(_request, seeds.requests),
}
