"""Keeps the page to the operator.

The token comes in a header and never in a cookie, which a browser would send to every port of the host.
"""

import hmac
import os
import re
import secrets
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trunkline.config.model import ConfigError
from trunkline.tokens import CLIENT_VARIABLE, OPERATOR_VARIABLE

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


class Guard:
    def __init__(self, inner: ASGIApp, token: str) -> None:
        self._inner = inner
        self._token = os.fsencode(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._refusal(scope["path"], Headers(scope=scope)) or self._inner
        await answer(scope, receive, send_with_headers)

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
