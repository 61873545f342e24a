"""Reads CSV files as people, spreadsheets, pandas and R save them."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tensorbus._data.encoding import encoding_of
from tensorbus._data.settings import CsvSettings
from tensorbus.errors import InputError, did_you_mean, name_list

_DELIMITERS = "\t;|, "
_HEAD_ROWS = 200
_HEAD_BYTES = 1 << 20
_NUMERIC = re.compile(r"[-+]?(?:[\d.,' ]*\d\.?(?:e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_MISSING = {"NA", "N/A", "#N/A", "<NA>"}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{group}' ]\d{{3}})+(?:[{mark}]\d*)?")
    for mark, group in (".,", ",.")
}
_WIDEST_DOUBTFUL = 8  # a longer row of 0, 1, 2, ... is no coincidence

Row = tuple[int, list[str]]
"""A line number and its cells."""


class Table:
    """A text table's layout, found from its first rows. Its rows are read anew on each pass.

    With `text_column`, the table holds sentences under that heading or number, and cells stay as they are.

    Attributes:
        notes: what was guessed or left out and could have been a sample, once the rows have been read.
    """

    def __init__(self, path: Path, settings: CsvSettings, text_column: str | None = None) -> None:
        self.path = path
        self.notes: dict[str, str] = {}
        self._settings = settings
        self._is_text = text_column is not None
        self._encoding = settings.encoding or _guess_encoding(path)
        heads = {
            delimiter: [*itertools.islice(filter(self._is_content, self._rows(delimiter)), _HEAD_ROWS)]
            for delimiter in (settings.delimiter or _DELIMITERS).replace("\\t", "\t")
            if not (self._is_text and delimiter == " " != settings.delimiter)
        }
        headings = {delimiter: _row_with(text_column, rows) for delimiter, rows in heads.items()}
        self.delimiter = max(heads, key=lambda d: (len(headings[d][1]), _merit(d, heads[d])))
        head = heads[self.delimiter]
        if not head:
            raise InputError(f"{path} has no rows")
        if (named := headings[self.delimiter])[1]:
            head, self.width = head[head.index(named) :], len(named[1])
        else:
            self.width = _usual_width(head)
            # A title, or a spreadsheet's `sep=;`, stands above the table and is narrower.
            head = list(itertools.dropwhile(lambda row: _is_title(row[1], self.width), head)) or head
        self.first = head[0][1]
        has_header = bool(named[1]) or self._has_header(head)
        self.header = self.first if has_header else None
        if has_header and _has_row_names(head):
            self.header, self.width = ["", *self.first], len(self.first) + 1
        self._start = head[0][0] + has_header

    def rows(self) -> Iterator[Row]:
        """The rows below the header. Files that were joined repeat it, and that is no row."""
        is_data = all(map(_NUMERIC.fullmatch, self.first))
        left_out, last_gap = 0, 0
        for line, cells in self._rows(self.delimiter, strict=self._is_text):
            if line < self._start:
                continue
            if not self._is_content((line, cells)):
                left_out, last_gap = left_out + 1, line
            elif self.header is None or cells != self.first or (is_data and self._settings.header):
                if left_out:
                    self.notes["gaps"] = (
                        f"{self.path.name}: {left_out:,} empty or comment row(s) between the others "
                        f"are no samples, the last on line {last_gap}"
                    )
                yield line, cells
            elif is_data:
                raise InputError(
                    f"{self.path}:{line}: this row equals the first, which was taken for a header. "
                    "Set csv.header."
                )

    def skip_first_row(self) -> None:
        """Take the first row for a header after all."""
        if self.header is None:
            self.header, self._start = self.first, self._start + 1

    def column(self, name: str) -> int:
        """A column's index, by its name in any letter case, or by its number (from 1; -1 is the last)."""
        names = [cell.lower() for cell in self.header or ()]
        if names.count(name.strip().lower()) > 1:
            raise InputError(f"{self.path} has several columns named {name!r}. Give the number of one.")
        if name.strip().lower() in names:
            return names.index(name.strip().lower())
        if re.fullmatch(r"-?[1-9]\d{0,8}", name) and abs(int(name)) <= self.width:
            return int(name) - 1 if int(name) > 0 else self.width + int(name)
        has = f"the columns {name_list(self.header, 12)}" if self.header else f"{self.width} unnamed columns"
        raise InputError(
            f"{self.path} has no column {name!r}, but {has}.{did_you_mean(name, self.header or ())}"
        )

    def is_index(self, column: int) -> bool:
        """Whether the column has no heading of its own, as the row numbers of pandas and R have none."""
        heading = self.header[column] if self.header and column < len(self.header) else None
        return heading in ("", "Unnamed: 0")

    def decimal_mark(self, columns: Sequence[int]) -> str:
        """The mark that every number in these columns agrees with. Reads the whole file."""
        if self._settings.decimal:
            return self._settings.decimal
        proofs: dict[str, str] = {}
        doubts: dict[str, str] = {}
        for line, cells in self.rows():
            for cell in (cells[index] for index in columns if index < len(cells)):
                mark = "," if cell.rfind(",") > cell.rfind(".") else "." if "." in cell else ""
                if mark not in proofs and _NUMERIC.fullmatch(cell.replace("\N{MINUS SIGN}", "-")):
                    is_grouped = mark and _GROUPED["," if mark == "." else "."].fullmatch(cell)
                    (doubts if is_grouped else proofs).setdefault(mark, f"{cell!r} on line {line}")
        if "." in proofs and "," in proofs:
            problem = f"{proofs['.']} has a decimal point, but {proofs[',']} has a decimal comma"
        elif "." in proofs or "," in proofs:
            return "." if "." in proofs else ","
        elif "," in doubts:
            problem = f"the comma in {doubts[',']} may mark decimals or thousands"
        elif "." in doubts and "" in proofs and self.delimiter == ";":
            problem = f"the point in {doubts['.']} may mark decimals or thousands"
        else:
            return "."
        raise InputError(f"{self.path}: {problem}. Set csv.decimal.")

    def _has_header(self, head: Sequence[Row]) -> bool:
        if self._settings.header is not None:
            return self._settings.header
        first, rest = self.first, [cells for _, cells in head[1:]]
        if (
            not first[0]
            and len(rest) > 1
            and all(row[0].isdecimal() for row in rest)
            and _is_counting(first[1:])
        ):
            return True  # pandas numbers the columns that have no names
        if _is_counting(first) and rest:
            has_fractions = all(
                not row[0].lstrip("-").isdecimal() and _NUMERIC.fullmatch(row[0]) for row in rest
            )
            if len(first) > 2 or has_fractions:
                if len(first) <= _WIDEST_DOUBTFUL and not (has_fractions and len(first) > 2):
                    self.notes["header"] = (
                        f"{self.path.name}: the first row, {self.delimiter.join(first)}, was taken for "
                        "the header that pandas writes. Set csv.header to settle it"
                    )
                return True
        numeric = [
            index
            for index in range(len(first))
            if 2 * sum(index < len(row) and bool(_NUMERIC.fullmatch(row[index])) for row in rest) > len(rest)
        ]
        # One word among numbers is a bad sample, not a header.
        words = sum(not (_NUMERIC.fullmatch(first[index]) or first[index] in _MISSING) for index in numeric)
        return 2 * words > len(numeric)

    def _is_content(self, row: Row) -> bool:
        cells = row[1]
        return bool(cells) and (self._is_text or not cells[0].startswith(("# ", "```")))

    def _rows(self, delimiter: str, strict: bool = False) -> Iterator[Row]:
        """All but blank lines. `strict` refuses a stray quote, which would swallow the rows after it."""
        lines = text_lines(self.path, self._encoding)
        reader = csv.reader(
            lines if self._is_text else map(_plain_spaces, lines),
            delimiter=delimiter,
            skipinitialspace=True,
            strict=strict,
            quoting=csv.QUOTE_MINIMAL if self._settings.quotes else csv.QUOTE_NONE,
        )
        ended = 0
        try:
            for raw in reader:
                cells = [cell.strip() for cell in raw]
                while cells and not cells[-1]:
                    cells.pop()
                if raw:
                    yield ended + 1, cells
                ended = reader.line_num
        except csv.Error as error:
            advice = "If its quotes are plain text, set csv.quotes to false."
            raise InputError(f"{self.path}:{ended + 1}: cannot read this row: {error}. {advice}") from error


