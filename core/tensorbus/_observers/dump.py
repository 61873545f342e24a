"""Write chosen layers' tensors to `.npy` files, on any device."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._contract import Launch, Session, Task
from tensorbus._executor import BoundedCache
from tensorbus._graph import Array, Subgraph, origins, origins_of
from tensorbus._locks import fork_safe_lock
from tensorbus._observers.intermediate_tensors import ExposingTask, layers_of
from tensorbus._placement import matching
from tensorbus._plugin_kit import claim_results
from tensorbus._schema import KeyPath, fields_schema, parse, setting_error
from tensorbus._tensors import with_native_type
from tensorbus.errors import did_you_mean

FORMAT_VERSION = 1

_NAME_LENGTH = 150
_REQUESTS_REMEMBERED = 1024


@dataclass(frozen=True)
class DumpOptions:
    """The `dump` option: which layers' tensors to write, and where."""

    path: Path = field(metadata={"help": "the folder to write to"})
    layers: tuple[str, ...] = field(
        default=(), metadata={"help": "names of nodes or tensors, or patterns with *; all by default"}
    )

    @classmethod
    def parse_setting(cls, data: Any, path: KeyPath, base: Path | None) -> DumpOptions:
        """Parse the option. A path alone means all layers."""
        given = {"path": data} if isinstance(data, str | os.PathLike) else data
        return parse(cls, given, path=path, base=base)

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        return {"anyOf": [{"type": "string"}, fields_schema(cls)]}

    def check(self, graph: ir.Graph) -> None:
        """Raise `ConfigError` for a layer that matches nothing."""
        names = {name for node in graph.all_nodes() for name in _names(node)}
        for index, layer in enumerate(self.layers):
            if not matching(layer, names):
                problem = f"no node or tensor is named {layer!r}.{did_you_mean(layer, names)}"
                raise setting_error(("dump", "layers", index), problem)


class Dump:
    """One model's dump. Each run gets the next free folder `path/model/NUMBER`, with an `index.jsonl`."""

    def __init__(self, options: DumpOptions, model_name: str) -> None:
        self.path = options.path.absolute()
        self.layers = options.layers
        self._model_name = model_name
        self._numbers = itertools.count()
        self._folders: BoundedCache[tuple[Path, Counter[str]]] = BoundedCache(_REQUESTS_REMEMBERED)
        self._lock = fork_safe_lock()

    def wrap(self, task: Task, subgraph: Subgraph, session: Session) -> Task:
        chosen = {
            value: origins_of(claim.nodes)
            for claim in layers_of(subgraph)
            if self._wants([name for node in claim.nodes for name in _names(node)])
            for value in claim_results(subgraph, claim)
        }

        def observe(launch: Launch, tensors: dict[ir.Value, Array]) -> None:
            try:
                for value, nodes in chosen.items():
                    if isinstance(tensors.get(value), np.ndarray):
                        self._write(launch.request, value, nodes, session.device_name, tensors[value])
            except OSError as error:
                raise setting_error(("dump", "path"), f"cannot write to {self.path}: {error}") from error

        return ExposingTask(task, subgraph, session, chosen, observe) if chosen else task

    def _wants(self, names: list[str]) -> bool:
        return not self.layers or any(matching(layer, names) for layer in self.layers)

    def _write(
        self, request: int, value: ir.Value, nodes: tuple[str, ...], device: str, array: Array
    ) -> None:
        producer = value.producer()
        assert producer is not None
        stem = safe_name(producer.name or "") + (f".output{value.index()}" if value.index() else "")
        with self._lock:
            folder, written = self._folders.get(request) or self._folders.add(
                request, (self._new_folder(), Counter())
            )
            file = next(path for path in _numbered(folder, stem, written[stem]) if not path.exists())
            written[stem] += 1
            np.save(file, with_native_type(array), allow_pickle=False)
            entry = {"file": file.name, "tensor": value.name, "nodes": nodes, "device": device}
            _append(folder, {**entry, "dtype": array.dtype.name, "shape": array.shape})

    def _new_folder(self) -> Path:
        parent = self.path / safe_name(self._model_name)
        parent.mkdir(parents=True, exist_ok=True)
        while True:
            folder = parent / str(next(self._numbers))
            try:
                folder.mkdir()
            except FileExistsError:
                continue
            _append(
                folder, {"format": "tensorbus-dump", "version": FORMAT_VERSION, "model": self._model_name}
            )
            return folder


def safe_name(name: str) -> str:
    """A file name made from `name` that is neither hidden nor a path to another folder."""
    plain = re.sub(r"[^\w.-]+", "_", name).encode()[-_NAME_LENGTH:].decode(errors="ignore")
    return plain.strip("._-") or "unnamed"


def _names(node: ir.Node) -> list[str]:
    return [node.name or "", *origins(node), *(value.name or "" for value in node.outputs)]


def _numbered(folder: Path, stem: str, start: int) -> Iterator[Path]:
    """The file names to try for a tensor. A node in a loop runs many times, and two stems may be equal."""
    for number in itertools.count(start):
        yield folder / (f"{stem}~{number}.npy" if number else f"{stem}.npy")


def _append(folder: Path, entry: dict[str, Any]) -> None:
    with (folder / "index.jsonl").open("a", encoding="utf-8") as index:
        print(json.dumps(entry), file=index)
