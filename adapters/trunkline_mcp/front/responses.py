"""Sends a peer's messages as an HTTP response: plain JSON if the answer comes alone, else an SSE stream."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from trunkline.wire import trace
from trunkline.wire.batch import is_answer
from trunkline.wire.pipes import Outgoing
from trunkline.wire.process import within
from trunkline_mcp import protocol

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

_BACKLOG_BYTES = 1024 * 1024
_KEEP_ALIVE_SEC = 15
_STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}
_MODERN_STATUSES = {
    -32601: 404,
    protocol.HEADER_MISMATCH: 400,
    protocol.MISSING_CAPABILITY: 400,
    protocol.UNSUPPORTED_VERSION: 400,
}


async def send_whole(send: Send, status: int, body: bytes, headers: Mapping[str, str]) -> None:
    kind = {"content-type": "application/json"} if body else {}
    await _send_head(send, status, {**kind, "content-length": str(len(body)), **headers})
    await send({"type": "http.response.body", "body": body})


class Outbox:
    """A sink whose messages wait for an HTTP response to carry them."""

    def __init__(self, *, ends_with_answer: bool) -> None:
        self._ends_with_answer = ends_with_answer
        self._messages: list[bytes] = []
        self._size = 0
        self._is_complete = False
        self._news = asyncio.Event()
        self._carrier: object = None

    @property
    def is_full(self) -> bool:
        return self._size > _BACKLOG_BYTES

    @property
    def is_carried(self) -> bool:
        return self._carrier is not None

    def write(self, text: bytes) -> Outgoing:
        if trace.recorder:
            trace.recorder("client", "out", text)
        self._messages.append(text)
        self._size += len(text)
        self._is_complete |= self._ends_with_answer and is_answer(text)
        self._news.set()
        return Outgoing(b"")

    def end(self) -> None:
        self._is_complete = True
        self._news.set()

    async def carry(
        self, receive: Receive, send: Send, headers: Mapping[str, str], *, is_modern: bool
    ) -> None:
        """Returns when all is sent, when the client goes away, or when another response takes over."""
        self._news.set()  # An earlier carrier wakes, and finds itself replaced.
        news = self._news = asyncio.Event()
        gone = self._carrier = asyncio.create_task(_disconnected(receive))
        gone.add_done_callback(lambda _: news.set())
        try:
            if self._ends_with_answer and not self._messages:
                await within(_KEEP_ALIVE_SEC, news)
            if self._ends_with_answer and self._is_complete and len(self._messages) == 1:
                status = _modern_status(self._messages[0]) if is_modern else 200
                await send_whole(send, status, self._messages[0], headers)
                return
            await _send_head(send, 200, {**_STREAM_HEADERS, **headers})
            while not gone.done() and self._carrier is gone:
                news.clear()
                messages, self._messages, self._size, is_last = self._messages, [], 0, self._is_complete
                body = b"".join(b"event: message\ndata: %s\n\n" % it for it in messages) or b":\n\n"
                await send({"type": "http.response.body", "body": body, "more_body": True})
                if is_last:
                    break
                await within(_KEEP_ALIVE_SEC, news)
            await send({"type": "http.response.body"})
        finally:
            gone.cancel()
            if self._carrier is gone:
                self._carrier = None


async def _disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _modern_status(answer: bytes) -> int:
    if b'"error":{"code":-32' not in answer[:1024]:
        return 200
    return _MODERN_STATUSES.get(json.loads(answer).get("error", {}).get("code"), 200)


async def _send_head(send: Send, status: int, headers: Mapping[str, str]) -> None:
    pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": pairs})
