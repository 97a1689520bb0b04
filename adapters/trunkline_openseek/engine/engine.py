"""Runs `openseek serve`: commands to its stdin, and its stdout and session log back as events.

`launch` makes its command line, `translate` reads its lines, and `unheard` checks that it got ours. What is
left here is the process, and the timing: a call's arguments are only in the log, which is polled while a
step's calls are due, and a turn's ending waits a moment in case the goal starts another.
"""

import asyncio
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, assert_never

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.hub_parts import ALLOW_ONCE
from trunkline.events.parts import InstructionDelivery, Option
from trunkline.events.record import Json
from trunkline.events.steers import Steers
from trunkline.interfaces.engine import KEY_REFUSED, EngineContext
from trunkline.interfaces.line_engine import LineEngine
from trunkline.interfaces.workspace import Workspace
from trunkline_openseek import wire
from trunkline_openseek.engine import reports
from trunkline_openseek.engine.approvals import Approvals, use_of
from trunkline_openseek.engine.archive import OpenseekArchive
from trunkline_openseek.engine.background import AutoGoal
from trunkline_openseek.engine.launch import Launcher, session_root, start_error
from trunkline_openseek.engine.log_follower import SessionLog
from trunkline_openseek.engine.options import (
    KEY_VARIABLES,
    Settings,
    remembered_options,
)
from trunkline_openseek.engine.tool_calls import HUB_PREFIX, Calls
from trunkline_openseek.engine.translate import Translator, content_of
from trunkline_openseek.engine.unheard import InputWatch, SentCommands
from trunkline_openseek.log_file import log_path

# There is no handshake. This starts no turn, and the error that it earns tells whether `content` is known.
_PROBE = {"command": "prompt", "content": 0}
_LOG_POLL_SEC = 0.025
# `goal_continue` follows a turn's ending at once, but nothing says that it will not come.
_GOAL_WAIT_SEC = 2
_GOAL_WAIT_AFTER_CANCEL_SEC = 0.2
_INPUT_TAKEN = "was stopped, because one of its shell commands was reading its input."
_NO_IMAGES = "This build of openseek takes no images, so the prompt was sent without them."


