"""Decides where the HTTP endpoint may listen, and which requests may reach it. No I/O."""

import hmac
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from trunkline.config.model import ConfigError

TOKEN_VARIABLE = "TRUNKLINE_CLIENT_TOKEN"
OPERATORS_VARIABLE = "TRUNKLINE_OPERATOR_TOKEN"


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
    operators_token: str | None = None

    @classmethod
    def for_address(cls, address: str, token: str | None, operators_token: str | None = None) -> "Guard":
        host, _, port = address.rpartition(":")
        if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 65536):
            raise ConfigError(f"--http {address!r} is not [HOST:]PORT. Give a port such as 8800.")
        guard = cls(host.strip("[]") or "127.0.0.1", int(port), token or None, operators_token or None)
        if token and token == operators_token:
            raise ConfigError(
                f"{OPERATORS_VARIABLE} and {TOKEN_VARIABLE} are equal. Give each its own value."
            )
        if not _is_loopback(guard.host) and not token:
            raise ConfigError(
                f"--http {address} would let others use your tools. Set {TOKEN_VARIABLE} first."
            )
        return guard

    def check(self, headers: Mapping[str, str]) -> None:
        self._check_site(headers)
        if self.token:
            _check_token(headers, self.token, TOKEN_VARIABLE)
        elif self.operators_token and _is_same(_bearer(headers), self.operators_token):
            raise Refusal(403, f"{OPERATORS_VARIABLE} is for /control alone. Do not give it to a client.")

    def check_operator(self, headers: Mapping[str, str]) -> None:
        self._check_site(headers)
        if self.operators_token is None:
            raise Refusal(403, f"/control is closed. Start the gateway with {OPERATORS_VARIABLE} set.")
        _check_token(headers, self.operators_token, OPERATORS_VARIABLE)

    def _check_site(self, headers: Mapping[str, str]) -> None:
        """A web page can make a browser send requests to loopback, under the page's own Host and Origin."""
        host, origin = headers.get("host", ""), headers.get("origin")
        is_local = _is_loopback(self.host)
        if is_local and not _is_loopback(_host_of(f"//{host}")):
            raise Refusal(403, "The Host header does not name this machine. Use localhost or 127.0.0.1.")
        if origin is not None and not (
            _is_loopback(_host_of(origin)) if is_local else origin.endswith(f"//{host}")
        ):
            raise Refusal(403, "Requests from that Origin are not taken.")


def _bearer(headers: Mapping[str, str]) -> str:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def _check_token(headers: Mapping[str, str], token: str, variable: str) -> None:
    if not _is_same(_bearer(headers), token):
        raise Refusal(
            401, f"Send the gateway's {variable} as a bearer token.", {"www-authenticate": "Bearer"}
        )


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
