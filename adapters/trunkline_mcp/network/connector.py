"""The connections to one origin, which are kept for a moment to be used again."""

import asyncio
from collections import deque
from time import monotonic
from weakref import WeakSet

import httpx2

from trunkline_mcp.network.connection import Connection
from trunkline_mcp.network.dialer import Dialer
from trunkline_mcp.network.messages import BrokenOff, Request, Response, Watcher, encode_head

# Node and uvicorn close an idle connection after 5 s. A request that crossed that close would be `unknown`.
_IDLE_SEC = 4


class Connector:
    def __init__(self, url: httpx2.URL) -> None:
        """Blocks while it reads certificates."""
        if url.scheme not in ("http", "https") or not url.host:
            raise httpx2.UnsupportedProtocol("the URL must begin with http:// or https://, and name a host")
        self._dialer = dialer = Dialer(url)
        self._is_forwarded = dialer.proxy is not None and dialer.proxy.answers_for(url)
        self._all: WeakSet[Connection] = WeakSet()
        self._idle: deque[tuple[float, Connection]] = deque()
        """Each with the moment of its expiry, the earliest first."""
        self._sweeping: asyncio.TimerHandle | None = None
        self._is_closed = False

    async def send(self, request: Request, body: bytes, watcher: Watcher | None) -> Response:
        head = self._head_for_proxy(request) if self._is_forwarded else request.head
        connection = self._take_idle() or await self._connect()
        return await connection.send(request, head, body, watcher)

    def close(self) -> None:
        self._is_closed = True
        if self._sweeping:
            self._sweeping.cancel()
        for connection in list(self._all):
            connection.abort()

    def _head_for_proxy(self, request: Request) -> bytes:
        url, headers = request.url, request.headers.copy()
        headers.update(self._dialer.proxy_headers)
        return encode_head(
            Request(request.method, url, headers), f"http://{(url.netloc + url.raw_path).decode()}"
        )

    async def _connect(self) -> Connection:
        connection = await self._dialer.connect()
        if self._is_closed:
            connection.abort()
            raise BrokenOff("the gateway disconnected")
        connection.on_idle = self._keep
        self._all.add(connection)
        return connection

    def _take_idle(self) -> Connection | None:
        """The last to be used, so that those which a burst has left over can expire."""
        while self._idle:
            expiry, connection = self._idle.pop()
            if monotonic() < expiry and not connection.is_stale:
                return connection
            connection.abort()
        return None

    def _keep(self, connection: Connection) -> None:
        self._idle.append((monotonic() + _IDLE_SEC, connection))
        if self._sweeping is None:
            self._sweep()

    def _sweep(self) -> None:
        while self._idle and self._idle[0][0] <= monotonic():
            self._idle.popleft()[1].abort()
        is_needed = self._idle and not self._is_closed
        self._sweeping = asyncio.get_running_loop().call_later(_IDLE_SEC, self._sweep) if is_needed else None
