"""The command `tensorbus acl`. `tensorbus --help` imports this module, so it imports nothing heavy."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)
_FINDINGS_FAILED = 1


@click.command("acl", context_settings={"allow_interspersed_args": False})
@click.option(
    "--strict", is_flag=True, help="Turn the sanitiser's warnings into errors; exit 1 on any finding."
)
@click.option(
    "--run-mode", type=click.Choice(["host", "device"]), help="A card in a host (default), or a board."
)
@click.option("--soc", metavar="CHIP", help="The chip. By default, that of the first model loaded.")
@click.option(
    "--twin", "twins", multiple=True, metavar="OM=ONNX", help="Load ONNX in place of OM. Repeatable."
)
@click.option("--config", type=_FILE, help="A YAML file with these settings, and more.")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as with python -m.")
@click.argument("script")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def acl(script: str, args: Sequence[str], is_module: bool, twins: Sequence[str], **flags: Any) -> None:
    """Run a pyACL script on the Ascend simulator.

    The script and its child processes can import `acl`, `aclruntime` and `ais_bench`, and run `atc`. A real
    installation is never shadowed. SCRIPT is a Python file, a shell script that ends in .sh, or a program on
    the PATH, such as bash. The exit status is the script's.
    """
    from tensorbus_ascend_sim._launcher.toolkit import TOOLKIT, inherited_settings, settings_variable

    command = [*_interpreter(script, is_module, TOOLKIT.environment()["PATH"]), script, *args]
    settings = {name: value for name, value in flags.items() if value}
    if twins:
        settings["twins"] = dict(map(_twin, twins))
    for name in TOOLKIT.modules:
        if real := TOOLKIT.real_module(name):
            click.echo(f"note: `import {name}` finds {real.origin!r}, not the simulator.", err=True)
    if not _is_strict({**inherited_settings(), **settings}):
        sys.exit(TOOLKIT.run(command, settings_variable(settings)))
    with tempfile.NamedTemporaryFile(prefix="tensorbus-acl-") as report:
        status = TOOLKIT.run(command, settings_variable({**settings, "report": report.name}))
        findings = Path(report.name).read_text(errors="replace").splitlines()
    if findings:
        click.echo(f"The sanitiser has {len(findings)} finding(s):", err=True)
    for finding in findings:
        click.echo("  " + "".join(char if char.isprintable() else "?" for char in finding), err=True)
    sys.exit(status or (_FINDINGS_FAILED if findings else 0))


def _interpreter(script: str, is_module: bool, search_path: str) -> list[str]:
    """The words to put before a script to run it: Python, bash, or none for a program."""
    if is_module:
        return [sys.executable, "-m"]
    if os.path.exists(script):
        return ["bash", "--"] if script.endswith(".sh") else [sys.executable, "--"]
    if shutil.which(script, path=search_path):
        return []
    raise click.BadParameter(f"{script!r} does not exist.", param_hint="SCRIPT")


def _twin(pair: str) -> tuple[str, str]:
    om, _, onnx = pair.partition("=")
    if not om or not os.path.isfile(onnx):
        raise click.BadParameter(
            f"expected OM=ONNX with a model that exists, not {pair!r}.", param_hint="--twin"
        )
    return om, os.path.abspath(onnx)


def _is_strict(settings: dict[str, Any]) -> bool:
    """Whether the settings ask for strict mode.

    A config or a chip is validated now, so that a mistake does not surface in the middle of the script.
    """
    if not settings.keys() & {"config", "soc"}:
        return bool(settings.get("strict"))
    from tensorbus_ascend_sim.acl._settings import Settings

    return Settings.of(settings).strict
