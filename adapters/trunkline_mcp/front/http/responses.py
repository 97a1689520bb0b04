"""Sends a peer's messages as an HTTP response: plain JSON if the answer comes alone, else an SSE stream."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from trunkline.wire import trace
from trunkline.wire.posix.pipes import Outgoing
from trunkline.wire.rpc import is_answer
from trunkline_mcp import protocol
from trunkline_mcp.front.http.connection import Reply

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

_BACKLOG_BYTES = 1024 * 1024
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
    fields = {"content-type": "application/json"} if body else {}
    fields |= {**headers, "content-length": str(len(body))}
    pairs = [(name.encode(), value.encode()) for name, value in fields.items()]
    await send({"type": "http.response.start", "status": status, "headers": pairs})
    await send({"type": "http.response.body", "body": body})


class Outbox:
    """A sink whose messages wait for an event stream to carry them."""

    def __init__(self) -> None:
        self._messages: list[bytes] = []
        self._size = 0
        self._is_complete = False
        self._reply: Reply | None = None

    @property
    def is_full(self) -> bool:
        return self._size > _BACKLOG_BYTES

    @property
    def is_carried(self) -> bool:
        return self._reply is not None

    def write(self, text: bytes) -> Outgoing:
        if trace.recorder:
            trace.recorder("client", "out", text)
        self._add(text)
        if self._reply:
            self._reply.wake()
        return Outgoing(b"")

    def end(self) -> None:
        self._is_complete = True
        if self._reply:
            self._reply.wake()

    async def stream(self, reply: Reply, headers: Mapping[str, str]) -> None:
        """Returns when all is sent, the client goes away, or the reply is given up, as for a later one."""
        if self._reply and self._reply is not reply:
            self._reply.give_up()
        self._reply = reply
        try:
            await reply.begin_stream({**_STREAM_HEADERS, **headers})
            while reply.goes_on:
                is_last = self._is_complete
                await reply.stream(self._take_events())
                if is_last:
                    break
                if reply.goes_on and not (self._messages or self._is_complete):
                    await reply.changes()
            await reply.stream(b"")
        finally:
            if self._reply is reply:
                self._reply = None

    def _add(self, text: bytes) -> None:
        # The encoder's buffer has 4 KB however short the text, and a stream's messages may wait for long.
        self._messages.append(bytes(memoryview(text)))
        self._size += len(text)

    def _take_events(self) -> bytes:
        messages, self._messages, self._size = self._messages, [], 0
        return b"".join(b"event: message\ndata: %s\n\n" % it for it in messages) or b":\n\n"


class RequestOutbox(Outbox):
    """For one request, and ends with its answer. An answer that comes first and soon needs no stream."""

    def __init__(self, reply: Reply, headers: Mapping[str, str], *, is_modern: bool) -> None:
        super().__init__()
        self._reply = reply
        self._headers = headers
        self._is_modern = is_modern

    async def carry(self) -> None:
        if (reply := self._reply) and reply.goes_on and not self._messages:
            await reply.changes()
        if self._reply:
            await self.stream(self._reply, self._headers)

    def _add(self, text: bytes) -> None:
        self._is_complete |= is_answer(text)
        if self._is_complete and not self._messages and (reply := self._reply) and not reply.has_begun:
            self._reply = None
            reply.send_json(_modern_status(text) if self._is_modern else 200, text, self._headers)
            reply.wake()
        else:
            super()._add(text)


def _modern_status(answer: bytes) -> int:
    if answer.find(b'"error":{"code":-32', 0, 1024) < 0:
        return 200
    return _MODERN_STATUSES.get(json.loads(answer).get("error", {}).get("code"), 200)
