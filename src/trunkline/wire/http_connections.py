"""The deadlines and caps of an HTTP server's connections. They stand in for uvicorn's one timer.

Time is counted in checks, one a second. So a request sets no timer and reads no clock, and a gateway that
was paused does not blame its clients for the wait.
"""

import asyncio
import logging
from http import HTTPStatus
from typing import Any, Literal

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from trunkline.wire.posix.descriptors import current_limit

log = logging.getLogger(__name__)

_HEAD_SEC = 10
_BODY_SILENCE_SEC = 30
_UNREAD_SEC = 60
_STALLED_SEC = 5
_WARN_EVERY_SEC = 60
_HEAD_BYTES = 64 * 1024
_MOST_PIPELINED = 16


class Connections:
    def __init__(self, most: int, most_bytes: int) -> None:
        """`most_bytes` bounds the unfinished uploads, and apart from those, the answers that nobody reads."""
        descriptors = current_limit()
        # The servers and the store need descriptors too.
        self.most = most if descriptors is None else min(most, descriptors * 3 // 4)
        self.most_bytes = most_bytes
        self.now = 0
        self.uploaded = 0
        self._open: dict[Connection, None] = {}
        self._warned: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._open)

    def add(self, connection: "Connection") -> None:
        if len(self._open) >= self.most:
            reason = f"The limit of {self.most} connections was reached."
            self._warn(reason)
            self._make_room(reason)
            if len(self._open) >= self.most:
                connection.refuse(503, reason)
                return
        self._open[connection] = None

    def remove(self, connection: "Connection") -> None:
        self._open.pop(connection, None)

    def shed_uploads(self) -> None:
        """The one that has been silent longest goes first, and of equals the largest."""
        reason = f"Unfinished uploads reached the limit of {self.most_bytes} bytes."
        self._warn(reason)
        uploads = [it for it in self._open if it.uploaded]
        for connection in sorted(uploads, key=lambda it: (it.since, -it.uploaded)):
            if self.uploaded > self.most_bytes:
                connection.refuse(503, reason)

    async def keep_checking(self) -> None:
        while True:
            await asyncio.sleep(1)
            self.check()

    def check(self) -> None:
        self.now += 1
        for connection in list(self._open):
            connection.check()
        stalled = [it for it in self._open if it.unread_sec >= _STALLED_SEC]
        unsent = sum(it.unsent for it in stalled)
        for connection in sorted(stalled, key=lambda it: -it.unread_sec):
            if connection.unread_sec >= _UNREAD_SEC or unsent > self.most_bytes:
                self._warn("A client did not read its answer.")
                unsent -= connection.unsent
                connection.abort()

    def _make_room(self, reason: str) -> None:
        """Closes several at once, since a flood would otherwise cost a search for each connection."""
        count = self.most // 16 + 1
        waiting = sorted((it for it in self._open if not it.is_answering), key=lambda it: it.since)
        silent = [it for it in waiting if it.awaits == "head"]
        others = [it for it in waiting if it.awaits != "head"]
        stalled = [it for it in self._open if it.unread_sec >= _STALLED_SEC]
        # The newest have had no time to speak.
        for connection in (silent[:-count] or others or stalled or silent)[:count]:
            connection.refuse(503, reason)

    def _warn(self, reason: str) -> None:
        if self.now >= self._warned.get(reason, -_WARN_EVERY_SEC) + _WARN_EVERY_SEC:
            self._warned[reason] = self.now
            log.warning("HTTP connections are being closed. %s", reason)


