"""The way to one origin: its pool of connections, its proxy and its certificates.

This is the layer below aiohttp's `ClientSession`, which resends some requests, cannot say when sending
begins, and takes several times as long.
"""

import asyncio
import os
import socket
import ssl
from functools import cached_property
from weakref import WeakSet

import aiohttp
import aiohttp_socks
import httpx2
import yarl
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

from trunkline.wire.posix.descriptors import is_readable
from trunkline_mcp.network.certificates import Trust
from trunkline_mcp.network.messages import Request, Response, Unreachable, basic_credentials, root_cause
from trunkline_mcp.network.proxies import proxy_for
from trunkline_mcp.network.round_trip import RoundTrip

_CONNECT_SEC = 10
# Node and uvicorn close an idle connection after 5 s. A request that crossed that close would be `unknown`.
_IDLE_SEC = 4


class Connector:
    def __init__(self, url: httpx2.URL) -> None:
        self._host = url.netloc.decode()
        self._origin = _origin_of(url)
        self._proxy = proxy = proxy_for(url)
        is_secure = url.scheme == "https" or (proxy is not None and proxy.url.scheme == "https")
        self._trust = Trust() if is_secure else None
        self._is_socks = proxy is not None and proxy.url.scheme.startswith("socks")
        credentials = proxy and basic_credentials(proxy.url)
        self._proxy_headers = {"Proxy-Authorization": credentials} if credentials else {}
        self._is_forwarded = proxy is not None and proxy.answers_for(url)
        self._timeout = aiohttp.ClientTimeout(connect=_CONNECT_SEC, ceil_threshold=_CONNECT_SEC + 1)
        self._used: WeakSet[ResponseHandler] = WeakSet()

    async def send(self, request: Request) -> Response:
        target = request.url.raw_path.decode()
        request.headers.setdefault("Host", self._host)
        if self._is_forwarded:
            target = f"http://{self._host}{target}"
            request.headers.update(self._proxy_headers)
        return await RoundTrip(await self._connection(), self._proxy).begin(request, target)

    async def close(self) -> None:
        await self._pool.close()

    async def _connection(self) -> Connection:
        while True:
            try:
                connection = await self._pool.connect(self._destination, [], self._timeout)
            except Exception as error:
                via = f" through {self._proxy}" if self._proxy else ""
                raise Unreachable(f"could not connect to {self._host}{via}: {self._cause(error)}") from None
            assert connection.protocol is not None
            if connection.protocol not in self._used:
                self._used.add(connection.protocol)
                _prepare(connection.protocol)
            elif _is_stale(connection.protocol):
                connection.protocol.abort()
                connection.close()
                continue
            return connection

    @cached_property
    def _pool(self) -> aiohttp.TCPConnector:
        """Made at its first use, since that is on the event loop."""
        if not (self._proxy and self._is_socks):
            return aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_IDLE_SEC, use_dns_cache=False, resolver=_Resolver()
            )
        url = self._proxy.url
        return aiohttp_socks.ProxyConnector(
            url.raw_host.decode(),
            url.port or 1080,
            username=url.username or None,
            password=url.password or None,
            rdns=True,
            limit=0,
            keepalive_timeout=_IDLE_SEC,
        )

    @cached_property
    def _destination(self) -> aiohttp.ClientRequest:
        """Never sent. It is how the pool is told where to connect."""
        return aiohttp.ClientRequest(
            "GET",
            self._origin,
            loop=asyncio.get_running_loop(),
            ssl=self._trust.context if self._trust else True,
            proxy=_origin_of(self._proxy.url) if self._proxy and not self._is_socks else None,
            proxy_headers=self._proxy_headers,
        )

    def _cause(self, error: Exception) -> str:
        root = root_cause(error)
        if isinstance(error, TimeoutError | aiohttp_socks.ProxyTimeoutError):
            return "timed out"
        if isinstance(error, aiohttp.ClientHttpProxyError):
            answer = f"HTTP {error.status} {httpx2.codes.get_reason_phrase(error.status)}".rstrip()
            cure = (
                ". Check the user and the password in the proxy's URL" if error.status in (401, 407) else ""
            )
            return f"the proxy answered {answer}{cure}"
        if isinstance(error, aiohttp_socks.ProxyError) and (
            error.error_code or str(error).endswith(("authentication failure", "were offered"))
        ):
            return f"the proxy refused: {error}"
        if isinstance(root, ssl.SSLCertVerificationError) and self._trust:
            return f"{self._whose_certificate(error)} {self._trust.explain(root)}"
        if self._proxy and not isinstance(root, OSError):
            return "the proxy hung up, or speaks another protocol. Check its scheme and port"
        if isinstance(root, ConnectionError) and root.errno:
            return os.strerror(root.errno)
        return str(root) or "the connection was closed"

    def _whose_certificate(self, error: Exception) -> str:
        if not self._proxy:
            return "its"
        proxy = _origin_of(self._proxy.url)
        if isinstance(error, aiohttp.ClientConnectorError) and error.port == proxy.port:
            return "the proxy's" if error.host == proxy.raw_host else "the server's"
        return "the server's"


def _origin_of(url: httpx2.URL) -> yarl.URL:
    return yarl.URL(f"{url.scheme}://{url.netloc.decode()}", encoded=True)


def _prepare(protocol: ResponseHandler) -> None:
    if closed := protocol.closed:  # Or asyncio would log a reset as an error that nobody saw.
        closed.add_done_callback(lambda it: it.cancelled() or it.exception())
    if set_limits := getattr(protocol.transport, "set_read_buffer_limits", None):
        # While paused, uvloop's TLS reads ahead, and drops what it holds if it meets the connection's end.
        set_limits(high=1, low=0)


def _is_stale(protocol: ResponseHandler) -> bool:
    """Whatever comes on an idle connection means its end. The event loop may not have read it yet."""
    own_socket = protocol.transport and protocol.transport.get_extra_info("socket")
    return protocol.should_close or not own_socket or is_readable(own_socket.fileno())


class _Resolver(AbstractResolver):
    """aiohttp's own would miss a server on `localhost` at ::1, if the machine has no other IPv6 address."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        return [
            ResolveResult(hostname=host, host=str(address[0]), port=port, family=kind, proto=proto, flags=0)
            for kind, _, proto, _, address in found
        ]

    async def close(self) -> None:
        pass
