"""An HTTP connection that is dropped when its client goes quiet."""

from __future__ import annotations

import asyncio
import logging

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

QUIET_SECONDS = 30

_log = logging.getLogger("tensorbus")


class TimedConnection(HttpToolsProtocol):
    """A connection with an idle timeout. uvicorn alone waits for ever for a head, or for a slow reader."""

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer is not None:
            self._timer.cancel()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._wait()

    def _wait(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self.loop.call_later(QUIET_SECONDS, self._check, self.transport.get_write_buffer_size())

    def _check(self, unsent_before: int) -> None:
        unsent = self.transport.get_write_buffer_size()
        is_working = self.cycle is not None and not self.cycle.response_complete
        if unsent != unsent_before if unsent else is_working:
            self._wait()
            return
        awaited = "read its answer" if unsent else "send a whole request"
        _log.warning("dropped a client that did not %s within %s seconds", awaited, QUIET_SECONDS)
        self.transport.abort()
