"""The keys that describe a data set."""

from __future__ import annotations

import codecs
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from tensorbus._schema import (
    KeyPath,
    Scalar,
    fields_schema,
    mismatch,
    parse,
    parse_value,
    setting,
    setting_error,
)
from tensorbus.errors import ConfigError, InputError, TensorbusError, did_you_mean

Format = Literal["auto", "arrays", "samples", "images", "csv", "jsonl", "wav", "ark"]

_TOKENIZER_FILE = "tokenizer.json"


@dataclass(frozen=True)
class UserFunction:
    """A user's function, named as `file.py:function`. The file is run when it is first needed."""

    file: Path
    name: str

    @classmethod
    def parse_setting(cls, data: Any, path: KeyPath, base: Path | None) -> Self:
        if isinstance(data, cls):
            return data
        file, colon, name = str(data).strip().rpartition(":")
        if not (isinstance(data, str) and colon and name.isidentifier()):
            raise mismatch(path, "file.py:function", data)
        found = parse_value(Path, Scalar(file, base=getattr(data, "base", base)), path, base)
        if not found.is_file():
            raise setting_error(path, f"there is no file {found}")
        return cls(found.absolute(), name)

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        return {"type": "string", "pattern": r":\w+$"}

    def __str__(self) -> str:
        return f"{self.file.name}:{self.name}"

    def load(self) -> Callable[..., Any]:
        names = vars(_module(self.file, self.file.stat().st_mtime_ns))
        function: Callable[..., Any] | None = names.get(self.name)
        if not callable(function):
            raise ConfigError(f"{self.file} has no function {self.name!r}.{did_you_mean(self.name, names)}")
        return function

    def blame(self, error: Exception) -> InputError:
        return InputError(f"{self} raised {type(error).__name__}: {error}")


