"""What a type hint asks for, in a form that parsing and describing share."""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
import typing
from collections import abc
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tensorbus.errors import PluginError

# Evaluating annotations is slow, and every load parses options.
_type_hints: abc.Callable[[type], dict[str, Any]] = functools.lru_cache(maxsize=256)(typing.get_type_hints)

KeyPath = tuple[str | int, ...]
Kind = Literal["any", "union", "choice", "list", "tuple", "dict", "custom", "record", "class"]

_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    types.NoneType: "null",
}


class Hint(NamedTuple):
    """A type hint, sorted into the kinds that the schema knows.

    `origin` is the class. `args` holds the members of a union, the choices, or the types of the items.
    """

    kind: Kind
    origin: Any
    args: tuple[Any, ...] = ()

    @property
    def choices(self) -> list[Any]:
        """The choices as users write them."""
        return [arg.value if isinstance(arg, enum.Enum) else arg for arg in self.args]


def classify(hint: Any) -> Hint:
    origin, args = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint is Any or hint is object:
        return Hint("any", hint)
    if origin is typing.Union or origin is types.UnionType:
        return Hint("union", origin, args)
    if origin is Literal:
        return Hint("choice", origin, args)
    if not isinstance(origin, type):
        return Hint("any", Any)
    if issubclass(origin, enum.Enum):
        return Hint("choice", origin, tuple(origin))
    if origin is tuple and args and args[-1] is not Ellipsis:
        return Hint("tuple", tuple, args)
    if origin in (list, tuple, set, frozenset, abc.Sequence, abc.Collection, abc.Iterable):
        return Hint("list", origin if origin in (list, set, frozenset) else tuple, args[:1] or (Any,))
    if origin in (dict, abc.Mapping, abc.MutableMapping):
        return Hint("dict", dict, args or (Any, Any))
    if hasattr(origin, "parse_setting"):
        return Hint("custom", origin)
    return Hint("record" if dataclasses.is_dataclass(origin) else "class", origin)


def settings_of(cls: type) -> dict[str, tuple[dataclasses.Field[Any], Any]]:
    """The fields that a user can set, each with its type, by name."""
    if not dataclasses.is_dataclass(cls):
        raise PluginError(f"options must be a dataclass, and {cls!r} is not")
    try:
        hints = _type_hints(cls)
    except (NameError, TypeError) as error:
        raise PluginError(f"the field types of {cls.__name__} cannot be read: {error}") from error
    return {field.name: (field, hints[field.name]) for field in dataclasses.fields(cls) if field.init}


def default_of(field: dataclasses.Field[Any]) -> Any:
    """The field's default, or `dataclasses.MISSING`."""
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def expectation(hint: Any) -> str:
    """What a hint asks for, in words."""
    wanted = classify(hint)
    match wanted.kind:
        case "any":
            return "any value"
        case "union":
            return " or ".join(expectation(arg) for arg in wanted.args if arg is not types.NoneType)
        case "choice":
            return ("one of " if len(wanted.args) > 1 else "") + ", ".join(map(str, wanted.choices))
        case "list":
            return f"a list, each item {expectation(wanted.args[0])}"
        case "tuple":
            return f"a list of {len(wanted.args)}"
        case "dict":
            return "a mapping (name: value)"
        case "record":
            return f"a mapping with the keys {', '.join(settings_of(wanted.origin)) or '(none)'}"
    return _NAMES.get(wanted.origin, f"a {wanted.origin.__name__}")


def normal_key(key: object) -> str:
    """The spelling by which keys are compared: lower case, with `_` for `-` and for spaces."""
    return str(key).strip().casefold().replace("-", "_").replace(" ", "_")
