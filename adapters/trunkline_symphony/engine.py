"""Runs `symphony stdio`.

Symphony takes no MCP servers and asks about little, so it is started with our `hook/`, which gives it
the hub's tools and holds its own for `gate`. A start is over once it has listed its models and commands.
From then on its frames go to `translate`.
"""

import asyncio
import base64
import mimetypes
from collections.abc import Mapping
from typing import Any, assert_never

import anyio
from anyio.lowlevel import RunVar

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.parts import InstructionDelivery, Option
from trunkline.events.record import Json
from trunkline.interfaces.engine import EngineContext, EngineError, KeyMissing
from trunkline.interfaces.line_engine import LineEngine, refuse_our_flags
from trunkline.interfaces.permissions import USE_KINDS
from trunkline.interfaces.workspace import Workspace
from trunkline.text import well_formed
from trunkline.wire import codec
from trunkline_symphony import head_start, options, wire
from trunkline_symphony.approvals import REQUEST_PREFIX, Approvals
from trunkline_symphony.archive import SymphonyArchive
from trunkline_symphony.calls import HUB_PREFIX, Calls
from trunkline_symphony.session_files import SessionFiles
from trunkline_symphony.translate import Translator

# Each start rewrites Symphony's config file in place, and one that reads it meanwhile dies.
_STARTING: RunVar[asyncio.Lock] = RunVar("symphony_starting")
_TORN_CONFIG = "Invalid JSON in config file"
_START_TRIES = 3
_START_PAUSE_SEC = 0.2
_PROTOCOL = 3
_NO_ADDON = "its add-on did not load."
_NO_GATE = (
    "Trunkline's hook did not load, so its tools would run unasked. Name `symphony` itself with "
    "--engine-command, or run `symphony acp` as an engine of the kind `acp`."
)
_KEY_CURE = (
    "Put the key in the environment that starts Trunkline or in ~/.symphony/.env. "
    "To sign in instead, run `symphony` in a terminal and type /provider there."
)


