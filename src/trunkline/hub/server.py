"""Keeps one server running: starts it, follows its tool list, and restarts it when it ends.

    starting ──► ready ──► restarting ──► ready …
        └────────────────────┴──► failed ──► ready …

`failed` means that the last start did not work. Starts are tried for as long as anyone holds the server.
"""

import asyncio
import logging
from collections.abc import Callable

import anyio

from trunkline.config.entries import ServerConfig
from trunkline.events.failure import FailureKind
from trunkline.events.parts import ServerState
from trunkline.hub.connection import Connect, Connection, Launch, ServerFault
from trunkline.hub.listing import Listing, list_tools

log = logging.getLogger(__name__)

_FIRST_BACKOFF_SEC = 0.1
_LONGEST_BACKOFF_SEC = 8.0
_RELIST_PAUSE_SEC = 0.1  # Some servers announce a change each time they are listed.


class Server:
    def __init__(self, launch: Launch, config: ServerConfig, connect: Connect) -> None:
        self.launch = launch
        self.state: ServerState = "starting"
        self.fault: ServerFault | None = None
        self.listing = Listing()
        self.starts = 0
        """How often it has become ready. Each time after the first, its state is gone."""
        self.calls_in_flight = 0
        self.started = asyncio.Event()
        """Set once the first start has worked or failed."""
        self.relisted = asyncio.Event()
        """Set once the changes announced so far have been read."""
        self.watchers: list[Callable[[], None]] = []
        self.waiting_calls: dict[Callable[[], None], None] = {}
        """Called in order, once each, when it is next ready."""
        self._config = config
        self._connect = connect
        self._connection: Connection | None = None
        self._backoff = _FIRST_BACKOFF_SEC
        self._list_is_stale = asyncio.Event()
        self._lifetime = anyio.CancelScope()
        self.relisted.set()

    @property
    def connection(self) -> Connection | None:
        return self._connection if self._connection and self._connection.is_open else None

    def note_answer(self) -> None:
        self._backoff = _FIRST_BACKOFF_SEC

    def stop(self) -> None:
        self._lifetime.cancel()

    async def run(self) -> None:
        with self._lifetime:
            while True:
                try:
                    async with self._connect(self.launch, self._tools_changed) as connection:
                        await self._serve(connection)
                except ServerFault as fault:
                    self._become("failed", fault)
                except Exception as error:  # One server must never take the others down.
                    log.exception("the connection to a server failed")
                    self._become("failed", ServerFault("protocol_error", f"Trunkline failed: {error!r}"))
                pause, self._backoff = self._backoff, min(self._backoff * 2, _LONGEST_BACKOFF_SEC)
                await anyio.sleep(pause)

    async def _serve(self, connection: Connection) -> None:
        try:
            self.listing = await self._start(connection)
        except ServerFault as fault:
            self._become("failed", fault)  # Now, not after the seconds that stopping it may take.
            return
        self._connection = connection
        self.starts += 1
        self._become("ready")
        waiting, self.waiting_calls = self.waiting_calls, {}
        for send in waiting:
            send()
        async with anyio.create_task_group() as group:
            group.start_soon(self._follow_changes, connection)
            cause = await connection.lost()
            group.cancel_scope.cancel()
        self._connection = None
        self._become("restarting", ServerFault("connection_closed", cause))

    async def _start(self, connection: Connection) -> Listing:
        limit = self._config.startup_timeout_sec
        kind: FailureKind = "handshake_failed"
        with anyio.move_on_after(limit):
            await connection.greet()
            kind = "list_failed"
            return await list_tools(connection, self._config.max_tools)
        silence = f"no answer within {limit:g} s (startup_timeout_sec)"
        raise ServerFault(kind, f"{silence}: {words}" if (words := connection.last_words()) else silence)

    def _tools_changed(self) -> None:
        if not self._list_is_stale.is_set():
            self._list_is_stale.set()
            self.relisted = asyncio.Event()

    async def _follow_changes(self, connection: Connection) -> None:
        while True:
            await self._list_is_stale.wait()
            self._list_is_stale.clear()
            relisted = self.relisted
            try:
                with anyio.fail_after(self._config.startup_timeout_sec):
                    self.listing = await list_tools(connection, self._config.max_tools)
            except (ServerFault, TimeoutError) as error:
                if connection.is_open:
                    cause = str(error) or "no answer"
                    self.listing = Listing(self.listing.tools, [f"its new tools could not be read: {cause}"])
            finally:
                relisted.set()
            self._notify()
            await anyio.sleep(_RELIST_PAUSE_SEC)

    def _become(self, state: ServerState, fault: ServerFault | None = None) -> None:
        self.state, self.fault = state, fault
        self.started.set()
        if state != "ready":
            self._list_is_stale.clear()  # The next start lists afresh.
            self.relisted.set()
        self._notify()

    def _notify(self) -> None:
        for watcher in list(self.watchers):
            watcher()
