"""What a front can ask of a session, keyed by `type`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from trunkline.events.record import Json
from trunkline.events.validated import Record

_TRACE_KEYS = ("traceparent", "tracestate", "baggage")


def trace_in(meta: object) -> dict[str, str] | None:
    """The trace context in an MCP or ACP `_meta`."""
    given = meta if isinstance(meta, dict) else {}
    return {key: given[key] for key in _TRACE_KEYS if isinstance(given.get(key), str)} or None


class CommandRefused(Exception):
    pass


class Image(Record):
    type: Literal["image"] = "image"
    media_type: str
    data: str
    """Base64."""


class Prompt(Record):
    type: Literal["prompt"] = "prompt"
    text: str
    attachments: list[Image] | None = None
    shown: list[Json] | None = None
    """The text, links and audio that the user saw, as ACP content blocks, where `text` is not just that."""
    trace: dict[str, str] | None = None
    """W3C trace context."""
    acp: Annotated[Json | None, Field(exclude=True)] = None
    """An editor's `prompt` and `_meta` as they were sent, for an ACP agent. It is never written out."""


class Steer(Record):
    type: Literal["steer"] = "steer"
    text: str
    attachments: list[Image] | None = None


class Cancel(Record):
    type: Literal["cancel"] = "cancel"


class Answer(Record):
    """Settles a permission request by `option_id` or a question by `value`. With neither, nobody answered."""

    type: Literal["answer"] = "answer"
    request_id: str
    option_id: str | None = None
    value: Any = None


class Compact(Record):
    type: Literal["compact"] = "compact"


class SetGoal(Record):
    """Without `text`, clears the goal."""

    type: Literal["set_goal"] = "set_goal"
    text: str | None = None
    auto: bool | None = None


class SetOption(Record):
    type: Literal["set_option"] = "set_option"
    id: str
    value: str | bool


Command = Prompt | Steer | Cancel | Answer | Compact | SetGoal | SetOption
