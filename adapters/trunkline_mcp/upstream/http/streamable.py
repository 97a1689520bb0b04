"""Streamable HTTP, in both eras: a POST for each message, and for a legacy server a session around them."""

import asyncio
from collections.abc import Awaitable

import httpx2
from msgspec import Struct

from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import AttemptFailure, Remote
from trunkline.wire.posix.process import within
from trunkline_mcp.network.messages import Response
from trunkline_mcp.oauth.credentials import Credentials
from trunkline_mcp.upstream.http.bodies import (
    EVENT_STREAM,
    JSON,
    PastLimit,
    Rejection,
    is_event_stream,
    read_events,
    read_messages,
)
from trunkline_mcp.upstream.http.call import HttpCall
from trunkline_mcp.upstream.http.event_stream import Event
from trunkline_mcp.upstream.http.evidence import broken
from trunkline_mcp.upstream.http.session_check import SessionCheck
from trunkline_mcp.upstream.http.transport import HttpTransport
from trunkline_mcp.upstream.transport import Listener

_SESSION = "Mcp-Session-Id"
_POSTING = {"Accept": f"{JSON}, {EVENT_STREAM}", "Content-Type": JSON}
_SIGNS_OF_EXPIRY = (200, 400, 404, 410)
_PASSING_TROUBLES = (408, 429, 502, 503, 504)
_OPENING_SEC = 0.5
_FIRST_PAUSE_SEC, _LONGEST_PAUSE_SEC = 0.1, 5.0
_LONGEST_RETRY_MS = 3_600_000
# With the pauses between them, these tell a dead server's calls within a second.
_RESUME_TRIES = 3


class _Bookmark(Struct):
    """Where to take a stream up again, and when."""

    event_id: str = ""
    retry_sec: float = 0.0
    backoff_sec: float = _FIRST_PAUSE_SEC

    def mark(self, event: Event) -> None:
        self.event_id = event.id.decode(errors="replace") or self.event_id
        self.backoff_sec = _FIRST_PAUSE_SEC
        if event.retry_ms is not None:
            self.retry_sec = min(event.retry_ms, _LONGEST_RETRY_MS) / 1000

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
        self._is_initialized = asyncio.Event()

    async def use_revision(self, revision: str) -> None:
        self._session["MCP-Protocol-Version"] = revision
        if _SESSION in self._session:
            self._session_check = SessionCheck(self, _SIGNS_OF_EXPIRY, self._tasks)
        # Servers speak as soon as they are initialized, and drop what has no stream to go on.
        tried = asyncio.Event()
        self._tasks.supervise(f"the stream of server {self._remote.name}", lambda: self._listen(tried))
        await within(_OPENING_SEC, tried)
        tried.set()  # A stream that opens after this may have missed something.
        await self._one_way.send({"method": "notifications/initialized", "params": {}})
        self._is_initialized.set()

    async def _carry(self, call: HttpCall) -> None:
        if call.method == "initialize":
            self._session.pop(_SESSION, None)  # One may have come with a refusal.
        headers = _POSTING if call.modern_headers else _POSTING | self._session
        with await self._client.send("POST", headers, call.body, call=call) as response:
            if not response.is_success:
                return await self._turned_down(response, call)
            call.response = response
            if call.method == "initialize" and _SESSION.lower() in response.headers:
                self._session[_SESSION] = response.headers[_SESSION.lower()]
            if not is_event_stream(response):
                for message in await read_messages(response, self._limits, self._check_utf8):
                    self._route(message, call)
                if not call.is_over:
                    call.fail(self._client.attempt_failure(response, call.reach))
                return None
            await self._follow(response, bookmark := _Bookmark(), call)
        if call.is_over:
            return None
        detail = "the stream ended before the answer"
        if bookmark.event_id and not call.modern_headers:
            detail += f", and could not be resumed: {await self._resume(bookmark, call)}"
        return call.fail(AttemptFailure("connection_closed", call.reach, detail))

    async def _follow(self, response: Response, bookmark: _Bookmark, owner: HttpCall | None) -> None:
        """Read a stream until it ends or breaks, which come to the same."""

        def on_event(event: Event) -> Awaitable[object] | None:
            bookmark.mark(event)
            return self._on_event(event, owner)

        try:
            await read_events(response, self._limits, on_event, self._check_utf8)
        except httpx2.TransportError:
            return

    async def _resume(self, bookmark: _Bookmark, call: HttpCall) -> str:
        """Returns the last obstacle. Nothing here is a refusal: the server has already taken the call."""
        obstacles: list[str] = []
        while not call.is_over and len(obstacles) < _RESUME_TRIES:
            await bookmark.pause()
            try:
                with await self._client.send("GET", self._session | bookmark.headers()) as response:
                    if is_event_stream(response):
                        obstacles.clear()
                        await self._follow(response, bookmark, call)
                        continue
                    obstacles.append(self._client.attempt_failure(response, call.reach).detail)
                    if response.status_code < 500:
                        break
            except httpx2.TransportError as error:
                obstacles.append(broken(error, call.reach).detail)
        return obstacles[-1] if obstacles else ""

    async def _listen(self, tried: asyncio.Event) -> None:
        """Hold the stream for the messages that belong to no request."""
        bookmark, has_opened = _Bookmark(), False
        while self.is_open:
            is_early, is_refused = not self._is_initialized.is_set(), False
            try:
                with await self._client.send("GET", self._session | bookmark.headers()) as response:
                    if tried.is_set() and is_event_stream(response):
                        self.reconnected.set()
                    tried.set()
                    status = response.status_code
                    if is_event_stream(response):
                        has_opened = True
                        await self._follow(response, bookmark, None)
                    elif status == 400 and bookmark.event_id:
                        bookmark.event_id = ""  # It may only have forgotten that event.
                    elif status in (400, 404) and has_opened:
                        self._suspect(Rejection(status))
                    elif status == 405 or (not has_opened and (status == 404 or response.is_success)):
                        return  # It offers none. One that has no route for GET says 404.
                    elif not has_opened and status not in _PASSING_TROUBLES:
                        is_refused = True
                    else:
                        self._last_problem = self._client.attempt_failure(response, Reach.SENT).detail
            except PastLimit as error:
                self._last_problem, bookmark.event_id = str(error), ""  # Resuming would replay it.
            except Exception as error:
                self._last_problem = broken(error, Reach.SENT).detail
            tried.set()
            if is_refused and not is_early:
                return
            # Some servers open no stream until they are initialized.
            await (self._is_initialized.wait() if is_refused else bookmark.pause())

    async def _post(self, body: bytes) -> None:
        with await self._client.send("POST", _POSTING | self._session, body) as response:
            await self._acknowledged(response)

    async def _leave(self) -> None:
        if _SESSION in self._session:
            (await self._client.send("DELETE", self._session)).close()
