"""What the MCP endpoint needs of a client's connection beyond ASGI.

Through ASGI an answer takes two writes and a turn of the event loop, and only a task can hear that its client
has gone.
"""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle

from trunkline.wire.http_connections import Connection
from trunkline.wire.posix.socket_owner import peers_user

_KEEP_ALIVE_SEC = 15


def headers_of(scope: Mapping[str, Any]) -> dict[str, str]:
    """A proxy may route by any of a repeated `Mcp-*` header's values, so those that differ are all kept."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        if name in headers and name.startswith("mcp-") and headers[name] != value:
            value = f"{headers[name]}, {value}"
        headers[name] = value
    return headers


class Reply:
    """The response to one request."""

    __slots__ = ("_change", "_cycle", "_is_given_up", "silent_sec")

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self.silent_sec = 0
        self._cycle = cycle
        self._is_given_up = False
        self._change: asyncio.Future[None] | None = None

    @property
    def has_begun(self) -> bool:
        return self._cycle.response_started

    @property
    def goes_on(self) -> bool:
        return not (self._is_given_up or self._cycle.disconnected)

    def send_json(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        """The whole response, at once. Its headers are not checked, so they must be our own."""
        cycle, head = self._cycle, STATUS_LINE[status]
        for name, value in cycle.default_headers:
            head += b"%s: %s\r\n" % (name, value)
        for field in headers.items():
            head += ": ".join(field).encode() + b"\r\n"
        if not cycle.keep_alive:
            head += b"connection: close\r\n"
        head += b"content-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
        cycle.response_started = cycle.response_complete = True
        if not cycle.transport.is_closing():
            cycle.transport.write(head + body)
            if not cycle.keep_alive:
                cycle.transport.close()
            cycle.on_response()

    async def begin_stream(self, headers: Mapping[str, str]) -> None:
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._cycle.send({"type": "http.response.start", "status": 200, "headers": pairs})

    async def stream(self, piece: bytes) -> None:
        """An empty piece is the end."""
        await self._cycle.send({"type": "http.response.body", "body": piece, "more_body": bool(piece)})

    def changes(self) -> asyncio.Future[None]:
        """Done at `wake`, when the client goes, or when it is time to show that we are alive."""
        self._cycle.flow.resume_reading()  # A large upload pauses it, and its end would go unseen.
        self.silent_sec, self._change = 0, asyncio.Future()
        return self._change

    def wake(self) -> None:
        if self._change and not self._change.done():
            self._change.set_result(None)

    def give_up(self) -> None:
        self._is_given_up = True
        self.wake()


class ClientConnection(Connection):
    """Its requests find it in their scope's state."""

    _user: int | None = None
    _reply: Reply | None = None

    def connection_made(self, transport: Any) -> None:
        self.app_state = {"connection": self}
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._reply:
            self._reply.wake()

    def check(self) -> None:
        super().check()
        if reply := self._reply:
            reply.silent_sec += 1
            if reply.silent_sec >= _KEEP_ALIVE_SEC:
                reply.wake()

    def new_reply(self) -> Reply:
        """To the request that is being served."""
        self._reply = Reply(self.current_cycle)
        return self._reply

    def user(self) -> int | None:
        """Who connected. The system is asked once, and only if a request needs to know."""
        if self._user is None and not self.transport.is_closing():
            # A copy, since uvloop's stand-in for a socket remembers a peer that has gone.
            with contextlib.suppress(OSError), self.transport.get_extra_info("socket").dup() as connected:
                self._user = peers_user(connected)
        return self._user
