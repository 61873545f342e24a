"""Inference requests and their answers."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tensorbus._graph import Array
from tensorbus._serve import tensors
from tensorbus._serve.refusal import HttpError
from tensorbus._tensors import TensorSpec
from tensorbus.errors import InputError, did_you_mean, name_list

HEADER_LENGTH = "inference-header-content-length"
VERSION = "1"

T = TypeVar("T")

_MOST_AXES = 32
_KINDS = {dict: "an object", list: "a list", str: "a string", int: "a whole number", bool: "true or false"}
_UNSUPPORTED = ("shared_memory_region", "classification")


@dataclass(frozen=True)
class Inference:
    """A parsed inference request. `outputs` says for each wanted output whether it goes as raw bytes."""

    id: str | None
    inputs: dict[str, Array]
    outputs: dict[str, bool]
    sequence_id: int | str | None
    sequence_start: bool
    sequence_end: bool


def json_object(text: bytes) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the request is not valid JSON: {error}") from None
    return _typed(found, dict, "the request")


def field(owner: Mapping[str, Any], key: str, kind: type[T], default: T | None = None) -> T:
    """A JSON object's value for `key`, checked to be of `kind`. Without a default, it is required."""
    if owner.get(key) is None:
        if default is None:
            raise InputError(f"{key!r} is missing")
        return default
    return _typed(owner[key], kind, repr(key))


def _typed(value: Any, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        got = _KINDS.get(type(value)) if isinstance(value, dict | list) else f"{json.dumps(value):.40}"
        raise InputError(f"{what} must be {_KINDS[kind]}, but is {got}")
    return value


def read_request(
    body: bytes, header_length: str | None, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> Inference:
    """Parse a request's body, which is JSON and then perhaps raw tensors, or raise `InputError`."""
    length = len(body)
    if header_length is not None:
        if not (header_length.isascii() and header_length.isdigit() and int(header_length[:20]) <= length):
            raise InputError(
                f"Inference-Header-Content-Length must be a number up to the body's {length:,} bytes"
            )
        length = int(header_length[:20])
    request, raw = json_object(body[:length]), memoryview(body)[length:]
    specs = {spec.name: spec for spec in inputs}
    arrays: dict[str, Array] = {}
    for entry in field(request, "inputs", list):
        name = _named(entry, "input", specs, arrays)
        try:
            arrays[name], raw = _read_input(entry, specs[name], raw)
        except ValueError as error:
            raise InputError(f"input {name!r}: {error}") from None
    if raw:
        raise InputError(f"{len(raw):,} bytes after the JSON belong to no input")
    parameters = field(request, "parameters", dict, {})
    binary = field(parameters, "binary_data_output", bool, False)
    all_outputs = {spec.name: binary for spec in outputs}
    chosen: dict[str, bool] = {}
    for entry in field(request, "outputs", list, []):
        name = _named(entry, "output", all_outputs, chosen)
        chosen[name] = field(_parameters(entry), "binary_data", bool, binary)
    sequence = parameters.get("sequence_id")
    if sequence is not None and type(sequence) not in (int, str):
        raise InputError("'sequence_id' must be a whole number or a string")
    start, end = (field(parameters, key, bool, False) for key in ("sequence_start", "sequence_end"))
    return Inference(
        field(request, "id", str, "") or None, arrays, chosen or all_outputs, sequence or None, start, end
    )


def _named(entry: Any, role: str, known: Mapping[str, Any], seen: Mapping[str, Any]) -> str:
    name = field(_typed(entry, dict, f"each {role}"), "name", str)
    if name not in known:
        advice = did_you_mean(name[:80], known)
        raise InputError(f"unknown {role} {name!r:.80}.{advice} The model has {name_list(known, 12)}.")
    if name in seen:
        raise InputError(f"{role} {name!r} is given twice")
    return name


def _parameters(entry: Mapping[str, Any]) -> dict[str, Any]:
    parameters = field(entry, "parameters", dict, {})
    for key in _UNSUPPORTED:
        if parameters.get(key):
            raise InputError(f"this server does not support {key!r}")
    return parameters


def _read_input(entry: Mapping[str, Any], spec: TensorSpec, raw: memoryview) -> tuple[Array, memoryview]:
    name, shape = field(entry, "datatype", str), field(entry, "shape", list)
    expected = tensors.datatype(spec.dtype)
    if name not in tensors.DATATYPES or expected not in (name, None):
        raise InputError(
            f"expected the datatype {expected or name_list(tensors.DATATYPES, 20)}, but got {name!r:.20}"
        )
    if len(shape) > _MOST_AXES or not all(type(size) is int and 0 <= size < 2**63 for size in shape):
        raise InputError(f"its shape must be up to {_MOST_AXES} whole numbers, none negative")
    if spec.shape == () and shape == [1]:  # how clients spell a scalar
        shape = []
    size = field(_parameters(entry), "binary_data_size", int, -1)
    if size == -1:
        if "data" not in entry:
            raise InputError("it has neither 'data' nor 'binary_data_size'")
        return tensors.from_json(entry["data"], tensors.DATATYPES[name], shape), raw
    if not 0 <= size <= len(raw):
        raise InputError(f"its binary_data_size is {size:,}, but {len(raw):,} bytes are left")
    return tensors.from_bytes(raw[:size], tensors.DATATYPES[name], shape), raw[size:]


def write_response(
    model_name: str, request: Inference, outputs: Mapping[str, Any]
) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if raw bytes follow."""
    entries, raw = [], []
    for name, binary in request.outputs.items():
        array = outputs[name]
        datatype = tensors.datatype(array.dtype) if isinstance(array, np.ndarray) else None
        if datatype is None:
            raise HttpError(
                400, f"output {name!r} has a type that the protocol lacks: ask for the others by name"
            )
        entry: dict[str, Any] = {"name": name, "datatype": datatype, "shape": array.shape}
        if binary:
            raw.append(tensors.to_bytes(array))
            entry["parameters"] = {"binary_data_size": len(raw[-1])}
        else:
            entry["data"] = tensors.to_json(array)
        entries.append(entry)
    answer = {"model_name": model_name, "model_version": VERSION, "outputs": entries}
    header = json.dumps(answer | ({"id": request.id} if request.id else {}), separators=(",", ":")).encode()
    return b"".join([header, *raw]), len(header) if raw else None
