"""The `tensorbus new-plugin` command."""

from __future__ import annotations

import importlib.resources
import importlib.util
import re
import shlex
import shutil
import string
from pathlib import Path

import click

from tensorbus._cli.messages import printable
from tensorbus.errors import InvalidParameterError

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")
_LONGEST_NAME = 64
_FILES = {
    "pyproject.toml.in": "pyproject.toml",
    "README.md.in": "README.md",
    "gitignore.in": ".gitignore",
    "device.py.in": "src/{package}/__init__.py",
    "test_device.py.in": "tests/test_device.py",
}


@click.command("new-plugin")
@click.argument("name")
@click.option(
    "--in", "parent", type=click.Path(file_okay=False, path_type=Path), default=".", metavar="FOLDER",
    help="The folder to create the package in. [default: the current one]",
)  # fmt: skip
def new_plugin(name: str, parent: Path) -> None:
    """Create the plugin package tensorbus-NAME, with a working device and its tests."""
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise InvalidParameterError(
            f"{name!r} cannot name a device. Start with a letter, and use up to {_LONGEST_NAME} ASCII "
            "letters and digits, with single - or _ between them, as in my-npu."
        )
    folder, package = parent / f"tensorbus-{name}", f"tensorbus_{name.lower().replace('-', '_')}"
    if folder.exists() or folder.is_symlink():
        raise InvalidParameterError(f"{folder} exists already. Move it away, or choose another name.")
    _check_free(name, package)
    _write(folder, name, package)
    path = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
    click.echo(f"Wrote {printable(folder)}. Next:")
    click.echo(f"  pip install -e {printable(path)}\n  tensorbus check-plugin {name}")


def _check_free(name: str, package: str) -> None:
    from tensorbus._registry import Registry

    for plugin in Registry().plugins:
        if name.lower() in (label.partition(":")[0].lower() for label in plugin.devices):
            raise InvalidParameterError(
                f"the device name {name!r} is taken by {plugin.distribution}. Choose another name."
            )
    if importlib.util.find_spec(package) is not None:
        raise InvalidParameterError(f"the package name {package} is taken. Choose another name.")


def _write(folder: Path, name: str, package: str) -> None:
    from tensorbus._contract import API_VERSION

    templates = importlib.resources.files("tensorbus._cli") / "plugin_template"
    folder.mkdir(parents=True)
    try:
        for source, target in _FILES.items():
            template = string.Template((templates / source).read_text(encoding="utf-8"))
            path = folder / target.format(package=package)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(
                template.substitute(name=name, package=package, api=API_VERSION), encoding="utf-8"
            )
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
