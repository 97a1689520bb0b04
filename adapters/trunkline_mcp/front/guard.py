"""Decides where the HTTP endpoint may listen, and which requests may reach it. No I/O."""

import hmac
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from trunkline.config.model import ConfigError

TOKEN_VARIABLE = "TRUNKLINE_CLIENT_TOKEN"


class Refusal(Exception):
    """An HTTP request is turned away."""

    def __init__(self, status: int, text: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.headers = headers or {}


@dataclass(frozen=True)
class Guard:
    host: str
    port: int
    token: str | None

    @classmethod
    def for_address(cls, address: str, token: str | None) -> "Guard":
        host, _, port = address.rpartition(":")
        if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 65536):
            raise ConfigError(f"--http {address!r} is not [HOST:]PORT. Give a port such as 8800.")
        guard = cls(host.strip("[]") or "127.0.0.1", int(port), token or None)
        if not _is_loopback(guard.host) and not token:
            raise ConfigError(
                f"--http {address} would let others use your tools. Set {TOKEN_VARIABLE} first."
            )
        return guard

    def check(self, headers: Mapping[str, str]) -> None:
        """A web page can make a browser send requests to loopback, under the page's own Host and Origin."""
        host, origin = headers.get("host", ""), headers.get("origin")
        is_local = _is_loopback(self.host)
        if is_local and not _is_loopback(_host_of(f"//{host}")):
            raise Refusal(403, "The Host header does not name this machine. Use localhost or 127.0.0.1.")
        if origin is not None and not (
            _is_loopback(_host_of(origin)) if is_local else origin.endswith(f"//{host}")
        ):
            raise Refusal(403, "Requests from that Origin are not taken.")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self.token and not (scheme.lower() == "bearer" and _is_same(given.strip(), self.token)):
            text = f"Send the gateway's {TOKEN_VARIABLE} as a bearer token."
            raise Refusal(401, text, {"www-authenticate": "Bearer"})


def _is_same(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode("latin-1"), token.encode(errors="surrogateescape"))


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
