"""Reads request bodies within the limits."""

import asyncio
from collections.abc import Mapping
from typing import Final, Self

from starlette.types import Receive

from auxreward.errors import RefusedError
from auxreward.server.batcher import Backlog

MAX_BODY_BYTES: Final = 256 << 20
"""Room for 1,024 stacks as JSON or as 64-bit integers."""
_STALLED_AFTER_SECONDS: Final = 60


class Body:
    """A request's body. What is held in memory counts against the server's backlog until the context ends."""

    def __init__(self, headers: Mapping[bytes, bytes], receive: Receive, backlog: Backlog, limit: int) -> None:
        self.declared_length = int(headers[b"content-length"]) if b"content-length" in headers else None
        self.complete = False
        self._receive = receive
        self._backlog = backlog
        self._limit = limit
        self._chunks: list[bytes] = []
        self._length = 0
        self._held = 0
        self._check_length(self.declared_length or 0)
        if headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise RefusedError("compressed bodies are not read. Send it with no Content-Encoding", 415)

    async def next_chunk(self) -> bytes:
        if self._length:
            try:
                async with asyncio.timeout(_STALLED_AFTER_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                raise RefusedError(f"the body stalled for {_STALLED_AFTER_SECONDS} seconds", 408) from None
        else:  # Nothing is held yet, and most bodies end here, so they need not pay for a timer.
            message = await self._receive()
        if message["type"] != "http.request":
            raise RefusedError("the connection closed before the body ended", 400)
        chunk: bytes = message.get("body", b"")
        self.complete = not message.get("more_body")
        self._length += len(chunk)
        self._check_length(self._length)
        return chunk

    async def head(self, length: int) -> bytes:
        """At least the first `length` bytes, or all of a shorter body."""
        await self._fill(length)
        self._chunks = [b"".join(self._chunks)]
        return self._chunks[0]

    async def whole(self) -> bytes:
        await self._fill(self._limit + 1)
        large = self._length > 4 << 20
        self._chunks = [await asyncio.to_thread(b"".join, self._chunks) if large else b"".join(self._chunks)]
        return self._chunks[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._backlog.remove(self._held)

    async def _fill(self, length: int) -> None:
        while self._length < length and not self.complete:
            self._chunks.append(chunk := await self.next_chunk())
            self._backlog.add(len(chunk))
            self._held += len(chunk)

    def _check_length(self, length: int) -> None:
        if length > self._limit:
            limit = f"{self._limit >> 20} MiB" if self._limit >> 20 else f"{self._limit} bytes"
            raise RefusedError(f"the body is over the limit of {limit} for this route", 413)