class Connection(HttpToolsProtocol):
    def __init__(self, connections: Connections, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self.awaits: Literal["head", "body", "next request"] = "head"
        self.since = connections.now
        self.uploaded = self.unsent = self.unread_sec = 0
        self._all = connections
        self._head_bytes = 0
        self._earlier: list[RequestResponseCycle] = []

    @property
    def is_answering(self) -> bool:
        """Whether a whole request has come, whose answer would be lost with the connection."""
        is_open = self.cycle is not None and not self.cycle.response_complete
        return bool(self.pipeline or (is_open and self.awaits != "body") or self._buffered())

    @property
    def current_cycle(self) -> RequestResponseCycle:
        """That of the request which is being served. uvicorn's `cycle` is the last that has come."""
        for cycle in self._earlier:
            if not cycle.response_complete:
                return cycle
        return self.cycle

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._all.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._release()
        for cycle in self._earlier:  # uvicorn tells only the last of the pipelined requests.
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)  # The parser's callbacks clear it, if it was more than a head.
        try:
            while data:
                data = self._parse(data)
        except httptools.HttpParserError:
            self.refuse(400, "The request is not valid HTTP.")
            return
        if self._head_bytes > _HEAD_BYTES:
            self.refuse(431, f"The request's head is past the limit of {_HEAD_BYTES} bytes.")
        elif len(self.pipeline) > _MOST_PIPELINED:
            self.abort()
        elif self._all.uploaded > self._all.most_bytes:
            self._all.shed_uploads()

    def on_message_begin(self) -> None:
        if self.awaits != "head":
            self.awaits, self.since = "head", self._all.now
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        if self.cycle is not None and not self.cycle.response_complete:
            self._earlier = [it for it in self._earlier[:_MOST_PIPELINED] if not it.response_complete]
            self._earlier.append(self.cycle)
        super().on_headers_complete()
        self.awaits, self.since, self._head_bytes = "body", self._all.now, 0
        self.headers = []  # uvicorn would add the trailers to the request's headers.

    def on_body(self, body: bytes) -> None:
        self.since, self._head_bytes = self._all.now, 0
        if not self.cycle.response_complete:  # The rest of a refused upload is thrown away.
            self.uploaded += len(body)
            self._all.uploaded += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.awaits == "head":  # It offered an upgrade.
            return
        self._all.uploaded -= self.uploaded
        self.awaits, self.since, self.uploaded, self._head_bytes = "next request", self._all.now, 0, 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.flow.resume_reading()

    def resume_writing(self) -> None:
        self.unread_sec = 0
        super().resume_writing()

    def check(self) -> None:
        """Once a second."""
        waited = self._all.now - self.since
        if self.is_answering:
            self.since = self._all.now
        elif self.awaits == "head" and waited > _HEAD_SEC:
            self.refuse(408, f"The request's head did not come within {_HEAD_SEC} s.")
        elif self.awaits == "body" and waited > _BODY_SILENCE_SEC:
            self.refuse(408, f"The request's body was silent for {_BODY_SILENCE_SEC} s.")
        elif self.awaits == "next request" and waited > self.timeout_keep_alive:
            self.abort()
        before, self.unsent = self.unsent, self._buffered()
        self.unread_sec = self.unread_sec + 1 if 0 < before <= self.unsent else 0

    def refuse(self, status: int, reason: str) -> None:
        """Closes it, and says why if a request is waiting to hear."""
        is_unanswered = self.awaits == "head" or (self.awaits == "body" and not self.cycle.response_started)
        if self.is_answering or not is_unanswered or self.transport.is_closing():
            self.abort()
            return
        text = f"{reason} Nothing was run.\n"
        head = [
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
            "connection: close",
            "content-type: text/plain",
            f"content-length: {len(text)}",
            *(["retry-after: 5"] if status == 503 else []),
        ]
        self.transport.write("\r\n".join([*head, "", text]).encode())
        self.transport.close()
        self._release()
        self.loop.call_later(1, lambda: self.abort() if self._buffered() else None)

    def abort(self) -> None:
        self._release()
        self.transport.abort()

    def _parse(self, data: bytes) -> bytes:
        """Returns what is left to parse.

        httptools drops the body of a request that offers an upgrade, as Java's client does by default.
        So such a request is parsed again, without the offer.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            fields = [b"%s: %s\r\n" % it for it in self.headers if it[0] != b"upgrade"]
            if len(fields) == len(self.headers):
                raise httptools.HttpParserError("CONNECT is not served") from None
            start = self.parser.get_method(), self.url, self.parser.get_http_version().encode()
            self.parser = httptools.HttpRequestParser(self)
            return b"%s %s HTTP/%s\r\n%s\r\n%s" % (*start, b"".join(fields), data[offer.args[0] :])
        return b""

    def _buffered(self) -> int:
        return self.transport.get_write_buffer_size()

    def _release(self) -> None:
        self._all.remove(self)
        self._all.uploaded -= self.uploaded
        self.uploaded = 0
