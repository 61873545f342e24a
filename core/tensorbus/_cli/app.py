"""The `tensorbus` command group: finds the commands, and turns errors into exit statuses."""

from __future__ import annotations

import errno
import functools
import importlib
import io
import os
import sys
import warnings
from typing import Any

import click

from tensorbus import __version__
from tensorbus._cli.messages import tell
from tensorbus.errors import TensorbusError, did_you_mean

# Each is the function of that name in the module of that name under `commands`.
_COMMANDS = (
    "run",
    "explain",
    "compare",
    "profile",
    "bench",
    "quantize",
    "exec",
    "serve",
    "devices",
    "schema",
    "new-plugin",
    "check-plugin",
)

BAD_INPUT = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


class _Commands(click.Group):
    """Imports each command only when it is needed, and adds the commands of plugins."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        from importlib.metadata import entry_points

        # Loading plugins takes a second, so the help does it only when someone else's is installed.
        foreign = any(
            not point.dist or point.dist.name != "tensorbus" for point in entry_points(group="tensorbus")
        )
        return list(
            dict.fromkeys([*_COMMANDS, *_declared_commands(), *(_plugin_commands(ctx) if foreign else ())])
        )

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return _declared_command(cmd_name) or _plugin_commands(ctx).get(cmd_name)
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(importlib.import_module(f"tensorbus._cli.commands.{name}"), name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name = args[0]
        if not (ctx.resilient_parsing or name.startswith("-") or self.get_command(ctx, name)):
            advice = f" Did you mean 'tensorbus run {name}'?" if os.path.isfile(name) else ""
            ctx.fail(f"No such command {name!r}.{advice or did_you_mean(name, self.list_commands(ctx))}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except (TensorbusError, OSError) as error:
            if _is_closed_pipe(error):
                nowhere = os.open(os.devnull, os.O_WRONLY)
                os.dup2(nowhere, sys.stdout.fileno())  # or the flush at exit complains
                ctx.exit(PIPE_CLOSED)
            tell("error", str(error))
        except MemoryError as error:
            tell("error", f"out of memory. {error}")
        ctx.exit(BAD_INPUT)


def _is_closed_pipe(error: Exception) -> bool:
    if sys.platform == "win32" and type(error) is OSError:  # which calls such a write an invalid argument
        return error.errno == errno.EINVAL and error.filename is None and error.winerror is None
    return isinstance(error, BrokenPipeError)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    tell("warning", " ".join(str(message).split()))


def _declared_commands() -> dict[str, Any]:
    """Entry points that name a click command directly, so that listing it loads no plugin."""
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group="tensorbus.commands")}


def _declared_command(name: str) -> click.Command | None:
    point = _declared_commands().get(name)
    if point is None:
        return None
    try:
        command = point.load()
        if not isinstance(command, click.Command):
            raise TypeError(f"{command!r} is not a click command")
    except Exception as error:  # one broken plugin must not take the other commands down
        tell("warning", f"the command {name!r} failed to load from {point.value}: {error}")
        return None
    return command


@functools.lru_cache(maxsize=1)
def _plugin_commands(ctx: click.Context) -> dict[str, click.Command]:
    from tensorbus._registry import Registry

    commands: dict[str, click.Command] = {}
    for plugin, give_commands in Registry().implementations("tensorbus_cli_commands"):
        try:
            for command in give_commands() or ():
                if not isinstance(command, click.Command) or not command.name:
                    raise TypeError(f"{command!r} is not a named click command")
                commands.setdefault(command.name, command)
        except Exception as error:  # one broken plugin must not take the other commands down
            tell("warning", f"plugin {plugin!r} failed to give its commands: {error}")
    return commands


@click.group("tensorbus", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "--version", message="tensorbus %(version)s")
def main() -> None:
    """Run ONNX and OpenVINO models on any mix of devices, real or simulated."""
