"""A remote server's credentials, as the call path sees them."""

import asyncio
import contextlib
import math
import re
import shlex
import time
from functools import partial
from urllib.parse import urlsplit

import httpx2

from trunkline.events.failure import FailureKind
from trunkline.events.record import Json
from trunkline.interfaces.connection import Remote
from trunkline.interfaces.errors import ConfigError, StoreError
from trunkline.redaction import REDACTOR
from trunkline_mcp.oauth.helper import HeadersHelper
from trunkline_mcp.oauth.shared_store import LOGIN_ID, store_of
from trunkline_mcp.oauth.store import TokenStore

FOR_A_LASTING_LOGIN = (
    "For one that lasts, add offline_access to oauth.scopes, or for Google set oauth.authorization_params to "
    '{"access_type": "offline", "prompt": "consent"}'
)
_RETRY_SEC = 30
_LONG_PART = re.compile(r"[^/]{16}")
_NO_NAME = "Each client logs in to it as itself (oauth.per_client), so connect as a named client"


class NoLogin(httpx2.TransportError):
    """A request was not sent, since its client has no login, or another than its connection began with."""

    def __init__(self, kind: FailureKind, detail: str) -> None:
        super().__init__(detail)
        self.kind: FailureKind = kind


def configured_header(remote: Remote) -> str | None:
    return next((value for name, value in remote.headers if name.lower() == "authorization"), None)


