"""Just enough of protobuf's wire format to leave a model's large tensors in its file.

protobuf copies all that it parses. So each large tensor is first rewritten as external data that lies in
the model's own file, and only the small rest is parsed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import onnx

OWN_FILE = "\0"
"""The external location that stands for the model's own file. No real path can be this."""

_LARGE = 1024
_DEEPEST = 100  # protobuf's own limit
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5

_IR_VERSION, _GRAPH = 1, 7
_MODEL_FIELDS = {1: _VARINT, 5: _VARINT} | dict.fromkeys((2, 3, 4, 6, 7, 8, 14, 20, 25, 26), _BYTES)
_WAYS_TO_TENSORS = {
    "model": {_GRAPH: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}
_DATA_TYPE, _FLOAT_DATA, _RAW_DATA, _DOUBLE_DATA, _DATA_LOCATION = 2, 4, 9, 10, 14
_LAID_OUT_AS_RAW = {
    _FLOAT_DATA: (onnx.TensorProto.FLOAT, onnx.TensorProto.COMPLEX64),
    _DOUBLE_DATA: (onnx.TensorProto.DOUBLE, onnx.TensorProto.COMPLEX128),
}


class WireError(ValueError):
    """The bytes are not a protobuf message."""


class _Field(NamedTuple):
    """One field of a message, with the offsets of its tag, its payload and its end."""

    number: int
    wire_type: int
    start: int
    payload: int
    end: int


def looks_like_model(data: memoryview) -> bool:
    """Whether the top-level fields are a ModelProto's, up to the start of its graph."""
    versioned = False
    try:
        for field in _fields(data, 0, len(data)):
            if _MODEL_FIELDS.get(field.number) != field.wire_type:
                return False
            if field.number == _GRAPH:
                return versioned or field.end <= len(data)
            if field.number == _IR_VERSION and versioned:
                return False
            versioned |= field.number == _IR_VERSION
    except WireError:
        pass
    return False


def without_weights(data: memoryview) -> bytes:
    """The model, with each large tensor as external data at `OWN_FILE`."""
    return _slim(data, 0, len(data), "model", 0)


def _slim(data: memoryview, start: int, end: int, kind: str, depth: int) -> bytes:
    """A message of this kind, with the large tensors inside it rewritten as external data."""
    if depth > _DEEPEST:
        raise WireError("its graphs are nested too deeply")
    if kind == "tensor":
        return _slim_tensor(data, start, end)
    pieces: list[bytes | memoryview] = []
    copied = start
    for field in _fields(data, start, end):
        inner = _WAYS_TO_TENSORS[kind].get(field.number)
        if inner and field.wire_type == _BYTES and field.payload + _LARGE < field.end <= end:
            slim = _slim(data, field.payload, field.end, inner, depth + 1)
            pieces += (
                data[copied : field.start],
                _encode(field.number << 3 | _BYTES),
                _encode(len(slim)),
                slim,
            )
            copied = field.end
    return b"".join([*pieces, data[copied:end]])


def _slim_tensor(data: memoryview, start: int, end: int) -> bytes:
    whole = data[start:end]
    data_type, contents = 0, None
    for field in _fields(data, start, end):
        if field.wire_type == _VARINT and field.number == _DATA_TYPE:
            data_type = _decode(data, field.payload, end)[0]
        elif field.number == _DATA_LOCATION and data[field.payload] == onnx.TensorProto.EXTERNAL:
            return bytes(whole)
        elif field.number in (_FLOAT_DATA, _RAW_DATA, _DOUBLE_DATA):
            if contents is not None or field.wire_type != _BYTES:  # in pieces, which protobuf must join
                return bytes(whole)
            contents = field
    if contents is None or data_type not in _LAID_OUT_AS_RAW.get(contents.number, (data_type,)):
        return bytes(whole)
    reference = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    place = {"location": OWN_FILE, "offset": contents.payload, "length": contents.end - contents.payload}
    for key, value in place.items():
        reference.external_data.add(key=key, value=str(value))
    return b"".join([data[start : contents.start], data[contents.end : end], reference.SerializeToString()])


def _fields(data: memoryview, position: int, end: int) -> Iterator[_Field]:
    """A message's fields. One that overruns the message is still given, before the error is raised."""
    while position < end:
        start = position
        tag, payload = _decode(data, position, end)
        wire_type = tag & 7
        if wire_type == _BYTES:
            length, payload = _decode(data, payload, end)
            position = payload + length
        elif wire_type == _VARINT:
            position = _decode(data, payload, end)[1]
        elif wire_type in (_FIXED32, _FIXED64):
            position = payload + (4 if wire_type == _FIXED32 else 8)
        if tag < 8 or position == start:
            raise WireError(f"byte {start} starts no protobuf field")
        yield _Field(tag >> 3, wire_type, start, payload, position)
    if position > len(data):
        raise WireError(f"expected at least {position} bytes, but got {len(data)}. Was a download cut short?")
    if position > end:
        raise WireError(f"the field at byte {start} overruns its message")


def _decode(data: memoryview, position: int, end: int) -> tuple[int, int]:
    """A varint, and the position after it."""
    value = shift = 0
    while position < end and shift < 70:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
    raise WireError(f"a number is cut short at byte {position}")


def _encode(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