class SymphonyEngine(LineEngine):
    program = head_start.PROGRAM
    how_to_install = "Install it with `pipx install symphony-code`, or name it with --engine-command."
    capabilities = ("steer",)
    key_variables = head_start.KEY_VARIABLES
    gated = dict.fromkeys(USE_KINDS, "always")
    archive = SymphonyArchive
    tool_prefix = HUB_PREFIX
    max_tools = 100  # With its own, that stays under the 128 that OpenAI takes.

    def __init__(self, context: EngineContext) -> None:
        super().__init__(context)
        workspace = Workspace(context.cwd)
        self._calls = Calls(workspace, context.limits.max_nesting, context.claim_hub_call, self._reply)
        self._translator = Translator(self._calls)
        self._approvals = Approvals(context, self._translator, self._calls, self._reply)
        self._model: str | None = None
        self._models: list[wire.ListedModel] = []
        self._commands: list[wire.Command] = []
        self._files = SessionFiles(context.env, context.cwd, context.limits)
        self._saved_effort = self._files.saved_effort(context.session_id)
        self._hook_settings: Json = {}
        self._forget_process()

    @classmethod
    def options_before_start(cls, argv: list[str], env: Mapping[str, str]) -> None:
        return None

    @property
    def instruction_delivery(self) -> InstructionDelivery:
        return "system_prompt"

    @property
    def is_behind(self) -> bool:
        return bool(self._held_steers) or super().is_behind

    def _forget_process(self) -> None:
        self._ready = asyncio.Event()
        self._start_error: str | None = None
        self._hook_error: str | None = _NO_ADDON
        self._has_gate = False
        self._in_run = False
        self._held_steers: list[str] = []
        self._translator.forget_run()
        self._approvals.run_ended()

    async def start(self) -> None:
        if _STARTING.get(None) is None:
            _STARTING.set(asyncio.Lock())
        async with _STARTING.get():
            for tries_left in reversed(range(_START_TRIES)):
                cause = await self._try_start()
                if cause is None:
                    break
                if "MissingProviderCredentials" in cause:
                    raise KeyMissing(f"Symphony could not start: {cause}\n{_KEY_CURE}")
                if _TORN_CONFIG not in cause or not tries_left:
                    raise EngineError(f"Symphony could not start: {cause}")
                await self.stop()
                await anyio.sleep(_START_PAUSE_SEC)
        if not self._has_gate:
            raise EngineError(f"Symphony cannot be used: {_NO_GATE}")
        if self._hook_error:
            text = f"Symphony runs without your MCP tools: {self._hook_error}"
            self.context.emit(ev.Notice(level="warning", code="no_tools", text=text))
        model = options.model_option(self._model, self._models) if self._model else None
        info = ev.SessionInfo(
            session_id=self.context.session_id,
            options=[option for option in (model, self._thinking()) if option],
            commands=options.slash_commands(self._commands),
        )
        self.context.emit(info)

    async def lost(self) -> str:
        ending = await super().lost()
        for event in self._translator.drop_steers():
            self.context.emit(event)
        return ending

    def apply_option(self, option_id: str) -> bool:
        # Its `model` command would also change the default of every later process.
        return option_id == "thinking"

    def send(self, command: cmd.Command) -> None:
        match command:
            case cmd.Prompt():
                self._run(command)
            case cmd.Steer():
                self._steer(command)
            case cmd.Cancel():
                self.write({"type": "interrupt"})
            case cmd.Answer():
                self._calls.answer(command)
            case cmd.Compact() | cmd.SetGoal() | cmd.SetOption():
                raise ValueError(f"Symphony does not take {command.type}")
            case _:
                assert_never(command)

    def fragment_in(self, message: Any) -> str | None:
        return wire.own_text_in(message) if self._in_run else None

    def receive(self, message: Any) -> None:
        match frame := wire.read(message):
            case wire.TrunklineWaiting():
                assert self.child
                self.child.stdin.write(codec.encode(self._hook_settings))  # Exactly, since it has paths.
            case wire.TrunklineHook():
                self._hook_error = frame.error
                if frame.has_instructions:
                    self.context.instructions.are_in_system_prompt()
            case wire.TrunklineGate():
                self._has_gate = True
            case wire.TrunklineCall() | wire.TrunklineUsed() | wire.TrunklineFound():
                self._approvals.hear(frame)
            case wire.Error(request_id=str(request_id)) if request_id.startswith(REQUEST_PREFIX):
                pass  # Our answer met an interrupt.
            case wire.Other(data={"request_id": str(request_id)}) if request_id.startswith(REQUEST_PREFIX):
                self._approvals.refuse(request_id, "The gateway could not read this call.")
            case wire.Ready():
                self._model = frame.model
                if frame.protocol_version != _PROTOCOL:
                    text = (
                        f"Symphony speaks protocol {frame.protocol_version}; {_PROTOCOL} is the tested one."
                    )
                    self.context.emit(ev.Notice(level="warning", code="protocol_version", text=text))
                self.write({"type": "model/list", "request_id": "models"})
                self.write({"type": "command/list", "request_id": "commands"})  # It answers in order.
            case wire.Models():
                self._models = frame.models
            case wire.Commands():
                self._commands = frame.commands
                self._ready.set()
            case wire.Error() if not self._ready.is_set():
                self._start_error = frame.message
                if frame.request_id == "commands":  # It runs, but cannot list its commands.
                    self._ready.set()
            case _:
                for event in self._translator.translate(frame):
                    if isinstance(event, ev.Done):
                        self._in_run = False
                        self._approvals.run_ended()
                    self.context.emit(event)
                self._send_held_steers()

    def stand_in_for(self, outline: Json, reason: str) -> Json | None:
        if outline.get("event") == "question_asked":
            self.write({"type": "interrupt"})
        elif str(outline.get("request_id")).startswith(REQUEST_PREFIX):
            self._approvals.refuse(outline["request_id"], reason)
        return None

    def enclosing_call(self, tool: str) -> str | None:
        return self._calls.parent_of_hub_call(tool)

    def is_own_command(self, text: str) -> bool:
        words = text.split(maxsplit=1)
        return bool(words) and any(words[0].lower() == f"/{command.name}" for command in self._commands)

    def _thinking(self) -> Option | None:
        return options.thinking_option(
            self._commands, self.context.chosen.get("thinking"), self._saved_effort
        )

    async def _try_start(self) -> str | None:
        """Returns the cause if it failed."""
        context = self.context
        self._forget_process()
        # Without --model, a restart would take whatever model another process chose last.
        model = chosen if isinstance(chosen := context.chosen.get("model"), str) else self._model
        refuse_our_flags(context.argv, head_start.OUR_FLAGS, "Symphony")
        self._hook_settings = self._settings_for_hook()
        argv, env = head_start.command_for(context.argv, context.env, context.cwd, context.session_id)
        self.spawn([*argv, "--model", model] if model else argv, env)  # The last --model wins.
        if await self.lives_until(self._ready):
            return None
        ending = await self.lost()
        return self._start_error or f"it {ending}"

    def _settings_for_hook(self) -> Json:
        context = self.context
        instructions = context.folder / "instructions.md"
        instructions.write_bytes(well_formed(context.instructions.text()).encode())
        sessions = self._files.terminal_folder(context.session_id)
        return {
            "instructions": str(instructions),
            "command": [context.endpoint.command, *context.endpoint.args],
            "prefix": HUB_PREFIX,
            "session": context.session_id,
            "workspace": str(context.cwd),
            "sessions": sessions and str(sessions),  # Replaces the folder in which it looks for this session.
        }

    def _reply(self, request_id: str, value: str) -> None:
        self.write({"type": "answer", "request_id": request_id, "value": value})

    def _run(self, prompt: cmd.Prompt) -> None:
        try:
            images = [self._stage(image, number) for number, image in enumerate(prompt.attachments or [], 1)]
        except (OSError, ValueError) as error:
            self.context.emit(ev.failed("bad_image", f"An image could not be passed to Symphony: {error}"))
            return
        self._in_run = True
        text = prompt.text if prompt.text.strip() else "See the attached image."  # It refuses a blank prompt.
        effort = {"reasoning_effort": thinking.value} if (thinking := self._thinking()) else {}
        self.write({"type": "run", "prompt": text, "attachments": images, **effort})

    def _stage(self, image: cmd.Image, number: int) -> str:
        path = self.context.folder / f"image-{number}{mimetypes.guess_extension(image.media_type) or ''}"
        path.write_bytes(base64.b64decode(image.data))
        return str(path)

    def _steer(self, steer: cmd.Steer) -> None:
        if not self._in_run or steer.attachments or not steer.text.strip():
            self.context.emit(self._translator.steers.report("blocked", steer.text))
            return
        self._translator.unapplied_steers.append(steer.text)
        self._held_steers.append(steer.text)
        self._send_held_steers()

    def _send_held_steers(self) -> None:
        """Symphony refuses a steer that comes before `run_started`."""
        if self._translator.run_has_started:
            for text in self._held_steers:
                self.write({"type": "steer", "prompt": text})
        if self._translator.run_has_started or not self._in_run:
            self._held_steers.clear()
