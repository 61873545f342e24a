"""The command line of `python -m ais_bench`. It uses argparse, since users shorten flags to prefixes."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tensorbus.plugin import TensorbusError
from tensorbus_ascend_sim.ais_bench._benchmark import Benchmark
from tensorbus_ascend_sim.ais_bench.infer.interface import InferSession

_FAILED = 1
_SWITCHES = {"1": True, "true": True, "t": True, "yes": True, "y": True} | dict.fromkeys(
    ("0", "false", "f", "no", "n"), False
)
_IGNORED_SWITCHES = ("debug", "pipeline", "profiler_rename")
_REFUSED_SWITCHES = ("profiler", "dump", "dump_npy", "energy_consumption", "divide_input", "perf")
_REFUSED_VALUES = ("aipp_config", "dymShape_range", "backend")


def _switch(text: str) -> bool:
    if text.lower() not in _SWITCHES:
        raise argparse.ArgumentTypeError(f"expected 1, 0, true or false, not {text!r}")
    return _SWITCHES[text.lower()]


def _at_least(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"expected {lowest} or more, not {text}")
        return int(text)

    return whole_number


def _numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected whole numbers and commas, not {text!r}") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "ais_bench", description="Run an .om model on Tensorbus's Ascend simulator. Times are estimates."
    )

    def add(flag: str, *short: str, **settings: object) -> None:
        spellings = dict.fromkeys([flag, flag.replace("_", "-"), *short])
        parser.add_argument(*spellings, **settings)  # type: ignore[arg-type]

    add("--model", "-m", required=True, help="the .om file")
    add("--input", "-i", help="files, or one folder for each input, separated by commas")
    add("--output", "-o", type=Path, help="the parent of the results' folder; without it nothing is written")
    add("--output_dirname", help="the results' folder; by default the date and time")
    add("--outfmt", default="BIN", type=str.upper, choices=("BIN", "NPY", "TXT"))
    add("--batchsize", type=_at_least(1), help="the factor in the throughput")
    add("--loop", "-l", default=1, type=_at_least(1), help="how many times each run is timed")
    add("--device", "-d", default=[0], type=_numbers, help="one id, or several")
    add("--dymBatch", default=0, type=_at_least(0), help="the gear of --dynamic_batch_size")
    add("--dymHW", type=_numbers, help="the gear of --dynamic_image_size, as height,width")
    add("--dymDims", help="the gear of --dynamic_dims, as in a:1,3;b:1,5")
    add("--dymShape", help="the shapes for a model with ranges, as in a:1,3;b:1,5")
    add("--auto_set_dymdims_mode", default=False, type=_switch, help="take --dymDims from .npy inputs")
    add("--auto_set_dymshape_mode", default=False, type=_switch, help="take --dymShape from .npy inputs")
    add("--outputSize", type=_numbers, help="the bytes of each output's buffer")
    add("--output_batchsize_axis", default=0, type=_at_least(0), help="the axis on which results are split")
    add("--pure_data_type", default="zero", choices=("zero", "random"), help="the input without --input")
    add("--acl_json_path", help="the file for acl.init")
    add("--display_all_summary", default=False, type=_switch, help="print the times of copies too")
    add("--warmup_count", type=_at_least(0), help="ignored, since an estimate needs no warm-up")
    add("--run_mode", help=argparse.SUPPRESS)
    for name in (*_IGNORED_SWITCHES, *_REFUSED_SWITCHES, *_REFUSED_VALUES):
        add(f"--{name}", type=str if name in _REFUSED_VALUES else _switch, help=argparse.SUPPRESS)
    return parser


def main(words: Sequence[str]) -> int:
    parser = _parser()
    flags = parser.parse_args(words)
    for name in (*_REFUSED_SWITCHES, *_REFUSED_VALUES):
        if getattr(flags, name):
            parser.error(f"--{name} is not part of Tensorbus's Ascend simulator")
    if flags.dymHW is not None and len(flags.dymHW) != 2:
        parser.error("--dymHW takes a height and a width")
    if flags.output_dirname is not None and flags.output is None:
        parser.error("--output_dirname needs --output")
    if Path(flags.output_dirname or "").is_absolute():
        parser.error("--output_dirname names a folder inside --output, so it cannot be an absolute path")
    folder = flags.output and flags.output / (flags.output_dirname or time.strftime("%Y_%m_%d-%H_%M_%S"))
    try:
        for index, device in enumerate(flags.device):
            own = folder / f"device{device}_{index}" if folder and len(flags.device) > 1 else folder
            session = InferSession(device, flags.model, flags.acl_json_path, loop=flags.loop)
            Benchmark(session, flags, own).run(words)
            session.free_resource()
    except (TensorbusError, OSError) as error:
        print(f"[ERROR] {error}", file=sys.stderr)
        return _FAILED
    return 0
