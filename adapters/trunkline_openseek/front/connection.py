"""Serves one client: its lines go to the scheduler, and the answers to it and to the session log."""

import asyncio

import anyio

from trunkline.events import union as ev
from trunkline.interfaces.channel import ClientChannel
from trunkline.interfaces.command_line import Flags
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.front import Gateway
from trunkline.redaction import REDACTOR
from trunkline.wire import codec
from trunkline.wire.limits import Limits
from trunkline.wire.lines import Oversized
from trunkline.wire.tasks import Tasks
from trunkline_openseek import wire
from trunkline_openseek.commands import CommandError, accept_command
from trunkline_openseek.front.lines import Item
from trunkline_openseek.front.opening import Opened, open_session
from trunkline_openseek.front.scheduler import Scheduler
from trunkline_openseek.front.syntax import explain_syntax_error
from trunkline_openseek.front.translate import Transcriber
from trunkline_openseek.log_file import StorageError

_LAST_WRITES_SEC = 1


async def serve(gateway: Gateway, channel: ClientChannel, flags: Flags) -> None:
    await _Connection(await open_session(gateway, flags), channel, gateway.limits).serve()


class _Connection:
    def __init__(self, opened: Opened, channel: ClientChannel, limits: Limits) -> None:
        self._session = opened.session
        self._log = opened.log_file
        self._max_nesting = limits.max_nesting
        self._channel = channel
        self._writer = self._channel.writer
        self._log_has_failed = False
        self._takes_input = True
        transcriber = Transcriber(self._give, self._log.last_sequence if self._log else 0)
        self._scheduler = Scheduler(self._session.send, transcriber, opened.policy, limits.max_queued_prompts)
        channel.take_lines(self._receive, self._end_input, self._stop)
        channel.reader.pause()  # Until start-up has been shown.
        transcriber.put([*opened.first_lines])

    async def serve(self) -> None:
        relay, watch = asyncio.create_task(self._relay()), Tasks().start(self._stop_when_orphaned())
        try:
            await asyncio.shield(relay)
            if not self._scheduler.is_finished:
                raise StoreError("The session has ended. Start the engine again.")
        finally:
            watch.cancel()
            self._stop()  # After a signal, the turn still gets its ending.
            with anyio.move_on_after(_LAST_WRITES_SEC, shield=True):
                await relay

    def _stop(self) -> None:
        self._takes_input = False
        self._scheduler.give_up()
        self._session.close()

    async def _stop_when_orphaned(self) -> None:
        """EOF lets the work finish, but not for a client that has died, and perhaps left a silent engine."""
        await self._channel.wait_closed()
        self._stop()

    async def _relay(self) -> None:
        # What start-up has to say comes before the answer to any command.
        await self._show(await self._session.next_events() or [])
        self._channel.reader.resume()
        async for batch in self._session.events():
            await self._show(batch)
        await self._writer.emptied()

    async def _show(self, batch: list[ev.Event]) -> None:
        for event in batch:
            if event.type == "tool_start":
                # Whoever finds a call in the log may rely on having been sent all the text before it.
                self._writer.flush()
                await self._writer.emptied()
            if not self._scheduler.is_finished:
                self._scheduler.observe(event)
        self._close_if_finished()
        await self._writer.room()

    def _receive(self, line: bytes | Oversized) -> None:
        try:
            if self._takes_input:
                self._obey(line)
        except (CommandError, codec.TooDeep) as error:
            self._give(wire.CommandError(error=str(error)))

    def _obey(self, line: bytes | Oversized) -> None:
        if isinstance(line, Oversized):
            raise CommandError(line.explain())
        if not line.strip():
            return
        try:
            raw = codec.decode(line, self._max_nesting)
        except codec.TooDeep:
            raise
        except codec.Malformed:
            self._end_input()
            raise CommandError(
                f"command stream: {explain_syntax_error(line.decode(errors='replace'))}"
            ) from None
        self._scheduler.accept(accept_command(raw))

    def _end_input(self) -> None:
        self._takes_input = False
        self._scheduler.end_input()
        self._close_if_finished()

    def _close_if_finished(self) -> None:
        if self._scheduler.is_finished:
            self._session.close()

    def _give(self, piece: wire.Line | Item) -> None:
        if not isinstance(piece, Item):
            self._writer.write(codec.encode(wire.write(piece)))
        elif self._log:
            try:
                self._log.append(piece.kind, REDACTOR.value(piece.payload))
                self._log_has_failed = False
            except StorageError as error:
                if not self._log_has_failed:
                    self._give(wire.SessionError(error=f"The session's log is not being kept: {error}"))
                self._log_has_failed = True
