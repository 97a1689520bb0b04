"""Drives a program that takes commands and writes events."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.commands import Answer, Command, Prompt, SetOption
from trunkline.events.record import Json, describe
from trunkline.sessions.line_engine import LineEngine
from trunkline_events import variables, wire
from trunkline_events.repeats import Repeats

_KEYS_OF_PLAIN_TEXT = {"type", "delta", "runId"}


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
        env = {**context.env, **variables.for_engine(context.session_id, context.endpoint)}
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
