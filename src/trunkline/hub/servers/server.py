"""Keeps one server running: starts it, follows its tool list, and restarts it when it ends.

    starting ──► ready ──► restarting ──► ready …
        └────────────────────┴──► failed ──► ready …
    any state ──► stopped ──► starting …
    not_started ──► starting ──► ready ──► not_started, if it was started only to renew what is remembered

`failed` means that the last start did not work. Starts are tried for as long as anyone holds the server.
A `stopped` one was suspended for want of use. Its tools stay listed, and its next use starts it.
One that is `not_started` starts on use, and is listed from memory until then.
One that awaits its client's login is `failed`. A use tries it again at once, and no call waits beyond that.
"""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from time import monotonic, time
from typing import Protocol

import anyio

from trunkline.config.entries import ServerConfig
from trunkline.events.failure import FailureKind
from trunkline.events.hub_parts import ServerState
from trunkline.events.record import Json
from trunkline.hub.servers.alarm import Alarm
from trunkline.hub.servers.item_lists import fetch_page, read_list
from trunkline.hub.servers.memory import Memory, Offer
from trunkline.hub.servers.relisting import Relister
from trunkline.hub.servers.task_recovery import TaskRecovery
from trunkline.hub.servers.tool_list import Listing
from trunkline.interfaces.connection import Connect, Connection, ServerTasks, StartFailure, Target
from trunkline.interfaces.hub import LISTS
from trunkline.text import one_line
from trunkline.wire import codec
from trunkline.wire.tasks import Tasks, supervised

log = logging.getLogger(__name__)

_FIRST_BACKOFF_SEC = 0.1
_LONGEST_BACKOFF_SEC = 8.0
_LOG_LINE_CHARS = 2000
_STALE_SEC = 24 * 3600
_LOOK_AGAIN_SEC = 600  # A timer stands still while the machine sleeps.


class InFlight(Protocol):
    @property
    def is_waiting(self) -> bool: ...

    def abandon(self, kind: FailureKind, detail: str) -> None: ...

    def check_deadline(self) -> None:
        """End the call if it is due, or else `wake_by` when it will be."""


