"""A request, a response, and the ways in which getting one can fail.

No error here quotes more of a URL than its host, or anything that a proxy wrote: either may hold a secret.
"""

import base64
import ssl
from collections.abc import AsyncIterator, Sequence
from typing import Protocol

import httpx2
from msgspec import Struct
from multidict import CIMultiDict

from trunkline_mcp.network.proxies import Proxy


class Unreachable(httpx2.ConnectError):
    """None of the request was sent. The text names the host, any proxy, and the cause."""


class BrokenOff(httpx2.ReadError):
    """The connection ended before the response did. The text says how, and names any proxy."""


class Watcher(Protocol):
    def before_sending(self) -> None:
        """Nothing has been written yet, and nothing else runs before it is. If this raises, nothing is."""

    def after_sending(self) -> None: ...


class Request(Struct):
    method: str
    url: httpx2.URL
    headers: CIMultiDict[str]
    body: bytes = b""
    watcher: Watcher | None = None
    silence_sec: float | None = None
    """How long the host may send nothing."""


class Body(Protocol):
    def chunks(self) -> AsyncIterator[bytes]: ...

    def close(self) -> None: ...


class Response:
    """Its body is unread. Its names are those of httpx2's."""

    __slots__ = ("_body", "headers", "is_success", "proxy", "raw_headers", "request", "status_code")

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
        self._body = body
        self.headers: dict[str, str] = {}
        """By names in lower case. The values of a repeated header are joined."""
        for raw_name, raw_value in raw_headers:
            name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace").strip()
            self.headers[name] = f"{self.headers[name]}, {value}" if name in self.headers else value

    @property
    def answering_proxy(self) -> Proxy | None:
        """A proxy that may have written this response itself."""
        return self.proxy if self.proxy and self.proxy.answers_for(self.request.url) else None

    def aiter_raw(self) -> AsyncIterator[bytes]:
        return self._body.chunks()

    def aiter_bytes(self) -> AsyncIterator[bytes]:
        """Decompressed."""
        if encoding := self.headers.get("content-encoding"):
            headers = {b"content-encoding": encoding.encode()}
            return httpx2.Response(200, headers=headers, content=self.aiter_raw()).aiter_bytes()
        return self.aiter_raw()

    def close(self) -> None:
        """Its connection is used again only if the body was read to its end."""
        self._body.close()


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
