"""Drives a program that takes commands and writes events."""

import contextlib
import os
from collections import deque
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.commands import Answer, Command, Prompt, SetOption
from trunkline.events.record import Json
from trunkline.events.validated import describe
from trunkline.interfaces.errors import ConfigError
from trunkline.interfaces.line_engine import LineEngine
from trunkline.interfaces.tools import Endpoint
from trunkline.wire import codec
from trunkline_events import wire

_HUB = "TRUNKLINE_HUB"
_SESSION_ID = "TRUNKLINE_SESSION_ID"
_REMEMBERED_RUNS = 100
_KEYS_OF_PLAIN_TEXT = {"type", "delta", "runId"}


def for_engine(session_id: str, endpoint: Endpoint) -> dict[str, str]:
    hub = codec.to_text({"command": endpoint.command, "args": endpoint.args})
    return {_HUB: hub, _SESSION_ID: session_id}


def take_inherited() -> tuple[str, Endpoint] | None:
    """What a gateway in front has set. They are removed, since they are not for our own engine."""
    session_id, hub = os.environ.pop(_SESSION_ID, None), os.environ.pop(_HUB, None)
    if not (session_id and hub):
        return None
    with contextlib.suppress(codec.Malformed):
        match codec.decode(hub.encode(errors="replace"), max_nesting=3):
            case {"command": str(command), "args": list(args)}:
                return session_id, Endpoint(command, list(map(str, args)))
    raise ConfigError(f"{_HUB} is not as a gateway sets it. Unset it.")


class Repeats:
    """Finds what a program says again of a call or a run that has ended, which would seem to be a new one."""

    def __init__(self) -> None:
        self._ended_runs: deque[str] = deque(maxlen=_REMEMBERED_RUNS)
        self._ended_calls: set[str] = set()

    def has_ended(self, run_id: str | None) -> bool:
        return run_id in self._ended_runs

    def is_repeat(self, event: ev.Event) -> bool:
        """To be asked of every event, in order."""
        if self.has_ended(event.run_id):
            return True
        match event:
            case ev.ToolStart():
                self._ended_calls.discard(event.tool_call_id)
            case ev.ToolEnd() if event.tool_call_id in self._ended_calls:
                return True
            case ev.ToolEnd():
                self._ended_calls.add(event.tool_call_id)
            case ev.Done():
                self._ended_calls.clear()
                if event.run_id:
                    self._ended_runs.append(event.run_id)
        return False


class EventsEngine(LineEngine):
    program = "events"
    how_to_install = 'Name the program with --engine-command "CMD".'
    has_default_command = False
    can_resume = False

    @classmethod
    def options_before_start(cls, argv: list[str], env: Mapping[str, str]) -> None:
        return None

    async def start(self) -> None:
        context = self.context
        self._repeats, self._is_in_run = Repeats(), False
        env = {**context.env, **for_engine(context.session_id, context.endpoint)}
        self.spawn(context.argv, env)
        for option_id in context.chosen:
            self.apply_option(option_id)

    def send(self, command: Command) -> None:
        self._is_in_run |= isinstance(command, Prompt)
        self.write(command.to_wire())

    def apply_option(self, option_id: str) -> bool:
        self.send(SetOption(id=option_id, value=self.context.chosen[option_id]))
        return True

    def fragment_in(self, message: Any) -> str | None:
        if not (self._is_in_run and isinstance(message, dict) and message.get("type") == "text_delta"):
            return None
        text, run_id = message.get("delta"), message.get("runId")
        is_plain = message.keys() <= _KEYS_OF_PLAIN_TEXT and isinstance(run_id, str | None)
        return text if is_plain and isinstance(text, str) and not self._repeats.has_ended(run_id) else None

    def receive(self, message: Any) -> None:
        try:
            event = wire.read_event(message, self.program)
        except ValidationError as error:
            text = f"The engine's {message['type']} is not valid: {describe(error)}."
            self.context.emit(ev.Notice(level="warning", code="bad_event", text=text))
            if stand_in := self.stand_in_for(message, text):
                self.receive(stand_in)
            return
        if self._repeats.is_repeat(event):
            event = ev.EngineEvent(engine=self.program, name=event.type, data=message)
        event.run_id = None  # The session has its own.
        if isinstance(event, ev.RunStart | ev.Done):
            self._is_in_run = isinstance(event, ev.RunStart)
        elif isinstance(event, ev.WiringManifest):
            self.capabilities = tuple(event.manifest.engine.capabilities)
            self.context.emit(ev.SessionInfo(session_id=self.context.session_id))
        self.context.emit(event)

    def stand_in_for(self, outline: Json, reason: str) -> Json | None:
        match outline:
            case {"type": "done"}:
                return ev.failed("bad_event", reason).to_wire()
            case {"type": "permission_request" | "question", "requestId": str(request_id)}:
                self.send(Answer(request_id=request_id))
        return None
