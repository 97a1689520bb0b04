"""The HTTP transport of 2024-11-05: one event stream for all that the server says, and POSTs to answer it."""

import asyncio
from collections.abc import Awaitable
from functools import partial

import httpx2

from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import AttemptFailure, Remote
from trunkline.text import head
from trunkline_mcp.oauth.credentials import Credentials
from trunkline_mcp.upstream.http.bodies import EVENT_STREAM, JSON, PastLimit, is_event_stream, read_events
from trunkline_mcp.upstream.http.call import HttpCall
from trunkline_mcp.upstream.http.client import within_origin
from trunkline_mcp.upstream.http.event_stream import Event
from trunkline_mcp.upstream.http.evidence import broken
from trunkline_mcp.upstream.http.session_check import SessionCheck
from trunkline_mcp.upstream.http.transport import HttpTransport
from trunkline_mcp.upstream.transport import Listener

# A stream can die without our end of it noticing. POSTs then get 404, or 500, or are taken and not answered.
_SIGNS_OF_EXPIRY = (200, 400, 404, 410, 500, None)


class _ForeignEndpoint(Exception):
    pass


class OldSseTransport(HttpTransport):
    def __init__(self, remote: Remote, listener: Listener, credentials: Credentials) -> None:
        super().__init__(remote, listener, credentials)
        self._headers = {"Content-Type": JSON}
        self._endpoint: asyncio.Future[httpx2.URL] = asyncio.get_running_loop().create_future()
        self._stream = self._tasks.start(self._listen())

    async def use_revision(self, revision: str) -> None:
        self._headers["MCP-Protocol-Version"] = revision
        self._session_check = SessionCheck(self, _SIGNS_OF_EXPIRY, self._tasks)
        await self._one_way.send({"method": "notifications/initialized", "params": {}})

    async def _carry(self, call: HttpCall) -> None:
        url = await asyncio.shield(self._endpoint)
        with await self._client.send("POST", self._headers, call.body, url=url, call=call) as response:
            await (self._acknowledged(response) if response.is_success else self._turned_down(response, call))

    async def _post(self, body: bytes) -> None:
        url = await asyncio.shield(self._endpoint)
        with await self._client.send("POST", self._headers, body, url=url) as response:
            await self._acknowledged(response)

    async def _leave(self) -> None:
        self._stream.cancel()

    async def _listen(self) -> None:
        failure = AttemptFailure("connection_closed", Reach.UNSENT, "its event stream has ended")
        try:
            with await self._client.send("GET", {"Accept": EVENT_STREAM}) as response:
                if is_event_stream(response):
                    hear = partial(self._hear, response.request.url)
                    await read_events(response, self._limits, hear, self._check_utf8)
                else:
                    failure = self._client.attempt_failure(response, Reach.UNSENT)
        except _ForeignEndpoint as endpoint:
            detail = (
                f"it asks for messages to be sent to another origin, {endpoint}, which is refused. "
                "Use that origin in the URL if it is the same server, or have the server announce a path"
            )
            failure = AttemptFailure("protocol_error", Reach.UNSENT, detail)
        except PastLimit as error:
            failure = AttemptFailure("too_large", Reach.UNSENT, f"its event stream was closed: {error}")
        except Exception as error:
            if not self._endpoint.done():
                failure = broken(error, Reach.UNSENT)
        self._lose(failure, grace=0)  # No answer can come any more.

    def _hear(self, base: httpx2.URL, event: Event) -> Awaitable[object] | None:
        if event.kind == b"endpoint" and not self._endpoint.done():
            reference = event.data.decode(errors="replace").strip()
            if (url := within_origin(base, reference)) is None:
                raise _ForeignEndpoint(_origin_of(base, reference))
            self._endpoint.set_result(url)
        return self._on_event(event)


def _origin_of(base: httpx2.URL, reference: str) -> str:
    try:
        url = base.join(reference)
    except (httpx2.InvalidURL, ValueError):
        return "one that is not a URL"
    return head(f"{url.scheme}://{url.netloc.decode()}", 200)
