"""The one way to send an HTTP request, for servers and for OAuth."""

import asyncio
from collections.abc import AsyncIterator

import httpx2
from multidict import CIMultiDict

from trunkline import __version__
from trunkline_mcp.network.connector import Connector
from trunkline_mcp.network.messages import Request, Response, Watcher

USUAL_HEADERS = {
    "Accept": "*/*",
    "Accept-Encoding": "gzip, deflate",
    "Connection": "keep-alive",
    "User-Agent": f"trunkline/{__version__}",
}
_SILENCE_SEC = 30


class Connectors:
    """Each is made when it is first needed, so a setting that is wrong harms only those who use it."""

    def __init__(self) -> None:
        self._connectors: dict[tuple[str, bytes], Connector] = {}
        self._making = asyncio.Lock()

    async def send(self, request: Request, body: bytes = b"", watcher: Watcher | None = None) -> Response:
        """Follows no redirect, and never sends a request twice. The caller closes the response."""
        connector = self._connectors.get(request.origin) or await self._make(request)
        return await connector.send(request, body, watcher)

    async def close(self) -> None:
        for connector in self._connectors.values():
            connector.close()
        await asyncio.sleep(0)  # The event loop closes their sockets.

    async def _make(self, request: Request) -> Connector:
        async with self._making:
            if request.origin not in self._connectors:
                self._connectors[request.origin] = await asyncio.to_thread(Connector, request.url)
        return self._connectors[request.origin]


def new_client() -> httpx2.AsyncClient:
    """The connectors behind httpx2's interface, which the SDK's OAuth needs. It is too slow for calls."""
    return httpx2.AsyncClient(transport=_Transport(), headers=USUAL_HEADERS)


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        self._connectors = Connectors()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        headers = CIMultiDict((name.decode(), value.decode()) for name, value in request.headers.raw)
        response = await self._connectors.send(
            Request(request.method, request.url, headers, _SILENCE_SEC), await request.aread()
        )
        return httpx2.Response(response.status_code, headers=response.raw_headers, stream=_Stream(response))

    async def aclose(self) -> None:
        await self._connectors.close()


class _Stream(httpx2.AsyncByteStream):
    def __init__(self, response: Response) -> None:
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._response.raw_pieces()

    async def aclose(self) -> None:
        self._response.close()
