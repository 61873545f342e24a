"""`ModelGraph`, which is what a front end makes of a model, and the state that it declares."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx_ir as ir

from tensorbus._graph.info import Array


@dataclass(frozen=True)
class StateTie:
    """A piece of state: the value that one run gives for `output` is the next run's `input`.

    `initial` is the first run's value; None stands for zeros.
    """

    name: str
    input: str
    output: str
    initial: Array | None = None


@dataclass
class ModelGraph:
    """A model that has been read, in ONNX's operators. It can be compiled any number of times.

    A precompiled format also brings the `devices` and `options` to use unless the caller names others,
    and the `target` that it was built for. `version` is the model's own version number, and `recorded` is
    what its compiler noted of `memory_size`, `weight_size`, `stream_count` and `event_count`. The model
    manager reports both.
    """

    model: ir.Model
    name: str = "model"
    path: Path | None = None
    states: tuple[StateTie, ...] = ()
    devices: tuple[str, ...] = ()
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    target: str = ""
    version: int = 0
    recorded: dict[str, int] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"ModelGraph({self.name!r}, {len(self.model.graph)} nodes)"
