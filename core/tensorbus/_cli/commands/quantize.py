"""The `tensorbus quantize` command."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensorbus._cli.messages import byte_size, count, print_json, tell
from tensorbus._cli.model_options import (
    TerminalReporter,
    device_options,
    json_option,
    judging_options,
    read_settings,
)

if TYPE_CHECKING:
    from rich.console import RenderableType

    from tensorbus._tools.quantization import Quantization

_MOST_LAYERS = 15


@click.command()
@click.argument("target", metavar="MODEL_OR_CONFIG")
@click.option(
    "-o", "--output", required=True, type=click.Path(path_type=Path), metavar="FILE.onnx",
    help="The file to write the quantised model to.",
)  # fmt: skip
@click.option(
    "--calibration", metavar="DATA",
    help="Sample inputs to take ranges from, as any data set. [default: the config's dataset]",
)  # fmt: skip
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    help="The largest relative error to allow, in any output on any held-out sample.",
)
@click.option(
    "--weights", default="int8", show_default=True, metavar="FORMAT",
    help="int8 quantises weights and activations. int4 quantises only the weights, in blocks of 32; "
    "int4_block16 to int4_block256 choose another size.",
)  # fmt: skip
@device_options
@click.option(
    "-i", "--input", "inputs", multiple=True, metavar="NAME=FILE",
    help="Give an input that is the same for all samples.",
)  # fmt: skip
@click.option(
    "--shape", "shapes", multiple=True, metavar="NAME=SHAPE",
    help="Fix the shape of a dynamic input while judging. It stays dynamic in the file.",
)  # fmt: skip
@click.option(
    "--state", multiple=True, metavar="INPUT=OUTPUT", help="Feed an output back to an input between samples."
)
@judging_options
@click.option("--all", "in_full", is_flag=True, help="List every layer that is left in float.")
@json_option
def quantize(
    output: Path,
    calibration: str | None,
    tolerance: float | None,
    weights: str,
    in_full: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Write a quantised ONNX model that stays within an accuracy budget.

    The budget is --tolerance, or a config's `expect`. The layers that cost the most accuracy for the least
    arithmetic stay in float until it is met. If it cannot be, nothing is written and the exit status is 1.
    """
    from tensorbus._cli.sweep_output import TerminalProgress
    from tensorbus._cli.terminal import show
    from tensorbus._config import flag_value
    from tensorbus._tools.quantization import quantize_settings

    data = None if calibration is None else flag_value("--calibration", calibration)
    result = quantize_settings(
        read_settings(**flags), output, data, tolerance, weights, TerminalReporter(), TerminalProgress()
    )
    if as_json:
        print_json({**dataclasses.asdict(result), "speedup": result.speedup})
    else:
        show(*_summary(result), *_float_layers(result, in_full))
    if result.missed:
        tell("error", f"the budget cannot be met, so {output} was not written: {'; '.join(result.missed)}.")
        click.get_current_context().exit(1)
    if result.speedup < 1:
        tell("warning", f"the quantised model is slower than the float one on {result.devices}")


def _summary(result: Quantization) -> Iterator[RenderableType]:
    from tensorbus._cli.terminal import table, text
    from tensorbus._config import AT_LEAST
    from tensorbus._registry import HOST
    from tensorbus._tools.figures import format_figure

    title = f"Wrote {result.path}" if result.path else "The closest model that was tried"
    yield text(f"{title}: {result.weights} weights, opset {result.opset}", "bold")
    faster = f"{result.speedup:.2f} times as fast" + ", which is slower" * (result.speedup < 1)
    times = [format_figure("time", each) for each in (result.float_seconds, result.seconds)]
    share = f"{result.quantized_share:.1%}"
    rows = [
        (
            "size",
            byte_size(result.float_size),
            byte_size(result.size),
            f"{result.size / result.float_size:.0%} of it",
        ),
        ("arithmetic in integers", "", share, "")
        if result.integer_share
        else ("arithmetic with integer weights", "", share, "it is computed in float"),
        ("time", *times, f"{faster}; {_source_of_times(result)}"),
    ]
    for name, value in result.figures.items():
        is_shown = name in AT_LEAST or name.startswith(("error", "false_", "metric"))
        if is_shown and (name != "offloaded" or result.devices != HOST):
            before = result.float_figures.get(name)
            worst = f"{result.worst_error:.3g} on the worst sample" if name == "error" else ""
            rows.append(
                (
                    name,
                    "" if before is None else format_figure(name, before),
                    format_figure(name, value),
                    worst,
                )
            )
    yield table(("", "float", "quantised", ""), rows)
    others = (
        f"Calibrated on {count(result.calibrated_on, 'sample')}, and judged"
        if result.calibrated_on
        else "Judged"
    )
    yield text(f"{others} on {count(result.judged_on, 'sample')} on {result.devices}.", "dim")


def _source_of_times(result: Quantization) -> str:
    if not result.estimated:
        return "measured"
    is_shared = min(each["offloaded"] for each in (result.float_figures, result.figures)) < 1
    return "estimated" + ", with the host's part measured" * is_shared


def _float_layers(result: Quantization, in_full: bool) -> Iterator[RenderableType]:
    from tensorbus._cli.terminal import table, text

    layers = result.float_layers
    if not layers:
        return
    shown = layers if in_full else layers[:_MOST_LAYERS]
    yield ""
    yield text(f"Left in float: {count(len(layers), 'layer')}", "bold")
    yield table(
        ("layer", "operator", "arithmetic", "error alone", "why"),
        (
            (
                each.name,
                each.op,
                f"{each.share:.1%}",
                "" if each.error is None else f"{each.error:.3g}",
                each.reason,
            )
            for each in shown
        ),
    )
    if len(shown) < len(layers):
        yield text(f"and {len(layers) - len(shown):,} more, which --all lists", "dim")
