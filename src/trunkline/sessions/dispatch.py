"""Takes a front's prompts, steers, goals and answers to the engine.

A prompt may be a slash command, which the gateway answers or turns into another command. Any other is sent
with a note of what the model missed, and is sent again if the engine provably ended without hearing it.
"""

from functools import partial

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.commands import CommandRefused
from trunkline.events.parts import RunResult
from trunkline.events.prompt_text import REPORT_COMMANDS, prefixed, split_command, unprefixed
from trunkline.hub.hub import Hub
from trunkline.interfaces.engine import EngineError
from trunkline.interfaces.errors import StoreError
from trunkline.sessions.engines.supervisor import Driver
from trunkline.sessions.laws.run import Run
from trunkline.sessions.prompt import slash
from trunkline.sessions.prompt.server_prompts import ServerPrompts
from trunkline.sessions.run_control import RunControl
from trunkline.sessions.settings import Settings, title_of
from trunkline.sessions.stream import EventStream
from trunkline.sessions.undo.commands import UndoCommands
from trunkline.wire.limits import Limits


class Dispatcher:
    def __init__(
        self,
        control: RunControl,
        driver: Driver,
        settings: Settings,
        stream: EventStream,
        hub: Hub,
        prompts: ServerPrompts,
        undo: UndoCommands,
        limits: Limits,
    ) -> None:
        self._control = control
        self._runs = control.runs
        self._emit = control.runs.admit
        self._driver = driver
        self._settings = settings
        self._stream = stream
        self._hub = hub
        self._prompts = prompts
        self._undo = undo
        self._limits = limits
        self._unread_commands = 0

    def pass_on(self, command: cmd.Steer | cmd.SetGoal) -> None:
        if command.type not in self._settings.capabilities:
            raise CommandRefused(f"The {self._control.engine} engine does not take {command.type}.")
        if not (self._control.is_wired and self._control.supervisor.is_ready):
            raise CommandRefused("The engine is not running. Send a prompt first.")
        engine = self._control.supervisor.engine
        self._unread_commands = self._unread_commands + 1 if engine.is_behind else 0
        if self._unread_commands > (limit := self._limits.max_queued_prompts):
            raise CommandRefused(f"The engine has yet to read {limit} commands (limits.max_queued_prompts).")
        if isinstance(command, cmd.Steer) and self._runs.current:
            self._runs.current.unconfirmed_steers += 1
        engine.send(command)

    def answer(self, answer: cmd.Answer) -> None:
        settled = self._runs.current.answer(answer) if self._runs.current else None
        if settled and not self._control.tools.settle(settled):
            self._control.supervisor.engine.send(settled.answer)

    async def prepare_prompt(self) -> None:
        """Do what the next prompt must wait for. Meanwhile it may be cancelled, or the engine may get in."""
        runs, tracker = self._runs, self._undo.tracker
        while runs.waiting:
            prompt, engine_runs = runs.waiting[0], tracker.engine_runs
            await self._prompts.fetch_for(runs.waiting)
            is_report = any(it.name == split_command(prompt.text)[0] for it in REPORT_COMMANDS)
            if runs.current is None and (not is_report or self._is_engines(prompt)):
                await tracker.prepare()
            if next(iter(runs.waiting), None) is prompt and engine_runs == tracker.engine_runs:
                return

    def _is_engines(self, prompt: cmd.Prompt) -> bool:
        name, _ = split_command(prompt.text)
        if self._settings.is_always_ours(name):
            return False
        return self._control.supervisor.engine.is_own_command(prompt.text) or any(
            it.name == name for it in self._settings.engine_commands
        )

    def start_prompt(self, error: EngineError | None) -> None:
        """Run the next waiting prompt. `error` is why the engine could not start."""
        prompt, engine = self._runs.waiting.popleft(), self._control.supervisor.engine
        is_renamed = self._settings.name_after(prompt)
        run = self._control.begin(prompt)
        if is_renamed:
            self._emit(self._settings.info())
        name, rest = split_command(prompt.text)
        is_theirs = self._is_engines(prompt)
        if not is_theirs and (self._undo.start(name, rest, run) or self._report(name, rest)):
            return
        if error or not self._control.supervisor.is_ready:
            self._fail_to_start(error)
            return
        self._undo.tracker.prompt_sent(run.id, title_of(prompt))
        self._control.set_paused(self._stream.is_backed_up)
        if engine.has_jobs and self._control.tools.is_stale:
            text = "The engine keeps its old tools for now, since a restart would end its background jobs."
            self._emit(ev.Notice(level="info", code="tools_delayed", text=text))
        if is_theirs:
            engine.send(prompt)
        elif name in slash.NEEDS and slash.NEEDS[name] not in engine.capabilities:
            self._control.fail("unsupported", f"The {self._control.engine} engine has no /{name}.")
        elif name == "compact":
            engine.send(cmd.Compact())
        elif name == "goal" and rest.lower() == "clear":
            self._control.goal = None
            engine.send(cmd.SetGoal())
            self._emit(ev.Goal(state="cleared"))
            self._control.finish(RunResult(status="completed"))
        elif name == "goal":
            engine.send(cmd.SetGoal(text=rest, auto=True))
            self._send_with_notes(run, cmd.Prompt(text=rest, attachments=prompt.attachments))
        elif isinstance(meant := self._prompts.meant_by(prompt), str):
            self._control.fail("prompt_failed", meant)
        else:
            self._send_with_notes(run, meant)

    def _fail_to_start(self, error: EngineError | None) -> None:
        code = (error or EngineError).code
        self._control.fail(code, str(error or f"{self._control.engine} ended at once."))

    def _send_with_notes(self, run: Run, said: cmd.Prompt) -> None:
        try:
            notes = self._control.missed.take(self._control.tools.callable_now)
        except StoreError as error:
            self._control.fail("store_unavailable", str(error))
            return
        for note in notes:
            self._emit(note)
        text = prefixed(said.text, notes)
        prompt = cmd.Prompt(text=text, attachments=said.attachments, trace=run.trace, acp=said.acp)
        self._control.supervisor.engine.send(prompt)

    def _report(self, command: str | None, rest: str) -> bool:
        """Answer a command that needs no engine, if this is one."""
        try:
            events = slash.report(command, rest, self._hub, self._control.goal)
        except StoreError as error:
            self._control.fail("store_unavailable", str(error))
            return True
        if events is None:
            return False
        for event in events:
            self._emit(event)
        self._control.finish(RunResult(status="completed"))
        return True

    def on_engine_lost(self, ending: str) -> None:
        message = f"{self._control.engine} {ending}\nThe next prompt restarts it."
        if (run := self._runs.live) and (unheard := self._control.supervisor.engine.unheard):
            text = f"{self._control.engine} {ending} It is being restarted, and will be sent what it missed."
            self._emit(ev.Notice(level="warning", code="engine_restarted", text=text))
            self._control.end_calls(run, completed=False)
            self._driver.after_start(partial(self._send_again, run, unheard))
        elif self._runs.current:
            if self._runs.current.unconfirmed_steers:
                text = "What you added during this run may not have reached the model. Send it again."
                self._emit(ev.Notice(level="warning", code="steer_unconfirmed", text=text))
            self._control.fail("engine_exited", message)
        else:
            self._emit(ev.Notice(level="warning", code="engine_exited", text=message))

    def _send_again(self, run: Run, commands: list[cmd.Command], error: EngineError | None) -> None:
        if run is not self._runs.current:
            return
        if error or run.is_cancelled or not self._control.supervisor.is_ready:
            self._fail_to_start(error)  # A cancelled run ends as such, whatever its result.
            return
        self._control.set_paused(self._stream.is_backed_up)
        for command in commands:
            if isinstance(command, cmd.Prompt):
                self._send_with_notes(run, command.model_copy(update={"text": unprefixed(command.text)}))
            else:
                self._control.supervisor.engine.send(command)
