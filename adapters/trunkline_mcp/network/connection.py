"""An HTTP/1.1 connection to a server or a proxy, which carries one request at a time. httptools parses."""

import asyncio
import ssl
from collections.abc import Callable
from typing import Any, Literal

import httptools
import httpx2

from trunkline.wire.posix.descriptors import is_readable
from trunkline_mcp.network.messages import BrokenOff, Request, Response, Watcher, root_cause
from trunkline_mcp.network.proxies import Proxy

_HEAD_BYTES = 100 * 1024
_UNREAD_BYTES = 64 * 1024
# TLS would take a whole large body at once, and so hide that it is still being sent.
_PIECE_BYTES = 64 * 1024


class Connection(asyncio.Protocol):
    """It is also the `Body` of its current response."""

    transport: asyncio.Transport

    def __init__(self, proxy: Proxy | None) -> None:
        self.on_idle: Callable[[Connection], None] = Connection.abort
        """Called when it can take another request."""
        self._proxy = proxy
        self._loop = asyncio.get_running_loop()
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        # As browsers and curl take responses.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._awaits: Literal["head", "body", "nothing"] = "nothing"
        self._status = self._head_bytes = self._unread_bytes = 0
        self._headers: list[tuple[bytes, bytes]] = []
        self._unread: list[bytes] = []
        self._keeps_alive = self._is_writing_paused = False
        self._silence_sec: float | None = None
        self._break: str | None = None
        """How it ended, once it has."""
        self._change: asyncio.Future[None] | None = None

    @property
    def is_stale(self) -> bool:
        """Whatever comes on an idle connection means its end. The event loop may not have read it yet."""
        own_socket = self._is_connected and self.transport.get_extra_info("socket")
        return not own_socket or is_readable(own_socket.fileno())

    @property
    def has_arrived(self) -> bool:
        return self._awaits == "nothing"

    async def send(self, request: Request, head: bytes, body: bytes, watcher: Watcher | None) -> Response:
        """Waits for the head of the response. `head` lacks only the body's length and the empty line."""
        try:
            if not self._is_connected:
                raise BrokenOff(self._break or self._explain(None))
            self._awaits, self._silence_sec = "head", request.silence_sec
            if body or request.method == "POST":
                head += b"Content-Length: %d\r\n" % len(body)
            if watcher:
                watcher.before_sending()
            self.transport.write(b"%s\r\n%s" % (head, body[:_PIECE_BYTES]))
            if len(body) > _PIECE_BYTES or self._is_writing_paused:
                await self._send_rest(body)
            if watcher and self._is_connected:
                watcher.after_sending()
            while self._awaits == "head":
                await self._news()
        except BaseException:
            self.abort()
            raise
        return Response(request, self._status, self._headers, self, self._proxy)

    async def read(self) -> bytes:
        """All that came before a break is read first, since it may be the whole answer."""
        while not self._unread and self._awaits == "body":
            await self._news()
        if self._unread_bytes > _UNREAD_BYTES and self._is_connected:
            self.transport.resume_reading()
        unread, self._unread, self._unread_bytes = self._unread, [], 0
        return b"".join(unread)

    def release(self) -> None:
        if self._awaits == "nothing" and self._keeps_alive and not self._unread:
            self.on_idle(self)
        else:
            self.abort()

    def abort(self) -> None:
        """Closing would first send the rest of the request."""
        if self._break is None:
            self._end(None)
            self.transport.abort()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        if set_limits := getattr(transport, "set_read_buffer_limits", None):
            # While paused, uvloop's TLS reads ahead, and drops what it holds at the connection's end.
            set_limits(high=1, low=0)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._break is None:
            if self._awaits == "body" and not _tells_its_end(self._headers):
                self._awaits = "nothing"
            self._end(exc)

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            return
        self._head_bytes += len(data)  # The parser's callbacks clear it, if it was more than a head.
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.abort()
            return
        if self._head_bytes > _HEAD_BYTES:
            self.abort()
        elif self._unread_bytes > _UNREAD_BYTES:
            self.transport.pause_reading()  # So that a slow reader slows the server.
        self._wake()

    def pause_writing(self) -> None:
        self._is_writing_paused = True

    def resume_writing(self) -> None:
        self._is_writing_paused = False
        self._wake()

    def on_message_begin(self) -> None:
        if self._awaits != "head":
            raise BrokenOff("a response came unasked")
        self._headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._awaits == "head":  # Or it is a trailer.
            self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        assert self._parser
        self._status = status = self._parser.get_status_code()
        if status >= 200 or status == 101:  # Others, such as 103 Early Hints, come before the real one.
            self._awaits, self._head_bytes, self._keeps_alive = "body", 0, self._parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        if self._awaits == "body":
            self._unread.append(body)
            self._unread_bytes += len(body)
            self._head_bytes = 0

    def on_message_complete(self) -> None:
        if self._awaits == "body":
            self._awaits, self._head_bytes = "nothing", 0

    @property
    def _is_connected(self) -> bool:
        return self._break is None and not self.transport.is_closing()

    async def _send_rest(self, body: bytes) -> None:
        """A server may answer and hang up before it has read all, so a break is no failure yet."""
        sent = _PIECE_BYTES
        while self._is_connected:
            if self.has_arrived and self._status >= 300:
                self.abort()  # It has been turned down, and the server may read no more of it.
            elif self._is_writing_paused:
                await self._changes()
            elif sent >= len(body):
                return
            else:
                self.transport.write(body[sent : sent + _PIECE_BYTES])
                sent += _PIECE_BYTES
                await asyncio.sleep(0)  # TLS learns of a broken connection only from the event loop.

    async def _news(self) -> None:
        if self._break is not None:
            raise BrokenOff(self._break)
        if self._silence_sec is None:
            await self._changes()
        elif not (await asyncio.wait([self._changes()], timeout=self._silence_sec))[0]:
            raise httpx2.ReadTimeout("timed out")

    def _changes(self) -> asyncio.Future[None]:
        self._change = self._loop.create_future()
        return self._change

    def _wake(self) -> None:
        if self._change and not self._change.done():
            self._change.set_result(None)

    def _end(self, error: Exception | None) -> None:
        self._break, self._parser = self._explain(error), None  # The parser refers back to this.
        self._wake()

    def _explain(self, error: Exception | None) -> str:
        if error and isinstance(root := root_cause(error), ssl.SSLError) and "ALERT" in str(root):
            # In TLS 1.3, a server that wants a client's certificate says so only after the handshake.
            return f"TLS failed: {root}"
        via = f" through {self._proxy}" if self._proxy else ""
        return f"the connection{via} was closed or reset"


def _tells_its_end(headers: list[tuple[bytes, bytes]]) -> bool:
    """Any other body ends with its connection."""
    fields = {name.lower(): value.lower() for name, value in headers}
    return b"content-length" in fields or b"chunked" in fields.get(b"transfer-encoding", b"")
