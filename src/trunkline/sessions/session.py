"""What a front holds of a conversation: commands in, a lawful stream of events out."""

from collections.abc import AsyncIterator
from typing import assert_never

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.commands import CommandRefused
from trunkline.events.parts import RunResult
from trunkline.events.record import Json
from trunkline.interfaces.engine import (
    EngineError,
)
from trunkline.sessions.parts import SessionParts
from trunkline.sessions.settings import give_title
from trunkline.wire.rpc import Reply


class Session(SessionParts):
    @property
    def is_running(self) -> bool:
        return self._runs.live is not None

    @property
    def is_idle(self) -> bool:
        return self._runs.current is None and not self._runs.waiting

    async def start_engine(self) -> EngineError | None:
        """Wait until the engine is ready, or has failed to start."""
        return await self._driver.next_start()

    async def ask_engine(self, method: str, params: Json) -> Reply:
        if not self._has_engine and (error := await self.start_engine()):
            raise error
        if not self._has_engine:
            raise EngineError("The engine is not running.")
        return await self._control.supervisor.engine.request(method, params)

    def tell_engine(self, method: str, params: Json) -> None:
        if self._has_engine:
            self._control.supervisor.engine.notify(method, params)

    @property
    def _has_engine(self) -> bool:
        return self._control.is_wired and self._control.supervisor.is_ready

    def rename(self, title: str) -> None:
        give_title(self._journal, title)
        self._emit(self.settings.info())

    async def events(self, *, takes_text_batches: bool = False) -> AsyncIterator[list[ev.Event]]:
        """Every event, in batches, until the session ends. While the reader is busy, the engine waits."""
        self._stream.reader_takes_text_batches = takes_text_batches
        while batch := await self.next_events():
            yield batch

    async def next_events(self) -> list[ev.Event] | None:
        batch = await self._stream.next_batch()
        self._journal.catch_up()
        return batch

    def send(self, command: cmd.Command) -> None:
        """Each prompt that is not refused gets one run, in order."""
        match command:
            case cmd.Prompt():
                self._queue_prompt(command)
            case cmd.Cancel():
                self._control.cancel()
                self._prompts_changed()
            case cmd.Answer():
                self._dispatcher.answer(command)
            case cmd.Compact():
                self._queue_prompt(cmd.Prompt(text="/compact"))
            case cmd.SetOption():
                self.settings.choose(command)
                self._emit(self.settings.info())
                self._driver.wake()
            case cmd.Steer() | cmd.SetGoal():
                self._dispatcher.pass_on(command)
            case _:
                assert_never(command)

    def withdraw(self, prompt: cmd.Prompt) -> bool:
        """Cancel this prompt alone. True if it was still waiting, and so gets no run."""
        if prompt is self._runs.prompt:
            self._control.cancel_run()
            return False
        was_waiting = self._runs.withdraw(prompt)
        self._prompts_changed()
        return was_waiting

    def save(self) -> None:
        """Raises StoreError if some of it cannot be stored, and would be lost by closing it now."""
        self._journal.require_saved()

    def notify(self, notice: ev.Notice) -> None:
        """Put a front's own notice in the stream."""
        self._emit(notice)

    def close(self) -> None:
        self._undo.tracker.close()
        self._control.cancel()
        if self._runs.current:
            self._control.finish(RunResult(status="cancelled"))
        self._lifetime.cancel()
        self._journal.close()
        self._stream.end()

    def _queue_prompt(self, prompt: cmd.Prompt) -> None:
        if self.is_closed:
            raise CommandRefused("This session has ended. Start a new one.")
        self._runs.queue(prompt)
        self._driver.wake()
