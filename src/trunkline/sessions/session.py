"""A conversation with one engine: commands in, a lawful stream of events out.

Everything that changes a run is a plain function call, so events keep the order in which things happened.
The one task does only what has to wait: the baseline, and getting the engine ready for a prompt.
"""

import asyncio
import logging
from collections import deque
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
from trunkline.markdown import escaped
from trunkline.sessions import slash
from trunkline.sessions.briefing import Briefing, prefixed
from trunkline.sessions.driver import Driver
from trunkline.sessions.editor import Editor
from trunkline.sessions.endpoint import ServeEndpoint
from trunkline.sessions.engine import Engine, EngineChoice, EngineContext, EngineError, KeyMissing
from trunkline.sessions.engine_tools import EngineTools
from trunkline.sessions.instructions import Instructions
from trunkline.sessions.notices import describe_goal
from trunkline.sessions.recovery import Past
from trunkline.sessions.run import Run
from trunkline.sessions.settings import Settings
from trunkline.sessions.strays import Strays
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
        self._driver = Driver(choice, hub, self.settings)
        self._leg = Leg(kind="resume" if past.has_runs else "root")
        self._goal = past.goal
        self._choice = choice
        self._hub = hub
        self._toolbox = toolbox
        self._instructions = Instructions(hub, journal.state, lambda: toolbox.budget.instruction_chars)
        self._limits = limits
        self._stream = EventStream(self._on_pressure)
        self._ids = past.ids
        self._strays = Strays(choice.kind)
        self._prompts: deque[cmd.Prompt] = deque()
        self._cancelled_prompts: list[cmd.Prompt] = []
        self._unread_commands = 0
        self._run: Run | None = None
        self._briefed: Run | None = None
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
        return self._run is not None and not self._run.is_cancelled

    @property
    def is_idle(self) -> bool:
        return self._run is None and not self._prompts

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
        if self._run:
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
                self._briefing = Briefing(self._hub.roster, self._hub.members, self._journal.state)
                self._tools = EngineTools(
                    self._toolbox, self._briefing, self._choice.call_limit_sec, self._locate
                )
                async with serve_endpoint(
                    self._tools, folder, self._limits, self._tools.has_room
                ) as endpoint:
                    context = EngineContext(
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
                        inherited_fds=(engines_lock.fd,) if engines_lock else (),
                    )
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

    async def _drive(self, engine: Engine) -> None:
        async with anyio.create_task_group() as group:
            self._supervisor = Supervisor(engine, group, self._choice.startup_timeout_sec, self._on_lost)
            self._announce_wiring(engine)
            try:
                await self._driver.drive(
                    self._supervisor,
                    self._tools,
                    is_idle=lambda: self._run is None,
                    has_prompt=lambda: bool(self._prompts),
                    start_prompt=self._start_prompt,
                )
            finally:
                self._hub.close()  # Now, so that the servers and the engine stop side by side.

    def _announce_wiring(self, engine: Engine) -> None:
        toolbox, instructions = self._toolbox, self._instructions
        toolbox.fit(engine.window_tokens or self._journal.state.window_tokens)
        instructions.gather(self.system_prompt, self.cwd, self._hub.context.instructions_file)
        info = EngineInfo(kind=self._choice.kind, capabilities=list(engine.capabilities))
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
        if not prompt.text.strip() and not prompt.attachments:
            raise CommandRefused("The prompt is empty. Give it some text or an image.")
        limit = self._limits.max_queued_prompts
        # Cancelled ones wait too, for as long as the engine takes to stop.
        if len(self._prompts) >= limit or len(self._cancelled_prompts) > limit:
            raise CommandRefused(f"{limit} prompts are waiting already (limits.max_queued_prompts).")
        self._prompts.append(prompt)
        self._driver.wake()

    def _pass_on(self, command: cmd.Steer | cmd.SetGoal) -> None:
        if command.type not in self.settings.capabilities:
            raise CommandRefused(f"The {self._choice.kind} engine does not take {command.type}.")
        if not (self._is_wired and self._supervisor.is_ready):
            raise CommandRefused("The engine is not running. Send a prompt first.")
        engine = self._supervisor.engine
        self._unread_commands = self._unread_commands + 1 if engine.is_behind else 0
        if self._unread_commands > (limit := self._limits.max_queued_prompts):
            raise CommandRefused(f"The engine has yet to read {limit} commands (limits.max_queued_prompts).")
        engine.send(command)

    def _start_prompt(self, error: EngineError | None) -> None:
        prompt, engine = self._prompts.popleft(), self._supervisor.engine
        is_renamed = self.settings.name_after(prompt)
        self._begin(ev.RunStart(cause="prompt", prompt=prompt))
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
            self._finish(ev.failed(code, str(error or f"{engine.program} ended at once.")).result)
            return
        self._set_paused(self._stream.is_backed_up)
        if is_theirs:
            engine.send(prompt)
        elif name in slash.NEEDS and slash.NEEDS[name] not in engine.capabilities:
            self._finish(ev.failed("unsupported", f"The {self._choice.kind} engine has no /{name}.").result)
        elif name == "compact":
            engine.send(cmd.Compact())
        elif name == "goal" and rest.lower() == "clear":
            self._goal = None
            engine.send(cmd.SetGoal())
            self._emit(ev.Goal(state="cleared"))
            self._finish(RunResult(status="completed"))
        elif name == "goal":
            engine.send(cmd.SetGoal(text=rest, auto=True))
            self._brief_and_send(prompt, rest)
        else:
            self._brief_and_send(prompt, prompt.text)

    def _brief_and_send(self, prompt: cmd.Prompt, text: str) -> None:
        notes = self._briefing.take(self._tools.callable_now)
        notes[:0] = filter(None, [self._instructions.note()])
        self._briefed = self._run
        for note in notes:
            self._emit(note)
        text, trace = prefixed(text, notes), self._run.trace if self._run else None
        self._supervisor.engine.send(cmd.Prompt(text=text, attachments=prompt.attachments, trace=trace))

    def _report(self, command: str | None, rest: str) -> bool:
        """Answer a command that needs no engine, if this is one."""
        try:
            match command, rest:
                case "tools", _:
                    events = slash.tools(self._hub)
                case "calls", _:
                    events = slash.calls(self._hub)
                case "changes", _:
                    events = slash.changes(self.history(), self.cwd)
                case "goal", "":
                    events = slash.say(escaped(describe_goal(self._goal)))
                case _:
                    return False
        except StoreError as error:
            self._finish(ev.failed("store_unavailable", str(error)).result)
            return True
        for event in events:
            self._emit(event)
        self._finish(RunResult(status="completed"))
        return True

    def _answer(self, answer: cmd.Answer) -> None:
        settled = self._run.answer(answer) if self._run else None
        if settled and not self._tools.settle(settled):
            self._supervisor.engine.send(settled.answer)

    def _cancel(self) -> None:
        self._cancelled_prompts += self._prompts
        self._prompts.clear()
        if self._run is None:
            self._end_cancelled_prompts()
        elif not self._run.is_cancelled:
            self._run.is_cancelled = True
            self._insist_on_cancel(_CANCEL_TRIES)
            self._run.withdraw_requests()
            self._tools.cancel_all("the user cancelled the run")

    def _insist_on_cancel(self, tries_left: int) -> None:
        """One cancel can be lost: a shell command may swallow it, or it may stop other work than ours."""
        if tries_left:
            loop = asyncio.get_running_loop()
            self._cancel_timer = loop.call_later(_CANCEL_PAUSE_SEC, self._insist_on_cancel, tries_left - 1)
            self._supervisor.engine.send(cmd.Cancel())
            return
        self._supervisor.retire()
        text = f"{self._choice.kind} ignored the cancel, so it was stopped. The next prompt restarts it."
        self._emit(ev.Notice(level="warning", code="engine_stopped", text=text))
        self._finish(RunResult(status="cancelled"))

    def _end_cancelled_prompts(self) -> None:
        for prompt in self._cancelled_prompts:
            run = Run(
                ev.RunStart(cause="prompt", prompt=prompt), self._choice.kind, self._ids, self._stream.put
            )
            run.finish(RunResult(status="cancelled"))
        self._cancelled_prompts.clear()

    def _fail_everything(self, message: str) -> None:
        if self._run:
            self._finish(ev.failed("internal", message).result)
        while self._prompts:
            self._begin(ev.RunStart(cause="prompt", prompt=self._prompts.popleft()))
            self._finish(ev.failed("internal", message).result)

    def _locate(self, tool: str) -> tuple[Run, str | None] | None:
        engine = self._supervisor.engine
        engine.flush()  # The text before a call must come before its card.
        return (self._run, engine.enclosing_call(tool)) if self._run and not self._run.is_cancelled else None

    def _from_engine(self, event: ev.Event) -> None:
        if self._supervisor.is_retired:
            return
        if event.type == "run_start":
            if self._run is None:
                self._begin(ev.RunStart(cause=event.cause))
        elif self._run and event.type == "done":
            self._finish(event.result, continues=bool(event.continues))
        elif event.type == "wiring_manifest":  # The session has its own.
            self._emit(
                ev.EngineEvent(engine=self._choice.kind, name=event.type, data=event.manifest.to_wire())
            )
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
            self._model_stepped()
        elif event.type == "compacted" or (event.type == "notice" and event.code == "conversation_lost"):
            self._instructions.forget_notes()
        elif event.type == "context_usage" and event.window_tokens:
            self._journal.state.window_tokens = event.window_tokens
            self._toolbox.fit(event.window_tokens)

    def _model_stepped(self) -> None:
        self._briefing.model_stepped()
        self._instructions.model_stepped()

    def _on_lost(self, ending: str) -> None:
        message = f"{self._choice.kind} {ending}\nThe next prompt restarts it."
        if not self._supervisor.engine.can_resume:
            self._instructions.forget_notes()
        if self._run:
            self._finish(ev.failed("engine_exited", message).result)
        else:
            self._emit(ev.Notice(level="warning", code="engine_exited", text=message))

    def _warn_of_store(self, text: str) -> None:
        log.warning("%s", text)
        # Not now: this is called while another event is on its way.
        notice = ev.Notice(level="error", code="store_unavailable", text=text)
        asyncio.get_running_loop().call_soon(self._emit, notice)

    def _emit(self, event: ev.Event) -> None:
        if self._run:
            self._run.admit(event)
        else:
            for stray in self._strays.admit(event):
                self._stream.put(stray)

    def _begin(self, start: ev.RunStart) -> Run:
        for stray in self._strays.release():
            self._stream.put(stray)
        self._run = Run(start, self._choice.kind, self._ids, self._stream.put)
        self._run.trace = (
            self._spans.carrier() if self._spans else start.prompt.trace if start.prompt else None
        )
        return self._run

    def _finish(self, result: RunResult, *, continues: bool = False) -> None:
        run = self._run
        assert run
        if self._cancel_timer:
            self._cancel_timer.cancel()
        if self._is_wired:
            self._tools.run_ended()
            cut_off = run.cut_off_calls()
            completed = result.status == "completed" and not run.is_cancelled
            if completed and self._briefed is run:  # Some engines report no steps.
                self._model_stepped()
            self._briefing.run_ended(cut_off, completed=completed, engine_lost=self._supervisor.is_retired)
        continues = continues and not run.is_cancelled
        run.finish(result, continues=continues)
        self._run = None
        self._end_cancelled_prompts()
        if continues:  # Now, so that it gets its ending even if the engine never begins it.
            self._begin(ev.RunStart(cause="goal"))
        self._driver.wake()
