"""The fields of GraphEngine's protobuf messages that describe a model."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped, unused-ignore]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

__all__ = ["DecodeError", "attributes", "message", "message_classes", "set_attributes", "text"]

# A field is `name number type`, with `*` if it repeats. Text is kept as bytes, since it need not be UTF-8.
_MESSAGES = {
    "ModelDef": "name 1 bytes, version 2 uint32, graph 7 GraphDef*, attr 11 Entry*",
    "GraphDef": "name 1 bytes, op 6 OpDef*",
    "OpDef": "name 1 bytes, type 2 bytes, input 5 bytes*, attr 10 Entry*, "
    "input_desc 33 TensorDescriptor*, output_desc 34 TensorDescriptor*",
    "TensorDescriptor": "name 1 bytes, dtype 2 int32, shape 3 Ints, layout 4 bytes, "
    "attr 5 Entry*, size 10 int64",
    "Ints": "values 1 int64*",
    "IntLists": "lists 1 Ints*",
    "Entry": "key 1 bytes, value 2 AttrDef",
    "AttrDef": "list 1 ListValue, s 2 bytes, i 3 int64, b 5 bool, bt 7 bytes, list_list_int 14 IntLists",
    "ListValue": "s 2 bytes*, i 3 int64*, val_type 20 int32",
    "ModelTaskDef": "memory_size 11 uint64, stream_num 12 uint32, event_num 13 uint32, weight_size 14 uint64",
}
_LIST_OF_TEXT, _LIST_OF_INTS = 1, 2
_SHORT_KEY_BASE = 127


def message_classes(
    package: str, messages: Mapping[str, str], enums: Mapping[str, Sequence[str]]
) -> dict[str, Any]:
    """A protobuf class for each message, written as those above are. An enum's values count from 0."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
    for name, values in enums.items():
        file.enum_type.add(name=name, value=[{"name": each, "number": n} for n, each in enumerate(values)])
    for name, fields in messages.items():
        described = file.message_type.add(name=name)
        for field_name, number, kind in map(str.split, fields.split(",")):
            label = field.LABEL_REPEATED if kind.endswith("*") else field.LABEL_OPTIONAL
            added = described.field.add(name=field_name, number=int(number), label=label)
            if (kind := kind.rstrip("*")) in messages or kind in enums:
                added.type = field.TYPE_ENUM if kind in enums else field.TYPE_MESSAGE
                added.type_name = f".{package}.{kind}"
            else:
                added.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}"))
        for name in messages
    }


@functools.cache
def _classes() -> dict[str, Any]:
    return message_classes("ge", _MESSAGES, {})


def message(kind: str, data: bytes = b"") -> Any:
    """A message of one of the kinds above, parsed from `data`. Raises `DecodeError`."""
    return _classes()[kind].FromString(data)


def text(data: bytes) -> str:
    return data.decode(errors="replace")


def attributes(owner: Any, long_keys: Sequence[object] = ()) -> dict[str, Any]:
    """A message's attributes. Newer files shorten an operator's keys to positions in `long_keys`."""
    return {_key(entry.key, long_keys): _plain(entry.value) for entry in owner.attr}


def set_attributes(owner: Any, values: Mapping[str, Any]) -> None:
    """Add attributes to a message, each in the field that suits its Python type."""
    for key, value in values.items():
        attribute = owner.attr.add(key=key.encode()).value
        if isinstance(value, str):
            attribute.s = value.encode()
        elif isinstance(value, bytes):
            attribute.bt = value
        elif isinstance(value, int):
            attribute.i = value
        elif all(isinstance(item, int) for item in value):
            attribute.list.i.extend(value)
            attribute.list.val_type = _LIST_OF_INTS
        elif all(isinstance(item, str) for item in value):
            attribute.list.s.extend(item.encode() for item in value)
            attribute.list.val_type = _LIST_OF_TEXT
        else:
            for item in value:
                attribute.list_list_int.lists.add(values=item)


def _key(key: bytes, long_keys: Sequence[object]) -> str:
    if not key.startswith(b"\0"):
        return text(key)
    index = sum((digit - 1) * _SHORT_KEY_BASE**place for place, digit in enumerate(key[1:9]))
    return str(long_keys[index]) if 0 <= index < len(long_keys) else text(key)


def _plain(attribute: Any) -> Any:
    if attribute.HasField("list"):
        return [*map(text, attribute.list.s), *attribute.list.i]
    if attribute.HasField("list_list_int"):
        return [tuple(inner.values) for inner in attribute.list_list_int.lists]
    if attribute.HasField("s"):
        return text(attribute.s)
    return next((getattr(attribute, name) for name in ("i", "b", "bt") if attribute.HasField(name)), None)
