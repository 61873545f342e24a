"""Listen until told to stop."""

from __future__ import annotations

import contextlib
import ipaddress
import signal
import socket
from collections.abc import Callable, Sequence

import uvicorn

from tensorbus._config import Reporter, Settings
from tensorbus._runtime import Runtime
from tensorbus._serve.app import make_app
from tensorbus._serve.gate import Gate
from tensorbus._serve.repository import Repository
from tensorbus.errors import InvalidParameterError


def serve(
    readers: Sequence[Callable[[], Settings]], host: str, port: int, gate: Gate, reporter: Reporter
) -> None:
    """On SIGTERM or Ctrl-C the port closes, and the accepted requests finish."""
    with _bound(host, port) as listener, Runtime() as runtime:
        repository = Repository(runtime, readers, reporter)
        config = uvicorn.Config(make_app(repository, gate), log_level="warning", lifespan="off", ws="none")
        server = uvicorn.Server(config)
        # uvicorn raises the signal again when it is done, which by default would end the process unclean.
        signal.signal(signal.SIGTERM, server.handle_exit)
        listener.listen(config.backlog)
        address, port = listener.getsockname()[:2]
        if gate.token is None and not ipaddress.ip_address(address).is_loopback:
            reporter.note("there is no token, so whoever can reach this port can run and unload the models")
        shown = f"[{address}]" if ":" in address else address
        reporter.note(f"serving {', '.join(repository.entries)} on http://{shown}:{port}")
        server.run([listener])


def _bound(host: str, port: int) -> socket.socket:
    """Bound before the models load, so that a port in use is told at once."""
    with contextlib.ExitStack() as stack:
        try:
            family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            listener = stack.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        except OSError as error:
            raise InvalidParameterError(f"cannot listen on {host} port {port}: {error.strerror}") from error
        stack.pop_all()
        return listener
