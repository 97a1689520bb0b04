"""A conversation with one engine: commands in, a lawful stream of events out.

Everything that changes a run is a plain function call, so events keep the order in which things happened.
The one task, `_drive`, does only what has to wait: the baseline, and getting the engine ready for a prompt.
"""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Literal, assert_never

import anyio

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.parts import EngineInfo, Leg, Manifest, RunResult
from trunkline.hub.hub import Hub
from trunkline.hub.news import News
from trunkline.sessions.briefing import Briefing, prefixed
from trunkline.sessions.endpoint import ServeEndpoint
from trunkline.sessions.engine import EngineChoice, EngineContext, EngineError
from trunkline.sessions.engine_tools import EngineTools
from trunkline.sessions.ids import UniqueIds
from trunkline.sessions.run import Run
from trunkline.sessions.strays import Strays
from trunkline.sessions.stream import EventStream
from trunkline.sessions.supervisor import Supervisor
from trunkline.wire.limits import Limits

log = logging.getLogger(__name__)

_CANCEL_TRIES = 3
_CANCEL_PAUSE_SEC = 1


class CommandRefused(Exception):
    pass


class Session:
    # These exist from the baseline on. Before it, commands can only queue a prompt or cancel one.
    _news: News
    _briefing: Briefing
    _tools: EngineTools
    _supervisor: Supervisor

    def __init__(self, session_id: str, cwd: Path, choice: EngineChoice, hub: Hub, limits: Limits) -> None:
        self.id = session_id
        self.cwd = cwd
        self._choice = choice
        self._hub = hub
        self._limits = limits
        self._stream = EventStream(self._on_pressure)
        self._ids = UniqueIds()
        self._strays = Strays(choice.kind)
        self._prompts: deque[cmd.Prompt] = deque()
        self._cancelled_prompts = 0
        self._run: Run | None = None
        self._cancel_timer: asyncio.TimerHandle | None = None
        self._can_prompt = asyncio.Event()
        self._lifetime = anyio.CancelScope()
        self._is_wired = False

    def events(self) -> AsyncIterator[list[ev.Event]]:
        """Every event, in batches, until the session ends. While the reader is busy, the engine waits."""
        return self._stream.batches()

    def tap(self, observe: Callable[[ev.Event], None]) -> None:
        """Show `observe` each event as it happens, whether or not the reader keeps up."""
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
            case cmd.Steer() | cmd.Compact() | cmd.SetGoal() | cmd.SetOption():
                if command.type not in self._choice.adapter.capabilities:
                    raise CommandRefused(f"The {self._choice.kind} engine does not take {command.type}.")
                if not (self._is_wired and self._supervisor.is_ready):
                    raise CommandRefused("The engine is not running. Send a prompt first.")
                self._supervisor.engine.send(command)
            case _:
                assert_never(command)

    def close(self) -> None:
        self._cancel()
        if self._run:
            self._finish(RunResult(status="cancelled"))
        self._lifetime.cancel()

    async def live(self, folder: Path, serve_endpoint: ServeEndpoint) -> None:
        """Run until `close`. `folder` is for this session alone."""
        try:
            with self._lifetime:
                await self._hub.take_baseline()
                self._briefing = Briefing(self._hub.roster, self._hub.members)
                self._tools = EngineTools(
                    self._hub, self._briefing, self._choice.call_limit_sec, self._locate
                )
                async with (
                    serve_endpoint(self._tools, folder, self._limits) as endpoint,
                    anyio.create_task_group() as group,
                ):
                    context = EngineContext(
                        session_id=self.id,
                        cwd=self.cwd,
                        argv=self._choice.argv,
                        env=self._choice.env,
                        folder=folder,
                        endpoint=endpoint,
                        limits=self._limits,
                        emit=self._from_engine,
                        claim_hub_call=self._tools.claim,
                    )
                    engine = self._choice.adapter(context)
                    self._supervisor = Supervisor(
                        engine, group, self._choice.startup_timeout_sec, self._on_lost
                    )
                    await self._drive()
        except Exception as error:  # A fault in one session's adapter must not end the others.
            log.exception("session %s failed", self.id)
            self._fail_everything(f"Trunkline failed: {error!r}. Start a new session.")
        finally:
            self._lifetime.cancel()
            self._hub.close()
            self._stream.end()

    async def _drive(self) -> None:
        self._announce_wiring()
        try:
            while True:  # The first round only warms the engine up, unless a prompt is waiting.
                await self._hub.catch_up()
                listed = self._tools.listed
                if self._run is None and listed and listed.digest != self._hub.roster.digest:
                    self._supervisor.retire()  # It lists its tools only when it starts.
                if not self._supervisor.is_ready:
                    self._tools.listed = None
                error = await self._supervisor.ensure_ready()
                if self._prompts and self._run is None:
                    self._start_prompt(self._prompts.popleft(), error)
                while self._run or not self._prompts:
                    self._can_prompt.clear()
                    await self._can_prompt.wait()
        finally:
            self._hub.close()  # Now, so that the servers and the engine stop side by side.

    def _announce_wiring(self) -> None:
        roster = self._hub.roster
        manifest = Manifest(
            leg=Leg(kind="root"),
            engine=EngineInfo(kind=self._choice.kind, capabilities=list(self._choice.adapter.capabilities)),
            source=roster.source,
            digest=roster.digest,
            tools=roster.tools(),
            mcp=list(self._hub.reports.values()),
        )
        self._news = News(self._hub)
        self._emit(ev.WiringManifest(manifest=manifest))
        if notice := self._news.start_up_notice():
            self._emit(notice)
        self._is_wired = True
        self._hub.on_change = self._announce_news

    def _announce_news(self) -> None:
        if not self._stream.is_backed_up:
            for event in self._news.take():
                self._emit(event)
                if isinstance(event, ev.ToolRosterDelta):
                    for watcher in self._tools.roster_watchers:
                        watcher(event.delta)

    def _on_pressure(self, backed_up: bool) -> None:
        if self._is_wired:
            self._supervisor.engine.set_paused(backed_up)
            self._announce_news()

    def _queue_prompt(self, prompt: cmd.Prompt) -> None:
        if self._lifetime.cancel_called:
            raise CommandRefused("This session has ended. Start a new one.")
        if not prompt.text.strip() and not prompt.attachments:
            raise CommandRefused("The prompt is empty. Give it some text or an image.")
        if len(self._prompts) >= (limit := self._limits.max_queued_prompts):
            raise CommandRefused(f"{limit} prompts are waiting already (limits.max_queued_prompts).")
        self._prompts.append(prompt)
        self._can_prompt.set()

    def _start_prompt(self, prompt: cmd.Prompt, error: EngineError | None) -> None:
        run = self._begin("prompt")
        engine = self._supervisor.engine
        if error or not self._supervisor.is_ready:
            self._finish(ev.failed("engine_start", str(error or f"{engine.program} ended at once.")).result)
            return
        own_command = engine.is_own_command(prompt.text)
        notes = [] if own_command else self._briefing.take(self._tools.listed or self._hub.roster)
        for note in notes:
            run.admit(note)
        engine.set_paused(self._stream.is_backed_up)
        engine.send(prompt.model_copy(update={"text": prefixed(prompt.text, notes)}))

    def _answer(self, answer: cmd.Answer) -> None:
        settled = self._run.answer(answer) if self._run else None
        if settled and not self._tools.settle(settled.answer.request_id, settled.choice):
            self._supervisor.engine.send(settled.answer)

    def _cancel(self) -> None:
        self._cancelled_prompts += len(self._prompts)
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
        for _ in range(self._cancelled_prompts):
            Run("prompt", self._choice.kind, self._ids, self._stream.put).finish(
                RunResult(status="cancelled")
            )
        self._cancelled_prompts = 0

    def _fail_everything(self, message: str) -> None:
        if self._run:
            self._finish(ev.failed("internal", message).result)
        for _ in self._prompts:
            self._begin("prompt")
            self._finish(ev.failed("internal", message).result)

    def _locate(self, tool: str) -> tuple[Run, str | None] | None:
        engine = self._supervisor.engine
        engine.flush()  # The text before a call must come before its card.
        return (self._run, engine.enclosing_call(tool)) if self._run and not self._run.is_cancelled else None

    def _from_engine(self, event: ev.Event) -> None:
        if self._supervisor.is_retired:
            return
        if self._run and event.type == "text_delta":
            self._run.admit(event)
        elif event.type == "run_start":
            if self._run is None:
                self._begin(event.cause)
        elif self._run and event.type == "done":
            self._finish(event.result)
        else:
            if event.type == "turn_end" and event.parent_tool_call_id is None:
                self._briefing.model_stepped()
            self._emit(event)

    def _on_lost(self, ending: str) -> None:
        message = f"{self._choice.kind} {ending}\nThe next prompt restarts it."
        if self._run:
            self._finish(ev.failed("engine_exited", message).result)
        else:
            self._emit(ev.Notice(level="warning", code="engine_exited", text=message))

    def _emit(self, event: ev.Event) -> None:
        if self._run:
            self._run.admit(event)
        else:
            for stray in self._strays.admit(event):
                self._stream.put(stray)

    def _begin(self, cause: Literal["prompt", "goal"]) -> Run:
        for stray in self._strays.release():
            self._stream.put(stray)
        self._run = Run(cause, self._choice.kind, self._ids, self._stream.put)
        return self._run

    def _finish(self, result: RunResult) -> None:
        run = self._run
        assert run
        if self._cancel_timer:
            self._cancel_timer.cancel()
        if self._is_wired:
            self._tools.run_ended()
        cut_off = run.finish(result)
        if self._is_wired:
            completed = result.status == "completed" and not run.is_cancelled
            self._briefing.run_ended(cut_off, completed=completed, engine_lost=self._supervisor.is_retired)
        self._run = None
        self._end_cancelled_prompts()
        self._can_prompt.set()
