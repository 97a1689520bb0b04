"""Runs `symphony stdio`."""

import asyncio
import base64
import mimetypes
from typing import Any, assert_never

import anyio
from anyio.lowlevel import RunVar

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.sessions.engine import EngineContext, EngineError
from trunkline.sessions.line_engine import LineEngine
from trunkline.sessions.workspace import Workspace
from trunkline_symphony import launch, wire
from trunkline_symphony.calls import HUB_PREFIX, Calls
from trunkline_symphony.translate import Translator

# Each start rewrites Symphony's config file in place, and one that reads it meanwhile dies.
_STARTING: RunVar[asyncio.Lock] = RunVar("symphony_starting")
_TORN_CONFIG = "Invalid JSON in config file"
_START_TRIES = 3
_PROTOCOL = 3


class SymphonyEngine(LineEngine):
    program = "symphony"
    how_to_install = "Install it with `pipx install symphony-code`, or name it with --engine-command."
    capabilities = ("steer",)
    tool_prefix = HUB_PREFIX

    def __init__(self, context: EngineContext) -> None:
        super().__init__(context)
        workspace = Workspace(context.cwd)
        self._calls = Calls(workspace, context.limits.max_nesting, context.claim_hub_call, self._reply)
        self._translator = Translator(self._calls)
        self._model: str | None = None
        self._commands: set[str] = set()
        self._forget_process()

    def _forget_process(self) -> None:
        self._ready = asyncio.Event()
        self._start_error: str | None = None
        self._hook_error: str | None = (
            "its add-on hook did not load. Name `symphony` itself with --engine-command."
        )
        self._in_run = False
        self._held_steers: list[str] = []
        self._translator.forget_run()

    async def start(self) -> None:
        if _STARTING.get(None) is None:
            _STARTING.set(asyncio.Lock())
        async with _STARTING.get():
            for tries_left in reversed(range(_START_TRIES)):
                cause = await self._try_start()
                if cause is None:
                    break
                if _TORN_CONFIG not in cause or not tries_left:
                    raise EngineError(f"Symphony could not start: {cause}")
                await self.stop()
                await anyio.sleep(0.2)
        if self._hook_error:
            text = f"Symphony runs without your MCP tools: {self._hook_error}"
            self.context.emit(ev.Notice(level="warning", code="no_tools", text=text))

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

    def receive(self, message: Any) -> None:
        match frame := wire.read(message):
            case wire.TrunklineHook():
                self._hook_error = frame.error
            case wire.Ready():
                self._model = frame.model
                if frame.protocol_version != _PROTOCOL:
                    text = (
                        f"Symphony speaks protocol {frame.protocol_version}; {_PROTOCOL} is the tested one."
                    )
                    self.context.emit(ev.Notice(level="warning", code="protocol_version", text=text))
                self.write({"type": "command/list", "request_id": "commands"})
            case wire.Commands():
                self._commands = {command.name for command in frame.commands}
                self._ready.set()
            case wire.Error() if not self._ready.is_set():
                self._start_error = frame.message
                if frame.request_id:  # It runs, but cannot list its commands.
                    self._ready.set()
            case _:
                for event in self._translator.translate(frame):
                    self._in_run = self._in_run and not isinstance(event, ev.Done)
                    self.context.emit(event)
                self._send_held_steers()

    def stand_in_for(self, outline: Json, reason: str) -> Json | None:
        if outline.get("event") == "question_asked":
            self.write({"type": "interrupt"})
        return None

    def enclosing_call(self, tool: str) -> str | None:
        return self._calls.parent_of_hub_call(tool)

    def is_own_command(self, text: str) -> bool:
        words = text.split(maxsplit=1)
        return bool(words) and words[0].startswith("/") and words[0][1:].lower() in self._commands

    async def _try_start(self) -> str | None:
        self._forget_process()
        self.spawn(launch.command_line(self.context, self._model), launch.environment(self.context))
        if await self.lives_until(self._ready):
            return None
        ending = await self.lost()
        return self._start_error or f"it {ending}"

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
        self.write({"type": "run", "prompt": text, "attachments": images})

    def _stage(self, image: cmd.Image, number: int) -> str:
        path = self.context.folder / f"image-{number}{mimetypes.guess_extension(image.media_type) or ''}"
        path.write_bytes(base64.b64decode(image.data))
        return str(path)

    def _steer(self, steer: cmd.Steer) -> None:
        if not self._in_run or steer.attachments or not steer.text.strip():
            self.context.emit(self._translator.steers.report("blocked"))
            return
        self._translator.unapplied_steers += 1
        self._held_steers.append(steer.text)
        self._send_held_steers()

    def _send_held_steers(self) -> None:
        """Symphony refuses a steer that comes before `run_started`."""
        if self._translator.run_has_started:
            for text in self._held_steers:
                self.write({"type": "steer", "prompt": text})
        if self._translator.run_has_started or not self._in_run:
            self._held_steers.clear()
