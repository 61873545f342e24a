"""The `tensorbus compare` command."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensorbus._cli.messages import count, print_json, tell
from tensorbus._cli.model_options import (
    TerminalReporter,
    json_option,
    judging_options,
    model_options,
    read_settings,
)
from tensorbus._cli.reporting import report_option, write_report_of
from tensorbus._cli.tables import csv_option, write_csv

if TYPE_CHECKING:
    from rich.console import RenderableType

    from tensorbus._config import Settings
    from tensorbus._tools.compare import Comparison
    from tensorbus._tools.evaluation import Grade, Row

_MOST_LAYERS = 10
_TOLERANCE = click.FloatRange(0)


@click.command()
@model_options
@click.option(
    "--tolerance", type=_TOLERANCE, help="Exit with status 1 if an output's error exceeds this on any sample."
)
@click.option(
    "--fix",
    type=_TOLERANCE,
    metavar="TOLERANCE",
    help="Search for layers to move to a later device until the error is within this, and print the config.",
)
@click.option("--all", "in_full", is_flag=True, help="Show every layer, in running order.")
@judging_options
@csv_option
@report_option
@json_option
def compare(
    tolerance: float | None,
    fix: float | None,
    in_full: bool,
    csv_file: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Compare the devices' results with float32 on the host.

    The outputs are compared on all samples, and then each layer is compared on the worst sample. An error is
    the L2 norm of the difference, divided by that of the host's result. For a layer, "alone" is the error
    that it adds itself, "so far" is all the error up to it, and "gain" is the factor by which it grows the
    error of its inputs.

    With --tolerance or a task, a verdict of fail gives exit status 1.
    """
    from tensorbus._cli.sweep_output import TerminalProgress, sweep_view, tell_warnings
    from tensorbus._cli.terminal import show
    from tensorbus._config import WithoutNotes
    from tensorbus._tools.compare import compare as compare_layers
    from tensorbus._tools.evaluation import grades, main_variant, sweep, variants, worst_status

    settings = read_settings(**flags)
    if fix is not None:
        _fix(settings, fix, as_json, flags)
        return
    rows = sweep(settings, TerminalProgress(), only_compares=True)
    tell_warnings(rows)
    graded, chosen = grades(rows, settings.config, tolerance=tolerance), variants(settings)
    found: dict[int, Comparison] = {}
    with warnings.catch_warnings():
        if len(rows) > 1 or rows[0].warnings:
            warnings.simplefilter("ignore")  # they have just been given
        for index, (row, (_, own)) in enumerate(zip(rows, chosen, strict=True)):
            if not row.failure:
                reporter = WithoutNotes(TerminalReporter()) if found else TerminalReporter(row.warnings)
                found[index] = compare_layers(
                    own, reporter, row.worst_samples[0].index, row.worst_samples[0].frame
                )
    if csv_file:
        _write_layers(csv_file, [(rows[index].name, each) for index, each in found.items()])
    if as_json:
        described = [_json(row, graded[index], found.get(index)) for index, row in enumerate(rows)]
        main = main_variant(settings, chosen, max(found, key=lambda i: rows[i].worst_error, default=0))
        print_json({**described[main], "verdict": worst_status(graded), "rows": described})
    else:
        views = (
            part
            for i, each in found.items()
            for part in _view(rows[i], graded[i], each, in_full, len(rows) > 1)
        )
        show(*(sweep_view(rows, graded) if len(rows) > 1 or not found else ()), *views)
    write_report_of(settings, rows, graded)
    is_gated = tolerance is not None or settings.config.task or not found
    if is_gated and (failed := next((grade for grade in graded if grade.status == "fail"), None)):
        is_over = tolerance is not None and any(not row.worst_error <= tolerance for row in rows)
        tell(
            "error", f"{failed.row}: {failed.reasons[0]}." + (f" Try --fix {tolerance:g}." if is_over else "")
        )
        click.get_current_context().exit(1)


def _write_layers(path: Path, found: list[tuple[str, Comparison]]) -> None:
    layers = [(run, layer) for run, comparison in found for layer in comparison.layers]
    names = sorted({name for _, layer in layers for name in layer.counters})
    rows = [
        (e.name, e.op, e.device, e.alone, e.so_far, *(e.counters.get(n, 0) for n in names), e.gain, run)
        for run, e in layers
    ]
    write_csv(path, ("node", "operator", "device", "alone", "so_far", *names, "gain", "run"), rows)


