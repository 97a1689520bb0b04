"""Decides where the HTTP endpoint may listen, and which requests may reach it. No I/O."""

import hashlib
import ipaddress
import os
from collections.abc import Callable, Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from trunkline.config.model import Config, ConfigError
from trunkline.tokens import CLIENT_VARIABLE, OPERATOR_VARIABLE

_CHALLENGE = {"www-authenticate": "Bearer"}


class Refusal(Exception):
    """An HTTP request is turned away."""

    def __init__(self, status: int, text: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.headers = headers or {}


class Guard:
    def __init__(self, address: str, environment: Mapping[str, str], config: Callable[[], Config]) -> None:
        """`config` gives the current one, so that a client's token can be withdrawn by an edit."""
        host, _, port = address.rpartition(":")
        if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 65536):
            raise ConfigError(f"--http {address!r} is not [HOST:]PORT. Give a port such as 8800.")
        self.host, self.port = host.strip("[]") or "127.0.0.1", int(port)
        self._token, self._operators = (
            _digest(os.fsencode(token)) if (token := environment.get(name)) else None
            for name in (CLIENT_VARIABLE, OPERATOR_VARIABLE)
        )
        self._config = config
        self._needs_token = bool(self._token or config().clients)
        if self._operators and (self._operators == self._token or self._client_with(self._operators)):
            raise ConfigError(f"{OPERATOR_VARIABLE} and a client's token are equal. Give each its own.")
        if not _is_loopback(self.host) and not self._needs_token:
            raise ConfigError(
                f"--http {address} would let others use your tools. Set {CLIENT_VARIABLE} first."
            )

    def check(self, headers: Mapping[str, str]) -> str | None:
        """Returns the client's name, if it has one."""
        self._check_site(headers)
        # For good: removing the last client must not let everyone in.
        self._needs_token = self._needs_token or bool(self._config().clients)
        if not (self._needs_token or self._operators):
            return None
        given = _bearers_digest(headers)
        name = self._client_with(given)
        if given != self._operators and (name or given == self._token or not self._needs_token):
            return name
        raise Refusal(
            401, f"Send your token, or the gateway's {CLIENT_VARIABLE}, as a bearer token.", _CHALLENGE
        )

    def check_operator(self, headers: Mapping[str, str]) -> None:
        self._check_site(headers)
        if self._operators is None:
            raise Refusal(403, f"/control is closed. Start the gateway with {OPERATOR_VARIABLE} set.")
        if _bearers_digest(headers) != self._operators or self._client_with(self._operators):
            raise Refusal(401, f"Send the gateway's {OPERATOR_VARIABLE} as a bearer token.", _CHALLENGE)

    def _client_with(self, digest: str) -> str | None:
        return next((it.name for it in self._config().clients.values() if it.token_digest == digest), None)

    def _check_site(self, headers: Mapping[str, str]) -> None:
        _check_site(self.host, headers.get("host", ""), headers.get("origin"))


@lru_cache(maxsize=16)  # Parsing the addresses would be a tenth of a call's cost.
def _check_site(ours: str, host: str, origin: str | None) -> None:
    """A web page can make a browser send requests to loopback, under the page's own Host and Origin."""
    is_local = _is_loopback(ours)
    if is_local and not _is_loopback(_host_of(f"//{host}")):
        raise Refusal(403, "The Host header does not name this machine. Use localhost or 127.0.0.1.")
    if origin is not None and not (
        _is_loopback(_host_of(origin)) if is_local else origin.endswith(f"//{host}")
    ):
        raise Refusal(403, "Requests from that Origin are not taken.")


def _bearers_digest(headers: Mapping[str, str]) -> str:
    """Only digests are compared, so the time that it takes tells nothing of a token."""
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return _digest(given.strip().encode("latin-1")) if scheme.lower() == "bearer" and given.strip() else ""


def _digest(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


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
