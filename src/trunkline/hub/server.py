"""Keeps one server running: starts it, follows its tool list, and restarts it when it ends.

    starting ──► ready ──► restarting ──► ready …
        └────────────────────┴──► failed ──► ready …

`failed` means that the last start did not work. Starts are tried for as long as anyone holds the server.
"""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import anyio

from trunkline.config.entries import ServerConfig
from trunkline.events.failure import FailureKind
from trunkline.events.parts import ServerState
from trunkline.events.record import Json
from trunkline.hub.connection import Connect, Connection, ServerFault, Target
from trunkline.hub.listing import Listing, list_tools

log = logging.getLogger(__name__)

_FIRST_BACKOFF_SEC = 0.1
_LONGEST_BACKOFF_SEC = 8.0
_ALARM_GRAIN_SEC = 0.005
_RELIST_PAUSE_SEC = 0.1  # Some servers announce a change each time they are listed.


class InFlight(Protocol):
    @property
    def is_waiting(self) -> bool: ...

    def abandon(self, kind: FailureKind, detail: str) -> None: ...

    def check_deadline(self) -> None:
        """End the call if it is due, or else `wake_by` when it will be."""


class Server:
    def __init__(self, target: Target, config: ServerConfig, connect: Connect) -> None:
        self.target = target
        self.state: ServerState = "starting"
        self.fault: ServerFault | None = None
        self.listing = Listing()
        self.capabilities: Json = {}
        self.instructions: str | None = None
        self.subscriptions: Counter[str] = Counter()
        self.log_level: str | None = None
        self.listeners: list[Callable[[str, Json], None]] = []
        """They hear its notifications, apart from changes to its tools."""
        self.starts = 0
        """How often it has become ready. Each time after the first, its state is gone."""
        self.calls: set[InFlight] = set()
        self.started = asyncio.Event()
        """Set once the first start has worked or failed."""
        self.relisted = asyncio.Event()
        """Set once the changes announced so far have been read."""
        self.watchers: list[Callable[[], None]] = []
        self.waiting_calls: dict[Callable[[], None], None] = {}
        """Called in order, once each, when it is next ready."""
        self.config = config
        self._connect = connect
        self._connection: Connection | None = None
        self._backoff = _FIRST_BACKOFF_SEC
        self._list_is_stale = asyncio.Event()
        self._lifetime = anyio.CancelScope()
        self._attempt = anyio.CancelScope()
        self._is_retired = False
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_due = math.inf
        self.relisted.set()

    @property
    def connection(self) -> Connection | None:
        return self._connection if self._connection and self._connection.is_open else None

    def note_answer(self) -> None:
        self._backoff = _FIRST_BACKOFF_SEC

    async def renew_watch(self) -> None:
        """Pass on a change to `subscriptions` or `log_level`. A restart does that by itself."""
        if connection := self.connection:
            await connection.watch(list(self.subscriptions), self.log_level)

    def stop(self) -> None:
        self._lifetime.cancel()
        if self._alarm and not self.calls:
            self._alarm.cancel()

    def wake_by(self, due: float) -> None:
        """One timer serves all its calls, since nearly all end in time. `due` is on `time.monotonic`."""
        if due < self._alarm_due:
            if self._alarm:
                self._alarm.cancel()
            wait = max(due - time.monotonic(), _ALARM_GRAIN_SEC)
            self._alarm, self._alarm_due = (
                asyncio.get_running_loop().call_later(wait, self._check_deadlines),
                due,
            )

    def _check_deadlines(self) -> None:
        self._alarm_due = math.inf
        for call in list(self.calls):
            call.check_deadline()

    def retire(self) -> None:
        """Stop once its calls have ended. It is not started again for them."""
        self._is_retired = True
        self._give_up_waiting()
        if not self.calls:
            self.stop()

    def forget(self, call: InFlight) -> None:
        self.calls.discard(call)
        if self._is_retired and not self.calls:
            self.stop()

    def restart(self) -> None:
        """At once, whatever it is doing. Calls that wait for it go on waiting."""
        fault = ServerFault("connection_closed", "the operator restarted the server")
        self._connection, self._backoff = None, _FIRST_BACKOFF_SEC
        for call in [it for it in self.calls if not it.is_waiting]:
            call.abandon(fault.kind, fault.detail)
        self._attempt.cancel()
        self._become("restarting", fault)

    async def run(self) -> None:
        with self._lifetime:
            while not self._is_retired:
                with anyio.CancelScope() as self._attempt:
                    await self._live_once()
                    pause, self._backoff = self._backoff, min(self._backoff * 2, _LONGEST_BACKOFF_SEC)
                    await anyio.sleep(pause)
            while self.calls:  # Each comes to wait for it, if only after the pause before a resend.
                self._give_up_waiting()
                await anyio.sleep(_FIRST_BACKOFF_SEC)

    def _give_up_waiting(self) -> None:
        for call in [it for it in self.calls if it.is_waiting]:
            call.abandon("unavailable", "the server was replaced or removed by an edit to the config")

    async def _live_once(self) -> None:
        try:
            async with self._connect(self.target, self._notified) as connection:
                await self._serve(connection)
        except ServerFault as fault:
            self._become("failed", fault)
        except Exception as error:  # One server must never take the others down.
            log.exception("the connection to a server failed")
            self._become("failed", ServerFault("protocol_error", f"Trunkline failed: {error!r}"))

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
        limit = self.config.startup_timeout_sec
        kind: FailureKind = "handshake_failed"
        with anyio.move_on_after(limit):
            await connection.greet()
            self.capabilities, self.instructions = connection.capabilities, connection.instructions
            await connection.watch(list(self.subscriptions), self.log_level)
            kind = "list_failed"
            return await list_tools(connection, self.config.max_tools)
        silence = f"no answer within {limit:g} s (startup_timeout_sec)"
        raise ServerFault(kind, f"{silence}: {words}" if (words := connection.last_words()) else silence)

    def _notified(self, method: str, params: Json) -> None:
        if method != "notifications/tools/list_changed":
            for listener in list(self.listeners):
                listener(method, params)
        elif not self._list_is_stale.is_set():
            self._list_is_stale.set()
            self.relisted = asyncio.Event()

    async def _follow_changes(self, connection: Connection) -> None:
        while True:
            await self._list_is_stale.wait()
            self._list_is_stale.clear()
            relisted = self.relisted
            try:
                with anyio.fail_after(self.config.startup_timeout_sec):
                    self.listing = await list_tools(connection, self.config.max_tools)
            except (ServerFault, TimeoutError) as error:
                if connection.is_open:
                    cause = str(error) or "no answer"
                    self.listing = replace(
                        self.listing, problems=[f"its new tools could not be read: {cause}"]
                    )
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
