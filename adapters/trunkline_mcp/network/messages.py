"""A request, a response, and the ways in which getting one can fail.

No error here quotes more of a URL than its host, or anything that a proxy wrote: either may hold a secret.
"""

import base64
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from functools import cached_property
from typing import Protocol, Self

import httpx2
from multidict import CIMultiDict

from trunkline_mcp.network.proxies import Proxy

_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_NOT_IN_A_VALUE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_FRAMING = ("content-length", "transfer-encoding")


class Unreachable(httpx2.ConnectError):
    """None of the request was sent. The text names the host, any proxy, and the cause."""


class BrokenOff(httpx2.ReadError):
    """The connection ended before the response did. The text says how, and names any proxy."""


class Watcher(Protocol):
    def before_sending(self) -> None:
        """Nothing has been written yet, and nothing else runs before it is. If this raises, nothing is."""

    def after_sending(self) -> None: ...


class Request:
    """All but the body. It is never changed, so calls that have the same headers share one."""

    def __init__(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], silence_sec: float | None = None
    ) -> None:
        """`silence_sec` is how long the host may send nothing."""
        self.method = method
        self.url = url
        self.origin = url.scheme, url.netloc
        self.headers = CIMultiDict(headers)
        self.silence_sec = silence_sec

    @cached_property
    def head(self) -> bytes:
        return encode_head(self, self.url.raw_path.decode())


def encode_head(request: Request, target: str) -> bytes:
    """Without the body's length, and the empty line at the end."""
    lines = [f"{request.method} {target} HTTP/1.1\r\n"]
    if "host" not in request.headers:
        lines.append(f"Host: {request.url.netloc.decode()}\r\n")
    for name, value in request.headers.items():
        if not _HEADER_NAME.fullmatch(name) or _NOT_IN_A_VALUE.search(value):
            raise httpx2.LocalProtocolError("a header is not legal HTTP")
        if name.lower() not in _FRAMING:
            lines.append(f"{name}: {value}\r\n")
    return "".join(lines).encode()


class Body(Protocol):
    @property
    def has_arrived(self) -> bool: ...

    async def read(self) -> bytes:
        """The next piece, which is empty at the end."""

    def release(self) -> None: ...


class Response:
    """Its body is unread. Leaving it closes it, and its connection is used again only if all was read."""

    __slots__ = (
        "_body",
        "_decompressed",
        "headers",
        "is_success",
        "proxy",
        "raw_headers",
        "request",
        "status_code",
    )

    def __init__(
        self,
        request: Request,
        status: int,
        raw_headers: Sequence[tuple[bytes, bytes]],
        body: Body,
        proxy: Proxy | None,
    ) -> None:
        self.request = request
        self.status_code = status
        self.is_success = 200 <= status < 300
        self.raw_headers = raw_headers
        self.proxy = proxy
        self._body: Body | None = body
        self._decompressed: AsyncIterator[bytes] | None = None
        self.headers: dict[str, str] = {}
        """By names in lower case. The values of a repeated header are joined."""
        for raw_name, raw_value in raw_headers:
            name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace").strip()
            self.headers[name] = f"{self.headers[name]}, {value}" if name in self.headers else value

    @property
    def answering_proxy(self) -> Proxy | None:
        """A proxy that may have written this response itself."""
        return self.proxy if self.proxy and self.proxy.answers_for(self.request.url) else None

    @property
    def has_arrived(self) -> bool:
        """Whether it is open, and reading the rest needs no wait."""
        return self._body is not None and self._body.has_arrived

    def read(self) -> Awaitable[bytes]:
        """The next piece of the body, decompressed. It is empty at the end."""
        assert self._body
        if not (encoding := self.headers.get("content-encoding")):
            return self._body.read()
        if self._decompressed is None:
            headers = {b"content-encoding": encoding.encode()}
            self._decompressed = httpx2.Response(
                200, headers=headers, content=self.raw_pieces()
            ).aiter_bytes()
        return anext(self._decompressed, b"")

    async def raw_pieces(self) -> AsyncIterator[bytes]:
        while self._body and (piece := await self._body.read()):
            yield piece

    def close(self) -> None:
        body, self._body = self._body, None
        if body:
            body.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def basic_credentials(url: httpx2.URL) -> str | None:
    """The user and the password in a URL, as the value of a header."""
    if not (url.username or url.password):
        return None
    return f"Basic {base64.b64encode(f'{url.username}:{url.password}'.encode()).decode()}"


def root_cause(error: BaseException) -> BaseException:
    while type(error) not in (ssl.SSLError, ssl.SSLCertVerificationError):
        if (inner := error.__cause__ or error.__context__) is None:
            break
        error = inner
    return error
