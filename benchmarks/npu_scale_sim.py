"""Runs SCALE-Sim on twenty layers in each dataflow, and writes its cycles to `npu_scale_sim.json`.

SCALE-Sim 3.0 needs NumPy below 2.3, so run this file by its path in an environment with only `scalesim`.
"""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).with_suffix(".json")
DATAFLOWS = {"weight_stationary": "ws", "output_stationary": "os", "input_stationary": "is"}
ARRAYS = ((32, 32), (16, 64), (64, 8), (12, 14))

# Height, width, kernel, channels, filters and stride, with no padding.
CONVOLUTIONS = (
    (37, 37, 7, 3, 64, 2),
    (16, 16, 3, 64, 64, 1),
    (28, 28, 1, 64, 256, 1),
    (14, 14, 1, 256, 64, 1),
    (15, 15, 3, 48, 96, 2),
    (9, 9, 3, 128, 128, 1),
    (7, 7, 1, 512, 200, 1),
    (32, 32, 5, 1, 6, 1),
    (20, 12, 3, 17, 33, 1),
    (27, 27, 11, 3, 96, 4),
    (30, 30, 3, 1, 1, 1),
    (13, 13, 1, 100, 255, 2),
)
# Rows, depth and columns.
PRODUCTS = (
    (1, 512, 1000),
    (16, 384, 384),
    (128, 32, 128),
    (128, 128, 32),
    (50, 300, 70),
    (197, 64, 197),
    (8, 1536, 96),
    (33, 65, 129),
)

_CONFIG = """
[general]
run_name = layers
[run_presets]
InterfaceBandwidth = CALC
UseRamulatorTrace = False
[architecture_presets]
ArrayHeight = {rows}
ArrayWidth = {columns}
Dataflow = {dataflow}
IfmapSramSzkB = 1024
FilterSramSzkB = 1024
OfmapSramSzkB = 1024
IfmapOffset = 0
FilterOffset = 10000000
OfmapOffset = 20000000
ReadRequestBuffer = 32
WriteRequestBuffer = 32
[layout]
IfmapCustomLayout = False
FilterCustomLayout = False
IfmapSRAMBankBandwidth = 10
IfmapSRAMBankNum = 10
IfmapSRAMBankPort = 2
FilterSRAMBankBandwidth = 10
FilterSRAMBankNum = 10
FilterSRAMBankPort = 2
[sparsity]
SparsitySupport = false
"""


def simulated_cycles(kind: str, sizes: tuple[int, ...], array: tuple[int, int], dataflow: str) -> int:
    from scalesim.scale_sim import scalesim

    # It takes a kernel's height and width, and a product's depth last.
    row = (*sizes[:3], *sizes[2:]) if kind == "Conv" else (sizes[0], sizes[2], sizes[1])
    texts = {
        "config": _CONFIG.format(rows=array[0], columns=array[1], dataflow=dataflow),
        "topology": f"header\nlayer,{','.join(map(str, row))},\n",
        "layout": "header\n",
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, text in texts.items():
            Path(folder, name).write_text(text)
        files = {name: str(Path(folder, name)) for name in texts}
        run = scalesim(save_disk_space=True, verbose=False, input_type_gemm=kind == "MatMul", **files)
        run.run_scale(top_path=folder)
        (layer,) = run.runner.single_layer_sim_object_list
        return int(layer.total_cycles)


def main() -> None:
    layers = [("Conv", sizes) for sizes in CONVOLUTIONS] + [("MatMul", sizes) for sizes in PRODUCTS]
    rows: list[dict[str, Any]] = []
    for index, (kind, sizes) in enumerate(layers):
        array = ARRAYS[index % len(ARRAYS)]
        cycles = {name: simulated_cycles(kind, sizes, array, short) for name, short in DATAFLOWS.items()}
        rows.append({"op": kind, "sizes": sizes, "array": array, "cycles": cycles})
        print(rows[-1], flush=True)
    RESULTS.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")


if __name__ == "__main__":
    main()
