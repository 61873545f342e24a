"""Writes the generated part of docs/operators.md. Run it as `python -m tests.backend.operator_table`."""

import textwrap
import warnings
from collections import defaultdict
from pathlib import Path

import onnx

import tensorbus
from tensorbus._ops import builtin_operators
from tests.backend.outcomes import by_default, faults, without_reference
from tests.backend.suite import node_cases, op_name

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
MARKER = "<!-- Generated from here on by `python -m tests.backend.operator_table`. -->\n"
TIERS = ("jit", "numpy", "reference")
SIMULATORS = ("ascend_sim", "gna_sim")


def cases_by_operator():
    """The cases that hold a single operator, constants apart."""
    grouped = defaultdict(list)
    for case in node_cases():
        names = {op_name(node) for node in case.model.graph.node}
        if len(names := names - {"Constant"} or names) == 1 and "_expanded" not in case.name:
            grouped[names.pop()].append(case)
    return grouped


def cpu_cell(outcomes):
    passes = [outcome for outcome in outcomes if not outcome.fault]
    seen = {kernel for outcome in passes for kernel in outcome.kernels}
    return ", ".join(tier for tier in TIERS if tier in seen) or ("core" if passes else "")


def takes_whole(runtime, device, case):
    try:
        with warnings.catch_warnings(action="ignore"), runtime.compile(case.model, [device]) as model:
            return bool(model.placement)
    except tensorbus.TensorbusError:
        return False


def table_row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def operator_rows():
    with tensorbus.Runtime() as runtime:
        devices = [name for name in SIMULATORS if name in runtime.devices]
        yield table_row("Operator", "Cases passed", *(f"`{name}`" for name in ("cpu", *devices)))
        yield table_row(*["---"] * (3 + len(devices)))
        for name, cases in sorted(cases_by_operator().items()):
            outcomes = [by_default()[case.name] for case in cases]
            passed = sum(not outcome.fault for outcome in outcomes)
            taken = [any(takes_whole(runtime, device, case) for case in cases) for device in devices]
            marks = ["yes" if yes else "" for yes in taken]
            yield table_row(name, f"{passed} of {len(cases)}", cpu_cell(outcomes), *marks)


def current_page():
    total = len(node_cases())
    release = ".".join(onnx.__version__.split(".")[:2])
    others = sorted(set(builtin_operators()) - set(cases_by_operator()))
    lines = [
        "",
        table_row("On `cpu`", f"Passed, of the {total:,} node cases of onnx {release}"),
        table_row("---", "---"),
        table_row("default options", f"{total - len(faults(by_default())):,}"),
        table_row("`reference: false`", f"{total - len(faults(without_reference())):,}"),
        "",
        *operator_rows(),
        "",
        textwrap.fill(f"Also defined, with no case of their own in the suite: {', '.join(others)}.", 110),
    ]
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page())
