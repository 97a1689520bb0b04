"""Serves one session on stdio: commands in, events out."""

import asyncio
from pathlib import Path

import anyio

from trunkline.app import Gateway
from trunkline.config.entries import outer_hub
from trunkline.events import union as ev
from trunkline.events.commands import Answer, CommandRefused
from trunkline.sessions.session import Session
from trunkline.wire import codec
from trunkline.wire.limits import Limits
from trunkline.wire.lines import Oversized
from trunkline.wire.pipes import LineWriter, read_lines
from trunkline.wire.stdio import claim_stdio
from trunkline_events import wire

_LAST_WORDS_SEC = 1
_LOOK_AGAIN_SEC = 0.2


async def serve(gateway: Gateway, session_id: str | None) -> None:
    if outer := wire.take_variables():
        name, hub = outer
        session = await gateway.named_session(name, Path.cwd(), {"hub": outer_hub(hub.command, hub.args)})
    else:
        session = await gateway.session(Path.cwd(), session_id)
    with claim_stdio() as (incoming, outgoing):
        await _Client(session, incoming, outgoing, gateway.limits).serve()


class _Client:
    def __init__(self, session: Session, incoming: int, outgoing: int, limits: Limits) -> None:
        self._session = session
        self._max_nesting = limits.max_nesting
        self._writer = LineWriter(outgoing, session.close)
        self._reader = read_lines(incoming, limits.max_message_bytes, self._receive, lambda: None)
        self._lines = 0
        self._open_requests: set[str] = set()
        self._goal_continues = False

    async def serve(self) -> None:
        tasks = [asyncio.create_task(self._relay()), asyncio.create_task(self._end_after_input())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            self._session.close()
            await asyncio.shield(tasks[0])
        finally:
            self._session.close()
            with anyio.move_on_after(_LAST_WORDS_SEC, shield=True):
                await tasks[0]
            for task in tasks:
                task.cancel()
            self._reader.close()
            self._writer.close()

    async def _relay(self) -> None:
        async for batch in self._session.events():
            for event in batch:
                self._writer.write(codec.encode(event.to_wire()))
                self._follow(event)
            self._wind_down()
            await self._writer.room()
        await self._writer.emptied()

    async def _end_after_input(self) -> None:
        """The prompts that were sent are finished, unless nobody is left to read their events."""
        await self._reader.closed.wait()
        while not (self._session.is_closed or self._writer.has_no_reader()):
            self._wind_down()
            await asyncio.sleep(_LOOK_AGAIN_SEC)

    def _follow(self, event: ev.Event) -> None:
        match event:
            case ev.PermissionRequest() | ev.Question():
                self._open_requests.add(event.request_id)
            case ev.PermissionResolved() | ev.QuestionResolved():
                self._open_requests.discard(event.request_id)
            case ev.Done():
                self._goal_continues = bool(event.continues)
            case ev.Notice(code="engine_exited"):
                self._goal_continues = False

    def _wind_down(self) -> None:
        if self._reader.closed.is_set():
            for request_id in list(self._open_requests):
                self._session.send(Answer(request_id=request_id))
            if self._session.is_idle and not self._goal_continues:
                self._session.close()

    def _receive(self, line: bytes | Oversized) -> None:
        self._lines += 1
        if isinstance(line, bytes) and not line.strip():
            return
        try:
            self._session.send(wire.read_command(line, self._max_nesting))
        except CommandRefused as refusal:
            if not self._writer.is_full:  # A client that writes and never reads must cost no memory.
                text = f"Line {self._lines}: {refusal}"
                self._session.notify(ev.Notice(level="error", code="command_refused", text=text))
