"""The options of the `webgpu` device."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class WebGpuOptions:
    adapter: str | None = field(
        default=None,
        metadata={"help": "part of an adapter's name, such as nvidia, integrated or software; else the best"},
    )
    limits: Literal["adapter", "portable"] = field(
        default="adapter",
        metadata={"help": "use all that the adapter offers, or only WebGPU's default limits"},
    )
    memory_mb: int | None = field(
        default=None,
        metadata={"help": "the most MiB to allocate; by default 4096 in software, else no limit", "min": 1},
    )
    tile: Literal[4, 8, 16] | None = field(
        default=None,
        metadata={"help": "the side of one thread's tile of a product; by default 8 in software, else 4"},
    )
