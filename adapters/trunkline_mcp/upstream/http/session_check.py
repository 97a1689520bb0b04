"""Finds out whether a legacy server on HTTP has forgotten our session.

No status says so by itself: a proxy sends 404 for a call that timed out, and servers say 400, or 200 with an
error, for a session that they do not know. So each such sign is checked with requests that have no effects.
"""

import asyncio
import time
from collections.abc import Collection
from typing import Protocol

from trunkline.wire.tasks import Tasks
from trunkline_mcp.upstream.http.bodies import Rejection

_SILENT_SEC = 30


class Session(Protocol):
    async def probe(self, method: str) -> Rejection | None:
        """None if it was answered, or if its failure says nothing about the session."""

    async def can_start_anew(self) -> bool:
        """Whether a new `initialize` works."""

    def expire(self) -> None: ...


class SessionCheck:
    def __init__(self, session: Session, signs: Collection[int | None], tasks: Tasks) -> None:
        """`signs` are the statuses with which this transport's servers may turn down a forgotten session."""
        self._session = session
        self._signs = signs
        self._tasks = tasks
        self._last_heard = time.time()  # The monotonic clock stops while a laptop sleeps.
        self._checking: asyncio.Task[None] | None = None
        self._starting_anew: asyncio.Task[bool] | None = None
        self._refused_ping: Rejection | None = None
        """Set once the session is known to be gone."""

    def heard(self) -> None:
        self._last_heard = time.time()

    def suspect(self, rejection: Rejection) -> None:
        if self._is_sign(rejection):
            self._start()

    async def before_request(self) -> None:
        """A request that waits here is still unsent if the session turns out to be gone."""
        if not 0 <= time.time() - self._last_heard < _SILENT_SEC:
            self._start()
        await self._wait()

    async def is_gone(self) -> bool:
        await self._wait()  # That ping may have been answered just before the session ended.
        self._start()
        await self._wait()
        return self._refused_ping is not None

    async def proves_refusal(self, rejection: Rejection) -> bool:
        """Whether a call that got this 404 was turned away for its session, and so did not run."""
        if not (rejection.names_unknown_session and await self.is_gone()):
            return False
        ping = self._refused_ping
        # Other words may be the tool's own, about some other session.
        if not ping or (ping.status, ping.words) != (rejection.status, rejection.words):
            return False
        self._starting_anew = self._starting_anew or self._tasks.start(self._session.can_start_anew())
        return await asyncio.shield(self._starting_anew)

    def _is_sign(self, rejection: Rejection) -> bool:
        return rejection.names_unknown_session or (
            rejection.status in self._signs and not rejection.names_unknown_method
        )

    def _start(self) -> None:
        if not (self._checking or self._refused_ping):
            self._checking = self._tasks.start(self._check())

    async def _wait(self) -> None:
        if self._checking:
            await asyncio.wait([self._checking])

    async def _check(self) -> None:
        try:
            ping = await self._session.probe("ping")
            if ping and self._is_sign(ping) and (ping.names_unknown_session or await self._fails_alike(ping)):
                self._refused_ping = ping
                self._session.expire()
            elif ping and ping.status is None:
                self.heard()  # A busy server's calls must not each wait for a ping.
        finally:
            self._checking = None

    async def _fails_alike(self, ping: Rejection) -> bool:
        """A server that merely lacks `ping` must keep its session."""
        listing = await self._session.probe("tools/list")
        return listing is not None and (listing.status, listing.code) == (ping.status, ping.code)
