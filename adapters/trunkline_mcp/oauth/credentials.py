"""A remote server's Authorization value, as the call path sees it."""

import asyncio
import contextlib
import shlex
from urllib.parse import urlsplit

from trunkline.config.model import ConfigError
from trunkline.hub.connection import Remote
from trunkline_mcp.oauth.store import TokenStore


def configured_header(remote: Remote) -> str | None:
    return next((value for name, value in remote.headers if name.lower() == "authorization"), None)


class Credentials:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._configured = configured_header(remote)
        self._store = TokenStore(remote.url)
        self._stamp: object = None
        self._stored: str | None = None
        self._refreshing: asyncio.Future[None] | None = None
        self._refresh_failure: str | None = None

    def header(self) -> str | None:
        """The entry's own header, or else the stored token. A login elsewhere counts at once."""
        if self._configured is not None:
            return self._configured
        if (stamp := self._store.stamp()) != self._stamp:
            self._stamp, self._refresh_failure = stamp, None
            self._stored = _bearer(self._store)
        return self._stored

    async def renew(self, rejected: str | None) -> bool:
        """After a 401: whether `header` now has another value to try."""
        if self._configured is not None:
            return False
        if rejected is not None and self.header() == rejected:
            if self._refreshing is None or self._refreshing.done():
                # A thread outlives a cancelled call and a closing loop, so a rotated token is always saved.
                self._refreshing = asyncio.get_running_loop().run_in_executor(None, self._refresh, rejected)
            await asyncio.shield(self._refreshing)
        self._stored = _bearer(self._store)  # Two writes in one tick of the clock can have one stamp.
        return self._stored not in (None, rejected)

    def cure(self, status: int, www_authenticate: str | None) -> str:
        """What the user can do about a 401 or 403."""
        if self._configured is not None:
            return "Check the Authorization header in the server's entry"
        try:
            self._store.tokens()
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
        return f"{run} to log in"

    def _command(self) -> str:
        # The URL also works for an editor's server, which no config names. But it carries no `oauth`
        # settings, and a key in it must not reach the model that reads this.
        url = urlsplit(self._remote.url)
        if not (self._remote.oauth or url.query or "@" in url.netloc):
            return f"`trunkline login {shlex.quote(self._remote.url)}`"
        other = "" if self._remote.oauth else ", or with the server's URL for its name"
        return f"`trunkline login {shlex.quote(self._remote.name)}` (with this gateway's --config{other})"

    def _refresh(self, rejected: str) -> None:
        try:
            with self._store.locked():
                tokens = self._store.tokens()
                # Another process may have refreshed while we waited for the lock.
                if tokens and tokens.get("refresh_token") and _bearer(self._store) == rejected:
                    from trunkline_mcp.oauth.steps import refresh

                    refresh(self._remote, self._store)
        except (ConfigError, OSError) as error:
            self._refresh_failure = str(error)


def _bearer(store: TokenStore) -> str | None:
    try:
        tokens = store.tokens()
    except ConfigError:
        return None  # The server will refuse us, and `cure` then says why.
    return f"Bearer {tokens['access_token']}" if tokens else None
