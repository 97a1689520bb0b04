"""Trunkline from Python. What `__all__` names is public, and docs/python.md describes it."""

import json
import os
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import wraps
from pathlib import Path
from typing import Self

from msgspec import Struct

from trunkline import app
from trunkline.config.errors import ConfigError
from trunkline.events import commands, parts
from trunkline.events import union as events
from trunkline.events.commands import CommandRefused
from trunkline.events.failure import HELD_KEY, Failure, GateOutcome
from trunkline.events.ids import new_id
from trunkline.events.record import Json
from trunkline.hub import awaitable
from trunkline.hub import hub as hubs
from trunkline.hub.calls.call import Call
from trunkline.interfaces.connection import Requester
from trunkline.interfaces.engine import EngineError
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.hub import ClientProfile
from trunkline.interfaces.line_engine import LineEngine
from trunkline.redaction import redact_our_log_records
from trunkline.sessions import session as sessions
from trunkline.sessions.tools import open_call
from trunkline.store import decisions
from trunkline.store.decisions import DecisionRefused
from trunkline.wire import codec

__all__ = [
    "CommandRefused",
    "ConfigError",
    "DecisionRefused",
    "EngineError",
    "Failure",
    "Gateway",
    "Hub",
    "LineEngine",
    "Session",
    "StoreError",
    "ToolResult",
    "commands",
    "events",
    "front",
    "open_gateway",
    "parts",
]

_Path = str | os.PathLike[str]


class Session:
    """A conversation with an engine. Iterate over it for its events: while nobody does, the engine waits."""

    def __init__(self, session: sessions.Session) -> None:
        self.id = session.id
        self._session = session
        self._unread: deque[events.Event] = deque()

    def send(self, command: commands.Command) -> None:
        """Raises CommandRefused. Each prompt that is not refused gets one run, in order."""
        self._session.send(command)

    async def run(self, prompt: str) -> AsyncIterator[events.Event]:
        """Send a prompt, and yield the events up to and including its `done`."""
        if not self._session.is_idle:
            raise CommandRefused("A run is under way. Read on to its `done` first.")
        self.send(command := commands.Prompt(text=prompt))
        has_begun = False
        async for event in self:
            has_begun = has_begun or (isinstance(event, events.RunStart) and event.prompt is command)
            yield event
            if has_begun and isinstance(event, events.Done) and not event.continues:
                return

    def close(self) -> None:
        """Cancel its run and stop its engine. The session stays in the store."""
        self._session.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> events.Event:
        while not self._unread:
            if (batch := await self._session.next_events()) is None:
                raise StopAsyncIteration
            self._unread += batch
        return self._unread.popleft()


class ToolResult(Struct, frozen=True):
    result: Json
    """The MCP tool result: the server's own, or one that explains what went wrong."""
    text: str
    is_error: bool
    failure: Failure | None
    """Set if the gateway could not complete the call."""
    gate: GateOutcome | None
    held: str | None = None
    """If the call is held, the id to give to `Gateway.approve`."""


class Hub:
    """All the configured servers, under the rules for an MCP client."""

    def __init__(self, hub: hubs.Hub) -> None:
        self._hub = hub
        self._open_calls: set[Call] = set()

    async def tools(self) -> list[Json]:
        """The MCP definitions of the tools, under their exposed names."""
        await self._hub.catch_up()
        return [route.definition for route in self._hub.roster.usable.values()]

    def servers(self) -> list[parts.ServerReport]:
        return list(self._hub.reports.values())

    async def call(
        self, name: str, arguments: Json | None = None, *, idempotency_key: str | None = None
    ) -> ToolResult:
        """A failure is a result, never an exception. A call that needs the user's permission is held."""
        if self._hub.is_closed:
            raise RuntimeError("This hub is closed.")
        # Rules and redaction must see what the server will get. What is not JSON raises here.
        params = {"name": name, "arguments": json.loads(codec.encode(arguments or {}))}
        call = self._hub.new_call(new_id("call"), params, Requester(self), idempotency_key)
        self._open_calls.add(call)
        try:
            outcome = await awaitable.finish(call, lambda options: call.settle(None), lambda progress: None)
        finally:
            self._open_calls.discard(call)
        text = open_call.end_event(call.id, name, outcome).output_text()
        is_held = outcome.status == "refused" and HELD_KEY in outcome.result.get("_meta", {})
        held = call.id if is_held else None
        return ToolResult(outcome.result, text, outcome.is_error, outcome.failure, outcome.gate, held)

    def close(self) -> None:
        """Each open call ends with its verdict."""
        for call in list(self._open_calls):
            call.cancel("its hub was closed")
        self._hub.close()


class Gateway:
    def __init__(self, gateway: app.Gateway) -> None:
        self._gateway = gateway

    async def open_session(self, cwd: _Path = ".", *, session_id: str | None = None) -> Session:
        """A new session, or a stored one. Raises ConfigError or StoreError."""
        return Session(await self._gateway.session(_folder(cwd), session_id))

    async def open_hub(self, cwd: _Path = ".") -> Hub:
        """Waits up to 15 s for the servers to start."""
        hub = self._gateway.services.hubs.open(new_id("hub"), ClientProfile.rooted_at(_folder(cwd)))
        await awaitable.wait_for_servers(hub)
        return Hub(hub)

    async def held_calls(self) -> list[Json]:
        """Every client's, newest first, as lines of the ledger. Raises StoreError."""
        held = await self._gateway.store.ledger.without_blocking(lambda ledger: ledger.held())
        return [it.to_wire() for it in held]

    async def approve(self, call_id: str) -> None:
        """Let a held call run once, if it is made again in time. Raises DecisionRefused or StoreError."""
        await self._gateway.store.ledger.without_blocking(lambda it: decisions.approve(it, call_id))

    async def settle(self, call_id: str, *, ran: bool | None, note: str = "") -> None:
        """Record whether a call in doubt ran. None takes that back. Raises DecisionRefused or StoreError."""
        if not isinstance(ran, bool | None):
            raise TypeError(f"ran must be True, False or None, and not {ran!r}.")
        await self._gateway.store.ledger.without_blocking(lambda it: decisions.settle(it, call_id, ran, note))


@asynccontextmanager
async def open_gateway(
    *, engine: str | None = None, engine_command: str | None = None, config: Iterable[_Path] | _Path = ()
) -> AsyncIterator[Gateway]:
    """The arguments are the command line's flags. On the way out, every engine and server has ended."""
    redact_our_log_records()
    files = (config,) if isinstance(config, str | os.PathLike) else config
    async with app.open_gateway(app.Options(engine, engine_command, tuple(map(Path, files)))) as gateway:
        yield Gateway(gateway)


def front(serve: Callable[[Gateway], Awaitable[None]]) -> app.Front:
    """Makes `serve` fit for the entry-point group `trunkline.fronts`. Its docstring is the command's help."""

    @wraps(serve)
    async def hosted(gateway: app.Gateway) -> None:
        await serve(Gateway(gateway))

    return hosted


def _folder(path: _Path) -> Path:
    if not os.path.isdir(path):
        raise ConfigError(f"{os.fspath(path)} is not a folder.")
    return Path(path).absolute()