@cache
def _module(file: Path, modified: int) -> Any:
    """Run a user's file once. `modified` is only part of the cache's key, so an edited file runs again."""
    spec = importlib.util.spec_from_file_location(f"tensorbus_user_{len(sys.modules)}", file)
    if spec is None or spec.loader is None:
        raise ConfigError(f"expected a Python file, but got {file}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.parent))  # as for a script, its neighbours can be imported
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise ConfigError(f"{file} failed to load: {type(error).__name__}: {error}") from error
    return module


def require(module: str, purpose: str) -> Any:
    """Import one of the `data` extra's libraries."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise TensorbusError(f"{purpose} needs the `data` extra of Tensorbus: {error}") from error


@dataclass(frozen=True)
class ImageSettings:
    size: tuple[int, ...] = setting("height and width; by default the model's", (), min=1, max=1 << 14)
    fit: Literal["resize", "letterbox", "crop"] = setting("stretch, pad, or cut the middle out", "resize")
    layout: Literal["nchw", "nhwc"] | None = setting("by default the model's")
    channels: Literal["rgb", "bgr", "grey"] | None = setting("by default grey for one channel, else rgb")
    fill: int = setting("the grey level of a letterbox's bars", 114, min=0, max=255)
    mean: tuple[float, ...] = setting("subtracted from pixels of 0 to 255; one, or one a channel", (0.0,))
    scale: tuple[float, ...] = setting("divides pixels after the mean", (1.0,))

    def __post_init__(self) -> None:
        if len(self.size) > 2 or 0 in self.scale:
            raise ValueError("size is one or two numbers, and no scale may be 0")


@dataclass(frozen=True)
class AudioSettings:
    sample_rate: int | None = setting("the rate that every file must have", min=1)
    scale: float = setting("multiplies samples of -1 to 1; 32768 gives 16-bit values", 1.0)


@dataclass(frozen=True)
class FrameSettings:
    size: int = field(metadata={"help": "audio samples, or feature rows, in one frame", "min": 1})
    hop: int | None = setting("from one frame to the next; by default the size", min=1)


@dataclass(frozen=True)
class CsvSettings:
    columns: tuple[str, ...] = setting("names or numbers from 1; by default all but the label and name", ())
    name: str | None = setting("the column that names each row")
    header: bool | None = setting("whether the first row names the columns; by default detected")
    delimiter: str | None = setting("by default detected")
    decimal: Literal[".", ","] | None = setting("the decimal mark; by default detected")
    encoding: str | None = setting("of tables, label files and JSON Lines; by default detected")
    quotes: bool = setting("whether double quotes enclose a cell, or are plain text", True)

    def __post_init__(self) -> None:
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise ValueError(f"there is no text encoding {self.encoding!r}") from None


@dataclass(frozen=True)
class TokenizerSource:
    """A `tokenizer.json` or its folder, here or on the Hugging Face hub."""

    file: Path | None
    address: str = ""

    @classmethod
    def parse_setting(cls, data: Any, path: KeyPath, base: Path | None) -> Self:
        text, local = parse_value(str, data, path), parse_value(Path, data, path, base)
        if (file := local / _TOKENIZER_FILE if local.is_dir() else local).is_file():
            return cls(file.absolute())
        on_hub = text.startswith("hf://") or re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?(?<!\.json)", text)
        if local.is_dir() or not on_hub:
            raise setting_error(path, f"there is no file {file}")
        return cls(None, text.removeprefix("hf://"))

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        return {"type": "string"}

    def path(self) -> Path:
        """The file. One that is in the hub's cache needs no network."""
        if self.file is not None:
            return self.file
        from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

        constants.HF_HUB_DISABLE_TELEMETRY = True
        parts = self.address.split("/")
        repository, _, revision = "/".join(parts[:2]).partition("@")
        wanted = (repository, "/".join(parts[2:]) or _TOKENIZER_FILE)
        try:
            cached = try_to_load_from_cache(*wanted, revision=revision or None)
            return Path(
                cached if isinstance(cached, str) else hf_hub_download(*wanted, revision=revision or None)
            )
        except Exception as error:  # the HTTP client's errors have no base in common with the hub's
            reason = " ".join(str(error).split())
            raise InputError(f"cannot fetch {wanted[1]} of {repository} from the hub: {reason}") from error


@dataclass(frozen=True)
class TextSettings:
    column: str = field(metadata={"help": "the column, or the JSON key, that holds the text"})
    pair: str | None = setting("the column of a second text, for a model that takes two")
    tokenizer: TokenizerSource | None = setting("a tokenizer.json, its folder, or a name on the hub")
    length: int | None = setting("cut and pad to so many tokens; by default the model's", min=1, max=1 << 20)

    @property
    def columns(self) -> list[str]:
        return [self.column, *filter(None, [self.pair])]


@dataclass(frozen=True)
class LabelSettings:
    """One of: a file, an array of the data's own `.npz`, a column of its CSV, or each file's folder."""

    file: Path | None = setting("an .npy, or text with a label, or a name and a label, on each line")
    key: str | None = setting("an array in the data's .npz")
    column: str | None = setting("a column of the data's CSV, or a key of its JSON Lines")
    folders: bool = setting("each file's folder is its label", False)

    def __post_init__(self) -> None:
        if sum(map(bool, (self.file, self.key, self.column, self.folders))) != 1:
            raise ValueError("give one of file, key, column and folders")

    @classmethod
    def parse_setting(cls, data: Any, path: KeyPath, base: Path | None) -> Self:
        if isinstance(data, str | os.PathLike):
            data = {"folders": True} if str(data).lower() in ("folder", "folders") else {"file": data}
        return parse(cls, data, path=path, base=base)

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        return _text_or_keys(cls)


@dataclass(frozen=True)
class DataSettings:
    path: tuple[Path, ...] = field(metadata={"help": "a file, a folder or a glob, or a list of them"})
    format: Format = setting("by default, by the files' suffix", "auto")
    input: str | None = setting("the model's input that the data feeds, if it has several")
    labels: LabelSettings | None = setting("a file, `folders`, {key: NAME} or {column: NAME}")
    classes: tuple[str, ...] = setting("class names in the order of the model's scores", ())
    limit: int | None = setting("use only so many samples", min=1)
    batch: int = setting("samples in one run, where the model's batch is dynamic", 32, min=1, max=1 << 16)
    on_error: Literal["stop", "skip"] = setting("what a bad sample does", "stop")
    image: ImageSettings = setting("how images become tensors", ImageSettings)
    audio: AudioSettings = setting("how sound becomes a tensor", AudioSettings)
    frames: FrameSettings | None = setting("cut sound or features into frames; by default the model's size")
    csv: CsvSettings = setting("how rows become tensors", CsvSettings)
    text: TextSettings | None = setting("how a column of text becomes tensors")
    preprocess: UserFunction | None = setting("file.py:function from a sample to the model's inputs")

    @classmethod
    def parse_setting(cls, data: Any, path: KeyPath, base: Path | None) -> Self:
        if isinstance(data, cls):
            return data
        return parse(cls, data if isinstance(data, Mapping) else {"path": data}, path=path, base=base)

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        return _text_or_keys(cls)


def _text_or_keys(cls: type) -> dict[str, Any]:
    return {"anyOf": [{"type": "string"}, fields_schema(cls)]}
