"""The one way to send an HTTP request, for servers and for OAuth."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import httpx2
from multidict import CIMultiDict

from trunkline import __version__
from trunkline_mcp.network.messages import Request, Response, Unreachable
from trunkline_mcp.network.proxies import BadProxy

if TYPE_CHECKING:
    from trunkline_mcp.network.connector import Connector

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
        self._connectors: dict[tuple[str, bytes], asyncio.Future[Connector]] = {}

    async def send(self, request: Request) -> Response:
        """Follows no redirect, and never sends a request twice. The caller closes the response."""
        origin = request.url.scheme, request.url.netloc
        if (making := self._connectors.get(origin)) is None or (making.done() and making.exception()):
            making = asyncio.get_running_loop().run_in_executor(None, _make_connector, request.url)
            self._connectors[origin] = making
        connector = making.result() if making.done() else await asyncio.shield(making)
        return await connector.send(request)

    async def close(self) -> None:
        for making in list(self._connectors.values()):
            if making.done() and not making.exception():
                await making.result().close()


def _make_connector(url: httpx2.URL) -> "Connector":
    """In a thread, since both the import and the reading of certificates are slow."""
    from trunkline_mcp.network.connector import Connector

    if url.scheme not in ("http", "https") or not url.host:
        raise httpx2.UnsupportedProtocol("the URL must begin with http:// or https://, and name a host")
    try:
        return Connector(url)
    except BadProxy as error:
        raise Unreachable(f"could not connect to {url.netloc.decode()}: {error}") from None


def new_client() -> httpx2.AsyncClient:
    """The connectors behind httpx2's interface, which the SDK's OAuth needs. It is too slow for calls."""
    return httpx2.AsyncClient(transport=_Transport(), headers=USUAL_HEADERS)


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        self._connectors = Connectors()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        headers = CIMultiDict((name.decode(), value.decode()) for name, value in request.headers.raw)
        response = await self._connectors.send(
            Request(request.method, request.url, headers, await request.aread(), silence_sec=_SILENCE_SEC)
        )
        return httpx2.Response(response.status_code, headers=response.raw_headers, stream=_Stream(response))

    async def aclose(self) -> None:
        await self._connectors.close()


class _Stream(httpx2.AsyncByteStream):
    def __init__(self, response: Response) -> None:
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._response.aiter_raw()

    async def aclose(self) -> None:
        self._response.close()
