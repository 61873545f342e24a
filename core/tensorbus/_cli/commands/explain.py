from __future__ import annotations

from typing import Any

import click

from tensorbus._cli.messages import print_json, tell
from tensorbus._cli.model_options import json_option, model_options, open_workload
from tensorbus._cli.reporting import report_option, write_report_of
from tensorbus.errors import InputError


@click.command()
@model_options
@click.option("--all", "in_full", is_flag=True, help="Show every stage, reason and node.")
@report_option
@json_option
def explain(as_json: bool, in_full: bool, **flags: Any) -> None:
    """Show where a model's nodes run, and why.

    A known stage is one launch: its shapes follow from its inputs' shapes. An unknown stage is a node that
    sizes its own outputs. A control stage is an If, a Loop or a Scan.

    A model with dynamic shapes is run once, on its inputs or on random ones, to weigh its nodes.
    """
    from tensorbus._cli.explanation import explanation_parts
    from tensorbus._cli.terminal import show
    from tensorbus._observers import Meter
    from tensorbus._tools.explain import Explanation

    with open_workload(**flags) as workload:
        workload.runtime.register(meter := Meter())
        given = workload.config.inputs.entries or workload.config.dataset
        if given or any(record.node not in meter.node_work for record in workload.model.placement):
            try:
                workload.run()
            except InputError as error:
                if given:
                    raise
                tell("note", f"shares and copies are incomplete: {error}")
        explanation = Explanation(workload.model, meter)
        if as_json:
            print_json(explanation.as_data())
        else:
            show(*explanation_parts(explanation, in_full))
    write_report_of(workload.settings)
