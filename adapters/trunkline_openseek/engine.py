"""Runs `openseek serve`, and finds out what this build of it can do."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from typing import Any, assert_never

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.keys import HUB_KEY
from trunkline.events.parts import ALLOW_ONCE, InstructionDelivery, Option
from trunkline.events.record import Json
from trunkline.sessions.engine import EngineContext, EngineError, KeyMissing
from trunkline.sessions.line_engine import LineEngine, flag_value, refuse_our_flags, with_subcommand
from trunkline.sessions.steers import Steers
from trunkline.sessions.workspace import Workspace
from trunkline.wire import codec
from trunkline_openseek import wire
from trunkline_openseek.archive import OpenseekArchive
from trunkline_openseek.auto_goal import AutoGoal
from trunkline_openseek.calls import HUB_PREFIX, HUB_SERVER, Calls
from trunkline_openseek.log_file import log_path
from trunkline_openseek.options import KEY_VARIABLES, Settings
from trunkline_openseek.session_log import SessionLog, session_root
from trunkline_openseek.translate import Translator

_USERS_FLAGS = (
    *("--api-key", "--api-url", "--model", "--thinking", "--max-steps", "--approval"),
    *("--session-root", "--no-session", "--global-skills-dir", "--review-gate", "--review-deadline"),
    *("--system-prompt-file", "--system-prompt-addendum-file", "--retry-attempts", "--retry-backoff-ms"),
)
_OUR_FLAGS = ("--dir", "--session", "--mcp-config")
# There is no handshake. This starts no turn, and the error that it earns tells whether `content` is known.
_PROBE = {"command": "prompt", "content": 0}
_LOG_POLL_SEC = 0.025
# `goal_continue` follows a turn's ending at once, but nothing says that it will not come.
_GOAL_WAIT_SEC = 2
_GOAL_WAIT_AFTER_CANCEL_SEC = 0.2
_NO_IMAGES = "This build of openseek takes no images, so the prompt was sent without them."


class OpenseekEngine(LineEngine):
    program = "openseek"
    how_to_install = "Install openseek (github.com/moonbitlang/openseek), or name it with --engine-command."
    capabilities = ("steer", "compact", "set_goal")
    key_variables = KEY_VARIABLES
    archive = OpenseekArchive
    tool_prefix = HUB_PREFIX
    call_limit_sec = 120
    max_tools = 100

    def __init__(self, context: EngineContext) -> None:
        super().__init__(context)
        self._policy = flag_value(context.argv, "--approval") or context.env.get("OPENSEEK_APPROVAL")
        self._sets_approval = self._policy is None
        self._takes_content = False
        self._steers = Steers()
        self._poll: asyncio.TimerHandle | None = None
        self._goal = AutoGoal()
        self._goal_wait: asyncio.TimerHandle | None = None
        # A restart needs a stored session, so --no-session gets one that is removed with ours.
        root = session_root(context.argv, context.env, context.cwd)
        self._session_root = root or context.folder / "sessions"
        self._forget_process()

    @classmethod
    def options_before_start(cls, argv: list[str], env: Mapping[str, str]) -> list[Option]:
        return Settings(argv, env).options()

    @property
    def window_tokens(self) -> int | None:
        return self._settings.window

    @property
    def instruction_delivery(self) -> InstructionDelivery:
        """openseek fixes its system prompt when it creates a session."""
        is_resumed = os.path.exists(log_path(self._session_root, self.context.session_id))
        return "prompt" if is_resumed else "system_prompt"

    async def start(self) -> None:
        self._forget_process()
        is_new = self.instruction_delivery == "system_prompt"
        if is_new and (text := self.context.instructions.text()):
            self._settings.add_to_system_prompt(
                text, self.context.cwd, self.context.folder / "instructions.md"
            )
        self.spawn(self._command_line(), self._settings.env)
        self.write(_PROBE)
        if await self.lives_until(self._answered_probe):
            if is_new:
                self.context.instructions.are_in_system_prompt()
            self._log.read_new()  # What is there already belongs to earlier turns.
            return None
        ending = await self.lost()
        if self._sets_approval and "--approval" in ending:  # Generation A has no approvals.
            self._sets_approval = False
            await self.stop()
            return await self.start()
        if "API key" in ending:
            variable = self._settings.key_variable or "the provider's key"
            raise KeyMissing(f"openseek {ending}\nSet {variable} in the environment that starts Trunkline.")
        other_model = ", or choose another model" if "model" in self.context.chosen else ""
        raise EngineError(f"openseek {ending}\nCheck the engine's command and arguments{other_model}.")

    async def lost(self) -> str:
        ending = await super().lost()
        self._emit_all(self._translator.release())  # That turn did finish.
        return ending

    async def stop(self) -> None:
        self._stop_polling()
        if self._goal_wait:
            self._goal_wait.cancel()
        self.write({"command": "cancel"})  # At EOF it would finish its turn first.
        await super().stop()

    def send(self, command: cmd.Command) -> None:
        match command:
            case cmd.Prompt():
                if goal := self._goal.restore():
                    self.write(goal)
                self._translator.work_sent()
                self.write({"command": "prompt", **self._content(command)})
            case cmd.Steer():
                self.write({"command": "steer", **self._content(command)})
            case cmd.Cancel():
                self._goal.cancel()
                self._wait_for_goal(_GOAL_WAIT_AFTER_CANCEL_SEC)
                self.write({"command": "cancel"})
            case cmd.Answer():
                allow = command.option_id == ALLOW_ONCE.option_id
                self.write({"command": "approval", "id": command.request_id, "allow": allow})
            case cmd.Compact():
                self._translator.work_sent()
                self.write({"command": "compact"})
            case cmd.SetGoal():
                self.write(self._goal.set(command.text, auto=bool(command.auto)))
            case cmd.SetOption():
                raise ValueError("openseek takes options only when it starts")
            case _:
                assert_never(command)

    def fragment_in(self, message: Any) -> str | None:
        is_delta = isinstance(message, dict) and message.get("event") == "assistant_delta"
        text = message.get("content") if is_delta and self._translator.turns_owed else None
        return text if isinstance(text, str) else None

    def receive(self, message: Any) -> None:
        line = wire.read(message)
        if line is None:
            self.context.emit(ev.EngineEvent(engine=self.program, name="unread", data=message))
        elif not self._answered_probe.is_set() and isinstance(line, wire.CommandError):
            self._takes_content = line.error.startswith("invalid content:")
            self._answered_probe.set()
        else:
            if isinstance(line, wire.CallLine | wire.Ending):
                self._calls.add_logged(self._log.read_new())
            self._emit_all(self._translator.translate(line))
            # openseek logs a step's calls just after its usage, and a gateway logs each as it starts.
            if isinstance(line, wire.Usage | wire.AgentStep | wire.ToolResult):
                self._poll_log_soon()
            elif isinstance(line, wire.Ending):
                self._wait_for_goal(_GOAL_WAIT_SEC)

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
        asks_user = self._policy not in ("always", "yolo")
        self._answered_probe = asyncio.Event()
        self._log = SessionLog(self._session_root, context.session_id, context.limits)
        self._calls = Calls(Workspace(context.cwd), context.claim_hub_call, asks_user=asks_user)
        self._settings = Settings(with_subcommand(context.argv, "serve", _USERS_FLAGS), context.env)
        self._settings.choose(context.chosen)
        self._goal.engine_forgot()
        self._translator = Translator(self._calls, self._steers, self._goal, self._settings.window)

    def _emit_all(self, events: Iterable[ev.Event]) -> None:
        for event in events:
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

    def _command_line(self) -> list[str]:
        context = self.context
        refuse_our_flags(context.argv, _OUR_FLAGS, "openseek")
        servers = {
            HUB_SERVER: {"command": context.endpoint.command, "args": context.endpoint.args, HUB_KEY: True}
        }
        mcp_config = context.folder / "mcp.json"
        mcp_config.write_bytes(codec.encode({"mcpServers": servers}))
        argv = [word for word in self._settings.argv if word != "--no-session"]
        argv += ["--dir", str(context.cwd), "--mcp-config", str(mcp_config)]
        argv += ["--session", context.session_id]
        if flag_value(argv, "--session-root") is None:
            argv += ["--session-root", str(self._session_root)]
        return [*argv, "--approval", "ask"] if self._sets_approval else argv

    def _content(self, command: cmd.Prompt | cmd.Steer) -> Json:
        if not command.attachments:
            return {"text": command.text}
        if not self._takes_content:
            self.context.emit(ev.Notice(level="warning", code="no_images", text=_NO_IMAGES))
            return {"text": f"{command.text}\n\n[The user attached an image, which you cannot be shown.]"}
        text = [{"type": "text", "text": command.text}] if command.text else []
        images = [
            {"type": "image", "media_type": it.media_type, "data": it.data} for it in command.attachments
        ]
        return {"content": text + images}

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
