"""Reads the lines of either direction, and names what is wrong with one. No I/O."""

import contextlib
import os
from collections import deque
from typing import Any, get_args

from pydantic import ValidationError

from trunkline.config.model import ConfigError
from trunkline.events import union as ev
from trunkline.events.commands import Command, CommandRefused
from trunkline.events.record import describe
from trunkline.sessions.endpoint import Endpoint
from trunkline.wire import codec
from trunkline.wire.lines import Oversized

HUB_VARIABLE = "TRUNKLINE_HUB"
SESSION_VARIABLE = "TRUNKLINE_SESSION_ID"

_COMMANDS: dict[str, type[Command]] = {it.model_fields["type"].default: it for it in get_args(Command)}


def read_command(line: bytes | Oversized, max_nesting: int) -> Command:
    if isinstance(line, Oversized):
        raise CommandRefused(f"{line.explain().capitalize()}.")
    try:
        wire = codec.decode(line.removeprefix(b"\xef\xbb\xbf"), max_nesting)
    except codec.Malformed as error:
        raise CommandRefused(f"The line cannot be read: {error}.") from None
    variant = wire.get("type") if isinstance(wire, dict) else None
    if not isinstance(variant, str) or variant not in _COMMANDS:
        raise CommandRefused(f'A command is an object whose "type" is one of: {", ".join(_COMMANDS)}.')
    try:
        return _COMMANDS[variant].from_wire(wire)
    except ValidationError as error:
        raise CommandRefused(f"This is not a valid {variant}: {describe(error)}.") from None


def read_event(wire: Any, engine: str) -> ev.Event:
    """Raises ValidationError for a known variant that is malformed."""
    event = ev.parse_event(wire) if isinstance(wire, dict) else None
    if event is None:
        name = wire.get("type") if isinstance(wire, dict) else None
        return ev.EngineEvent(engine=engine, name=name if isinstance(name, str) else "untyped", data=wire)
    if isinstance(event, ev.RunStart):
        event.cause = "goal"  # The session itself begins each run that has a prompt.
    return event


def engines_variables(session_id: str, endpoint: Endpoint) -> dict[str, str]:
    hub = codec.to_text({"command": endpoint.command, "args": endpoint.args})
    return {HUB_VARIABLE: hub, SESSION_VARIABLE: session_id}


def take_variables() -> tuple[str, Endpoint] | None:
    """What a gateway in front has set. They are removed, since they are not for our own engine."""
    session_id, hub = os.environ.pop(SESSION_VARIABLE, None), os.environ.pop(HUB_VARIABLE, None)
    if not (session_id and hub):
        return None
    with contextlib.suppress(codec.Malformed):
        match codec.decode(hub.encode(errors="replace"), 3):
            case {"command": str(command), "args": list(args)}:
                return session_id, Endpoint(command, list(map(str, args)))
    raise ConfigError(f"{HUB_VARIABLE} is not as a gateway sets it. Unset it.")


class Repeats:
    """Spots what an engine says again of a run or a call that has ended."""

    def __init__(self) -> None:
        self._ended_runs: deque[str] = deque(maxlen=100)
        self._ended_calls: set[str] = set()

    def is_one(self, event: ev.Event) -> bool:
        match event:
            case _ if event.run_id in self._ended_runs:
                return True
            case ev.ToolStart():
                self._ended_calls.discard(event.tool_call_id)
            case ev.ToolEnd() if event.tool_call_id in self._ended_calls:
                return True
            case ev.ToolEnd():
                self._ended_calls.add(event.tool_call_id)
            case ev.Done():
                self._ended_calls.clear()
                self._ended_runs.extend(filter(None, [event.run_id]))
        return False
