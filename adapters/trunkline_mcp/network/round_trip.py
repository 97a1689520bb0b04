"""One request and its response, on a connection from the pool."""

import asyncio
import contextlib
import re
import ssl
from collections.abc import AsyncIterator

import aiohttp
import httpx2
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter

from trunkline_mcp.network.messages import BrokenOff, Request, Response, root_cause
from trunkline_mcp.network.proxies import Proxy

_HEADER_NAMES = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_HEADER_BYTES = 100 * 1024
# TLS would take a whole large body at once, and so hide that it is still being sent.
_PIECE_BYTES = 64 * 1024
# Past its own limit aiohttp stops parsing, and drops the rest if a TLS connection then ends. So that limit is
# out of reach, the socket is paused here, and decompression is left to `Response`.
_BUFFER_BYTES = 2**28
_FAILURES = (aiohttp.ClientError, aiohttp.EofStream, HttpProcessingError, OSError)


class RoundTrip:
    __slots__ = ("_body", "_closed", "_connection", "_protocol", "_proxy")

    def __init__(self, connection: Connection, proxy: Proxy | None) -> None:
        assert connection.protocol is not None
        self._connection = connection
        self._protocol = connection.protocol
        self._proxy = proxy
        self._body: aiohttp.StreamReader | None = None
        self._closed: asyncio.Future[None] | None = None

    async def begin(self, request: Request, target: str) -> Response:
        """Sends the request, and waits for the head of its response."""
        try:
            if not self._protocol.is_connected():
                raise self._protocol.exception() or ConnectionResetError()
            self._protocol.set_response_params(
                read_until_eof=True,
                auto_decompress=False,
                read_bufsize=_BUFFER_BYTES,
                read_timeout=request.silence_sec,
                max_line_size=_HEADER_BYTES,
                max_field_size=_HEADER_BYTES,
            )
            await self._send(request, target)
            self._protocol.start_timeout()
            head, body = await self._protocol.read()
            while head.code < 200 and head.code != 101:  # Such as 103 Early Hints.
                head, body = await self._protocol.read()
        except BaseException as error:
            self.close()
            if isinstance(error, _FAILURES):
                raise self._explained(error) from None
            raise
        self._body = body
        if not body.is_eof() and (closed := self._protocol.closed):
            closed.add_done_callback(self._on_closed)
            self._closed = closed
            self._pause()
        return Response(request, head.code, head.raw_headers, self, self._proxy)

    async def chunks(self) -> AsyncIterator[bytes]:
        body = self._body
        assert body is not None
        try:
            while not body.at_eof():
                self._protocol.resume_reading(resume_parser=False)
                if chunk := await body.readany():
                    if not body.is_eof():
                        self._pause()
                    yield chunk
        except (*_FAILURES, RuntimeError) as error:  # The last is how it refuses to wait on a closed one.
            # The public methods withhold what came before the failure, which may be the whole answer.
            if rest := body._read_nowait(-1):
                yield rest
            raise self._explained(error) from None

    def close(self) -> None:
        if self._connection.protocol is None:
            return
        if self._body is not None and self._body.at_eof():
            if self._closed:
                self._closed.remove_done_callback(self._on_closed)
            self._connection.release()
        else:
            self._protocol.abort()  # Closing alone would first send the rest of the request.
            self._connection.close()

    def _pause(self) -> None:
        """Until more of the body is asked for, so that a slow reader slows the server."""
        if self._protocol.transport and self._protocol.is_connected():
            self._protocol.transport.pause_reading()

    def _on_closed(self, _: object) -> None:
        """aiohttp hangs up at a malformed chunk, but would leave the body's reader waiting."""
        if self._body and not (self._body.is_eof() or self._body.exception()):
            self._body.set_exception(ConnectionAbortedError())

    async def _send(self, request: Request, target: str) -> None:
        headers, body, watcher = request.headers, request.body, request.watcher
        headers.popall("Transfer-Encoding", None)
        if body or request.method == "POST":
            headers["Content-Length"] = str(len(body))
        writer = StreamWriter(self._protocol, asyncio.get_running_loop())
        try:
            if "" in headers or not _HEADER_NAMES.fullmatch("".join(headers)):
                raise ValueError
            await writer.write_headers(f"{request.method} {target} HTTP/1.1", headers)  # Only buffers them.
        except ValueError:
            raise httpx2.LocalProtocolError("a header is not legal HTTP") from None
        if watcher:
            watcher.before_sending()
        # A server may answer and hang up before it has read all, so its response is still looked for.
        with contextlib.suppress(aiohttp.ClientConnectionError, ConnectionError):
            for start in range(0, len(body) or 1, _PIECE_BYTES):
                if start:
                    await asyncio.sleep(0)  # TLS learns of a broken connection only from the event loop.
                await writer.write(body[start : start + _PIECE_BYTES])
            if watcher:
                watcher.after_sending()

    def _explained(self, error: BaseException) -> httpx2.RequestError:
        root = root_cause(error)
        if isinstance(error, aiohttp.SocketTimeoutError):
            return httpx2.ReadTimeout("timed out")
        if isinstance(root, ssl.SSLError) and "ALERT" in str(root):
            # In TLS 1.3, a server that wants a client's certificate says so only after the handshake.
            return BrokenOff(f"TLS failed: {root}")
        via = f" through {self._proxy}" if self._proxy else ""
        return BrokenOff(f"the connection{via} was closed or reset")