class OpenseekEngine(LineEngine):
    program = "openseek"
    how_to_install = "Install openseek (github.com/moonbitlang/openseek), or name it with --engine-command."
    capabilities = ("steer", "compact", "set_goal")
    key_variables = KEY_VARIABLES
    gated = dict.fromkeys(("command", "edit"), "when_it_asks")
    archive = OpenseekArchive
    tool_prefix = HUB_PREFIX
    call_limit_sec = 120
    max_tools = 100

    def __init__(self, context: EngineContext) -> None:
        super().__init__(context)
        self._launcher = Launcher(context)
        self._takes_content = False
        self._steers = Steers()
        self._poll: asyncio.TimerHandle | None = None
        self._goal = AutoGoal()
        self._goal_wait: asyncio.TimerHandle | None = None
        self._unheard_goal: cmd.SetGoal | None = None
        self._forget_process()

    @classmethod
    def options_before_start(cls, argv: list[str], env: Mapping[str, str]) -> list[Option]:
        return Settings(argv, env).options()

    @classmethod
    def options_of_session(
        cls, argv: list[str], env: Mapping[str, str], cwd: Path, session_id: str
    ) -> list[Option]:
        return Settings(argv, env, remembered_options(session_root(argv, env, cwd), session_id)).options()

    @property
    def window_tokens(self) -> int | None:
        return self._settings.window

    @property
    def instruction_delivery(self) -> InstructionDelivery:
        """openseek fixes its system prompt when it creates a session."""
        is_resumed = os.path.exists(log_path(self._launcher.root(self.context), self.context.session_id))
        return "prompt" if is_resumed else "system_prompt"

    @property
    def has_jobs(self) -> bool:
        return self._translator.jobs.are_running

    @property
    def writes_to_folder(self) -> bool:
        return self._launcher.users_root is None

    async def start(self) -> None:
        self._forget_process()
        is_new = self.instruction_delivery == "system_prompt"
        if is_new and (text := self.context.instructions.text()):
            self._settings.add_to_system_prompt(
                text, self.context.cwd, self.context.folder / "instructions.md"
            )
        self.spawn(self._launcher.command_line(self.context, self._settings), self._settings.env)
        self.write(_PROBE)
        if await self.lives_until(self._answered_probe):
            if is_new:
                self.context.instructions.are_in_system_prompt()
            self._log.read_new()  # What is there already belongs to earlier turns.
            if goal := self._unheard_goal:
                self._unheard_goal = None
                self.send(goal)
            return None
        ending = await self.lost()
        if self._launcher.learn_from(self.context, ending):
            await self.stop()
            return await self.start()
        raise start_error(self.context, self._settings, ending)

    async def lost(self) -> str:
        ending = await super().lost()
        self._emit_all(self._translator.release())  # That turn did finish.
        if not self._lost_its_input:
            return ending
        if self.child and self.child.exited.is_set():  # Until then it could still act on them.
            self._report_late_steers()
            left = self._sent.left_over()
            self.unheard, self._unheard_goal = left.work, left.goal or self._unheard_goal
            if left.steer_as_prompt is not None:
                self.context.emit(self._steers.report("applied", left.steer_as_prompt))
        return _INPUT_TAKEN

    async def stop(self) -> None:
        self._stop_polling()
        self._input.stop()
        if self._goal_wait:
            self._goal_wait.cancel()
        self._emit_all(self._translator.jobs.engine_ended())
        self.write({"command": "cancel"})  # At EOF it would finish its turn first.
        await super().stop()

    def send(self, command: cmd.Command) -> None:
        match command:
            case cmd.Prompt():
                if goal := self._goal.restore():
                    self.send(goal)
                self._translator.work_sent()
                self._deliver(command, {"command": "prompt", **self._content(command)})
            case cmd.Steer():
                self._deliver(command, {"command": "steer", **self._content(command)})
            case cmd.Cancel():
                self._goal.cancel()
                self._sent.work_ended()
                self._wait_for_goal(_GOAL_WAIT_AFTER_CANCEL_SEC)
                self.write({"command": "cancel"})  # If it goes unheard, the session stops the engine.
            case cmd.Answer():
                allow = command.option_id == ALLOW_ONCE.option_id
                self._deliver(command, {"command": "approval", "id": command.request_id, "allow": allow})
            case cmd.Compact():
                self._translator.work_sent()
                self._deliver(command, {"command": "compact"})
            case cmd.SetGoal():
                self._deliver(command, self._goal.set(command))
            case cmd.SetOption():
                raise ValueError("openseek takes options only when it starts")
            case _:
                assert_never(command)

    def fragment_in(self, message: Any) -> str | None:
        is_delta = isinstance(message, dict) and message.get("event") == "assistant_delta"
        text = message.get("content") if is_delta and self._translator.turns_owed else None
        if not isinstance(text, str):
            return None
        self._translator.step_has_text |= bool(text)
        return text

    def set_paused(self, paused: bool) -> None:
        super().set_paused(paused)
        if not paused:  # It may have been waiting for us to read.
            self._input.wait_afresh()

    def receive(self, message: Any) -> None:
        line = wire.read(message)
        if line is None:
            self.context.emit(ev.EngineEvent(engine=self.program, name="unread", data=message))
        elif not self._answered_probe.is_set() and isinstance(line, wire.CommandError):
            self._takes_content = line.error.startswith("invalid content:")
            self._answered_probe.set()
        elif isinstance(line, wire.CommandError) and line.error.startswith("command stream:"):
            # It reads no more, but it finishes the turn that it is in.
            self._lost_its_input = True
            self._goal.engine_forgot()
            self._end_if_of_no_use()
        elif not (isinstance(line, wire.CommandError) and self._sent.take_refusal(line.error)):
            if isinstance(line, wire.CallLine | wire.Ending):
                self._calls.add_logged(self._log.read_new())
            elif isinstance(line, wire.McpLine) and reports.calls_from_scripts(line):
                self.context.calls_tools_from_scripts()
            if isinstance(line, wire.Ending):
                self._show_remembered_options()
            self._emit_for(line)
            # openseek logs a step's calls just after its usage, and a gateway logs each as it starts.
            if isinstance(line, wire.Usage | wire.AgentStep | wire.ToolResult):
                self._poll_log_soon()
            elif isinstance(line, wire.Ending):
                self._wait_for_goal(_GOAL_WAIT_SEC)
            self._end_if_of_no_use()

    def stand_in_for(self, outline: Json, reason: str) -> Json | None:
        model = wire.MODELS.get(str(outline.get("event")))
        if model is wire.ApprovalRequested:
            self._goal.engine_forgot()
            self.write({"command": "cancel"})
        return {"event": "turn_failed", "error": reason} if model and issubclass(model, wire.Ending) else None

    def flush(self) -> None:
        # The log first: whatever it holds, the lines that led there are then already on stdout.
        self._calls.add_logged(self._log.read_new())
        logged = self._calls.next_call
        super().flush()
        if logged is self._calls.next_call:
            self._emit_all(self._calls.start_next())

    def enclosing_call(self, tool: str) -> str | None:
        return self._calls.open_card

    def _forget_process(self) -> None:
        context = self.context
        self._answered_probe = asyncio.Event()
        self._log = SessionLog(self._launcher.root(context), context.session_id, context.limits)
        self._calls = Calls(
            Workspace(context.cwd), context.claim_hub_call, asks_user=self._launcher.asks_user
        )
        self._approvals = Approvals(context.permissions, self.send)
        self._settings = self._launcher.settings(context)
        self._goal.engine_forgot()
        self._sent = SentCommands()
        self._input = InputWatch(self._sent, self.write, self._is_read, self._on_overdue, self._end_process)
        self._lost_its_input = False
        self.unheard = []
        self._translator = Translator(
            self._calls, self._steers, self._goal, self._sent, self._settings.window
        )

    def _show_remembered_options(self) -> None:
        remembered = remembered_options(self._launcher.root(self.context), self.context.session_id)
        if remembered != self._settings.remembered:
            self._settings.remembered = remembered
            options = self._settings.options()
            self.context.emit(ev.SessionInfo(session_id=self.context.session_id, options=options))

    def _deliver(self, command: cmd.Command, line: Json) -> None:
        if not self._translator.has_stepped:  # So no shell command has run.
            self.write(line)
            return
        self._input.send(command, line)
        self._end_if_of_no_use()

    def _is_read(self) -> bool:
        return self.child is not None and not (self.child.stdout.paused or self.child.stdin.has_unread)

    def _on_overdue(self) -> None:
        self.flush()
        self._report_late_steers()

    def _end_if_of_no_use(self) -> None:
        if self._lost_its_input and not (self._translator.turns_owed and self._sent.are_all_heard):
            self._end_process()

    def _end_process(self) -> None:
        """Not by EOF, after which it would still run a prompt that it did get."""
        self._lost_its_input = True
        if self.child and not self.child.ended.is_set():
            self.child.terminate()
            self.child.ended.set()

    def _report_late_steers(self) -> None:
        self._emit_all(self._steers.report("blocked", text) for text in self._sent.drop_late_steers())

    def _content(self, said: cmd.Prompt | cmd.Steer) -> Json:
        if said.attachments and not self._takes_content:
            self.context.emit(ev.Notice(level="warning", code="no_images", text=_NO_IMAGES))
        return content_of(said, takes_images=self._takes_content)

    def _emit_for(self, line: wire.AnyLine) -> None:
        if isinstance(line, wire.ApprovalResolved):
            self._approvals.resolved(line.id)
        for event in self._translator.translate(line):
            if isinstance(event, ev.PermissionRequest) and (use := use_of(line, self._calls.running)):
                self._approvals.ask(event, use)
            else:
                self._emit_all([event])

    def _emit_all(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            error = event.result.error if isinstance(event, ev.Done) else None
            if error and error.code == KEY_REFUSED and self._settings.has_key_flag:  # No login beats it.
                event = ev.failed("turn_failed", f"{error.message}\nChange --api-key in the engine's args.")
            self.context.emit(event)

    def _wait_for_goal(self, seconds: float) -> None:
        if self._goal_wait:
            self._goal_wait.cancel()
        if held := self._translator.held:
            self._goal_wait = asyncio.get_running_loop().call_later(seconds, self._give_up_on_goal, held)

    def _give_up_on_goal(self, held: ev.Done) -> None:
        self.flush()  # Behind a slow client, the answer may be waiting in the pipe.
        if self._translator.held is held:
            self._emit_all(self._translator.release())

    def _poll_log_soon(self) -> None:
        self._stop_polling()
        self._poll = asyncio.get_running_loop().call_later(_LOG_POLL_SEC, self._poll_log)

    def _poll_log(self) -> None:
        if self.child and not self.child.stdout.paused:
            self.flush()
        if self._translator.turns_owed and self._calls.running is None:
            self._poll_log_soon()

    def _stop_polling(self) -> None:
        if self._poll:
            self._poll.cancel()
