"""What two gateways tell each other besides ACP, so that an event comes out as it went in. No I/O."""

from contextlib import suppress

from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.wire import codec
from trunkline_acp.cards import CONTENT_CHARS

EVENT_KEY = "trunkline/event"
"""Holds the fields of an event that its message does not give exactly."""

_EXACT = {
    "tool_start": ("toolCallId", "parentToolCallId", "locations", "terminalId"),
    "tool_end": ("toolCallId", "failure", "resent", "structured"),
    "tool_roster_delta": ("delta",),
    "permission_request": ("requestId", "repeats"),
    "question": ("requestId",),
}


def marked(message: Json, event: ev.Event) -> Json:
    left_out = ("runId", *_EXACT.get(event.type, ()))
    rest = {key: it for key, it in event.to_wire().items() if key not in left_out}
    for bulky in ("output", "diffs", "args", "detail"):  # The message has these too, cut to a safe size.
        if len(codec.encode(rest.get(bulky))) > CONTENT_CHARS:
            rest[bulky] = None
    return message | {"_meta": message.get("_meta", {}) | {EVENT_KEY: rest}}


def variant(meta: Json) -> object:
    rest = meta.get(EVENT_KEY)
    return rest.get("type") if isinstance(rest, dict) else None


def restored(meta: Json, read: ev.Event | None = None) -> ev.Event | None:
    """`read` is the event as ACP alone gives it. It stands if `meta` has nothing usable."""
    if isinstance(rest := meta.get(EVENT_KEY), dict):
        plain = read.to_wire() if read else {}
        kept = [*_EXACT.get(str(rest.get("type")), ()), *(key for key, it in rest.items() if it is None)]
        fields = {key: it for key, it in rest.items() if it is not None}
        with suppress(ValidationError):
            return ev.parse_event(fields | {key: plain[key] for key in kept if key in plain}) or read
    return read
