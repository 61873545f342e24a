"""The options of the `cpu` device."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class CpuOptions:
    threads: int | None = field(
        default=None,
        metadata={"help": "threads for one run; by default the cores that the process may use", "min": 1},
    )
    isa: Literal["auto", "avx512", "avx2", "sse", "portable"] = field(
        default="auto", metadata={"help": "the instruction set to generate code for; at most the host's"}
    )
    precision: Literal["float32", "bfloat16"] = field(
        default="float32",
        metadata={"help": "what products round their factors to, where the processor can; sums stay float32"},
    )
    jit: bool = field(default=True, metadata={"help": "generate native code; without it NumPy does the work"})
    reference: bool = field(
        default=True, metadata={"help": "fall back to onnx.reference for operators that have no kernel"}
    )
    winograd: bool = field(
        default=True, metadata={"help": "compute 3 x 3 convolutions with fewer products, and more rounding"}
    )
    cache: bool = field(default=True, metadata={"help": "keep generated code on disk"})
    cache_dir: Path | None = field(
        default=None,
        metadata={
            "help": "where to keep it; by default under TENSORBUS_CACHE_DIR or the user's cache folder"
        },
    )
