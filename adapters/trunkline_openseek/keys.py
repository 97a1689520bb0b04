"""What gateways add to openseek's lines, under keys that openseek's own reader ignores. No I/O."""

from contextlib import suppress
from typing import TypeVar

from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.record import Json, Record

CARD_KEY = "trunkline/card"
"""The fields of a call's event for which its line has no place."""

_Record = TypeVar("_Record", bound=Record)


def pack(event: ev.Event, *without: str) -> Json:
    return event.model_dump(exclude_none=True, exclude={"run_id", "event_id", *without})


def unpack(model: type[_Record], wire: Json | None) -> _Record | None:
    """A malformed record reads as absent, as openseek's optional fields do."""
    with suppress(ValidationError):
        return None if wire is None else model.from_wire(wire)
    return None


def unpack_event(wire: Json | None) -> ev.Event | None:
    with suppress(ValidationError):
        return ev.parse_event(wire) if wire else None
    return None


def with_card(event: _Record, card: Json | None) -> _Record:
    """What the line itself says wins."""
    return (card and unpack(type(event), card | event.to_wire())) or event
