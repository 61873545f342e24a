"""ONNX's own node cases. Generating them takes seconds, so they are kept in the user's cache."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import uuid
import warnings
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import platformdirs
from onnx import numpy_helper

from tensorbus.testing.conformance.cases._case import Case, to_proto

_FORMAT = 1


def node_cases(per_operator: int | None, *, expanded: bool) -> list[Case]:
    """Up to `per_operator` cases of each operator. `expanded` adds those with ONNX's functions inlined."""
    groups: dict[frozenset[str], list[Case]] = defaultdict(list)
    for case in all_node_cases():
        if expanded or "_expanded" not in case.name:
            groups[case.operators].append(case)
    chosen = []
    for group in groups.values():
        count = min(per_operator or len(group), len(group))
        chosen += [group[index * len(group) // count] for index in range(count)]
    return chosen


@functools.cache
def all_node_cases() -> list[Case]:
    folder = Path(os.environ.get("TENSORBUS_CACHE_DIR") or platformdirs.user_cache_dir("tensorbus"))
    path = folder / "conformance" / f"node-cases-{_FORMAT}-onnx-{onnx.__version__}.zip"
    with contextlib.suppress(OSError, zipfile.BadZipFile, KeyError, ValueError):
        return _read(path)
    cases = _generate()
    with contextlib.suppress(OSError):  # a read-only cache only costs time
        _write(cases, path)
    return cases


def _generate() -> list[Case]:
    from onnx.backend.test.loader import load_model_tests

    state = np.random.get_state()  # the suite seeds the global generator
    with warnings.catch_warnings(action="ignore"):  # and overflows on purpose
        tests = sorted(load_model_tests(kind="node"), key=lambda test: test.name)
    np.random.set_state(state)
    cases = []
    for test in tests:
        if test.model is not None and test.data_sets:
            inputs, outputs = ([_plain(item) for item in items] for items in test.data_sets[0])
            cases.append(_case(test.name, test.model, inputs, outputs))
    return cases


def _case(name: str, model: onnx.ModelProto, inputs: list[Any], outputs: list[Any]) -> Case:
    feed = {value.name: item for value, item in zip(model.graph.input, inputs, strict=False)}
    return Case(name, model, [feed], outputs)


def _plain(item: Any) -> Any:
    if isinstance(item, onnx.TensorProto):
        return numpy_helper.to_array(item)
    if isinstance(item, onnx.SequenceProto):
        return [_plain(tensor) for tensor in item.tensor_values]
    if isinstance(item, list):
        return [_plain(each) for each in item]
    if item is None or isinstance(item, onnx.OptionalProto):
        return None
    array = np.asarray(item)
    return array.astype(object) if array.dtype.kind == "U" else array


def _write(cases: list[Case], path: Path) -> None:
    """Write the cache as a zip. Each entry is a JSON line of kinds and lengths, and then ONNX's messages."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    scratch = path.with_name(f"{uuid.uuid4().hex}.part")
    try:
        with zipfile.ZipFile(scratch, "x") as archive:
            for case in cases:
                items = map(to_proto, (*case.feeds[0].values(), *(case.expected or ())))
                parts = [(type(proto).__name__, proto.SerializeToString()) for proto in (case.model, *items)]
                header = json.dumps([len(case.feeds[0]), [(kind, len(data)) for kind, data in parts]])
                archive.writestr(case.name, b"".join([header.encode(), b"\n", *(data for _, data in parts)]))
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _read(path: Path) -> list[Case]:
    messages = (onnx.ModelProto, onnx.TensorProto, onnx.SequenceProto, onnx.OptionalProto)
    kinds: dict[str, Any] = {message.__name__: message for message in messages}
    cases = []
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as entry:
                count, parts = json.loads(entry.readline())
                model, *protos = (kinds[kind].FromString(entry.read(length)) for kind, length in parts)
            items = [_plain(proto) for proto in protos]
            cases.append(_case(name, model, items[:count], items[count:]))
    return cases
