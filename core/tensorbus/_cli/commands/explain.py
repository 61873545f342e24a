"""The `tensorbus explain` command."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import click

from tensorbus._cli.messages import print_json, tell
from tensorbus._cli.model_options import TerminalReporter, json_option, model_options, read_settings
from tensorbus._cli.reporting import report_option, write_report_of
from tensorbus.errors import DeviceError, InputError, ModelError, PlacementError, TensorbusError

if TYPE_CHECKING:
    from tensorbus._cli.explanation import Level
    from tensorbus._config import Reporter, Settings


@click.command()
@model_options
@click.option(
    "--details", is_flag=True, help="Add tables of the inputs, stages, copies, memory map and cycles."
)
@click.option("--all", "in_full", is_flag=True, help="Show every stage, reason and node.")
@report_option
@json_option
def explain(as_json: bool, details: bool, in_full: bool, **flags: Any) -> None:
    """Say whether a model fits its devices, what would make it fit, and where its nodes run.

    A model runs as a series of stages. A known stage is a group of nodes on one device, whose shapes follow
    from the shapes of its inputs. An unknown stage is one node whose output shape depends on the data. A
    control stage is an If, a Loop or a Scan.

    A model with dynamic shapes is run once, on its inputs or on random ones, to count each node's arithmetic.
    """
    from tensorbus._cli.terminal import show, text
    from tensorbus._config import WithoutNotes
    from tensorbus._tools.evaluation import main_variant, variants

    level: Level = "all" if in_full else "details" if details else "summary"
    settings = read_settings(**flags)
    with settings.located():
        chosen = variants(settings)
    described: list[dict[str, Any]] = []
    failures = []
    for name, own in chosen:
        if len(chosen) > 1 and not as_json:
            show(*[""] * bool(described), text(f"== {name}", "bold"))
        reporter = WithoutNotes(TerminalReporter()) if described else TerminalReporter()
        try:
            data = _explain(own, reporter, as_json, level, is_brief=len(chosen) > 1 and level == "summary")
        except (PlacementError, DeviceError, ModelError) as error:
            failures.append(error)
            if isinstance(error, PlacementError) and not as_json:
                _explain_with_host(own, reporter, level)
            if len(failures) == len(chosen):
                raise
            data = {"fits": "not at all", "failure": str(error)}
            tell("warning", f"{name}: {error}")
        described.append({"name": name, **data})
    if as_json:
        first = next(index for index, row in enumerate(described) if "failure" not in row)
        main = described[main_variant(settings, chosen, first)]
        print_json({**main, "rows": described} if settings.config.matrix else main)
    write_report_of(settings)


def _explain(
    settings: Settings, reporter: Reporter, as_json: bool, level: Level, is_brief: bool
) -> dict[str, Any]:
    from tensorbus._cli.explanation import answer_parts, explanation_parts
    from tensorbus._cli.terminal import show
    from tensorbus._config import Workload
    from tensorbus._observers import Meter
    from tensorbus._runtime import Runtime
    from tensorbus._tools.explain import Explanation
    from tensorbus._tools.remedies import find_remedies

    with Runtime() as runtime:
        runtime.register(meter := Meter())
        workload = Workload(runtime, settings, reporter)
        given = workload.config.inputs.entries or workload.config.dataset
        if given or any(record.node not in meter.node_work for record in workload.model.placement):
            try:
                workload.run()
            except InputError as error:
                if given:
                    raise
                reporter.note(f"shares and copies are incomplete: {error}")
        explanation = Explanation(workload.model, meter, settings.config.model)
        explanation.remedies = find_remedies(workload, explanation, reporter)
        if as_json:
            return explanation.as_data()
        details = () if is_brief else ("", *explanation_parts(explanation, level))
        show(*answer_parts(explanation, level), *details)
        return {}


def _explain_with_host(settings: Settings, reporter: Reporter, level: Level) -> None:
    """Explain again with `cpu` added, to show the remedies for a model that could not be placed."""
    from tensorbus._config import DeviceList
    from tensorbus._registry import HOST

    if settings.config.devices and HOST not in settings.config.devices:
        with contextlib.suppress(TensorbusError):
            with_host = settings.replaced(devices=DeviceList([*settings.config.devices, HOST]))
            _explain(with_host, reporter, False, level, is_brief=True)
