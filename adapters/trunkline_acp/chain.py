"""What two gateways tell each other besides ACP, so that an event comes out as it went in. No I/O."""

from contextlib import suppress

from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.keys import EVENT_KEY
from trunkline.events.record import Json
from trunkline.wire import codec
from trunkline_acp.cards import CONTENT_CHARS

_EXACT = {
    "tool_start": ("toolCallId", "parentToolCallId", "locations", "terminalId"),
    "tool_end": ("toolCallId", "failure", "resent", "structured"),
    "tool_roster_delta": ("delta",),
    "permission_request": ("requestId", "repeats"),
    "question": ("requestId",),
}
"""The fields that the reader has from the ACP message itself, or makes anew."""


def marked(message: Json, event: ev.Event) -> Json:
    """`message`, with the rest of the event in its `_meta`. A null there means: as the message has it."""
    left_out = ("runId", *_EXACT.get(event.type, ()))
    rest = {key: it for key, it in event.to_wire().items() if key not in left_out}
    for bulky in ("output", "diffs", "args", "detail"):  # The message has these too, cut to a safe size.
        if len(codec.encode(rest.get(bulky))) > CONTENT_CHARS:
            rest[bulky] = None
    return message | {"_meta": message.get("_meta", {}) | {EVENT_KEY: rest}}


def variant(meta: Json) -> object:
    """The `type` of the event that a marked message was made from."""
    rest = meta.get(EVENT_KEY)
    return rest.get("type") if isinstance(rest, dict) else None


def restored(meta: Json, read: ev.Event | None = None) -> ev.Event | None:
    """`read` is the event as ACP alone gives it. It stands if `meta` has nothing usable."""
    if isinstance(rest := meta.get(EVENT_KEY), dict):
        plain = read.to_wire() if read else {}
        exact = _EXACT.get(str(rest.get("type")), ())
        nulls = [key for key, it in rest.items() if it is None]
        from_meta = {key: it for key, it in rest.items() if it is not None}
        from_message = {key: plain[key] for key in (*exact, *nulls) if key in plain}
        with suppress(ValidationError):
            return ev.parse_event(from_meta | from_message) or read
    return read
