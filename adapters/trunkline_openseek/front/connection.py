"""Serves one client on stdio."""

import asyncio
from contextlib import ExitStack

import anyio

from trunkline.app import Gateway
from trunkline.cli.hosting import serve_until_stopped
from trunkline.events import union as ev
from trunkline.store.errors import StoreError
from trunkline.store.redaction import REDACTOR
from trunkline.wire import codec
from trunkline.wire.channel import LineChannel
from trunkline.wire.limits import Limits
from trunkline.wire.lines import Oversized
from trunkline.wire.stdio import claim_stdio
from trunkline_openseek import wire
from trunkline_openseek.commands import CommandError, Dialect, accept_command
from trunkline_openseek.front.launch import Flags
from trunkline_openseek.front.opening import Opened, open_session
from trunkline_openseek.front.output import Item
from trunkline_openseek.front.scheduler import Scheduler
from trunkline_openseek.front.syntax import explain_syntax_error
from trunkline_openseek.front.translate import Transcriber
from trunkline_openseek.log_file import StorageError

_GATEWAYS_FLAGS = ("engine", "engine_command", "config_files", "record", "log_level", "trace")
_EVERY_GENERATION = Dialect()
_LAST_WORDS_SEC = 1


def serve_stdio(flags: Flags) -> None:
    async def serve(gateway: Gateway) -> None:
        opened = await open_session(gateway, flags, last)
        with claim_stdio() as descriptors:
            await _Connection(opened, descriptors, gateway.limits).serve()

    with ExitStack() as last:
        serve_until_stopped("openseek", serve, {name: flags[name] for name in _GATEWAYS_FLAGS})


class _Connection:
    def __init__(self, opened: Opened, descriptors: tuple[int, int], limits: Limits) -> None:
        self._session = opened.session
        self._log = opened.log_file
        self._max_nesting = limits.max_nesting
        self._channel = LineChannel(descriptors, limits, self._receive, self._end_input, self._stop)
        self._channel.reader.pause()
        self._writer = self._channel.writer
        self._log_has_failed = False
        self._takes_input = True
        transcriber = Transcriber(self._give, self._log.last_sequence if self._log else 0)
        self._scheduler = Scheduler(self._session.send, transcriber, opened.policy, limits.max_queued_prompts)
        transcriber.put([*opened.first_lines])

    async def serve(self) -> None:
        relay, watch = asyncio.create_task(self._relay()), asyncio.create_task(self._stop_when_orphaned())
        try:
            await asyncio.shield(relay)
            if not self._scheduler.is_finished:
                raise StoreError("The session has ended. Start the engine again.")
        finally:
            watch.cancel()
            self._stop()  # After a signal, the turn still gets its ending.
            with anyio.move_on_after(_LAST_WORDS_SEC, shield=True):
                await relay
            self._channel.close()

    def _stop(self) -> None:
        self._takes_input = False
        self._scheduler.give_up()
        self._session.close()

    async def _stop_when_orphaned(self) -> None:
        """EOF lets the work finish, but not for a client that has died, and perhaps left a silent engine."""
        await self._channel.deserted()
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
        self._scheduler.accept(accept_command(raw, _EVERY_GENERATION))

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