class Server:
    def __init__(
        self, target: Target, config: ServerConfig, connect: Connect, claim_room: Callable[["Server"], None]
    ) -> None:
        """`claim_room` is called before each start or resumption. It raises StartFailure if there is none."""
        self.target = target
        self.state: ServerState = "starting"
        self.fault: StartFailure | None = None
        self.listing = Listing()
        self.capabilities: Json = {}
        self.instructions: str | None = None
        self.lists: dict[str, list[Json]] = {}
        """Its prompts, resources and templates as they were last read, by the method that lists them."""
        self._left_out: dict[str, list[str]] = {}
        self.answers: Json = {}
        """What a wrap keeps of its handshake."""
        self.is_remembered = False
        """What it offers is from memory, and it has not confirmed that yet."""
        self.was_recalled = False
        """So at its first start it announces only those lists that differ."""
        self.subscriptions: Counter[str] = Counter()
        self.log_level: str | None = None
        self.listeners: list[Callable[[Server, str, Json], None]] = []
        """They hear its notifications, apart from changes to its tools."""
        self.starts = 0
        """How often it has become ready. Each time after the first, its state is gone."""
        self.copy: object | None = None
        """Stands for the process or upstream session that last became ready."""
        self.clients_copies: dict[str, object] = {}
        """By entry, the copy that its client last called. If it `outlives_sessions`, so does this."""
        self.has_room = False
        self.last_used = monotonic()
        self.last_called = -math.inf
        self.calls: set[InFlight] = set()
        self.started = asyncio.Event()
        """Set once its first start, or the first after a stop, has worked or failed."""
        self.watchers: list[Callable[[], None]] = []
        self.waiting_calls: dict[Callable[[], None], None] = {}
        """Called in order, once each, when it is next ready."""
        self.config = config
        self.task_recovery = TaskRecovery(target, lambda: self.tasks)
        self._connect = connect
        self._claim_room = claim_room
        self._connection: Connection | None = None
        self._backoff = _FIRST_BACKOFF_SEC
        self._relister = Relister(self, self._relisted)
        self._memory: Memory | None = None
        self._kept: Listing | None = None
        self._seen = 0.0
        self._lent_lists: dict[str, list[Json]] = {}
        self._starts_on_use = False
        self._is_unused = False
        self._lifetime = anyio.CancelScope()
        self._attempt = anyio.CancelScope()
        self._is_retired = False
        self._is_wanted = asyncio.Event()
        self._is_asked_for = asyncio.Event()
        self._alarm = Alarm(self._check_deadlines)
        self._retries = Tasks()
        self._is_wanted.set()

    @property
    def relisted(self) -> asyncio.Event:
        return self._relister.caught_up

    @property
    def connection(self) -> Connection | None:
        return self._connection if self._connection and self._connection.is_open else None

    @property
    def tasks(self) -> ServerTasks | None:
        return connection.tasks if (connection := self.connection) else None

    @property
    def outlives_sessions(self) -> bool:
        """Whether it is a named client's, and serves all of that client's sessions."""
        return self.target.client is not None and self.target.roots is None and self.config.shared is None

    @property
    def was_called(self) -> bool:
        return self.last_called > -math.inf

    @property
    def awaits_use(self) -> bool:
        """Whether it starts on use and has had none. It may be running, to renew what is remembered."""
        return self._is_unused

    @property
    def awaits_login(self) -> bool:
        is_refused = self.state == "failed" and self.fault is not None and self.fault.kind == "unauthorized"
        return is_refused and bool(self.target.login_command)

    @property
    def problems(self) -> list[str]:
        """What clients do not get, of the lists that have been read."""
        return [*self.listing.problems, *(it for lines in self._left_out.values() for it in lines)]

    def recall(self, memory: Memory, *, starts_on_use: bool) -> None:
        """Before it runs."""
        self._memory, self._starts_on_use = memory, starts_on_use
        if recalled := memory.recall():
            offer, self._seen = recalled
            for tool in offer.tools[: self.config.max_tools]:
                self.listing.add(tool)
            self.capabilities, self.instructions = offer.capabilities, offer.instructions
            self.lists, self.answers = offer.lists, offer.answers
            self.is_remembered = self.was_recalled = True
            if starts_on_use:
                self._wait_for_use()

    def remember(self) -> None:
        if self._memory and self.starts:
            tools = self.listing.as_sent
            self._memory.keep(Offer(tools, self.capabilities, self.instructions, self.lists, self.answers))
            self._kept, self._seen = self.listing, time()

    def forget_offer(self) -> None:
        if self._memory:
            self._memory.forget()

    def remembered_list(self, method: str) -> list[Json]:
        """For a client, which is then told if the live list differs."""
        return self._lent_lists.setdefault(method, self.lists.get(method, []))

    def note_list(self, method: str, items: list[Json]) -> None:
        if items != self.lists.get(method):
            self.lists[method] = items
            self.remember()

    def note_left_out(self, method: str, problems: list[str]) -> None:
        if problems != self._left_out.get(method, []):
            self._left_out[method] = problems
            self._notify()

    async def renew_lists(self) -> None:
        """Read all its prompts, resources and templates, and remember them."""
        if connection := self.connection:
            await self._read_lists(connection, list(LISTS))

    def note_tools_changed(self) -> None:
        self._relister.note_change()

    def renew_stale_tools(self) -> None:
        """For when they are wanted. A list's lifetime is no reason to poll."""
        if (connection := self.connection) and connection.tools_expire <= monotonic():
            connection.tools_expire = math.inf  # Until it is read, which the relister keeps trying.
            self._relister.note_change()

    def note_answer(self) -> None:
        self._backoff = _FIRST_BACKOFF_SEC

    async def renew_watch(self) -> None:
        """Pass on a change to `subscriptions` or `log_level`. A restart does that by itself."""
        if connection := self.connection:
            await connection.watch(list(self.subscriptions), self.log_level)

    def stop(self) -> None:
        self._lifetime.cancel()
        self._retries.cancel()
        self.task_recovery.stop()
        if not self.calls:
            self._alarm.cancel()

    def suspend(self, fault: StartFailure | None = None, *, state: ServerState = "stopped") -> None:
        """Stop it until its next use."""
        self._is_wanted.clear()
        self._connection, self.has_room = None, False
        self._attempt.cancel()
        self._become(state, fault)

    def use(self) -> None:
        self.last_used, self._is_unused = monotonic(), False
        self._want()
        if self.awaits_login:  # Its client may just have logged in, through another replica.
            self.started.clear()
            self._is_asked_for.set()

    def _want(self) -> None:
        if not self._is_wanted.is_set():
            self._is_wanted.set()
            self.state, self.fault, self._backoff = "starting", None, _FIRST_BACKOFF_SEC
            self.started.clear()

    def admit(self, call: InFlight) -> None:
        self.calls.add(call)
        self.use()
        self.last_called = self.last_used

    def wake_by(self, due: float) -> None:
        """One timer serves all its calls, since nearly all end in time. `due` is on `time.monotonic`."""
        if due < self._alarm.due:
            self._alarm.ring_by(due)

    def _check_deadlines(self) -> None:
        for call in list(self.calls):
            try:
                call.check_deadline()
            except Exception:  # The others keep their deadlines.
                log.exception("checking a call's deadline failed")

    def retire(self) -> None:
        """Stop once its calls have ended. It is not started again for them."""
        self._is_retired = True
        self._give_up_waiting()
        if not self.calls:
            self.stop()

    def forget(self, call: InFlight) -> None:
        self.calls.discard(call)
        self.last_used = monotonic()
        if self._is_retired and not self.calls:
            self.stop()

    def restart(self) -> None:
        """At once, whatever it is doing. Calls that wait for it go on waiting."""
        fault = StartFailure("connection_closed", "the operator restarted the server")
        self.use()
        self._backoff = _FIRST_BACKOFF_SEC
        self._cut_off(fault)
        self._attempt.cancel()
        self._become("restarting", fault)

    async def run(self) -> None:
        with self._lifetime:
            await supervised(f"keeping server {self.target.name} running", self._keep_running)

    async def _keep_running(self) -> None:
        while not self._is_retired:
            await self._until_wanted()
            with anyio.CancelScope() as self._attempt:
                if self._is_wanted.is_set() and self._find_room():
                    self._is_asked_for.clear()
                    await self._live_once()
                    pause, self._backoff = self._backoff, min(self._backoff * 2, _LONGEST_BACKOFF_SEC)
                    with anyio.move_on_after(pause):
                        await self._is_asked_for.wait()
        while self.calls:  # Each comes to wait for it, if only after the pause before a resend.
            self._give_up_waiting()
            await anyio.sleep(_FIRST_BACKOFF_SEC)

    async def _until_wanted(self) -> None:
        if self.state != "not_started":
            await self._is_wanted.wait()
            return
        while not self._is_wanted.is_set() and (fresh_for := self._seen + _STALE_SEC - time()) > 0:
            with anyio.move_on_after(min(fresh_for, _LOOK_AGAIN_SEC)):
                await self._is_wanted.wait()
        self._want()
        self._notify()

    def _wait_for_use(self) -> None:
        """Nobody has used it, so its next start loses no state, and counts as the first."""
        self.starts = 0
        self.is_remembered = self.was_recalled = self._is_unused = True
        self.suspend(state="not_started")

    def _find_room(self) -> bool:
        try:
            if not self.has_room:
                self._claim_room(self)
                self.has_room = True
        except StartFailure as fault:
            self.suspend(fault)
            for call in list(self.calls):
                call.abandon(fault.kind, fault.detail)
        return self.has_room

    def _cut_off(self, fault: StartFailure) -> None:
        self._connection = None
        for call in [it for it in self.calls if not it.is_waiting]:
            call.abandon(fault.kind, fault.detail)

    def _give_up_waiting(self) -> None:
        for call in [it for it in self.calls if it.is_waiting]:
            call.abandon("unavailable", "the server was replaced or removed by an edit to the config")

    async def _live_once(self) -> None:
        try:
            async with self._connect(self.target, self._notified) as connection:
                try:
                    await self._serve(connection)
                except Exception as error:  # While the connection can still say how far each call got.
                    self._fail_within(error)
        except StartFailure as fault:
            self._go_down("failed", fault)
        except Exception as error:
            self._fail_within(error)

    def _fail_within(self, error: Exception) -> None:
        """One server must never take the others down."""
        log.error("the connection to server %s failed", self.target.name, exc_info=error)
        fault = StartFailure("protocol_error", self.target.discreet(f"Trunkline failed: {error!r}"))
        self._cut_off(fault)
        if not self._attempt.cancel_called:
            self._become("failed", fault)

    async def _serve(self, connection: Connection) -> None:
        try:
            listing = await self._start(connection)
        except StartFailure as fault:
            self._go_down("failed", fault)  # Now, not after the seconds that stopping it may take.
            return
        if self._attempt.cancel_called:  # It came too late to interrupt the start.
            return
        self.listing, self._connection, self.copy = listing, connection, object()
        self.starts += 1
        self.is_remembered = False
        self.remember()
        self._become("ready")
        waiting, self.waiting_calls = self.waiting_calls, {}
        for send in waiting:
            send()
        async with anyio.create_task_group() as group:
            name = f"following the tools of server {self.target.name}"
            group.start_soon(supervised, name, lambda: self._relister.follow(connection))
            if self.starts == 1 or self._is_unused:
                group.start_soon(self._confirm_lists, connection)
            cause = await connection.lost()
            group.cancel_scope.cancel()
        self._connection = None
        self._go_down("restarting", StartFailure("connection_closed", cause))

    async def _confirm_lists(self, connection: Connection) -> None:
        lent, self._lent_lists = self._lent_lists, {}
        await self._read_lists(connection, list(LISTS if self._starts_on_use else lent))
        for name in {LISTS[it][0] for it, items in lent.items() if items != self.lists.get(it, [])}:
            self._notified(f"notifications/{name}/list_changed", {})
        if self._is_unused:
            with anyio.move_on_after(self.config.startup_timeout_sec):
                await self.relisted.wait()
        if self._is_unused:
            self._wait_for_use()

    async def _read_lists(self, connection: Connection, methods: list[str]) -> None:
        """One that it declines to give is empty, or a client's asking for it would start it each time."""
        for method in methods:
            is_offered = LISTS[method][0] in self.capabilities
            fetch = partial(fetch_page, connection)
            items = await read_list(method, fetch, self.note_left_out) if is_offered else None
            if connection.is_open:
                self.lists[method] = items or []
        if methods:
            self.remember()

    def _relisted(self) -> None:
        if self._kept is None or self._kept.as_sent != self.listing.as_sent:
            self.remember()
        self._notify()

    async def _start(self, connection: Connection) -> Listing:
        limit = self.config.startup_timeout_sec
        kind: FailureKind = "handshake_failed"
        with anyio.move_on_after(limit):
            await connection.greet()
            self.capabilities, self.instructions = connection.capabilities, connection.instructions
            await connection.watch(list(self.subscriptions), self.log_level)
            kind = "list_failed"
            return await self._relister.read(connection)
        silence = f"no answer within {limit:g} s (startup_timeout_sec)"
        raise StartFailure(kind, f"{silence}: {output}" if (output := connection.diagnostics()) else silence)

    def _notified(self, method: str, params: Json) -> None:
        if method == "notifications/tools/list_changed":
            self._relister.note_change()
        elif method == "notifications/message" and self.target.is_shared:
            line = one_line(codec.to_text(params), _LOG_LINE_CHARS)
            level = logging.INFO if params.get("level") == "debug" else logging.WARNING
            log.log(level, "shared server %s logged: %s", self.target.name, line)
        else:
            for listener in list(self.listeners):
                try:
                    listener(self, method, params)
                except Exception:  # Its other clients must not suffer.
                    log.exception("passing on a notification of server %s failed", self.target.name)

    def _go_down(self, state: ServerState, fault: StartFailure) -> None:
        if self._attempt.cancel_called:  # Whoever ended the attempt has set the state.
            return
        told = self.target.discreet(fault.detail)
        if told != fault.detail and self._is_change(state, fault):
            log.warning("shared server %s is down (%s): %s", self.target.name, fault.kind, fault.detail)
        self._become(state, StartFailure(fault.kind, told))

    def _is_change(self, state: ServerState, fault: StartFailure) -> bool:
        return self.fault is None or (self.state, self.fault.kind) != (state, fault.kind)

    def _become(self, state: ServerState, fault: StartFailure | None = None) -> None:
        if (client := self.target.client) and fault and self._is_change(state, fault):  # Its hubs are quiet.
            name = self.target.name
            log.warning("server %s of client %s is down (%s): %s", name, client, fault.kind, fault.detail)
        self.state, self.fault = state, fault
        if fault and state == "failed" and self.is_remembered:
            self._withdraw_offer(fault)
        if fault and self.awaits_login:
            for call in [it for it in self.calls if it.is_waiting]:
                call.abandon(fault.kind, fault.detail)
        self.started.set()
        if state != "ready":
            self._relister.reset()
        self._notify()

    def _withdraw_offer(self, fault: StartFailure) -> None:
        """A server that cannot start has no tools, as it would have none directly."""
        for call in list(self.calls):
            call.abandon(fault.kind, fault.detail)
        self.listing, self.capabilities, self.instructions = Listing(), {}, None
        self.is_remembered = self.was_recalled = False

    def _notify(self) -> None:
        """A hub that fails to take a change costs the others nothing, and is told until it works."""
        for watcher in list(self.watchers):
            try:
                watcher()
            except Exception:
                if not self._retries:
                    log.exception("reporting on server %s failed", self.target.name)
                    self._retries.supervise(f"reporting on server {self.target.name}", self._notify_again)

    async def _notify_again(self) -> None:
        for watcher in list(self.watchers):
            watcher()