class Credentials:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._configured = configured_header(remote)
        self._store = store_of(remote)
        self._login_id: object = None
        self._first_login_id: object = None
        self._stamp: object = ()
        self._stored: str | None = None
        self._due = math.inf
        """When to renew the token even if it has not been refused."""
        self._refreshing: asyncio.Future[None] | None = None
        self._refresh_failure: str | None = None
        self._is_unattended = bool(remote.oauth and remote.oauth.is_unattended)
        self._helper = remote.headers_helper and HeadersHelper(remote.name, remote.headers_helper)

    async def headers(self) -> dict[str, str]:
        """What to add to the entry's own headers, with names in lower case. Raises NoLogin."""
        if self._helper and not self._helper.has_run:
            await self._helper.run()
        printed = self._printed()
        if self._configured is not None or "authorization" in printed:
            return printed
        await self._catch_up()
        token = self.header()
        # Some servers answer an expired token with 403, or with a tool's error.
        if self._due <= time.time():
            await self.renew(token)
            token = self.header()
        if self._remote.login:
            self._check_login()
        return {**printed, "authorization": token} if token else printed

    async def replace(self, status: int, rejected: dict[str, str]) -> bool:
        """After a 401 or 403: whether `headers` now has others to try."""
        if self._helper and self._printed().items() <= rejected.items():
            await self._helper.run()
        printed = self._printed()
        needs_token = status == 401 and "authorization" not in printed
        is_renewed = needs_token and await self.renew(rejected.get("authorization"))
        return is_renewed or not printed.items() <= rejected.items()

    def header(self) -> str | None:
        """The entry's own header, or else the stored token. A login elsewhere counts at once."""
        if self._configured is not None:
            return self._configured
        if (stamp := self._store.stamp()) != self._stamp:
            self._stamp, self._refresh_failure = stamp, None
            self._read()
        return self._stored

    async def renew(self, rejected: str | None) -> bool:
        """After a 401: whether `header` now has another value to try."""
        if self._configured is not None:
            return False
        await self._catch_up()
        if (rejected is not None or self._is_unattended) and self.header() == rejected:
            if self._refreshing is None or self._refreshing.done():
                refresh = self._store.in_thread(partial(self._refresh, rejected))
                self._refreshing = asyncio.ensure_future(refresh)
            await asyncio.shield(self._refreshing)
            await self._catch_up()
        self._read()  # Two writes in one tick of the clock can have one stamp.
        if self._stored == rejected:
            self._due = max(self._due, time.time() + _RETRY_SEC)
        return self._stored not in (None, rejected)

    def cure(self, status: int, www_authenticate: str | None) -> str:
        """What the user can do about a 401 or 403."""
        if self._helper and self._helper.failure:
            return f"Its {self._helper.failure}"
        if "authorization" in self._printed():
            return "Check the Authorization header that its headers_helper prints"
        if self._configured is not None:
            return "Check the Authorization header in the server's entry"
        if self._is_unattended:
            if self._refresh_failure:
                return f"No token could be got for its client: {self._refresh_failure}"
            return "Check oauth.scopes and oauth.resource in the server's entry, and what its client may do"
        try:
            tokens = self._store.tokens()
            if www_authenticate:
                # Some servers name their scopes and metadata only when they refuse a call.
                with contextlib.suppress(OSError):
                    self._store.remember(www_authenticate)
        except ConfigError as error:
            return str(error)
        run = f"Run {self._command()}"
        if status == 403 and "insufficient_scope" in (www_authenticate or ""):
            return f"{run} to grant more access"
        if status == 403:
            return f"{run} to log in with an account that has access"
        if self._refresh_failure:
            return f"The token could not be refreshed ({self._refresh_failure}). {run} to log in again"
        if tokens and is_brief(tokens) and tokens["expires_at"] < time.time():
            return f"The login had no refresh token, and has expired. {run}. {FOR_A_LASTING_LOGIN}"
        return f"{run} to log in"

    def _printed(self) -> dict[str, str]:
        printed = self._helper.headers if self._helper else {}
        if self._remote.login:  # The helper is the operator's, and so is any login that it prints.
            return {name: value for name, value in printed.items() if name != "authorization"}
        return printed

    async def _catch_up(self) -> None:
        if self._remote.login and self._remote.login.client is None:
            raise NoLogin("unauthorized", _NO_NAME)
        try:
            await self._store.catch_up()
        except StoreError as error:
            if self._stored is None:  # Otherwise calls in flight go on, as they do for any server.
                raise NoLogin("store_unavailable", str(error)) from None

    def _check_login(self) -> None:
        """A session and its tools belong to one account, so a connection never passes to another login."""
        if self._stored is None:
            try:
                self._store.tokens()
            except ConfigError as error:
                raise NoLogin("unauthorized", str(error)) from None
            raise NoLogin("unauthorized", f"You are not logged in to it. Run {self._command()} to log in")
        self._first_login_id = self._first_login_id or self._login_id
        if self._login_id != self._first_login_id:
            raise NoLogin("connection_closed", "its client has logged in anew")

    def _read(self) -> None:
        tokens = _tokens(self._store)
        self._stored, self._login_id = _bearer(tokens), tokens and tokens.get(LOGIN_ID)
        if tokens is None:
            self._due = 0 if self._is_unattended else math.inf
        else:
            is_renewable, expiry = (
                self._is_unattended or tokens.get("refresh_token"),
                tokens.get("expires_at"),
            )
            self._due = expiry if is_renewable and isinstance(expiry, int | float) else math.inf

    def _command(self) -> str:
        if self._remote.login:
            return self._remote.login_command
        # The URL also works for an editor's server, which no config names. But it carries no `oauth`
        # settings, and a key in it must not reach the model that reads this.
        if not (self._remote.oauth or _may_hold_key(self._remote.url)):
            return f"`trunkline login {shlex.quote(self._remote.url)}`"
        other = "" if self._remote.oauth else ", or with the server's URL for its name"
        return f"`trunkline login {shlex.quote(self._remote.name)}` (with this gateway's --config{other})"

    def _refresh(self, rejected: str | None) -> None:
        store = store_of(self._remote)
        try:
            with store.locked():
                tokens = store.tokens()
                can_renew = self._is_unattended or (tokens and tokens.get("refresh_token"))
                # Another process may have refreshed while we waited for the lock.
                if can_renew and _bearer(tokens) in (None, rejected):
                    from trunkline_mcp.oauth import steps

                    (steps.grant if self._is_unattended else steps.refresh)(self._remote, store)
        except (ConfigError, StoreError, OSError) as error:
            self._refresh_failure = str(error)


def is_brief(tokens: Json) -> bool:
    """The login ends when its access token does."""
    return isinstance(tokens.get("expires_at"), int | float) and not tokens.get("refresh_token")


def _may_hold_key(url: str) -> bool:
    parts = urlsplit(url)
    return (
        bool(parts.query or "@" in parts.netloc or _LONG_PART.search(parts.path)) or REDACTOR.text(url) != url
    )


def _tokens(store: TokenStore) -> Json | None:
    try:
        return store.tokens()
    except ConfigError:
        return None  # The server will refuse us, and `cure` then says why.


def _bearer(tokens: Json | None) -> str | None:
    return f"Bearer {tokens['access_token']}" if tokens else None
