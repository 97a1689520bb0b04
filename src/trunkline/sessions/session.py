"""A conversation with one engine: commands in, a lawful stream of events out.

Everything that changes a run is a plain function call, so events keep the order in which things happened.
The one task does only what has to wait: the baseline, and getting the engine ready for a prompt.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import assert_never

import anyio

from trunkline import telemetry
from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.commands import CommandRefused
from trunkline.events.parts import EngineInfo, Leg, RunResult
from trunkline.hub.context.toolbox import Toolbox
from trunkline.sessions import slash
from trunkline.sessions.briefing import Briefing, prefixed
from trunkline.sessions.driver import Driver
from trunkline.sessions.editor import Editor
from trunkline.sessions.endpoint import Endpoint, ServeEndpoint
from trunkline.sessions.engine import Engine, EngineChoice, EngineContext, EngineError, KeyMissing
from trunkline.sessions.engine_tools import EngineTools
from trunkline.sessions.instructions import Instructions
from trunkline.sessions.recovery import Past
from trunkline.sessions.run import Run
from trunkline.sessions.runs import Runs
from trunkline.sessions.settings import Settings
from trunkline.sessions.stream import EventStream
from trunkline.sessions.supervisor import Supervisor
from trunkline.sessions.wiring import Wiring
from trunkline.store.errors import StoreError
from trunkline.store.journal import Journal
from trunkline.store.shelf import Shelf
from trunkline.wire.limits import Limits

log = logging.getLogger(__name__)

_CANCEL_TRIES = 3
_CANCEL_PAUSE_SEC = 1


class Session:
    # These exist from the baseline on. Before it, commands can only queue a prompt or cancel one.
    _wiring: Wiring
    _briefing: Briefing
    _tools: EngineTools
    _supervisor: Supervisor

    def __init__(
        self,
        journal: Journal,
        past: Past,
        shelf: Shelf,
        choice: EngineChoice,
        toolbox: Toolbox,
        limits: Limits,
    ) -> None:
        hub = toolbox.hub
        self.id = journal.heading.id
        self.engine = choice.kind
        self.cwd = Path(journal.heading.cwd)
        self.settings = Settings(journal, choice, hub.gate)
        # For the front to set as soon as it has the session.
        self.editor: Editor | None = None
        self.system_prompt: str | None = None
        self._journal = journal
        self._shelf = shelf
        self._leg = Leg(kind="resume" if past.has_runs else "root")
        self._goal = past.goal
        self._choice = choice
        self._hub = hub
        self._toolbox = toolbox
        self._instructions = Instructions(hub, journal.state, lambda: toolbox.budget.instruction_chars)
        self._driver = Driver(choice, hub, self.settings, self._instructions)
        self._limits = limits
        self._stream = EventStream(self._on_pressure)
        self._runs = Runs(choice.kind, past.ids, self._stream.put, limits.max_queued_prompts)
        self._emit = self._runs.admit
        self._unread_commands = 0
        self._cancel_timer: asyncio.TimerHandle | None = None
        self._lifetime = anyio.CancelScope()
        self._is_wired = False
        self.tap(journal.write)
        self._spans = telemetry.current and telemetry.current.session(self.id, choice.kind)
        if self._spans:
            self.tap(self._spans.observe)
        journal.on_trouble = self._warn_of_store

    @property
    def is_closed(self) -> bool:
        return self._lifetime.cancel_called

    @property
    def is_running(self) -> bool:
        return self._runs.live is not None

    @property
    def is_idle(self) -> bool:
        return self._runs.current is None and not self._runs.waiting

    def history(self) -> Iterator[ev.Event]:
        """The stored events so far, redacted."""
        return self._shelf.events(self.id)

    async def start_engine(self) -> EngineError | None:
        """Wait until the engine is ready, or has failed to start."""
        return await self._driver.next_start()

    async def events(self, *, takes_bursts: bool = False) -> AsyncIterator[list[ev.Event]]:
        """Every event, in batches, until the session ends. While the reader is busy, the engine waits."""
        self._stream.reader_takes_bursts = takes_bursts
        while batch := await self.next_events():
            yield batch

    async def next_events(self) -> list[ev.Event] | None:
        return await self._stream.next_batch()

    def tap(self, observe: Callable[[ev.Event], None]) -> None:
        """Show `observe` each event or burst as it happens, whether or not the reader keeps up."""
        self._stream.taps.append(observe)

    def send(self, command: cmd.Command) -> None:
        """Each prompt that is not refused gets one run, in order."""
        match command:
            case cmd.Prompt():
                self._queue_prompt(command)
            case cmd.Cancel():
                self._cancel()
            case cmd.Answer():
                self._answer(command)
            case cmd.Compact():
                self._queue_prompt(cmd.Prompt(text="/compact"))
            case cmd.SetOption():
                self.settings.choose(command)
                self._emit(self.settings.info())
                self._driver.wake()
            case cmd.Steer() | cmd.SetGoal():
                self._pass_on(command)
            case _:
                assert_never(command)

    def save(self) -> None:
        """Raises StoreError if some of it cannot be stored, and would be lost by closing it now."""
        self._journal.require_saved()

    def notify(self, notice: ev.Notice) -> None:
        """Put a front's own notice in the stream."""
        self._emit(notice)

    def close(self) -> None:
        self._cancel()
        if self._runs.current:
            self._finish(RunResult(status="cancelled"))
        self._lifetime.cancel()
        self._journal.close()
        self._stream.end()

    async def live(self, folder: Path, serve_endpoint: ServeEndpoint) -> None:
        """Run until `close`. `folder` is for this session alone."""
        engines_lock = None
        try:
            with self._lifetime:
                await self._hub.take_baseline()
                engines_lock = await self._shelf.wait_for_last_engine(self.id)
                self._briefing = Briefing(self._hub, self._instructions, self._journal.state)
                self._tools = EngineTools(
                    self._toolbox, self._briefing, self._choice.call_limit_sec, self._locate
                )
                async with serve_endpoint(
                    self._tools, folder, self._limits, self._tools.has_room
                ) as endpoint:
                    context = self._context(folder, endpoint, (engines_lock.fd,) if engines_lock else ())
                    await self._drive(self._choice.adapter(context))
        except Exception as error:  # A fault in one session's adapter must not end the others.
            log.exception("session %s failed", self.id)
            self._fail_everything(f"Trunkline failed: {error!r}. Start a new session.")
        finally:
            self._lifetime.cancel()
            self._driver.end()
            self._hub.close()
            self._journal.close()
            self._stream.end()
            if engines_lock:
                engines_lock.release()

    def _context(self, folder: Path, endpoint: Endpoint, inherited_fds: tuple[int, ...]) -> EngineContext:
        return EngineContext(
            session_id=self.id,
            cwd=self.cwd,
            argv=self._choice.argv,
            env=self._driver.env,
            folder=folder,
            endpoint=endpoint,
            limits=self._limits,
            emit=self._from_engine,
            claim_hub_call=self._tools.claim,
            instructions=self._instructions,
            chosen=self.settings.for_engine,
            memory=self._journal.state.engine_memory,
            editor=self.editor,
            is_hub_tool=self._tools.has,
            hide_archived=self._shelf.hide,
            inherited_fds=inherited_fds,
        )

    async def _drive(self, engine: Engine) -> None:
        async with anyio.create_task_group() as group:
            self._supervisor = Supervisor(engine, group, self._choice.startup_timeout_sec, self._on_lost)
            self._announce_wiring(engine)
            try:
                await self._driver.drive(self._supervisor, self._tools, self._runs, self._start_prompt)
            finally:
                self._hub.close()  # Now, so that the servers and the engine stop side by side.

    def _announce_wiring(self, engine: Engine) -> None:
        toolbox, instructions = self._toolbox, self._instructions
        toolbox.fit(engine.window_tokens or self._journal.state.window_tokens)
        instructions.gather(self.system_prompt, self.cwd, self._hub.context.instructions_file)
        info = EngineInfo(kind=self.engine, capabilities=list(engine.capabilities))
        self._wiring = Wiring(toolbox, self._emit)
        self._emit(self._wiring.manifest(self._leg, info, instructions.reports(engine.instruction_delivery)))
        self._emit(self.settings.info())
        self._wiring.announce_start(instructions.problems)
        self._is_wired = True
        self._hub.on_change = toolbox.on_change = self._announce_news

    def _announce_news(self) -> None:
        if not self._stream.is_backed_up:
            self._wiring.announce_changes()
            self._tools.announce_changes()

    def _on_pressure(self, backed_up: bool) -> None:
        if self._is_wired:
            self._set_paused(backed_up)
            self._announce_news()

    def _set_paused(self, paused: bool) -> None:
        self._supervisor.engine.set_paused(paused)
        self._tools.set_paused(paused)

    def _queue_prompt(self, prompt: cmd.Prompt) -> None:
        if self.is_closed:
            raise CommandRefused("This session has ended. Start a new one.")
        self._runs.queue(prompt)
        self._driver.wake()

    def _pass_on(self, command: cmd.Steer | cmd.SetGoal) -> None:
        if command.type not in self.settings.capabilities:
            raise CommandRefused(f"The {self.engine} engine does not take {command.type}.")
        if not (self._is_wired and self._supervisor.is_ready):
            raise CommandRefused("The engine is not running. Send a prompt first.")
        engine = self._supervisor.engine
        self._unread_commands = self._unread_commands + 1 if engine.is_behind else 0
        if self._unread_commands > (limit := self._limits.max_queued_prompts):
            raise CommandRefused(f"The engine has yet to read {limit} commands (limits.max_queued_prompts).")
        engine.send(command)

    def _start_prompt(self, error: EngineError | None) -> None:
        prompt, engine = self._runs.waiting.popleft(), self._supervisor.engine
        is_renamed = self.settings.name_after(prompt)
        run = self._begin(prompt)
        if is_renamed:
            self._emit(self.settings.info())
        name, rest = slash.split(prompt.text)
        is_theirs = engine.is_own_command(prompt.text) or any(
            it.name == name for it in self.settings.engine_commands
        )
        if not is_theirs and self._report(name, rest):
            return
        if error or not self._supervisor.is_ready:
            code = "key_missing" if isinstance(error, KeyMissing) else "engine_start"
            self._fail(code, str(error or f"{engine.program} ended at once."))
            return
        self._set_paused(self._stream.is_backed_up)
        if is_theirs:
            engine.send(prompt)
        elif name in slash.NEEDS and slash.NEEDS[name] not in engine.capabilities:
            self._fail("unsupported", f"The {self.engine} engine has no /{name}.")
        elif name == "compact":
            engine.send(cmd.Compact())
        elif name == "goal" and rest.lower() == "clear":
            self._goal = None
            engine.send(cmd.SetGoal())
            self._emit(ev.Goal(state="cleared"))
            self._finish(RunResult(status="completed"))
        elif name == "goal":
            engine.send(cmd.SetGoal(text=rest, auto=True))
            self._brief_and_send(run, rest, prompt.attachments)
        else:
            self._brief_and_send(run, prompt.text, prompt.attachments)

    def _brief_and_send(self, run: Run, text: str, attachments: list[cmd.Image] | None) -> None:
        notes = self._briefing.take(self._tools.callable_now)
        for note in notes:
            self._emit(note)
        prompt = cmd.Prompt(text=prefixed(text, notes), attachments=attachments, trace=run.trace)
        self._supervisor.engine.send(prompt)

    def _report(self, command: str | None, rest: str) -> bool:
        """Answer a command that needs no engine, if this is one."""
        try:
            events = slash.report(command, rest, self._hub, self.history, self.cwd, self._goal)
        except StoreError as error:
            self._fail("store_unavailable", str(error))
            return True
        if events is None:
            return False
        for event in events:
            self._emit(event)
        self._finish(RunResult(status="completed"))
        return True

    def _answer(self, answer: cmd.Answer) -> None:
        settled = self._runs.current.answer(answer) if self._runs.current else None
        if settled and not self._tools.settle(settled):
            self._supervisor.engine.send(settled.answer)

    def _cancel(self) -> None:
        self._runs.cancel_waiting()
        if run := self._runs.live:
            run.is_cancelled = True
            self._insist_on_cancel(_CANCEL_TRIES)
            run.withdraw_requests()
            self._tools.cancel_all("the user cancelled the run")

    def _insist_on_cancel(self, tries_left: int) -> None:
        """One cancel can be lost: a shell command may swallow it, or it may stop other work than ours."""
        if tries_left:
            loop = asyncio.get_running_loop()
            self._cancel_timer = loop.call_later(_CANCEL_PAUSE_SEC, self._insist_on_cancel, tries_left - 1)
            self._supervisor.engine.send(cmd.Cancel())
            return
        self._supervisor.retire()
        text = f"{self.engine} ignored the cancel, so it was stopped. The next prompt restarts it."
        self._emit(ev.Notice(level="warning", code="engine_stopped", text=text))
        self._finish(RunResult(status="cancelled"))

    def _fail_everything(self, message: str) -> None:
        if self._runs.current:
            self._fail("internal", message)
        while self._runs.waiting:
            self._begin(self._runs.waiting.popleft())
            self._fail("internal", message)

    def _locate(self, tool: str) -> tuple[Run, str | None] | None:
        engine = self._supervisor.engine
        engine.flush()  # The text before a call must come before its card.
        return (run, engine.enclosing_call(tool)) if (run := self._runs.live) else None

    def _from_engine(self, event: ev.Event) -> None:
        if self._supervisor.is_retired or self.is_closed:
            return
        if event.type == "run_start":
            if self._runs.current is None:
                self._begin(None)
        elif self._runs.current and event.type == "done":
            self._finish(event.result, continues=bool(event.continues))
        elif event.type == "wiring_manifest":  # The session has its own.
            self._emit(ev.EngineEvent(engine=self.engine, name=event.type, data=event.manifest.to_wire()))
        elif event.type == "session_info":
            self.settings.capabilities = self._supervisor.engine.capabilities
            self.settings.hear(event)
            self._emit(self.settings.info())
        elif event.type == "goal":
            if self._goal or event.state != "cleared":
                self._emit(event)
            self._goal = event.after(self._goal)
        else:
            self._emit(event)
            if isinstance(event, ev.Stamped) and event.parent_tool_call_id is None:
                self._follow_model(event)

    def _follow_model(self, event: ev.Event) -> None:
        if event.type == "turn_end":
            self._briefing.model_stepped()
        elif event.type == "compacted" or (event.type == "notice" and event.code == "conversation_lost"):
            self._instructions.forget_notes()
        elif event.type == "context_usage" and event.window_tokens:
            self._journal.state.window_tokens = event.window_tokens
            self._toolbox.fit(event.window_tokens)

    def _on_lost(self, ending: str) -> None:
        message = f"{self.engine} {ending}\nThe next prompt restarts it."
        if self._runs.current:
            self._fail("engine_exited", message)
        else:
            self._emit(ev.Notice(level="warning", code="engine_exited", text=message))

    def _warn_of_store(self, text: str) -> None:
        log.warning("%s", text)
        # Not now: this is called while another event is on its way.
        notice = ev.Notice(level="error", code="store_unavailable", text=text)
        asyncio.get_running_loop().call_soon(self._emit, notice)

    def _begin(self, prompt: cmd.Prompt | None) -> Run:
        run = self._runs.begin(prompt)
        if self._spans:
            run.trace = self._spans.carrier()
        return run

    def _fail(self, code: str, message: str) -> None:
        self._finish(ev.failed(code, message).result)

    def _finish(self, result: RunResult, *, continues: bool = False) -> None:
        run = self._runs.current
        assert run
        if self._cancel_timer:
            self._cancel_timer.cancel()
        if self._is_wired:
            self._tools.run_ended()
            completed = result.status == "completed" and not run.is_cancelled
            is_lost = self._supervisor.is_retired
            self._briefing.run_ended(run.cut_off_calls(), completed=completed, engine_lost=is_lost)
        continues = continues and not run.is_cancelled
        self._runs.finish(result, continues=continues)
        if continues:  # Now, so that it gets its ending even if the engine never begins it.
            self._begin(None)
        self._driver.wake()
