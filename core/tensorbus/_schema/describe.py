"""A dataclass's settings, described for people and for editors."""

from __future__ import annotations

import dataclasses
import enum
import re
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorbus._schema.hints import classify, default_of, settings_of

_JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    Path: "string",
    types.NoneType: "null",
}
_JSON_KEYWORDS = {"help": "description", "min": "minimum", "max": "maximum"}


@dataclasses.dataclass(frozen=True)
class FieldDescription:
    """One setting. `default` is fit for JSON, and None if there is none."""

    name: str
    type: str
    default: Any
    help: str


def describe(cls: type) -> list[FieldDescription]:
    """The name, type, default and help of each setting of a dataclass."""
    return [
        FieldDescription(name, _type_name(hint), _plain(default_of(field)), field.metadata.get("help", ""))
        for name, (field, hint) in settings_of(cls).items()
    ]


def json_schema(hint: Any) -> dict[str, Any]:
    """The JSON Schema of a dataclass or any other hint. It has the usual spellings; `parse` takes more."""
    wanted = classify(hint)
    match wanted.kind:
        case "union":
            return {"anyOf": [json_schema(member) for member in wanted.args]}
        case "choice":
            numbers = [float(c) for c in wanted.choices if isinstance(c, str) and _is_decimal(c)]
            return {"enum": [*wanted.choices, *numbers]}
        case "list":
            item = json_schema(wanted.args[0])
            return {"anyOf": [{"type": "array", "items": item}, item]}
        case "tuple":
            items = [json_schema(item) for item in wanted.args]
            return {"type": "array", "prefixItems": items, "minItems": len(items), "maxItems": len(items)}
        case "dict":
            return {"type": "object", "additionalProperties": json_schema(wanted.args[1])}
        case "custom":
            return dict(wanted.origin.setting_schema())
        case "record":
            return fields_schema(wanted.origin)
    return {"type": _JSON_TYPES[hint]} if hint in _JSON_TYPES else {}


def _is_decimal(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()


def fields_schema(cls: type) -> dict[str, Any]:
    """The JSON Schema of a dataclass's fields, even if the class has a `setting_schema` of its own."""
    properties, required = {}, []
    for name, (field, hint) in settings_of(cls).items():
        notes = {
            keyword: field.metadata[key] for key, keyword in _JSON_KEYWORDS.items() if key in field.metadata
        }
        properties[name] = {**json_schema(hint), **notes}
        if (default := default_of(field)) is dataclasses.MISSING:
            required.append(name)
        else:
            properties[name]["default"] = _plain(default)
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _type_name(hint: Any) -> str:
    wanted = classify(hint)
    match wanted.kind:
        case "any":
            return "any"
        case "union":
            return " | ".join(_type_name(member) for member in wanted.args if member is not types.NoneType)
        case "choice":
            return " | ".join(map(str, wanted.choices))
        case "list":
            return f"list of {_type_name(wanted.args[0])}"
        case "tuple":
            return f"[{', '.join(map(_type_name, wanted.args))}]"
        case "dict":
            return f"{{{_type_name(wanted.args[0])}: {_type_name(wanted.args[1])}}}"
        case "record":
            return f"{{{', '.join(settings_of(wanted.origin))}}}"
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", wanted.origin.__name__).lower()  # NumberFormat: number format


def _plain(value: Any) -> Any:
    if value is None or value is dataclasses.MISSING:
        return None
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if dataclasses.is_dataclass(value) and "__str__" not in vars(type(value)):
        return {name: _plain(getattr(value, name)) for name in settings_of(type(value))}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    return value if isinstance(value, int | float) else str(value)
