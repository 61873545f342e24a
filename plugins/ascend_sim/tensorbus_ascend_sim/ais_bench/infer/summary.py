"""The figures that `ais_bench` prints at its end, and writes beside its results."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

__all__ = ["Summary", "summary"]


class Summary:
    """Collects times in milliseconds.

    Attributes:
        infodict: what is written as JSON. Its `note` says that the times are estimates.
    """

    def __init__(self) -> None:
        self.npu_compute_time_list: list[float] = []
        self.h2d_latency_list: list[float] = []
        self.d2h_latency_list: list[float] = []
        self.infodict: dict[str, Any] = {
            "version": 1,
            "note": "These times are the Tensorbus simulator's estimates, not measurements.",
            "filesinfo": {},
        }

    def report(self, batchsize: float, output_prefix: str | None, display_all_summary: bool = False) -> None:
        """Print the figures, and write them to `{output_prefix}_summary.json` if there is a prefix."""
        figures = {
            "H2D_latency": _statistics(self.h2d_latency_list),
            "NPU_compute_time": _statistics(self.npu_compute_time_list),
            "D2H_latency": _statistics(self.d2h_latency_list),
        }
        mean = figures["NPU_compute_time"]["mean"]
        throughput = 1000 * batchsize / mean if mean else 0
        self.infodict |= figures
        self.infodict.update(
            npu_compute_time_list=self.npu_compute_time_list, throughput=throughput, pid=os.getpid()
        )
        # Recipes search the log for these lines, so they keep the vendor's form.
        print(f"[INFO] {self.infodict['note']}")
        for name, found in figures.items():
            if display_all_summary or name == "NPU_compute_time":
                values = ", ".join(f"{key} = {value}" for key, value in found.items() if key != "count")
                print(f"[INFO] {name} (ms): {values}")
        print(
            f"[INFO] throughput 1000*batchsize.mean({batchsize})/NPU_compute_time.mean({mean}): {throughput}"
        )
        if output_prefix is not None:
            Path(f"{output_prefix}_summary.json").write_text(json.dumps(self.infodict))


def _statistics(times: Sequence[float]) -> dict[str, float]:
    values = np.array(times or [0.0])
    found = (values.min(), values.max(), values.mean(), np.median(values), np.percentile(values, 99))
    names = ("min", "max", "mean", "median", "percentile(99%)")
    return {name: float(f"{each:.9g}") for name, each in zip(names, found, strict=True)} | {
        "count": len(times)
    }


summary = Summary()
