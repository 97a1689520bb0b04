"""Reads a server's tools again when it announces a change, and keeps trying until that works."""

import asyncio
import math
from collections.abc import Callable
from time import monotonic
from typing import Protocol

import anyio
from msgspec.structs import replace

from trunkline.config.entries import ServerConfig
from trunkline.hub.servers.tool_list import Listing, list_tools
from trunkline.interfaces.connection import Connection, StartFailure

_PAUSE_SEC = 0.1  # Some servers announce a change each time they are listed.
_PATIENCE_SEC = 5.0
_LONGEST_BACKOFF_SEC = 4.0


class Listed(Protocol):
    config: ServerConfig
    listing: Listing


class Relister:
    def __init__(self, server: Listed, on_change: Callable[[], None]) -> None:
        self.caught_up = asyncio.Event()
        """Set once the changes announced so far have been read, or could not be."""
        self._server = server
        self._on_change = on_change
        self._is_stale = asyncio.Event()
        self._last_sec = 0.0
        self.caught_up.set()

    def note_change(self) -> None:
        if not self._is_stale.is_set():
            self._is_stale.set()
            self.caught_up = asyncio.Event()

    def reset(self) -> None:
        """For when the connection has ended, since the next start lists afresh."""
        self._is_stale.clear()
        self.caught_up.set()

    async def read(self, connection: Connection) -> Listing:
        began = monotonic()
        try:
            return await list_tools(connection, self._server.config.max_tools)
        finally:
            self._last_sec = monotonic() - began

    async def follow(self, connection: Connection) -> None:
        backoff = math.inf
        while True:
            with anyio.move_on_after(backoff):
                await self._is_stale.wait()
            self._is_stale.clear()
            caught_up = self.caught_up
            try:
                has_worked = await self._relist(connection)
            finally:
                caught_up.set()
            self._on_change()
            if has_worked:
                backoff = math.inf
            else:
                backoff = _PAUSE_SEC if backoff == math.inf else min(backoff * 2, _LONGEST_BACKOFF_SEC)
            await anyio.sleep(_PAUSE_SEC)

    async def _relist(self, connection: Connection) -> bool:
        """A request that was lost is given up soon. A slow server gets more time with each try."""
        server = self._server
        patience = min(max(_PATIENCE_SEC, 3 * self._last_sec), server.config.startup_timeout_sec)
        try:
            with anyio.fail_after(patience):
                server.listing = await self.read(connection)
            return True
        except (StartFailure, TimeoutError) as error:
            cause = str(error) or "no answer"
        except Exception as error:
            cause = f"Trunkline failed: {error!r}"
        problems = [f"its new tools could not be read: {cause}"]
        if connection.is_open and problems != server.listing.problems:
            server.listing = replace(server.listing, problems=problems)
        return False
