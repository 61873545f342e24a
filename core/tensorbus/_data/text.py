"""Sentences as a model's inputs, and the records of JSON Lines files."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorbus._data.media import Dims
from tensorbus._data.settings import TextSettings, require
from tensorbus._data.tables import text_lines
from tensorbus._graph import Array
from tensorbus.errors import InputError, did_you_mean, name_list

_PADDING_TOKENS = ("[PAD]", "<pad>")
# What a tokenizer makes, by a word in the name of the input that takes it. The first that fits counts.
_ROLES = {
    "mask": "attention_mask",
    "type": "type_ids",
    "segment": "type_ids",
    "position": "positions",
    "ids": "ids",
    "token": "ids",
}


class TextEncoder:
    """Turns a sentence, or a pair of them, into the inputs of a model, which are given as shapes by name."""

    def __init__(self, settings: TextSettings, inputs: Mapping[str, Dims | None], target: str | None) -> None:
        assert settings.tokenizer is not None
        library, path = require("tokenizers", "reading text"), settings.tokenizer.path()
        try:
            self._tokenizer = library.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises nothing more exact
            raise InputError(f"cannot read {path} as a tokenizer.json: {error}") from error
        self._roles = {
            name: "ids" if name == target else next((r for w, r in _ROLES.items() if w in name.lower()), "")
            for name in inputs
        }
        if unknown := [name for name, role in self._roles.items() if not role]:
            advice = "Give it under `inputs`, or name it in `dataset.input` if it takes the tokens."
            raise InputError(f"a tokenizer makes nothing for the input {name_list(unknown)}. {advice}")
        fixed = next((dims[-1] for dims in inputs.values() if dims and dims[-1]), None)
        self._set_length(settings.length or fixed)

    def _set_length(self, length: int | None) -> None:
        tokenizer = self._tokenizer
        if length is None:
            tokenizer.no_padding()
            return
        ids = (found for token in _PADDING_TOKENS if (found := tokenizer.token_to_id(token)) is not None)
        tokenizer.enable_padding(**{"pad_id": next(ids, 0), **(tokenizer.padding or {}), "length": length})
        tokenizer.enable_truncation(length)

    def __call__(self, sentences: Sequence[str]) -> dict[str, Array]:
        try:
            made = self._tokenizer.encode(*sentences)
        except Exception as error:
            raise InputError(f"the tokenizer failed: {error}") from error
        return {
            name: np.array(range(len(made)) if role == "positions" else getattr(made, role), np.int64)
            for name, role in self._roles.items()
        }


def json_records(path: Path, encoding: str | None) -> Iterator[tuple[int, dict[str, Any] | InputError]]:
    """Each line of a JSON Lines file that is not blank: its number, and its object or its error."""
    for number, line in enumerate(text_lines(path, encoding), 1):
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                record = InputError(f"this line is not JSON: {error}")
            is_known = isinstance(record, dict | InputError)
            yield number, record if is_known else InputError("expected one JSON object on each line")


def field(record: Mapping[str, Any], key: str) -> Any:
    """A record's value for a key in any letter case, or `InputError`."""
    for name in (key, *record):
        if name in record and name.lower() == key.lower():
            return record[name]
    raise InputError(f"it has no key {key!r}, only {name_list(record)}.{did_you_mean(key, record)}")


def sentences(values: Sequence[Any]) -> Array:
    """A sample's text, or its pair of texts."""
    for value in values:
        if not (isinstance(value, str) and value.strip()):
            raise InputError(f"expected text, but got {value!r:.40}")
    return np.array(values, object)
