"""Moves a thread to another engine, for `/engine NAME` and the option `engine`.

The old engine is stopped only once the new one is ready, so a failure or a cancel costs nothing. The new one
learns what it missed before its first prompt, from `prompt/missed.py`.
"""

from collections.abc import Callable
from contextlib import ExitStack

import anyio

from trunkline.config.errors import ConfigError
from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.parts import ENGINE, RunResult
from trunkline.events.prompt_text import split_command
from trunkline.interfaces.engine import EngineError
from trunkline.interfaces.errors import StoreError
from trunkline.markdown import code
from trunkline.sessions.engines.choice import EngineChoice, EngineMenu
from trunkline.sessions.engines.supervisor import Supervisor
from trunkline.sessions.run_control import RunControl
from trunkline.sessions.settings import Settings
from trunkline.store.journal import Journal

_FAILURES = (ConfigError, EngineError, StoreError)


class EngineSwitch:
    def __init__(
        self,
        menu: EngineMenu,
        control: RunControl,
        settings: Settings,
        journal: Journal,
        count_runs: Callable[[], int],
        supervise: Callable[[EngineChoice], Supervisor],
        take_up: Callable[[Supervisor], None],
        on_change: Callable[[], None],
    ) -> None:
        self._menu = menu
        self._control = control
        self._runs = control.runs
        self._emit = control.runs.admit
        self._settings = settings
        self._journal = journal
        self._count_runs = count_runs
        self._supervise = supervise
        self._take_up = take_up
        self._on_change = on_change
        self._attempt: tuple[cmd.Prompt, anyio.CancelScope] | None = None

    @property
    def supervisor(self) -> Supervisor:
        return self._control.supervisor

    @property
    def is_due(self) -> bool:
        return self._runs.current is None and bool(self._settings.wanted_engine or self._next_command())

    async def proceed(self) -> None:
        """Call it while it `is_due`."""
        if name := self._settings.wanted_engine:
            await self._follow_option(name)
        elif prompt := self._next_command():
            await self._answer(prompt)

    def prompts_changed(self) -> None:
        """Gives up a start whose prompt was cancelled."""
        if self._attempt and self._attempt[0] is not self._next_command():
            self._attempt[1].cancel()

    def _next_command(self) -> cmd.Prompt | None:
        waiting = self._runs.waiting
        return waiting[0] if waiting and split_command(waiting[0].text)[0] == ENGINE else None

    async def _follow_option(self, name: str) -> None:
        try:
            self._emit(ev.Notice(level="info", code="engine_changed", text=await self._go_to(name)))
        except _FAILURES as error:
            self._emit(ev.Notice(level="error", code="engine_start", text=self._stays(error)))
        if self._settings.wanted_engine == name:
            self._settings.wanted_engine = None
        self._emit(self._settings.info())

    async def _answer(self, prompt: cmd.Prompt) -> None:
        """Its run begins only afterwards, since a run is always with one engine."""
        name, text, result = split_command(prompt.text)[1], "", RunResult(status="completed")
        with anyio.CancelScope() as scope:
            self._attempt = prompt, scope
            try:
                text = await self._go_to(name) if name else self._overview()
            except _FAILURES as error:
                result = ev.failed("engine_start", self._stays(error)).result
        self._attempt = None
        if self._runs.current is None and self._runs.withdraw(prompt):
            self._settings.name_after(prompt)
            self._control.begin(prompt)
            self._emit(self._settings.info())
            if text:
                self._emit(ev.TextDelta(delta=text))
            self._control.finish(result)
        else:
            self._emit(self._settings.info())

    def _overview(self) -> str:
        name = self.supervisor.choice.name
        others = ", ".join(code(it) for it in self._menu.names() if it != name)
        advice = f"`/engine NAME` goes on with one of: {others}." if others else "No other is installed."
        return f"This thread is on {code(name)}. {advice}"

    def _stays(self, error: Exception) -> str:
        return f"{error}\nThe thread stays on {self.supervisor.choice.name}."

    async def _go_to(self, name: str) -> str:
        old, state = self.supervisor, self._journal.state
        if name == old.choice.name:
            return f"This thread is on {name} already."
        choice = self._menu.find(name)
        self._journal.require_saved()  # The hand-over is read from the store.
        had_jobs = old.is_ready and old.engine.has_jobs
        if choice.kind == old.choice.kind and old.engine.can_resume and not had_jobs:
            await old.stop()  # Engines of one kind may keep their conversations in one place.
        with ExitStack() as back:
            old.engine.set_paused(True)
            back.callback(old.engine.set_paused, False)
            runs = self._count_runs()
            back.callback(self._take_up, old)
            back.callback(self._take_back, old.choice.entry, state.known_runs, runs)
            state.hand_to(choice.entry, runs if old.engine.can_resume else 0)
            back.callback(self._settings.take_up(choice))
            back.callback(self._control.tools.take_up(choice))
            new = self._supervise(choice)
            back.callback(new.retire)
            self._take_up(new)
            if error := await new.ensure_ready():
                raise error
            back.pop_all()
        old.retire()
        old.engine.set_paused(False)
        state.handed_to = None if choice.entry == self._menu.home.entry else name
        self._journal.save()
        self._control.missed.engine_changed()
        self._on_change()
        jobs = f" The background jobs of {old.choice.name} were stopped." if had_jobs else ""
        return f"This thread now goes on with {name}, which is told what it missed at your next prompt.{jobs}"

    def _take_back(self, entry: str, known_runs: int | None, runs: int) -> None:
        self._journal.state.hand_to(entry, runs)
        self._journal.state.known_runs = known_runs
        self._journal.save()
