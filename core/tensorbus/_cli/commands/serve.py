"""The `tensorbus serve` command."""

from __future__ import annotations

import functools
from typing import Any

import click

from tensorbus._cli.model_options import TerminalReporter, device_options
from tensorbus.errors import TensorbusError


@click.command()
@click.argument("targets", metavar="MODEL_OR_CONFIG...", nargs=-1, required=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    default=8000,
    show_default=True,
    type=click.IntRange(0, 65535),
    help="The port to listen on. 0 picks a free one.",
)
@click.option(
    "--token", envvar="TENSORBUS_TOKEN", show_envvar=True, help="Require this bearer token in requests."
)
@click.option(
    "--max-body-mib",
    default=64.0,
    show_default=True,
    type=click.FloatRange(0, 1 << 20, min_open=True),
    help="The largest request body to accept, in MiB.",
)
@click.option(
    "--shutdown-seconds",
    default=20,
    show_default=True,
    type=click.IntRange(1, 86_400),
    help="How long requests may take to finish after SIGTERM or Ctrl-C.",
)
@click.option(
    "--max-queue",
    metavar="N",
    help="How many requests one model accepts before it answers 429. [default: 128]",
)
@click.option("--max-batch", metavar="N", help="Join requests into batches of up to N samples.")
@click.option("--workers", metavar="N", help="How many requests one model runs at once. [default: 1]")
@device_options
def serve(
    targets: tuple[str, ...],
    host: str,
    port: int,
    token: str | None,
    max_body_mib: float,
    shutdown_seconds: int,
    devices: tuple[str, ...],
    options: tuple[str, ...],
    isolate: tuple[str, ...],
    **limits: Any,
) -> None:
    """Serve models over HTTP, in the Open Inference Protocol.

    Flags apply to every model, and override the configs.
    """
    from tensorbus._config import Settings, flag_settings

    try:
        import tensorbus._serve as _serve
    except ImportError as error:
        raise TensorbusError(f"this needs the `serve` extra of Tensorbus: {error}") from error
    if token is not None and not token.strip():
        raise click.BadParameter("it is empty", param_hint="--token")
    given = {key: value for key, value in limits.items() if value is not None}
    flags = flag_settings(devices=devices, options=options, isolate=isolate, serve=given)
    readers = [functools.partial(Settings.read, target, flags) for target in targets]
    gate = _serve.Gate(token and token.strip(), int(max_body_mib * 2**20))
    _serve.serve(readers, host, port, gate, TerminalReporter(), shutdown_seconds)