def _json(row: Row, grade: Grade, found: Comparison | None) -> dict[str, Any]:
    from tensorbus._cli.sweep_output import row_json

    described = row_json(row, grade)
    described["errors"] = described.pop("outputs")
    if found is None:
        return described
    return described | {
        "worst": [layer.name for layer in found.worst[:_MOST_LAYERS]],
        "amplifiers": [layer.name for layer in found.amplifiers[:_MOST_LAYERS]],
        "outputs": found.outputs,
        "layers": [{**vars(layer), "gain": layer.gain} for layer in found.layers],
        "borders": [{**vars(border), "hidden": border.is_hidden} for border in found.borders],
    }


def _view(
    row: Row, grade: Grade, found: Comparison, in_full: bool, is_swept: bool
) -> Iterator[RenderableType]:
    from tensorbus._cli.sweep_output import errors_view, grade_lines, text_table
    from tensorbus._cli.terminal import text
    from tensorbus._tools.compare import layers_table

    if is_swept:
        yield ""
        yield text(f"== {row.name}, against {row.baseline}", "bold")
    else:
        yield from grade_lines(row, grade)
    yield from errors_view(row)
    layers = found.layers if in_full else found.notable(_MOST_LAYERS)
    where = f", on {row.worst_samples[0].name}" * (row.samples > 1)
    where += ", against the same model on the host" * row.has_other_baseline
    for title, shown in (
        ("Layers" if in_full else f"The layers that add most, of {len(found.layers):,}", layers),
        ("The layers that amplify most", [] if in_full else found.amplifiers[: _MOST_LAYERS // 2]),
    ):
        if shown:
            yield ""
            yield text(title + where, "bold")
            yield from text_table(layers_table(shown))
    for border in found.borders:
        if border.is_hidden:
            why = (
                "" if border.exposed is None else f", but {border.exposed:.2e} unfused: look at what it fuses"
            )
            where = f"{border.subgraph} on {border.device} ({border.nodes[0]} to {border.nodes[-1]})"
            yield text(f"{where} adds {border.error:.2e} as a whole{why}", "yellow")


def _fix(settings: Settings, tolerance: float, as_json: bool, flags: dict[str, Any]) -> None:
    from tensorbus._cli.sweep_output import TerminalProgress
    from tensorbus._config import config_text, flag_settings
    from tensorbus._tools.evaluation import main_variant, sweep, variants
    from tensorbus._tools.fix import find_fix

    with settings.located():
        chosen = variants(settings)
    index = main_variant(settings, chosen, -1 if len(chosen) > 1 else 0)
    if index < 0:
        errors = [row.worst_error for row in sweep(settings, TerminalProgress(), only_compares=True)]
        index = errors.index(max(errors))
    if len(chosen) > 1:
        tell("note", f"fixing the row {chosen[index][0]}; --device and --option pick another")
    fix = find_fix(chosen[index][1].replaced(matrix=None), tolerance, TerminalReporter(), TerminalProgress())
    errors = [row.worst_error for row in (fix.before, fix.after)]
    shares = [row.figures["offloaded"] for row in (fix.before, fix.after)]
    outcome = (
        f"moving {count(len(fix.moved), 'node')} takes the error from {errors[0]:.3g} to {errors[1]:.3g}, "
        f"and the offloaded arithmetic from {shares[0]:.1%} to {shares[1]:.1%}"
    )
    if not errors[1] <= tolerance or fix.is_pointless:
        problem = (
            "only a placement that leaves the device next to nothing is"
            if errors[1] <= tolerance
            else "no placement was found"
        )
        tell("error", f"{problem} within {tolerance:g}: {outcome}")
        click.get_current_context().exit(1)
    config = fix.settings.config
    pins = {
        name: {key: list(items) for key, items in vars(pin).items() if items}
        for name, pin in config.pin.items()
    }
    changes: dict[str, Any] = {"devices": list(config.devices), "pin": pins or None, "matrix": None}
    if settings.config.matrix:
        changes |= {"model": str(config.model), "options": config.options or None}
    text = config_text(flags.pop("target"), flag_settings(**flags), changes)
    tell("note", outcome)
    if as_json:
        print_json(
            {
                "moved": fix.moved,
                "error_before": errors[0],
                "error": errors[1],
                "offloaded_before": shares[0],
                "offloaded": shares[1],
                "config": text,
            }
        )
    else:
        click.echo(text, nl=False)
    write_report_of(fix.settings)
