"""A data set as a stream of items: the rows of a table, the files of a folder, or utterances."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorbus._data import text
from tensorbus._data.arrays import open_rows, read_arrays, sample_count
from tensorbus._data.files import list_files
from tensorbus._data.kaldi import read_ark
from tensorbus._data.labels import LabelFile, composed, plain_label, text_label
from tensorbus._data.settings import DataSettings
from tensorbus._data.tables import Table, parse_number
from tensorbus._graph import Array
from tensorbus.errors import InputError, did_you_mean, name_list

Sample = dict[str, Array]

_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}


@dataclass(frozen=True)
class Item:
    """One entry of a data set, which gets one label and one result. It can be sent to another process.

    Attributes:
        stream: items with the same one follow each other through a stateful model.
        stream_length: how many items that stream has.
        content: its arrays, the file to read them from, or what is wrong with it.
    """

    name: str
    stream: str
    content: Mapping[str, Array] | Path | InputError
    label: Any = None
    index: int = 0
    stream_length: int = 1


class DataSet:
    """The items that some settings describe. Each pass reads them anew, in bounded memory.

    With `has_text_labels`, the labels are transcripts, and none is taken for a number.

    Attributes:
        notes: what had to be guessed, or was left out, that the user should know of.
    """

    def __init__(self, settings: DataSettings, has_text_labels: bool = False) -> None:
        self.settings = settings
        self._plain = text_label if has_text_labels else plain_label
        self.files = list_files(settings)
        self.format = self.files.format
        labels = settings.labels
        for key, kinds in (("key", ("arrays", "samples")), ("column", ("csv", "jsonl"))):
            if labels and getattr(labels, key) and self.format not in kinds:
                raise InputError(f"labels by {key} do not go with data of the format {self.format!r}")
        if settings.text and self.format not in ("csv", "jsonl"):
            raise InputError(f"`text` does not go with data of the format {self.format!r}")
        if self.format == "jsonl" and not settings.text:
            raise InputError("JSON Lines hold text, so set `text: {column: KEY, tokenizer: NAME}`")
        self.notes: list[str] = []
        self._decimal_marks: dict[str, str] = {}
        self._column_orders: dict[frozenset[str], list[str]] = {}
        self._lengths = self._stream_lengths()
        total = sum(self._lengths.values()) if self._lengths else self._count()
        if not total:
            raise InputError(f"there are no samples in {', '.join(map(str, settings.path))}")
        self.count = min(total, settings.limit or total)
        self._label_file = None
        if labels and labels.file:
            self._label_file = LabelFile(labels.file, settings, self._names(), total, has_text_labels)
            self.notes += self._label_file.notes
        self.classes = settings.classes
        if labels and labels.folders and not self.classes:
            folders = sorted({path.parent.name for _, path in self.files})
            self.classes = () if all(map(str.isdecimal, folders)) else tuple(folders)
        self.classes = tuple(map(composed, self.classes))

    def __iter__(self) -> Iterator[Item]:
        items: Iterable[Item] = itertools.islice(self._items(), self.count)
        labels: Iterable[Any] = itertools.repeat(None)
        if self._label_file is not None:
            items, ahead = itertools.tee(items)
            labels = self._label_file.labels(item.name for item in ahead)
        for index, (item, label) in enumerate(zip(items, labels, strict=False)):
            label, content = item.label if label is None else label, item.content
            if self.settings.labels and label is None and not isinstance(content, InputError):
                content = InputError("it has no label")
            yield Item(item.name, item.stream, content, label, index, self._lengths.get(item.stream, 1))

    def _stream_lengths(self) -> dict[str, int]:
        """The number of rows in each file, for the formats that have rows."""
        if self.format == "arrays":
            return {name: _row_count(path) for name, path in self.files}
        if self.format == "csv":
            return {name: self._survey(name, path) for name, path in self.files}
        if self.format == "jsonl":
            return {name: sum(1 for _ in self._json_rows(name, path)) for name, path in self.files}
        return {}

    def _survey(self, name: str, path: Path) -> int:
        """Count a table's rows, and settle its decimal mark before any sample rests on it."""
        table = self._table(path)
        count = sum(1 for _ in table.rows())
        if not self.settings.text:
            self._decimal_marks[name] = table.decimal_mark(self._columns(table)[0])
        self.notes += table.notes.values()
        return count

    def _names(self) -> Iterator[str]:
        is_file = self.format in ("samples", "images", "wav")
        yield from self.files.names if is_file else (item.name for item in self._items())

    def _count(self) -> int:
        return sum(1 for _ in self._items()) if self.format == "ark" else len(self.files.names)

    def _items(self) -> Iterator[Item]:
        readers: Mapping[str, Callable[[str, Path], Iterator[Item]]] = {
            "arrays": self._array_rows,
            "csv": self._csv_rows,
            "jsonl": self._json_rows,
            "ark": self._utterances,
        }
        by_folder = self.settings.labels and self.settings.labels.folders
        for name, path in self.files:
            for item in readers.get(self.format, self._whole_file)(name, path):
                yield dataclasses.replace(item, label=self._plain(path.parent.name)) if by_folder else item

    def _whole_file(self, name: str, path: Path) -> Iterator[Item]:
        key = self.settings.labels and self.settings.labels.key
        try:
            yield self._with_label(name, name, read_arrays(path)) if key else Item(name, name, path)
        except InputError as error:
            yield Item(name, name, error)

    def _array_rows(self, name: str, path: Path) -> Iterator[Item]:
        with open_rows(path) as readers:
            columns = {
                key: r.rows() if r.shape else itertools.repeat(r.whole()) for key, r in readers.items()
            }
            for index in range(sample_count(path, readers)):
                yield self._with_label(
                    f"{name}[{index}]", name, {key: next(rows) for key, rows in columns.items()}
                )

    def _with_label(self, name: str, stream: str, arrays: Sample) -> Item:
        key = self.settings.labels and self.settings.labels.key
        if key and key not in arrays:
            raise InputError(
                f"{stream} has no array {key!r}, only {name_list(arrays)}.{did_you_mean(key, arrays)}"
            )
        return Item(name, stream, arrays, self._plain(arrays.pop(key)) if key else None)

    def _table(self, path: Path) -> Table:
        return Table(path, self.settings.csv, self.settings.text.column if self.settings.text else None)

    def _columns(self, table: Table) -> tuple[list[int], int | None, int | None]:
        """The columns that are fed, that of the label, and that of the name."""
        settings = self.settings
        label = table.column(settings.labels.column) if settings.labels and settings.labels.column else None
        naming = table.column(settings.csv.name) if settings.csv.name else None
        if chosen := settings.text.columns if settings.text else settings.csv.columns:
            return [table.column(column) for column in chosen], label, naming
        columns = [i for i in range(table.width) if i not in (label, naming) and not table.is_index(i)]
        return self._in_first_order(table.header, columns) if table.header else columns, label, naming

    def _json_rows(self, name: str, path: Path) -> Iterator[Item]:
        settings = self.settings
        assert settings.text is not None
        for line, record in text.json_records(path, settings.csv.encoding):
            try:
                if isinstance(record, InputError):
                    raise record
                content = {"": text.sentences([text.field(record, key) for key in settings.text.columns])}
                label = (
                    text.field(record, key) if settings.labels and (key := settings.labels.column) else None
                )
                row_name = (
                    str(text.field(record, settings.csv.name)) if settings.csv.name else f"{name}:{line}"
                )
                yield Item(row_name, name, content, self._plain(label))
            except InputError as error:
                yield Item(f"{name}:{line}", name, error)

    def _csv_rows(self, name: str, path: Path) -> Iterator[Item]:
        table = self._table(path)
        columns, label, naming = self._columns(table)
        width = max(table.width, len(table.header or ()))
        for number, (line, cells) in enumerate(table.rows(), 1):
            content: Sample | InputError
            cells += [""] * (width - len(cells))
            try:
                if len(cells) > width:
                    raise InputError(f"expected {table.width} cells, but got {len(cells)}")
                if self.settings.text:
                    content = {"": text.sentences([cells[index] for index in columns])}
                elif number == self._lengths[name] > 1 and cells[0].lower().rstrip(":") in _TOTALS:
                    raise InputError(f"line {line} looks like a row of totals, so delete or rename it")
                else:
                    mark = self._decimal_marks[name]
                    content = {"": np.array([_number(table, cells, index, mark) for index in columns])}
            except InputError as error:
                content = error
            row_name = cells[naming] if naming is not None else f"{name}:{line}"
            yield Item(
                row_name, name, content, self._plain(cells[label] or None) if label is not None else None
            )

    def _in_first_order(self, header: list[str], columns: list[int]) -> list[int]:
        """Files that have the same columns feed them in one order, which is the first such file's."""
        by_heading = {header[index].lower(): index for index in columns if index < len(header)}
        if len(by_heading) < len(columns):
            return columns
        order = self._column_orders.setdefault(frozenset(by_heading), list(by_heading))
        return [by_heading[heading] for heading in order]

    @staticmethod
    def _utterances(name: str, path: Path) -> Iterator[Item]:
        return (Item(key, f"{name}:{key}", {"": matrix}) for key, matrix in read_ark(path))


def _number(table: Table, cells: list[str], index: int, decimal: str) -> float:
    try:
        return parse_number(cells[index], decimal)
    except ValueError:
        column = repr(table.header[index]) if table.header and index < len(table.header) else index + 1
        raise InputError(f"expected a number in column {column}, but got {cells[index]!r}") from None


def _row_count(path: Path) -> int:
    with open_rows(path) as readers:
        return sample_count(path, readers)
