"""Sends a peer's messages as an HTTP response: plain JSON if the answer comes alone, else an SSE stream."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from trunkline.wire import trace
from trunkline.wire.posix.pipes import Outgoing
from trunkline.wire.rpc import is_answer
from trunkline.wire.tasks import Tasks
from trunkline_mcp import protocol

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

_BACKLOG_BYTES = 1024 * 1024
_KEEP_ALIVE_SEC = 15
_QUICK_SEC = 0.05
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

_watchers = Tasks()


async def send_whole(send: Send, status: int, body: bytes, headers: Mapping[str, str]) -> None:
    head = _head(status, headers)
    head["headers"].append((b"content-length", b"%d" % len(body)))
    if body and "content-type" not in headers:
        head["headers"].append((b"content-type", b"application/json"))
    await send(head)
    await send({"type": "http.response.body", "body": body})


class Outbox:
    """A sink whose messages wait for an HTTP response to carry them."""

    def __init__(self, *, ends_with_answer: bool) -> None:
        self._ends_with_answer = ends_with_answer
        self._messages: list[bytes] = []
        self._size = 0
        self._is_complete = False
        self._waker: asyncio.Future[None] | None = None
        self._carrier: asyncio.Task[None] | None = None

    @property
    def is_full(self) -> bool:
        return self._size > _BACKLOG_BYTES

    @property
    def is_carried(self) -> bool:
        return self._carrier is not None

    def write(self, text: bytes) -> Outgoing:
        if trace.recorder:
            trace.recorder("client", "out", text)
        # The encoder's buffer has 4 KB however short the text, and a stream's messages may wait for long.
        self._messages.append(text if self._ends_with_answer else bytes(memoryview(text)))
        self._size += len(text)
        self._is_complete |= self._ends_with_answer and is_answer(text)
        self._wake()
        return Outgoing(b"")

    def end(self) -> None:
        self._is_complete = True
        self._wake()

    async def carry(
        self,
        receive: Receive,
        send: Send,
        headers: Mapping[str, str],
        *,
        is_modern: bool,
        until: asyncio.Future[None] | None = None,
    ) -> None:
        """Returns when all is sent, the client goes away, another response takes over, or `until` is done."""
        if self._ends_with_answer and not self._messages:
            await self._changes(_QUICK_SEC)  # Most answers come before it is worth watching the connection.
        if self._has_lone_answer:
            await self._send_answer(send, headers, is_modern)
            return
        self._wake()  # An earlier carrier finds itself replaced.
        gone = self._carrier = _watchers.start(_disconnected(receive))
        gone.add_done_callback(lambda _: self._wake() if self._carrier is gone else None)
        if until:
            until.add_done_callback(lambda _: gone.cancel())
        try:
            if self._ends_with_answer and not self._messages:
                await self._changes(_KEEP_ALIVE_SEC)
            if self._has_lone_answer:
                await self._send_answer(send, headers, is_modern)
            else:
                await self._stream(send, headers, gone)
        finally:
            gone.cancel()
            if self._carrier is gone:
                self._carrier = None

    @property
    def _has_lone_answer(self) -> bool:
        return self._ends_with_answer and self._is_complete and len(self._messages) == 1

    def _send_answer(self, send: Send, headers: Mapping[str, str], is_modern: bool) -> Awaitable[None]:
        answer = self._messages[0]
        return send_whole(send, _modern_status(answer) if is_modern else 200, answer, headers)

    async def _stream(self, send: Send, headers: Mapping[str, str], gone: asyncio.Task[None]) -> None:
        def goes_on() -> bool:
            return not gone.done() and self._carrier is gone

        await send(_head(200, {**_STREAM_HEADERS, **headers}))
        while goes_on():
            is_last = self._is_complete
            await send({"type": "http.response.body", "body": self._take_events(), "more_body": True})
            if is_last:
                break
            if goes_on() and not (self._messages or self._is_complete):
                await self._changes(_KEEP_ALIVE_SEC)
        await send({"type": "http.response.body"})

    def _take_events(self) -> bytes:
        messages, self._messages, self._size = self._messages, [], 0
        return b"".join(b"event: message\ndata: %s\n\n" % it for it in messages) or b":\n\n"

    async def _changes(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        self._waker, timer = loop.create_future(), loop.call_later(seconds, self._wake)
        try:
            await self._waker
        finally:
            timer.cancel()

    def _wake(self) -> None:
        if self._waker and not self._waker.done():
            self._waker.set_result(None)


async def _disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _modern_status(answer: bytes) -> int:
    if answer.find(b'"error":{"code":-32', 0, 1024) < 0:
        return 200
    return _MODERN_STATUSES.get(json.loads(answer).get("error", {}).get("code"), 200)


def _head(status: int, headers: Mapping[str, str]) -> dict[str, Any]:
    pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
    return {"type": "http.response.start", "status": status, "headers": pairs}
