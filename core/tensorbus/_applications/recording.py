"""Keeps a bounded sample of each model's inputs, and writes it out as a data set with a config."""

from __future__ import annotations

import itertools
import os
import random
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tensorbus._applications.journal import SessionRecord
from tensorbus._observers import safe_name
from tensorbus._tensors.files import save_arrays

MOST_SAMPLES = 64
MOST_BYTES = 256 << 20

WORST_INPUTS = "worst.npz"
MODEL_BYTES = "model.onnx"


class Sampler:
    """Saves a bounded random sample of one session's requests.

    Each request gets a random rank and the lowest are kept, so the samples of several sessions can be merged.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._random = random.Random(0)
        self._sizes: dict[float, int] = {}
        self._cutoff = 1.0

    def offer(self, request: int, inputs: Mapping[str, Any]) -> None:
        rank = self._random.random()
        if rank >= self._cutoff or not self._folder.is_dir():
            return
        save_arrays(self._file(rank, str(request)), inputs)
        self._sizes[rank] = self._file(rank, str(request)).stat().st_size
        while _is_too_much(list(self._sizes.values())):
            self._cutoff = max(self._sizes)
            del self._sizes[self._cutoff]
            next(self._folder.glob(self._file(self._cutoff, "*").name)).unlink()

    def _file(self, rank: float, request: str) -> Path:
        return self._folder / f"sample-{rank:.17f}-{request}.npz"


def _is_too_much(sizes: Sequence[int]) -> bool:
    return len(sizes) > MOST_SAMPLES or (len(sizes) > 1 and sum(sizes) > MOST_BYTES)


@dataclass(frozen=True)
class Recording:
    """The config that `--record` wrote for a model, and the number of samples beside it."""

    config: Path
    samples: int


def write_recording(folder: Path, name: str, sessions: Sequence[SessionRecord]) -> Recording | None:
    """Write `NAME.yaml` and `NAME/`, if any request ran. Where those exist, the name gains a number."""
    samples = _chosen_samples(sessions)
    if not samples:
        return None
    base = safe_name(os.path.splitext(name)[0])
    names = itertools.chain([base], (f"{base}-{number}" for number in itertools.count(2)))
    suffixes = ("", ".yaml", ".onnx")
    stem = next(n for n in names if not any((folder / f"{n}{suffix}").exists() for suffix in suffixes))
    (folder / stem).mkdir(parents=True)
    for index, sample in enumerate(samples):
        shutil.copyfile(sample, folder / stem / f"{index:03}.npz")
    facts = sessions[0].facts
    if not facts.file:
        held = next(file for each in sessions if (file := each.folder / MODEL_BYTES).exists())
        shutil.copyfile(held, folder / f"{stem}.onnx")
    config = {
        "version": 1,
        "model": facts.file or f"{stem}.onnx",
        **yaml.safe_load(next(each.facts.config for each in sessions if each.facts.config)),
        "dataset": {"path": stem, "format": "samples", "batch": 1},
    }
    file = folder / f"{stem}.yaml"
    file.write_text(yaml.safe_dump(config, sort_keys=False, default_flow_style=None), "utf-8")
    return Recording(file, len(samples))


def _chosen_samples(sessions: Sequence[SessionRecord]) -> list[Path]:
    """The sample files to keep, in order. The worst is first, since some commands use only that."""
    judged = [each for each in sessions if each.tally.worst and (each.folder / WORST_INPUTS).exists()]
    worst = max(judged, key=lambda each: (each.tally.worst or {})["error"], default=None)
    first = [worst.folder / WORST_INPUTS] if worst else []
    twin = worst and (worst.folder, (worst.tally.worst or {})["request"])
    found = sorted((file for each in sessions for file in each.folder.glob("sample-*")), key=lambda f: f.name)
    kept = [file for file in found if _request_of(file) != twin][:MOST_SAMPLES]
    while _is_too_much([file.stat().st_size for file in (*first, *kept)]):
        kept.pop()
    return [*first, *sorted(kept, key=_request_of)]


def _request_of(sample: Path) -> tuple[Path, int]:
    return sample.parent, int(sample.stem.rpartition("-")[2])
