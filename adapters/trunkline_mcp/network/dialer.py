"""Opens connections to one origin, through its proxy and with its certificates, or says why it cannot."""

import asyncio
import os
import socket
import ssl
import sys

import aiohappyeyeballs
import httpx2

from trunkline_mcp.network.certificates import Trust
from trunkline_mcp.network.connection import Connection
from trunkline_mcp.network.messages import (
    BrokenOff,
    Request,
    Unreachable,
    basic_credentials,
    encode_head,
    root_cause,
)
from trunkline_mcp.network.proxies import BadProxy, Proxy, proxy_for

_CONNECT_SEC = 10
_NEXT_ADDRESS_SEC = 0.25  # RFC 8305.
_QUIET_SEC, _PROBE_SEC, _PROBES = 60, 10, 6
_USUAL_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_NO_TUNNEL = "the proxy hung up, or speaks another protocol. Check its scheme and port"


class _Obstacle(Exception):
    """Its text is the cause, as the user is to read it."""


class Dialer:
    def __init__(self, url: httpx2.URL) -> None:
        """Blocks while it reads certificates. Raises Unreachable."""
        self._url = url
        try:
            self.proxy = proxy = proxy_for(url)
        except BadProxy as error:
            raise Unreachable(f"could not connect to {url.netloc.decode()}: {error}") from None
        credentials = proxy and basic_credentials(proxy.url)
        self.proxy_headers = {"Proxy-Authorization": credentials} if credentials else {}
        is_secure = url.scheme == "https" or (proxy is not None and proxy.url.scheme == "https")
        self._trust = Trust() if is_secure else None

    async def connect(self) -> Connection:
        """Raises Unreachable."""
        try:
            async with asyncio.timeout(_CONNECT_SEC):
                return await self._connect()
        except Exception as error:
            via = f" through {self.proxy}" if self.proxy else ""
            host = self._url.netloc.decode()
            raise Unreachable(f"could not connect to {host}{via}: {_cause(error)}") from None

    async def _connect(self) -> Connection:
        url, proxy = self._url, self.proxy
        if proxy is None:
            return await self._open(await _socket_to(url), url, "its")
        if proxy.url.scheme.startswith("socks"):
            return await self._open(await _socket_through(proxy, url), url, "the server's")
        connection = await self._open(await _socket_to(proxy.url), proxy.url, "the proxy's")
        if proxy.answers_for(url):
            return connection
        try:
            await self._ask_for_tunnel(connection)
            return await self._open(connection.transport, url, "the server's")
        except BaseException:
            connection.abort()
            raise

    async def _open(self, way: socket.socket | asyncio.Transport, url: httpx2.URL, whose: str) -> Connection:
        """Adds TLS if the URL asks for it."""
        loop, connection = asyncio.get_running_loop(), Connection(self.proxy)
        context = self._trust.context if self._trust and url.scheme == "https" else None
        name = url.raw_host.decode().rstrip(".") if context else None
        try:
            if isinstance(way, socket.socket):
                way.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                _probe_when_quiet(way)
                await loop.create_connection(lambda: connection, sock=way, ssl=context, server_hostname=name)
            else:
                assert context
                connection.connection_made(way)  # It may hear from the server before this has returned.
                inner = await loop.start_tls(way, connection, context, server_hostname=name)
                if inner is None:
                    raise ConnectionResetError
                connection.connection_made(inner)
        except ssl.SSLCertVerificationError as error:
            assert self._trust
            raise _Obstacle(f"{whose} {self._trust.explain(error)}") from None
        return connection

    async def _ask_for_tunnel(self, connection: Connection) -> None:
        host, port = _address_of(self._url)
        place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        request = Request("CONNECT", self._url, {"Host": place, **self.proxy_headers})
        try:
            response = await connection.send(request, encode_head(request, place), b"", None)
        except BrokenOff:
            raise _Obstacle(_NO_TUNNEL) from None
        if not response.is_success:
            status = response.status_code
            answer = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
            cure = ". Check the user and the password in the proxy's URL" if status in (401, 407) else ""
            raise _Obstacle(f"the proxy answered {answer}{cure}")


def _address_of(url: httpx2.URL) -> tuple[str, int]:
    return url.raw_host.decode(), _USUAL_PORTS[url.scheme] if url.port is None else url.port


def _probe_when_quiet(connection: socket.socket) -> None:
    """Or a stream that a router has forgotten, as after a laptop's sleep, would seem open for ever."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "darwin":
        idle = socket.TCP_KEEPALIVE
    else:
        idle = socket.TCP_KEEPIDLE
    for option, value in (
        (idle, _QUIET_SEC),
        (socket.TCP_KEEPINTVL, _PROBE_SEC),
        (socket.TCP_KEEPCNT, _PROBES),
    ):
        connection.setsockopt(socket.IPPROTO_TCP, option, value)


async def _socket_to(url: httpx2.URL) -> socket.socket:
    found = await asyncio.get_running_loop().getaddrinfo(*_address_of(url), type=socket.SOCK_STREAM)
    return await aiohappyeyeballs.start_connection(found, happy_eyeballs_delay=_NEXT_ADDRESS_SEC)


async def _socket_through(proxy: Proxy, url: httpx2.URL) -> socket.socket:
    # Few have such a proxy.
    from python_socks import ProxyError, ProxyType
    from python_socks.async_.asyncio import Proxy as Socks

    user, password = proxy.url.username or None, proxy.url.password or None
    socks = Socks(ProxyType.SOCKS5, *_address_of(proxy.url), user, password, rdns=True)
    try:
        return await socks.connect(*_address_of(url))
    except ProxyError as error:
        is_refusal = error.error_code or str(error).endswith(("authentication failure", "were offered"))
        raise _Obstacle(f"the proxy refused: {error}" if is_refusal else _NO_TUNNEL) from None


def _cause(error: Exception) -> str:
    if isinstance(error, _Obstacle):
        return str(error)
    if isinstance(error, TimeoutError):
        return "timed out"
    root = root_cause(error)
    if isinstance(root, ConnectionError) and root.errno:
        return os.strerror(root.errno)
    return str(root) or "the connection was closed"
