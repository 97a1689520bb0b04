"""What gateways add to openseek's lines, under keys that openseek's own reader ignores. No I/O."""

from contextlib import suppress
from typing import ClassVar, Self, TypeVar, cast

from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.failure import Delivered, Failure, GateOutcome
from trunkline.events.parts import Diff, Location, ToolKind
from trunkline.events.record import HubRecord, Json
from trunkline.events.validated import Record

CARD_KEY = "trunkline/card"

_Record = TypeVar("_Record", bound=Record | HubRecord)


def pack(event: ev.Event, *without: str) -> Json:
    return event.model_dump(exclude_none=True, exclude={"run_id", "event_id", *without})


def unpack(model: type[_Record], wire: Json | None) -> _Record | None:
    """A malformed record reads as absent, as openseek's optional fields do."""
    with suppress(ValueError):
        return None if wire is None else cast(_Record, model.from_wire(wire))
    return None


def unpack_event(wire: Json | None) -> ev.Event | None:
    with suppress(ValidationError):
        return ev.parse_event(wire) if wire else None
    return None


class Card(Record):
    """The fields of an event for which its line has no place. Those not named here pass through."""

    on_the_line: ClassVar[tuple[str, ...]] = (
        "tool_call_id",
        "tool_name",
        "args",
        "is_error",
        "output",
        "failure",
    )

    parent_tool_call_id: str | None = None

    @classmethod
    def of(cls, event: ev.Event) -> Self:
        return cls.from_wire(pack(event, "type", *cls.on_the_line))

    @classmethod
    def read(cls, wire: object) -> Self | None:
        """A malformed card reads as empty, since it still shows that a gateway wrote the line."""
        if isinstance(wire, dict):
            return unpack(cls, wire) or cls()
        return wire if isinstance(wire, cls) else None


class CallCard(Card):
    """On a call in the session log."""

    label: str | None = None
    kind: ToolKind | None = None
    locations: list[Location] | None = None
    diffs: list[Diff] | None = None
    server: str | None = None
    terminal_id: str | None = None


class ResultCard(Card):
    label: str | None = None
    structured: Json | None = None
    locations: list[Location] | None = None
    diffs: list[Diff] | None = None
    error_code: str | None = None
    delivered: Delivered | None = None
    resent: list[Failure] | None = None
    gate: GateOutcome | None = None


class ApprovalCard(Card):
    on_the_line = ("request_id", "title", "detail", "options")

    tool_call_id: str | None = None
    repeats: Failure | None = None


def with_card(event: _Record, card: Card | None) -> _Record:
    """What the line itself says wins."""
    return (card and unpack(type(event), card.to_wire() | event.to_wire())) or event
