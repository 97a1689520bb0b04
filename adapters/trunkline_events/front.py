"""Serves one session: commands in, events out."""

import asyncio
from pathlib import Path

import anyio

from trunkline.events import union as ev
from trunkline.events.commands import Answer, CommandRefused
from trunkline.interfaces.channel import ClientChannel
from trunkline.interfaces.front import Gateway, OuterHub, Session
from trunkline.wire import codec
from trunkline.wire.limits import Limits
from trunkline.wire.lines import Oversized
from trunkline.wire.tasks import Tasks
from trunkline_events import engine, wire

_LAST_WRITES_SEC = 1


async def serve(gateway: Gateway, channel: ClientChannel, session_id: str | None) -> None:
    if outer := engine.take_inherited():
        name, hub = outer
        session = await gateway.named_session(name, Path.cwd(), {"hub": OuterHub(hub.command, hub.args)})
    else:
        session = await gateway.session(Path.cwd(), session_id)
    await _Client(session, channel, gateway.limits).serve()


class _Client:
    def __init__(self, session: Session, channel: ClientChannel, limits: Limits) -> None:
        self._session = session
        self._max_nesting = limits.max_nesting
        self._channel = channel
        self._lines = 0
        self._open_requests: set[str] = set()
        channel.take_lines(self._receive, self._wind_down, session.close)

    async def serve(self) -> None:
        relay, closed = asyncio.create_task(self._relay()), Tasks().start(self._channel.wait_closed())
        try:
            await asyncio.wait([relay, closed], return_when=asyncio.FIRST_COMPLETED)
        finally:
            closed.cancel()
            self._session.close()
            with anyio.move_on_after(_LAST_WRITES_SEC, shield=True):
                await relay

    async def _relay(self) -> None:
        writer = self._channel.writer
        async for batch in self._session.events():
            for event in batch:
                writer.write(codec.encode(event.to_wire()))
                self._follow(event)
            self._wind_down()
            await writer.room()
        await writer.emptied()

    def _follow(self, event: ev.Event) -> None:
        match event:
            case ev.PermissionRequest() | ev.Question():
                self._open_requests.add(event.request_id)
            case ev.PermissionResolved() | ev.QuestionResolved():
                self._open_requests.discard(event.request_id)

    def _wind_down(self) -> None:
        """After EOF nobody can answer, but the prompts that were sent are finished."""
        if self._channel.reader.closed.is_set():
            for request_id in list(self._open_requests):
                self._session.send(Answer(request_id=request_id))
            if self._session.is_idle:
                self._session.close()

    def _receive(self, line: bytes | Oversized) -> None:
        self._lines += 1
        if isinstance(line, bytes) and not line.strip():
            return
        try:
            self._session.send(wire.read_command(line, self._max_nesting))
        except CommandRefused as refusal:
            text = f"Line {self._lines}: {refusal}"
            self._session.notify(ev.Notice(level="error", code="command_refused", text=text))
