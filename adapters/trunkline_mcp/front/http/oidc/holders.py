"""The holders of good tokens: which groups each has now, and when its streams end."""

import asyncio
import contextlib
import time
from collections import OrderedDict
from collections.abc import Iterator
from typing import Protocol

from trunkline.interfaces.front import Gateway
from trunkline.interfaces.holders import OidcConfig
from trunkline_mcp.front.http.auth import Refusal, TokenRefused
from trunkline_mcp.front.http.oidc.tokens import Token, Verifier

_CLOCK_CHECK_SEC = 60  # Timers do not follow the wall clock, by which tokens expire.


class ServedClients(Protocol):
    def is_busy(self, name: str) -> bool: ...

    def end_client(self, name: str | None, reason: str) -> None:
        """Ends its sessions, streams, calls and tasks."""


class Holders:
    def __init__(self, settings: OidcConfig, gateway: Gateway, served: ServedClients) -> None:
        self.verifier = Verifier(settings, self._check_streams)
        self._gateway = gateway
        self._served = served
        self._limit = gateway.limits.max_sessions
        self._newest: OrderedDict[str, Token] = OrderedDict()
        """The token that gives each holder its groups. The longest unseen holder comes first."""
        self._streams: dict[asyncio.Future[None], Token] = {}
        self._timer: asyncio.TimerHandle | None = None

    def admit(self, token: Token) -> None:
        """Raises Refusal. Otherwise its holder is a named client, with no group that the token lacks."""
        newest = self._newest.get(name := token.client)
        if newest is token:
            self.verifier.check_live(token)
        elif self._supersedes(token):
            if newest is None:
                self._make_room()
            self._newest[name] = token
            if newest is None or newest.groups != token.groups:
                self._gateway.set_holder(name, token.groups)
            if newest and newest.groups != token.groups:
                self._check_streams()
        self._newest.move_to_end(name)

    @contextlib.contextmanager
    def lapse_of(self, token: Token) -> Iterator[asyncio.Future[None]]:
        """The future is done once the token would be refused."""
        self._streams[lapse := asyncio.get_running_loop().create_future()] = token
        self._set_timer()
        try:
            yield lapse
        finally:
            del self._streams[lapse]

    def follow_groups(self) -> None:
        """After an edit to the config."""
        for name in [it.client for it in self._newest.values() if not self._gateway.groups_among(it.groups)]:
            self._forget(name, "it is no longer in any group")
        self._check_streams()

    def close(self, reason: str) -> None:
        self.verifier.keys.close()
        if self._timer:
            self._timer.cancel()
        for name in list(self._newest):
            self._forget(name, reason)

    def _supersedes(self, token: Token) -> bool:
        """Whether it is to give its holder's groups. Raises TokenRefused if it is no good."""
        self.verifier.check_live(token)
        if not (groups := self._gateway.groups_among(token.groups)):
            claim = self.verifier.settings.groups_claim
            text = f"The token's claim {claim!r} names no group that may use this gateway. Ask its operator."
            raise TokenRefused("no_group", text, token.client)
        newest = self._newest.get(token.client)
        if newest is None or token.rank >= newest.rank or not self._is_live(newest):
            return True
        if not groups >= self._gateway.groups_among(newest.groups):
            raise TokenRefused("outdated", "Your groups have changed. Get a new token.", token.client)
        return False

    def _is_live(self, token: Token) -> bool:
        try:
            self.verifier.check_live(token)
        except TokenRefused:
            return False
        return True

    def _make_room(self) -> None:
        if len(self._newest) >= self._limit:
            if (idle := next((it for it in self._newest if not self._served.is_busy(it)), None)) is None:
                text = f"{self._limit} holders of tokens are being served (limits.max_sessions)."
                raise Refusal(503, text, {"retry-after": "5"})
            self._forget(idle, "it made room for another")

    def _forget(self, name: str, reason: str) -> None:
        del self._newest[name]
        self._served.end_client(name, reason)
        self._gateway.set_holder(name, None)

    def _check_streams(self) -> None:
        for lapse, token in self._streams.items():
            try:
                self._supersedes(token)
            except TokenRefused:
                if not lapse.done():
                    lapse.set_result(None)
        self._set_timer()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if expiries := [token.expires for lapse, token in self._streams.items() if not lapse.done()]:
            wait = min(min(expiries) - time.time(), _CLOCK_CHECK_SEC)
            self._timer = asyncio.get_running_loop().call_later(max(wait, 0.01), self._check_streams)
