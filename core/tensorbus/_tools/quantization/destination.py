"""Puts the quantised model in its place by rename, and never over a file that it was made from."""

from __future__ import annotations

import contextlib
import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensorbus._config import Config
from tensorbus._tools.evaluation.fingerprint import model_files
from tensorbus.errors import InvalidParameterError


def check_destination(output: Path, configs: Sequence[Config]) -> None:
    """Raise `InvalidParameterError` unless `output` is new, empty, or an .onnx file that no config reads.

    The rule on the suffix protects samples, labels, configs and scripts, however a config leads to them.
    """
    if not output.exists():
        return
    if not output.is_file():
        raise InvalidParameterError(f"cannot save to {output}: it is not a file.")
    _refuse_source(output, configs)
    if output.suffix.lower() != ".onnx" and output.stat().st_size:
        raise InvalidParameterError(f"{output} exists, and is no .onnx file. Name another file to write.")


@contextlib.contextmanager
def folder_beside(output: Path) -> Iterator[Path]:
    """A scratch folder from which a rename reaches `output`."""
    # On Windows, `tempfile` tries new names for hours in a folder that it may not write to.
    folder = output.resolve().with_name(f".tensorbus-{uuid.uuid4().hex}")
    try:
        folder.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise InvalidParameterError(f"cannot save to {output}: {error.strerror}.") from error
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def move_into_place(files: Sequence[Path], output: Path, configs: Sequence[Config]) -> None:
    """Rename a model's files, of which the last is the model and any others hold its weights."""
    targets = [*(output.resolve().with_name(file.name) for file in files[:-1]), output.resolve()]
    for target in targets:
        _refuse_source(target, configs)
    for file, target in zip(files, targets, strict=True):
        file.replace(target)


def _refuse_source(target: Path, configs: Sequence[Config]) -> None:
    if not target.exists():
        return
    models = {(config.model, config.weights) for config in configs}
    models |= {(config.baseline, None) for config in configs if config.baseline}
    if any(file.exists() and target.samefile(file) for model in models for file in model_files(*model)):
        raise InvalidParameterError(
            f"{target} is the model itself, its baseline or their weights. Name another file to write."
        )
