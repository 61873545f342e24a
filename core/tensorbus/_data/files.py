"""Which files a data set names, and what kind they are."""

from __future__ import annotations

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tensorbus._data.settings import DataSettings, Format
from tensorbus.errors import InputError

_SUFFIXES: dict[Format, str] = {
    "samples": ".npy .npz",
    "images": ".png .jpg .jpeg .bmp .gif .tif .tiff .webp .ppm .pgm",
    "wav": ".wav .flac .ogg",
    "ark": ".ark",
    "csv": ".csv .tsv",
}
_FORMAT_OF = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


@dataclass(frozen=True)
class Listing:
    """A data set's files in natural order. Their names are strings relative to `root`, to save memory."""

    root: Path
    names: list[str]
    format: Format

    def __iter__(self) -> Iterator[tuple[str, Path]]:
        return ((name, self.root / name) for name in self.names)


def list_files(settings: DataSettings) -> Listing:
    """Expand a data set's paths, folders and globs, and work out its format from the suffixes."""
    named = [os.path.abspath(path) for path in settings.path if path.is_file()]
    found = [file for path in settings.path for file in _expand(path)]
    label_file = settings.labels and settings.labels.file and os.path.abspath(settings.labels.file)
    found = [file for file in dict.fromkeys(found) if file != label_file or file in named]
    kind = settings.format
    if kind == "auto" and (settings.text or (found and all(map(_is_json_lines, found)))):
        kind = "jsonl" if any(map(_is_json_lines, found)) else "csv"
    if kind == "auto":
        kinds = Counter(filter(None, map(_format, found)))
        if not kinds:
            shown = ", ".join(map(str, settings.path))
            raise InputError(f"{shown} holds no file of a known kind ({' '.join(_FORMAT_OF)}). Set `format`.")
        kind = kinds.most_common(1)[0][0]
        if kind == "samples" and len(named) == len(settings.path):
            kind = "arrays"
    wanted = "samples" if kind == "arrays" else kind
    is_wanted = _is_json_lines if kind == "jsonl" else lambda file: _format(file) == wanted
    files = [file for file in found if is_wanted(file) or file in named] or found
    if not files:
        raise InputError(f"there are no files in {', '.join(map(str, settings.path))}")
    root = os.path.commonpath(
        [str(path.absolute()) for path in settings.path if path.is_dir()] + [*map(os.path.dirname, files)]
    )
    return Listing(Path(root), [os.path.relpath(file, root).replace(os.sep, "/") for file in files], kind)


def _format(file: str) -> Format | None:
    return _FORMAT_OF.get(os.path.splitext(file)[1].lower())


def _is_json_lines(file: str) -> bool:
    return file.lower().endswith((".jsonl", ".ndjson"))


def _expand(path: Path) -> list[str]:
    path = Path(os.path.abspath(path))
    if path.is_file():
        return [str(path)]
    fixed = next(parent for parent in (path, *path.parents) if parent.is_dir())
    pattern = "**/*" if fixed == path else str(path.relative_to(fixed))
    names = glob.iglob(pattern, root_dir=fixed, recursive=True)  # which leaves hidden files out
    files = [file for name in names if not os.path.isdir(file := os.path.join(fixed, name))]
    if not files:
        raise InputError(f"there are no files {'in' if fixed == path else 'like'} {path}")
    return sorted(files, key=lambda file: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), file), file))
