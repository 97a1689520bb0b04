"""Reads the lines of either direction, and names what is wrong with one. No I/O."""

from codecs import BOM_UTF8
from typing import Any, get_args

from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.commands import Command, CommandRefused
from trunkline.events.validated import describe
from trunkline.wire import codec
from trunkline.wire.lines import Oversized

_COMMANDS: dict[str, type[Command]] = {it.model_fields["type"].default: it for it in get_args(Command)}


def read_command(line: bytes | Oversized, max_nesting: int) -> Command:
    if isinstance(line, Oversized):
        raise CommandRefused(f"{line.explain().capitalize()}.")
    try:
        wire = codec.decode(line.removeprefix(BOM_UTF8), max_nesting)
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
    if isinstance(event, ev.RunStart) and event.cause == "prompt":
        event.cause = "goal"  # The session itself begins each run that has a prompt.
    return event
