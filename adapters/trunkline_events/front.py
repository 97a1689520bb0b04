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
from trunkline.wire.channel import LineChannel
from trunkline.wire.limits import Limits
from trunkline.wire.lines import Oversized
from trunkline.wire.stdio import claim_stdio
from trunkline_events import variables, wire

_LAST_WORDS_SEC = 1


async def serve(gateway: Gateway, session_id: str | None) -> None:
    if outer := variables.take_inherited():
        name, hub = outer
        session = await gateway.named_session(name, Path.cwd(), {"hub": outer_hub(hub.command, hub.args)})
    else:
        session = await gateway.session(Path.cwd(), session_id)
    with claim_stdio() as descriptors:
        await _Client(session, descriptors, gateway.limits).serve()


class _Client:
    def __init__(self, session: Session, descriptors: tuple[int, int], limits: Limits) -> None:
        self._session = session
        self._max_nesting = limits.max_nesting
        self._channel = LineChannel(descriptors, limits, self._receive, self._wind_down, session.close)
        self._lines = 0
        self._open_requests: set[str] = set()

    async def serve(self) -> None:
        relay, deserted = asyncio.create_task(self._relay()), asyncio.create_task(self._channel.deserted())
        try:
            await asyncio.wait([relay, deserted], return_when=asyncio.FIRST_COMPLETED)
        finally:
            deserted.cancel()
            self._session.close()
            with anyio.move_on_after(_LAST_WORDS_SEC, shield=True):
                await relay
            self._channel.close()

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
