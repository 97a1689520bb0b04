"""Decides where the HTTP endpoint may listen, and which requests may reach it. No I/O."""

import hashlib
import os
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from trunkline.interfaces.errors import ConfigError
from trunkline.interfaces.front import CLIENT_VARIABLE, OPERATOR_VARIABLE
from trunkline.wire.loopback import is_loopback
from trunkline.wire.posix.socket_owner import our_user

Reason = Literal[
    "missing",
    "unknown",
    "not_operator",
    "algorithm",
    "issuer",
    "signature",
    "audience",
    "expired",
    "not_yet_valid",
    "claims",
    "outdated",
    "no_group",
    "issuer_away",
]

_CHALLENGE = 401, {"www-authenticate": "Bearer"}
# On a 401 a host logs in again, which would not help with these.
_OTHER_ANSWERS: dict[Reason, tuple[int, dict[str, str]]] = {
    "no_group": (403, {}),
    "issuer_away": (503, {"retry-after": "5"}),
}


class Refusal(Exception):
    """An HTTP request is turned away."""

    def __init__(self, status: int, text: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.headers = headers or {}


class TokenRefused(Refusal):
    def __init__(self, reason: Reason, text: str, client: str | None = None) -> None:
        """`client` is given only if the issuer's signature vouches for it. No text quotes the token."""
        status, headers = _OTHER_ANSWERS.get(reason, _CHALLENGE)
        super().__init__(status, text, headers)
        self.reason = reason
        self.client = client


class OtherToken(NamedTuple):
    """A request's token is none of the static ones. It gets in only if the issuer vouches for it."""

    digest: str


def no_entry(reason: Reason) -> TokenRefused:
    return TokenRefused(reason, f"Send your token, or the gateway's {CLIENT_VARIABLE}, as a bearer token.")


class Guard:
    def __init__(
        self,
        address: str,
        environment: Mapping[str, str],
        client_tokens: Callable[[], Mapping[str, str]],
        has_oidc: Callable[[], bool] = lambda: False,
    ) -> None:
        """`client_tokens` gives the current digests by name, in a new mapping after each edit."""
        host, _, port = address.rpartition(":")
        if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 65536):
            raise ConfigError(f"--http {address!r} is not [HOST:]PORT. Give a port such as 8800.")
        self.host, self.port = host.strip("[]") or "127.0.0.1", int(port)
        self._token, self._operators = (
            _digest(os.fsencode(token)) if (token := environment.get(name)) else None
            for name in (CLIENT_VARIABLE, OPERATOR_VARIABLE)
        )
        self._client_tokens = client_tokens
        self._tokens: Mapping[str, str] = {}
        self._names: dict[str, str] = {}
        """The reverse of `_tokens`."""
        self._has_oidc = has_oidc
        self._has_had_token = bool(self._token)
        self._user = our_user()
        self._credentials = self._current_credentials()
        if self._operators and (self._operators == self._token or self._client_with(self._operators)):
            raise ConfigError(f"{OPERATOR_VARIABLE} and a client's token are equal. Give each its own.")
        if not is_loopback(self.host) and not self._needs_token:
            raise ConfigError(
                f"--http {address} would let others use your tools. Set {CLIENT_VARIABLE} first."
            )

    @property
    def _needs_token(self) -> bool:
        # For good: removing the last client must not let everyone in.
        self._has_had_token = self._has_had_token or bool(self._client_tokens()) or self._has_oidc()
        return self._has_had_token

    def check_can_tell_users(self, can_tell: Callable[[], bool]) -> None:
        if not (self._needs_token or can_tell()):
            raise ConfigError(
                "This system cannot say which user has connected, so --http would let other users use "
                f"your tools. Set {CLIENT_VARIABLE} first."
            )

    def take_withdrawn(self) -> list[str | None]:
        """After an edit: the clients whose way in has ended or changed. None is the one without a name."""
        old, self._credentials = self._credentials, self._current_credentials()
        return [name for name, digest in old.items() if self._credentials.get(name) != digest]

    def check(self, headers: Mapping[str, str], user: Callable[[], int | None]) -> str | OtherToken | None:
        """Returns the client's name, if it has one. `user` says who connected, if that can be known."""
        self._check_site(headers)
        if not self._needs_token:
            if (connected := user()) != self._user:
                raise _stranger(connected)
            if not self._operators:
                return None
        given = _bearers_digest(headers)
        name = self._client_with(given)
        if given != self._operators and (name or given == self._token or not self._needs_token):
            return name
        if given and self._has_oidc():
            return OtherToken(given)
        raise no_entry("unknown" if given else "missing")

    def check_operator(self, headers: Mapping[str, str]) -> None:
        self._check_site(headers)
        if self._operators is None:
            raise Refusal(403, f"This path is closed. Start the gateway with {OPERATOR_VARIABLE} set.")
        if _bearers_digest(headers) != self._operators or self._client_with(self._operators):
            raise TokenRefused("not_operator", f"Send the gateway's {OPERATOR_VARIABLE} as a bearer token.")

    def _current_credentials(self) -> dict[str | None, str]:
        named: dict[str | None, str] = dict(self._client_tokens().items())
        if not self._needs_token:
            return {None: ""}
        return named | ({None: self._token} if self._token and self._token not in named.values() else {})

    def _client_with(self, digest: str) -> str | None:
        if (tokens := self._client_tokens()) is not self._tokens:
            self._tokens, self._names = tokens, {known: name for name, known in tokens.items()}
        return self._names.get(digest)

    def _check_site(self, headers: Mapping[str, str]) -> None:
        _check_site(self.host, headers.get("host", ""), headers.get("origin"))


def _stranger(user: int | None) -> Refusal:
    """Not 401, on which a host would begin an OAuth login and hide the text."""
    cause = "it cannot tell who has connected" if user is None else "this connection is another user's"
    cure = f"Start it with {CLIENT_VARIABLE} set, and send that as a bearer token."
    text = f"Without a token this gateway serves only the user who runs it, and {cause}. {cure}"
    return Refusal(403, text)


@lru_cache(maxsize=16)  # Parsing the addresses would be a tenth of a call's cost.
def _check_site(ours: str, host: str, origin: str | None) -> None:
    """A web page can make a browser send requests to loopback, under the page's own Host and Origin."""
    is_local = is_loopback(ours)
    if is_local and not is_loopback(_host_of(f"//{host}")):
        raise Refusal(403, "The Host header does not name this machine. Use localhost or 127.0.0.1.")
    if origin is not None and not (
        is_loopback(_host_of(origin)) if is_local else origin.endswith(f"//{host}")
    ):
        raise Refusal(403, "Requests from that Origin are not taken.")


def bearer_token(headers: Mapping[str, str]) -> str:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def _bearers_digest(headers: Mapping[str, str]) -> str:
    """Only digests are compared, so the time that it takes tells nothing of a token."""
    return _digest(given.encode("latin-1")) if (given := bearer_token(headers)) else ""


def _digest(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
