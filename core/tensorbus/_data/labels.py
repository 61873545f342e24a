"""The labels of a data set's samples."""

from __future__ import annotations

import dataclasses
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from tensorbus._data.arrays import open_rows, sample_count
from tensorbus._data.settings import CsvSettings, DataSettings
from tensorbus._data.tables import Table
from tensorbus.errors import InputError, name_list

_HEADINGS = {"label", "labels", "class", "target", "category", "y"}


def composed(text: str) -> str:
    """Normalise text to NFC. macOS stores accents apart from their letters, and keyboards do not."""
    return unicodedata.normalize("NFC", text)


def _as_python(label: Any) -> Any:
    if isinstance(label, np.ndarray | np.generic):
        label = label.item() if label.size == 1 else label.tolist()
    return label.decode(errors="replace") if isinstance(label, bytes) else label


def plain_label(label: Any) -> Any:
    """A whole number as an int, however it was stored; any other label as a float, text or a list."""
    label = _as_python(label)
    if isinstance(label, str):
        try:
            number = float(label.replace(",", ".") if label.endswith((",0", ",00")) else label)
        except ValueError:
            return composed(label)
        label = number if math.isfinite(number) and "_" not in label else label
    return (
        int(label) if isinstance(label, bool) or (isinstance(label, float) and label.is_integer()) else label
    )


def text_label(label: Any) -> Any:
    """A transcript as it is written, so that "007" is not "7". A list of indices stays one."""
    label = _as_python(label)
    return label if label is None or isinstance(label, list) else composed(str(label).strip())


class LabelFile:
    """A file of labels, which are matched to the samples either all by order or all by name.

    With `are_text`, they are transcripts, and only a `.csv` file gives commas and quotes a meaning.

    Attributes:
        notes: what was guessed.
    """

    def __init__(
        self, path: Path, settings: DataSettings, names: Iterable[str], count: int, are_text: bool
    ) -> None:
        self._are_text = are_text
        self._plain = text_label if are_text else plain_label
        self.notes: list[str] = []
        self._path = path
        self._table: Table | None = None
        self._by_name: dict[str, Any] | None = None
        if path.suffix.lower() in (".npy", ".npz"):
            with open_rows(path) as readers:
                if len(readers) != 1:
                    raise InputError(f"expected one array of labels in {path}, but got {len(readers)}")
                found = sample_count(path, readers)
        else:
            table = self._open_transcripts(settings) if are_text else self._open_classes(settings)
            found = sum(1 for _ in table.rows())
            if table.width > 1:
                self._by_name = self._match_names(table, names, in_step=found == count)
            elif are_text:
                self._refuse_joined_names(table, names)
        if self._by_name is None and found != count:
            raise InputError(f"{path} has {found:,} labels, but there are {count:,} samples")

    def labels(self, names: Iterator[str]) -> Iterator[Any]:
        """The label for each name, or None where there is none."""
        if self._by_name is None:
            return (label for _, label in zip(names, self._in_file_order(), strict=False))
        return (self._by_name.get(_key_of(name, self._by_name) or "") for name in names)

    def _open_classes(self, settings: DataSettings) -> Table:
        layout = CsvSettings(encoding=settings.csv.encoding)
        # A class name may hold spaces or commas, and then each line is one label.
        table = self._open(dataclasses.replace(layout, delimiter="\t"))
        classes = {str(plain_label(name)) for name in settings.classes}
        is_whole = table.width == 1 and all(str(self._label(cells)) in classes for _, cells in table.rows())
        return table if is_whole else self._open(layout)

    def _open_transcripts(self, settings: DataSettings) -> Table:
        layout = CsvSettings(encoding=settings.csv.encoding, header=False)
        is_csv = self._path.suffix.lower() == ".csv"
        return self._open(layout if is_csv else dataclasses.replace(layout, delimiter="\t", quotes=False))

    def _refuse_joined_names(self, table: Table, names: Iterable[str]) -> None:
        """Refuse lines such as "1.png some words", which would only show as a poor accuracy."""
        parts = (re.split("[ ,;]", composed(cells[0]), maxsplit=1) for _, cells in table.rows())
        first_words = {words[0] for words in parts if len(words) > 1}
        if all(_key_of(name, first_words) for name in names):
            raise InputError(f"{self._path}: each line starts with a sample's name. Put a tab after it.")

    def _open(self, layout: CsvSettings) -> Table:
        table = self._table = Table(self._path, layout, "-1" if self._are_text else None)
        if _HEADINGS.intersection(map(str.lower, table.first)):
            table.skip_first_row()
        headings = [cell.lower() for cell in table.header or ()]
        self._column = next((i for i, name in enumerate(headings) if name in _HEADINGS), table.width - 1)
        return table

    def _in_file_order(self) -> Iterator[Any]:
        if self._table is not None:
            yield from (self._label(cells) for _, cells in self._table.rows())
            return
        with open_rows(self._path) as readers:
            yield from map(self._plain, next(iter(readers.values())).rows())

    def _label(self, cells: Sequence[str]) -> Any:
        return self._plain(cells[self._column]) if self._column < len(cells) else None

    def _match_names(self, table: Table, names: Iterable[str], in_step: bool) -> dict[str, Any] | None:
        """The labels by name, or None if the file only numbers its rows and so goes by position."""
        column = 1 if self._column == 0 or (table.is_index(0) and table.width > 2) else 0
        by_name: dict[str, Any] = {}
        for line, cells in table.rows():
            name = composed("".join(cells[column : column + 1])).replace("\\", "/").removeprefix("./")
            if name and by_name.setdefault(name, self._label(cells)) != self._label(cells):
                raise InputError(f"{self._path}:{line}: {name!r} has two different labels")
        uses = Counter(_key_of(name, by_name) for name in names)
        unmatched, shared = uses.pop(None, 0), [key for key, times in uses.items() if key and times > 1]
        if uses and not unmatched and not shared:
            return by_name
        is_numbered = any(list(by_name) == [str(i + s) for i in range(len(by_name))] for s in (0, 1))
        if in_step and is_numbered and (table.is_index(column) or not uses):
            return None
        advice = "Give each sample's name beside its label, or the labels alone in the samples' order."
        if not uses:
            first = next(iter(by_name), "")
            raise InputError(f"{self._path} names no sample: its first name is {first!r}. {advice}")
        if table.is_index(column) or (in_step and is_numbered):
            problem = "its numbers could be the samples' names or their positions"
            raise InputError(f"{self._path}: {problem}. {advice}")
        if shared:
            self.notes.append(f"{self._path.name}: several samples take the label of {name_list(shared, 3)}")
        return by_name


def _key_of(name: str, keys: Container[str]) -> str | None:
    """The key that names a sample, with or without its folder and suffix."""
    path = PurePosixPath(name := composed(name))
    spellings = (name, name.removesuffix(path.suffix), path.name, path.stem)
    return next((key for key in spellings if key in keys), None)
