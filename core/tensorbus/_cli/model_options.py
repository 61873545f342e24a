"""The argument and flags of every command that takes a model or a config."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tensorbus._cli.messages import tell

if TYPE_CHECKING:
    from tensorbus._config import Settings, Workload

Command = TypeVar("Command", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")

# The name of each parameter is the config's key.
_DEVICE_OPTIONS = (
    click.option(
        "-d", "--device", "devices", multiple=True, metavar="NAME",
        help="A device to use. Repeat it, in order of priority. [default: cpu]",
    ),
    click.option(
        "--option", "options", multiple=True, metavar="DEVICE.KEY=VALUE",
        help="A device's option, such as cpu.threads=1.",
    ),
    click.option(
        "--isolate", multiple=True, metavar="NAME",
        help="Run a device in a process of its own, where its crash or hang is only an error.",
    ),
)  # fmt: skip
_MODEL_OPTIONS = (
    click.argument("target", metavar="MODEL_OR_CONFIG"),
    *_DEVICE_OPTIONS,
    click.option(
        "-i", "--input", "inputs", multiple=True, metavar="NAME=FILE",
        help="An input: an .npy, .npz or .pb file, or values such as [1,2,3]. A lone .npz gives all.",
    ),
    click.option(
        "--shape", "shapes", multiple=True, metavar="NAME=SHAPE",
        help="Pin a dynamic input, as in x=1,3,224,224.",
    ),
    click.option(
        "--constant", "constants", multiple=True, metavar="NAME=VALUE",
        help="Freeze an input at load, as in sr=16000.",
    ),
    click.option("--weights", metavar="FILE", help="A separate weights file."),
    click.option(
        "--state", "state", multiple=True, metavar="INPUT=OUTPUT",
        help="Feed an output back to an input between runs.",
    ),
    click.option("--dump", metavar="FOLDER", help="Write layers' tensors here as .npy files."),
    click.option(
        "--dump-layer", "dump_layers", multiple=True, metavar="NAME",
        help="A node or tensor to dump; * is a wildcard. [default: all]",
    ),
    click.option("--profile", metavar="FILE.json", help="Write a trace that Perfetto opens."),
)  # fmt: skip
_JUDGING_OPTIONS = (
    click.option(
        "--task", metavar="NAME",
        help="What the output is: classes, embeddings, masks, tokens, ctc, detections or values. "
        "With it, a verdict of fail exits with status 1.",
    ),
    click.option("--baseline", metavar="MODEL", help="A model to compare with. [default: the same, on cpu]"),
)  # fmt: skip


def judging_options(command: Command) -> Command:
    return _with_all(_JUDGING_OPTIONS, command)


def device_options(command: Command) -> Command:
    return _with_all(_DEVICE_OPTIONS, command)


def model_options(command: Command) -> Command:
    """Add the parameters that `open_workload` takes."""
    return _with_all(_MODEL_OPTIONS, command)


def _with_all(options: Sequence[Callable[[Command], Command]], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


class TerminalReporter:
    def note(self, message: str) -> None:
        tell("note", message)

    def working(self, activity: str) -> contextlib.AbstractContextManager[object]:
        from tensorbus._cli.terminal import spinner

        return spinner(activity)


def read_settings(target: str, **flags: Any) -> Settings:
    from tensorbus._config import Settings, flag_settings

    return Settings.read(target, flag_settings(**flags))


@contextlib.contextmanager
def open_workload(target: str, **flags: Any) -> Iterator[Workload]:
    """The model and inputs that the command line names, in a runtime of their own."""
    from tensorbus._config import Workload
    from tensorbus._runtime import Runtime

    settings = read_settings(target, **flags)
    with Runtime() as runtime:
        yield Workload(runtime, settings, TerminalReporter())
