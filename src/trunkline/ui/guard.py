"""Keeps the page to the operator.

The token comes in a header and never in a cookie, which a browser would send to every port of the host.

Another user could take over a port that was given up. So a page that has lost its server sends the token
again only once the port has proved, with a key that the page learned while signed in, that it is this user's.
"""

import contextlib
import hmac
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote_to_bytes

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trunkline.config.errors import ConfigError
from trunkline.interfaces.front import CLIENT_VARIABLE, OPERATOR_VARIABLE
from trunkline.wire.posix.disk import open_private

_SECRET_BYTES = 32
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # Any port, so that SSH can forward it.
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


def choose_token(env: Mapping[str, str]) -> str:
    token = env.get(OPERATOR_VARIABLE) or secrets.token_urlsafe(24)
    if token == env.get(CLIENT_VARIABLE):
        raise ConfigError(f"{OPERATOR_VARIABLE} is the same as {CLIENT_VARIABLE}. Give each its own value.")
    return token


def lasting_secret(path: Path) -> bytes:
    """If it cannot be kept, the only loss is that a page does not resume by itself."""
    fresh = secrets.token_bytes(_SECRET_BYTES)
    with contextlib.suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError), open_private(path, "x") as file:
            file.write(fresh)
        if len(kept := path.read_bytes()) == _SECRET_BYTES:
            return kept
    return fresh


class Guard:
    def __init__(self, inner: ASGIApp, token: str, secret: bytes) -> None:
        self._secret = secret
        self._inner = inner
        self._token = os.fsencode(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Each port has its own, so that a challenge cannot be passed on to a page's server on another.
        key = hmac.digest(self._secret, str(scope["server"][1]).encode(), "sha256").hex()
        answer: ASGIApp | None = self._refusal(scope["path"], Headers(scope=scope))
        headers = _HEADERS
        if not answer and scope["path"] == "/proof":
            answer = PlainTextResponse(hmac.digest(key.encode(), scope["query_string"], "sha256").hex())
        elif not answer and scope["path"].startswith("/api/"):
            headers = _HEADERS | {"x-proof-key": key}

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(headers)
            await send(message)

        await (answer or self._inner)(scope, receive, send_with_headers)

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        host = headers.get("host", "")
        if not _OWN_HOST.fullmatch(host):
            return PlainTextResponse("Open this page at 127.0.0.1 or localhost.", 403)
        if headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse("Only the page itself may ask.", 403)
        # The page percent-encodes the token, since a header cannot hold every character.
        given = unquote_to_bytes(headers.get("authorization", "").removeprefix("Bearer "))
        if path.startswith("/api/") and not hmac.compare_digest(given, self._token):
            return PlainTextResponse("That is not the operator's token.", 401, {"www-authenticate": "Bearer"})
        return None
