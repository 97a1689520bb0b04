"""The HTTP transport of 2024-11-05: one event stream for all that the server says, and POSTs to answer it."""

import asyncio

import httpx2

from trunkline.hub.connection import Remote, Setback
from trunkline.hub.verdict import Reach
from trunkline_mcp.oauth.credentials import Credentials
from trunkline_mcp.upstream.bodies import EVENT_STREAM, JSON, PastLimit, is_event_stream, read_events
from trunkline_mcp.upstream.evidence import broken
from trunkline_mcp.upstream.http_call import HttpCall
from trunkline_mcp.upstream.http_client import within_origin
from trunkline_mcp.upstream.http_transport import HttpTransport
from trunkline_mcp.upstream.transport import Listener


class _ForeignEndpoint(Exception):
    pass


class OldSseTransport(HttpTransport):
    def __init__(self, remote: Remote, listener: Listener, credentials: Credentials) -> None:
        super().__init__(remote, listener, credentials)
        self._headers = {"Content-Type": JSON}
        self._endpoint: asyncio.Future[httpx2.URL] = asyncio.get_running_loop().create_future()
        self._stream = self._spawn(self._listen())

    async def greeted(self, revision: str) -> None:
        self._headers["MCP-Protocol-Version"] = revision
        await self._send({"method": "notifications/initialized", "params": {}})

    async def _carry(self, call: HttpCall) -> None:
        url, headers = await asyncio.shield(self._endpoint), self._headers | call.modern_headers
        async with self._client.send("POST", headers, call.body, url=url, evidence=call.evidence) as response:
            await (self._acknowledged(response) if response.is_success else self._turned_down(response, call))

    async def _post(self, body: bytes) -> None:
        url = await asyncio.shield(self._endpoint)
        async with self._client.send("POST", self._headers, body, url=url) as response:
            await self._acknowledged(response)

    async def _leave(self) -> None:
        self._stream.cancel()

    async def _listen(self) -> None:
        ending = Setback("connection_closed", Reach.UNSENT, "its event stream has ended")
        try:
            async with self._client.send("GET", {"Accept": EVENT_STREAM}) as response:
                if is_event_stream(response):
                    await read_events(response, self._limits, lambda event: self._hear(event, response.url))
                else:
                    ending = self._client.setback(response, Reach.UNSENT)
        except _ForeignEndpoint:
            detail = "it asks for messages to be sent to another origin, which is refused"
            ending = Setback("protocol_error", Reach.UNSENT, detail)
        except PastLimit as error:
            ending = Setback("too_large", Reach.UNSENT, f"its event stream was closed: {error}")
        except Exception as error:
            if not self._endpoint.done():
                ending = broken(error, Reach.UNSENT)
        self._lose(ending, grace=0)  # No answer can come any more.

    def _hear(self, event: httpx2.ServerSentEvent, base: httpx2.URL) -> None:
        if event.event == "endpoint" and not self._endpoint.done():
            if (url := within_origin(base, event.data.strip())) is None:
                raise _ForeignEndpoint
            self._endpoint.set_result(url)
        self._on_event(event)
