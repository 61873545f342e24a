"""Runs the HTTP server, from binding the port to a clean shutdown."""

from __future__ import annotations

import contextlib
import ipaddress
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence

import uvicorn

from tensorbus._config import Reporter, Settings
from tensorbus._runtime import Runtime
from tensorbus._serve.app import make_app
from tensorbus._serve.connection import TimedConnection
from tensorbus._serve.gate import Gate
from tensorbus._serve.repository import Repository
from tensorbus.errors import InvalidParameterError

_CLOSING_SECONDS = 5


class _Server(uvicorn.Server):
    """Ends the process if a run or a load, which nothing can interrupt, keeps it from closing."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.deadline = threading.Timer(_CLOSING_SECONDS, self._give_up)
        self.deadline.daemon = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        self.deadline.start()

    @staticmethod
    def _give_up() -> None:
        logging.getLogger("tensorbus").error(
            "a model is still running, so the server ends without closing it"
        )
        os._exit(1)


def serve(
    readers: Sequence[Callable[[], Settings]],
    host: str,
    port: int,
    gate: Gate,
    reporter: Reporter,
    shutdown_seconds: int,
) -> None:
    """Load a model for each of `readers`, and serve them until a signal comes.

    On SIGTERM or Ctrl-C the port closes, and accepted requests get `shutdown_seconds` to finish.
    """
    with contextlib.ExitStack() as last, _bound(host, port) as listener, Runtime() as runtime:
        repository = Repository(runtime, readers, reporter)
        config = uvicorn.Config(
            make_app(repository, gate),
            http=TimedConnection,
            log_level="warning",
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=shutdown_seconds,
        )
        server = _Server(config)
        last.callback(server.deadline.cancel)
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
    """Bind the socket. This comes before the models load, so that a port in use is reported at once."""
    with contextlib.ExitStack() as stack:
        try:
            family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            listener = stack.enter_context(socket.socket(family, kind, protocol))
            if sys.platform != "win32":  # where it would let a second server take the port
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        except OSError as error:
            raise InvalidParameterError(f"cannot listen on {host} port {port}: {error.strerror}") from error
        stack.pop_all()
        return listener
