"""Runs a command as a shell would, with more variables in its environment."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

_KILLED = 128


def run_command(command: Sequence[str], variables: Mapping[str, str]) -> int:
    """Wait for the command, passing termination on to it, and return its exit status."""
    with subprocess.Popen(command, env={**os.environ, **variables}) as child:
        # The terminal sends Ctrl-C to the command too, which decides what that means.
        handlers = {
            signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),
            signal.SIGTERM: signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number)),
        }
        try:
            status = child.wait()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return status if status >= 0 else _KILLED - status
