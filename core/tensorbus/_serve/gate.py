"""What every request must pass: the token, and the limits on its body."""

from __future__ import annotations

import asyncio
import hmac
import zlib
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request

from tensorbus._serve.refusal import HttpError

BODY_SECONDS = 30


@dataclass(frozen=True)
class Gate:
    """Checks a request's bearer token, and reads its body within the limits on size and time."""

    token: str | None
    max_body_bytes: int

    def admit(self, request: Request) -> None:
        if self.token is None:
            # Any web page can post to loopback, and only browsers send this header.
            if "origin" in request.headers:
                raise HttpError(403, "requests from web pages are refused unless the server has a token")
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            given.strip().encode("latin-1"), self.token.encode()
        ):
            raise HttpError(401, "expected the header 'Authorization: Bearer TOKEN' with this server's token")

    async def body(self, request: Request) -> bytes:
        self._check_size(int(request.headers.get("content-length", 0)))
        chunks, size = [], 0
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    self._check_size(size := size + len(chunk))
                    chunks.append(chunk)
        except (TimeoutError, ClientDisconnect):
            raise HttpError(408, f"the body did not arrive within {BODY_SECONDS} seconds") from None
        encoding = request.headers.get("content-encoding", "identity").lower()
        return b"".join(chunks) if encoding == "identity" else self._inflated(b"".join(chunks), encoding)

    def _inflated(self, data: bytes, encoding: str) -> bytes:
        if encoding not in ("gzip", "deflate"):
            raise HttpError(415, f"expected the Content-Encoding gzip or deflate, but got {encoding!r:.40}")
        try:
            body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, self.max_body_bytes + 1)
        except zlib.error as error:
            raise HttpError(400, f"the body is not {encoding} data: {error}") from None
        self._check_size(len(body))
        return body

    def _check_size(self, size: int) -> None:
        if size > self.max_body_bytes:
            raise HttpError(413, f"a request's body may have at most {self.max_body_bytes:,} bytes")
