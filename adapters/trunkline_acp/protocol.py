"""What the front and the engine share: ACP's codes and limits, and what gateways add to it. No I/O.

ACP cannot carry all of an event. So between two gateways, the front puts the rest in a message's `_meta`
(`marked`), and the engine puts the event together again (`restored`).
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final, TypeVar

from pydantic import ValidationError

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.parts import RunStatus
from trunkline.events.record import EVENT_KEY, Json
from trunkline.events.validated import Record, describe
from trunkline.wire import codec
from trunkline.wire.rpc import INVALID_PARAMS, Request, RpcError

PERMISSION = "session/request_permission"
LOGIN_STATUS = "auth/status_update"
VISIT_ENDED = "elicitation/complete"
ELICITATION = "elicitation/create"
MODEL = "model"
SETTINGS_UPDATES = (
    "config_option_update",
    "current_mode_update",
    "available_commands_update",
    "session_info_update",
)
LATE_OUTPUT = "late_output"
"""The name of the `engine_event` for what a command prints after its `tool_end`."""
SET_MODEL = "session/set_model"
"""Older than config options, and not in the schema. Gemini has nothing else."""
LOGIN_NEEDED = -32000
NOT_FOUND = -32002
REQUEST_CANCELLED = -32800
STOP_REASONS: dict[RunStatus, str] = {
    "completed": "end_turn",
    "cancelled": "cancelled",
    "max_steps": "max_turn_requests",
    "max_tokens": "max_tokens",
    "refused": "refusal",
}

# Keys in the `_meta` of a card or a notice.
NOTICE_KEY: Final = "trunkline/notice"
PARENT_KEY: Final = "trunkline/parent"
RESENT_KEY: Final = "trunkline/resent"
FINDING_KEY: Final = "trunkline/finding"

# Some clients drop the connection on a line of 32 MiB.
CONTENT_CHARS = 8 * 1024 * 1024
PIECE_CHARS = 1024 * 1024

Update = Mapping[str, Any]
"""The `update` of a `session/update`. Those about tool calls are cards."""

_Params = TypeVar("_Params", bound=Record)

_EXACT = {
    "tool_start": ("toolCallId", "parentToolCallId", "locations", "terminalId"),
    "tool_end": ("toolCallId", "failure", "resent", "structured"),
    "tool_roster_delta": ("delta",),
    "permission_request": ("requestId", "repeats"),
    "question": ("requestId",),
}
"""The fields that the reader has from the ACP message itself, or makes anew."""


def read_params(model: type[_Params], request: Request) -> _Params:
    try:
        return model.from_wire(request.params)
    except ValidationError as error:
        advice = "Correct that, as ACP v1 describes."
        raise RpcError(
            INVALID_PARAMS, f"Bad params for {request.method}: {describe(error)}. {advice}"
        ) from None


def pieces(text: str) -> list[str]:
    return [text[start : start + PIECE_CHARS] for start in range(0, len(text), PIECE_CHARS)]


def as_sent(fields: Mapping[str, Any]) -> Json | None:
    """An agent's fields, for an event's `acp`. None if they are too large to pass on as they are."""
    kept = dict(fields)
    if isinstance(
        meta := kept.pop("_meta", None), dict
    ):  # Under our own keys, it could give a false verdict.
        kept["_meta"] = {key: it for key, it in meta.items() if not key.startswith("trunkline/")}
    return kept if len(codec.encode(kept)) <= CONTENT_CHARS else None


def marked(message: Mapping[str, Any], event: ev.Event) -> Json:
    """`message`, with the rest of the event in its `_meta`. A null there means: as the message has it."""
    left_out = ("runId", *_EXACT.get(event.type, ()))
    rest = {key: it for key, it in event.to_wire().items() if key not in left_out}
    for bulky in ("output", "diffs", "args", "detail", "acp"):  # The message has these too, at a safe size.
        if len(codec.encode(rest.get(bulky))) > CONTENT_CHARS:
            rest[bulky] = None
    return {**message, "_meta": message.get("_meta", {}) | {EVENT_KEY: rest}}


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


def to_blocks(prompt: cmd.Prompt) -> list[Json]:
    """The prompt as the user wrote it, but with links in place of embedded files."""
    text = prompt.shown or [{"type": "text", "text": piece} for piece in pieces(prompt.text)]
    return [
        *text,
        *({"type": "image", "data": it.data, "mimeType": it.media_type} for it in prompt.attachments or ()),
    ]