def text_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """A file's lines with their endings, and without byte-order marks."""
    encoding = encoding or _guess_encoding(path)
    try:
        with path.open(encoding=encoding, newline="") as file:
            for number, line in enumerate(file, 1):
                if "\0" in line:
                    advice = "Remove it, or set csv.encoding if the file is UTF-16."
                    raise InputError(f"{path}:{number}: this line holds a NUL byte. {advice}")
                yield line.removeprefix("\ufeff")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text throughout: {error}. Set csv.encoding.") from error


def parse_number(cell: str, decimal: str) -> float:
    """Raises `ValueError` for a cell that is no number under this decimal mark."""
    text = cell.replace("\N{MINUS SIGN}", "-")
    other = "," if decimal == "." else "."
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(f"[{other}' ]", "", text)
    if other in text or "_" in text:
        raise ValueError(cell)
    return float(text.replace(",", "."))


def _guess_encoding(path: Path) -> str:
    """The encoding of a file, going by its first mebibyte."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    end = len(head)
    while len(head) == _HEAD_BYTES and end and head[end - 1] >= 0x80:  # the cut may be within a character
        end -= 4
    return encoding_of(head[:end])


def _plain_spaces(line: str) -> str:
    return line if line.isascii() else re.sub("[\u00a0\u202f\u2009]", " ", re.sub("[\u200b\ufeff]", "", line))


def _row_with(heading: str | None, rows: Sequence[Row]) -> Row:
    """The first row that has this heading, or a row of no cells. A number is no heading."""
    if heading is None or _NUMERIC.fullmatch(heading):
        return 0, []
    return next((row for row in rows if heading.strip().lower() in map(str.lower, row[1])), (0, []))


def _usual_width(rows: Iterable[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _merit(delimiter: str, rows: Sequence[Row]) -> tuple[bool, bool]:
    """Whether the delimiter cuts the rows evenly. Spaces do so only where they leave numbers."""
    if not rows:
        return False, False
    width = _usual_width(rows)
    even = [cells for _, cells in rows if len(cells) == width]
    if delimiter == " ":
        return width > 1 and all(_NUMERIC.fullmatch(cells[-1]) for cells in even[1:] or even), False
    return width > 1, True


def _is_title(cells: list[str], width: int) -> bool:
    if not cells[0] and len(cells) == width:
        return False  # the heading of an index is empty
    narrow = sum(map(bool, cells)) < min(width, max(width // 2, 2))
    return cells[0].lower().startswith("sep=") or (narrow and not _NUMERIC.fullmatch(cells[0]))


def _is_counting(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2 and so on."""
    return list(cells) == [str(index) for index in range(len(cells))]


def _has_row_names(head: Sequence[Row]) -> bool:
    """Whether the rows have one cell more than the header, as R's `write.table` gives no heading to names."""
    rest = [cells for _, cells in head[1:]]
    is_wider = bool(rest) and all(len(cells) == len(head[0][1]) + 1 for cells in rest)
    return is_wider and bool(head[0][1][0]) and len({cells[0] for cells in rest}) == len(rest)
