"""Streamable HTTP, in both eras: a POST for each message, and for a legacy server a session around them."""

import asyncio
import contextlib
from dataclasses import dataclass, replace

import httpx2

from trunkline.hub.connection import Remote, Setback
from trunkline.hub.verdict import Reach
from trunkline.wire import rpc
from trunkline.wire.process import within
from trunkline_mcp.oauth.credentials import Credentials
from trunkline_mcp.upstream.bodies import (
    EVENT_STREAM,
    JSON,
    PastLimit,
    is_event_stream,
    read_events,
    read_messages,
)
from trunkline_mcp.upstream.evidence import broken
from trunkline_mcp.upstream.http_call import HttpCall
from trunkline_mcp.upstream.http_transport import HttpTransport
from trunkline_mcp.upstream.transport import Listener

_SESSION = "Mcp-Session-Id"
_POSTING = {"Accept": f"{JSON}, {EVENT_STREAM}", "Content-Type": JSON}
_EXPIRED = Setback("connection_closed", Reach.UNSENT, "its session has expired", status=404)
_GRACE_SEC = 0.9
_OPENING_SEC = 0.5
_FIRST_PAUSE_SEC, _LONGEST_PAUSE_SEC = 0.1, 10.0
_LONGEST_RETRY_MS = 3_600_000
# With the pauses between them, these tell a dead server's calls within a second.
_RESUME_TRIES = 3


@dataclass(slots=True)
class _Bookmark:
    """Where to take a stream up again, and when."""

    event_id: str = ""
    retry_sec: float = 0.0
    backoff_sec: float = _FIRST_PAUSE_SEC

    def mark(self, event: httpx2.ServerSentEvent) -> None:
        self.event_id = event.id or self.event_id
        self.backoff_sec = _FIRST_PAUSE_SEC
        if event.retry is not None:
            self.retry_sec = min(max(event.retry, 0), _LONGEST_RETRY_MS) / 1000

    async def pause(self) -> None:
        await asyncio.sleep(max(self.retry_sec, self.backoff_sec))
        self.backoff_sec = min(2 * self.backoff_sec, _LONGEST_PAUSE_SEC)

    def headers(self) -> dict[str, str]:
        return {"Accept": EVENT_STREAM} | ({"Last-Event-ID": self.event_id} if self.event_id else {})


class StreamableTransport(HttpTransport):
    def __init__(self, remote: Remote, listener: Listener, credentials: Credentials) -> None:
        super().__init__(remote, listener, credentials)
        self._session: dict[str, str] = {}
        """The headers of every legacy request."""

    async def greeted(self, revision: str) -> None:
        self._session["MCP-Protocol-Version"] = revision
        # Servers speak as soon as they are initialized, and drop what has no stream to go on.
        tried = asyncio.Event()
        self._spawn(self._listen(tried))
        await within(_OPENING_SEC, tried)
        await self._send({"method": "notifications/initialized", "params": {}})

    async def _carry(self, call: HttpCall) -> None:
        headers, bookmark = _POSTING | (call.modern_headers or self._session), _Bookmark()
        async with self._client.send("POST", headers, call.body, evidence=call.evidence) as response:
            if response.status_code == 404 and _SESSION in headers:
                return await self._not_found(response, call)
            if response.status_code == 400 and _SESSION in headers:
                await self._check_session()
            if not response.is_success:
                return await self._turned_down(response, call)
            if call.method == "initialize" and _SESSION in response.headers:
                self._session[_SESSION] = response.headers[_SESSION]
            if not is_event_stream(response):
                for message in await read_messages(response, self._limits):
                    self._route(message, call)
                return call.fail(self._client.setback(response, call.reach))
            await self._follow(response, bookmark, call)
        detail = "the stream ended before the answer"
        if bookmark.event_id and not call.modern_headers and not call.is_over:
            detail += f", and could not be resumed: {await self._resume(bookmark, call)}"
        return call.fail(Setback("connection_closed", call.reach, detail))

    async def _not_found(self, response: httpx2.Response, call: HttpCall) -> None:
        error = await self._error_in(response, call, named=True)
        if not error or error.code != rpc.METHOD_NOT_FOUND:
            self._lose(_EXPIRED, _GRACE_SEC)  # First, so that a resend does not come back here.
        if error:
            call.reply(error)
        else:
            call.fail(replace(_EXPIRED, reach=Reach.REFUSED))

    async def _check_session(self) -> None:
        """Many servers say 400 for a session that they no longer know. If so, they say it to a ping too."""
        ping = b'{"jsonrpc":"2.0","id":"session check","method":"ping"}'
        with contextlib.suppress(httpx2.TransportError):
            async with self._client.send("POST", _POSTING | self._session, ping) as response:
                if response.status_code in (400, 404):
                    self._lose(replace(_EXPIRED, status=response.status_code), _GRACE_SEC)

    async def _follow(self, response: httpx2.Response, bookmark: _Bookmark, owner: HttpCall | None) -> None:
        """Read a stream until it ends or breaks, which come to the same."""

        def on_event(event: httpx2.ServerSentEvent) -> None:
            bookmark.mark(event)
            self._on_event(event, owner)

        try:
            await read_events(response, self._limits, on_event)
        except httpx2.TransportError:
            return

    async def _resume(self, bookmark: _Bookmark, call: HttpCall) -> str:
        """Returns the last obstacle. Nothing here is a refusal: the server has already taken the call."""
        obstacles: list[str] = []
        while not call.is_over and len(obstacles) < _RESUME_TRIES:
            await bookmark.pause()
            try:
                async with self._client.send("GET", self._session | bookmark.headers()) as response:
                    if is_event_stream(response):
                        obstacles.clear()
                        await self._follow(response, bookmark, call)
                        continue
                    obstacles.append(self._client.setback(response, call.reach).detail)
                    if not response.is_server_error:
                        break
            except httpx2.TransportError as error:
                obstacles.append(broken(error, call.reach).detail)
        return obstacles[-1] if obstacles else ""

    async def _listen(self, tried: asyncio.Event) -> None:
        """Hold the stream for the messages that belong to no request."""
        bookmark, has_opened = _Bookmark(), False
        while self.is_open:
            try:
                async with self._client.send("GET", self._session | bookmark.headers()) as response:
                    tried.set()
                    status = response.status_code
                    if is_event_stream(response):
                        has_opened = True
                        await self._follow(response, bookmark, None)
                    elif status == 400 and bookmark.event_id:
                        bookmark.event_id = ""  # It may only have forgotten that event.
                    elif status in (400, 404) and has_opened and _SESSION in self._session:
                        # Many servers say 400 for a session that they no longer know.
                        self._lose(replace(_EXPIRED, status=status), _GRACE_SEC)
                    elif status == 405 or (not has_opened and (status == 404 or response.is_success)):
                        return  # It offers none. One that has no route for GET says 404.
                    else:
                        self._last_trouble = self._client.setback(response, Reach.SENT).detail
            except PastLimit as error:
                self._last_trouble, bookmark.event_id = str(error), ""  # Resuming would replay it.
            except Exception as error:
                self._last_trouble = broken(error, Reach.SENT).detail
            tried.set()
            await bookmark.pause()

    async def _post(self, body: bytes) -> None:
        headers = _POSTING | self._session
        async with self._client.send("POST", headers, body) as response:
            if response.status_code == 404 and _SESSION in headers:
                self._lose(_EXPIRED, _GRACE_SEC)
            await self._acknowledged(response)

    async def _leave(self) -> None:
        if _SESSION in self._session:
            async with self._client.send("DELETE", self._session):
                pass
