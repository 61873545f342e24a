"""The argument and flags of every command that takes a model or a config."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tensorbus._cli.messages import tell

if TYPE_CHECKING:
    from tensorbus._config import Settings, Workload

Command = TypeVar("Command", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

# The name of each parameter is the config's key.
_DEVICE_OPTIONS = (
    click.option(
        "-d", "--device", "devices", multiple=True, metavar="NAME",
        help="A device to run on. Repeat it to list several, the preferred one first. [default: cpu]",
    ),
    click.option(
        "--option", "options", multiple=True, metavar="DEVICE.KEY=VALUE",
        help="Set an option of a device, as in cpu.threads=1. May be repeated.",
    ),
    click.option(
        "--isolate", multiple=True, metavar="NAME",
        help="Run this device in a separate process, so that its crash or hang becomes an ordinary error.",
    ),
)  # fmt: skip
_MODEL_OPTIONS = (
    click.argument("target", metavar="MODEL_OR_CONFIG"),
    *_DEVICE_OPTIONS,
    click.option(
        "-i", "--input", "inputs", multiple=True, metavar="NAME=FILE",
        help="Give an input from an .npy, .npz or .pb file, or as values such as [1,2,3]. "
        "An .npz without NAME= gives all the inputs that it holds.",
    ),
    click.option(
        "--shape", "shapes", multiple=True, metavar="NAME=SHAPE",
        help="Fix the shape of a dynamic input, as in x=1,3,224,224.",
    ),
    click.option(
        "--constant", "constants", multiple=True, metavar="NAME=VALUE",
        help="Turn an input into a constant when the model loads, as in sr=16000.",
    ),
    click.option("--weights", metavar="FILE", help="The weights, if they are in a separate file."),
    click.option(
        "--state", "state", multiple=True, metavar="INPUT=OUTPUT",
        help="Feed an output back to an input between runs.",
    ),
    click.option("--dump", metavar="FOLDER", help="Save each layer's tensors as .npy files in this folder."),
    click.option(
        "--dump-layer", "dump_layers", multiple=True, metavar="NAME",
        help="Dump only this node or tensor. * is a wildcard. [default: all]",
    ),
    click.option("--profile", metavar="FILE.json", help="Write a trace of the runs, to open in Perfetto."),
)  # fmt: skip
_JUDGING_OPTIONS = (
    click.option(
        "--task", metavar="NAME",
        help="The kind of output, which decides how it is judged: classes, embeddings, masks, tokens, ctc, "
        "detections or values.",
    ),
    click.option(
        "--baseline", metavar="MODEL",
        help="The model whose outputs count as right. [default: the same model, on cpu]",
    ),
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
    """A `Reporter` that writes notes and shows a spinner on stderr. It leaves out the notes in `told`."""

    def __init__(self, told: Collection[str] = ()) -> None:
        self._told = told

    def note(self, message: str) -> None:
        if message not in self._told:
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
