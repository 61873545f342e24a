"""Reads YAML as people type it. Scalars stay text for the schema to parse, and keys keep their line."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tensorbus._data import encoding_of
from tensorbus._schema import KeyPath, Scalar
from tensorbus.errors import ConfigError

MAX_BYTES = 4 << 20
MAX_DEPTH = 64
MAX_VALUES = 1_000_000

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_INDENT = re.compile("^[ \t\N{NO-BREAK SPACE}]+", re.MULTILINE)
_PASTED_SPACE = re.compile("(?<=[-:,])\N{NO-BREAK SPACE}")
_CODE_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_NULLS = ("", "~", "null", "Null", "NULL")
_STANDARD_TAGS = {f"tag:yaml.org,2002:{name}" for name in "str int float bool null seq map".split()}  # noqa: SIM905
_ADVICE = {
    "alphabetic or numeric": "Put a pattern that starts with * in quotes.",
    "mapping values": "Check the indentation, and the colon and space on the line above.",
    "expected ':'": "Write `key: value`, with a colon and a space.",
    "expected key": "Check the indentation, and that quotes are closed.",
    "expected ','": "Close the bracket, or add the comma.",
    "escape": "In double quotes a backslash is an escape: use single quotes, or `/` in a path.",
    "hexdecimal": "In double quotes a backslash is an escape: use single quotes, or `/` in a path.",
    "end of stream": "Close the quotes.",
    "cannot start any token": "Put the value in quotes.",
}


class YamlError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


@dataclass
class Document:
    """Parsed YAML, as dicts, lists, `Scalar`s and None, with the line of each key and outer list item."""

    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict, compare=False)


def read_yaml(path: Path) -> Document:
    """Read a file, or raise `ConfigError` with its name and the line."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the config {path}: {error.strerror}.") from error
    if len(raw) > MAX_BYTES:
        raise ConfigError(
            f"{path}: a config may have {MAX_BYTES >> 20} MiB. Keep large inputs in .npy files."
        )
    try:
        return parse_yaml(raw.decode(encoding_of(raw)).removeprefix("\ufeff"), path.parent)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from error
    except YamlError as error:
        raise ConfigError(f"{path}:{error.line}: {error}") from error


def parse_yaml(text: str, base: Path | None = None) -> Document:
    """Parse text whose paths are relative to `base`, or raise `YamlError`."""
    text = re.sub("\r\n?", "\n", text)
    if control := yaml.reader.Reader.NON_PRINTABLE.search(text):
        raise YamlError(text.count("\n", 0, control.start()) + 1, f"{control[0]!r} is no text. Remove it.")
    text = _CODE_FENCE.sub("", _PASTED_SPACE.sub(" ", text))
    indents = list(_INDENT.finditer(text))
    tabbed = next((indent for indent in indents if "\t" in indent[0]), None)
    if tabbed is None or not any(" " in indent[0] for indent in indents):
        return _build(_with_spaces(text, 8), base)
    # YAML forbids tabs here. They are taken if the text means the same however wide a tab is.
    with contextlib.suppress(YamlError):
        narrow, usual, wide = (_build(_with_spaces(text, width), base) for width in (2, 4, 8))
        if narrow == usual == wide:
            return usual
    line = text.count("\n", 0, tabbed.start()) + 1
    raise YamlError(line, "tabs and spaces are mixed, so the nesting is unclear. Indent with spaces.")


def _with_spaces(text: str, tab_width: int) -> str:
    return _INDENT.sub(lambda indent: " " * len(indent[0].expandtabs(tab_width)), text)


def _build(text: str, base: Path | None) -> Document:
    try:
        return _DocumentBuilder(text, base).document()
    except yaml.MarkedYAMLError as error:
        problem = error.problem or ""
        # An unclosed bracket or quote, or a missing colon, is noticed later than where it is.
        noticed_late = any(words in problem for words in ("expected ','", "expected ':'", "end of stream"))
        mark = error.context_mark if noticed_late else error.problem_mark
        advice = next((f" {advice}" for words, advice in _ADVICE.items() if words in problem), "")
        raise YamlError(
            mark.line + 1 if mark else 1, f"this is not valid YAML: {problem}.{advice}"
        ) from error


class _DocumentBuilder:
    """Builds a `Document` from the parser's events, so it can stop as soon as a limit is passed."""

    def __init__(self, text: str, base: Path | None) -> None:
        self._events = yaml.parse(text, _PARSER)
        self._base = base
        self._lines: dict[KeyPath, int] = {}
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its size and its height
        self._count = 0
        self._deepest = 0

    def document(self) -> Document:
        data = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                first = next(self._events)
                self._lines.setdefault((), _line(first))
                if (value := self._value(first, ())) is not None:
                    if data is not None:
                        raise YamlError(_line(event), "a second document starts here. Remove the `---`.")
                    data = value
        return Document(data, self._lines)

    def _value(self, event: Any, path: KeyPath) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise YamlError(_line(event), f"no anchor &{event.anchor} is complete before this alias.")
            value, size, height = self._anchors[event.anchor]
            self._grow(event, size, len(path) + height)
            return value
        if event.tag and event.tag not in _STANDARD_TAGS:
            raise YamlError(_line(event), f"the tag {event.tag!r} is not supported. Remove it.")
        count, deepest, self._deepest = self._count, self._deepest, 0
        self._grow(event, 1, len(path))
        if isinstance(event, yaml.ScalarEvent):
            quoted = bool(event.style) or (event.tag or "").endswith(":str")
            value = None if not quoted and event.value in _NULLS else Scalar(event.value, quoted, self._base)
        else:
            value = self._list(path) if isinstance(event, yaml.SequenceStartEvent) else self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._count - count, self._deepest - len(path))
        self._deepest = max(deepest, self._deepest)
        return value

    def _grow(self, event: Any, size: int, depth: int) -> None:
        self._count += size
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise YamlError(_line(event), f"lists and mappings may nest {MAX_DEPTH} deep.")
        if self._count > MAX_VALUES:
            raise YamlError(_line(event), f"a config may hold {MAX_VALUES:,} values, with aliases expanded.")

    def _list(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            at = (*path, len(items))
            if not path or isinstance(path[-1], str):
                self._lines[at] = _line(event)
            items.append(self._value(event, at))
        return items

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise YamlError(_line(event), "a key must be a name. Put it in quotes.")
            at = (*path, event.value)
            if event.value in own:
                repeated = f"the key {event.value!r} is repeated from line {self._lines[at]}. Keep one."
                raise YamlError(_line(event), repeated)
            self._lines[at] = _line(event)
            value = self._value(next(self._events), at)
            if event.value != "<<" or event.style:
                own[Scalar(event.value, bool(event.style), self._base)] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise YamlError(_line(event), "`<<` merges mappings only.")
                merged = {**source, **merged}
        return {**merged, **own}


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
