"""Reads HTTP bodies and event streams within the limits: their messages, or their words of refusal."""

import contextlib
import re
from collections.abc import Awaitable, Callable

import httpx2
from msgspec import Struct

from trunkline.events.record import Json
from trunkline.wire import codec, rpc
from trunkline.wire.limits import Limits
from trunkline.wire.lines import EDGE_BYTES, outer_members
from trunkline.wire.rpc import Unreadable
from trunkline_mcp.network.messages import Response
from trunkline_mcp.upstream.http.event_stream import Event, EventParser, EventTooLarge

JSON = "application/json"
EVENT_STREAM = "text/event-stream"
_FIELD_BYTES = 4096


class PastLimit(Unreadable):
    def __init__(self, reason: str, text: bytes = b"") -> None:
        super().__init__(reason, past_limit=True)
        self.members = outer_members(text[:EDGE_BYTES], text[-EDGE_BYTES:])
        """What the message's edges tell of whose it was."""


def is_event_stream(response: Response) -> bool:
    media_type = response.headers.get("content-type", "").partition(";")[0]
    return response.is_success and media_type.strip().lower() == EVENT_STREAM


def messages_in(text: bytes, limits: Limits) -> list[Json]:
    """Empty if the text is not JSON, and several if it is a batch. Raises PastLimit."""
    if len(text) > limits.max_message_bytes:
        raise PastLimit(_too_large(limits), text)
    try:
        value = codec.decode(text, limits.max_nesting) if text else None
    except codec.TooDeep as error:
        raise PastLimit(str(error), text) from None
    except codec.Malformed:
        return []
    if isinstance(value, list):
        return [each for each in value if isinstance(each, dict)]
    return [value] if isinstance(value, dict) else []


async def read_body(response: Response, limits: Limits) -> bytes:
    body = bytearray()
    while piece := await response.read():
        body += piece
        if len(body) > limits.max_message_bytes:
            raise PastLimit(_too_large(limits))
    return bytes(body)


async def read_messages(
    response: Response, limits: Limits, check_utf8: codec.Utf8Check | None = None
) -> list[Json]:
    body = await read_body(response, limits)
    if check_utf8:
        check_utf8(body)
    return messages_in(body, limits)


async def read_events(
    response: Response,
    limits: Limits,
    on_event: Callable[[Event], Awaitable[object] | None],
    check_utf8: codec.Utf8Check | None = None,
) -> None:
    """Reading pauses for whatever `on_event` returns."""
    # The parser cannot go on past an event that it refuses. With this room, a message that is somewhat too
    # large fails alone, and the stream that it shares with others lives.
    parser = EventParser(2 * limits.max_message_bytes + _FIELD_BYTES)
    try:
        while piece := await response.read():
            for event in parser.feed(piece):
                if check_utf8:
                    check_utf8(event.data)
                if pause := on_event(event):
                    await pause
    except EventTooLarge:
        raise PastLimit(_too_large(limits)) from None


def _too_large(limits: Limits) -> str:
    return f"a message is past the limit of {limits.max_message_bytes} bytes (limits.max_message_bytes)"


_PLAIN_LINE = re.compile(rb"[^<{\r\n]{1,300}")
_LONGEST_WORDS = 300
_PATH = re.compile(r"\S*/\S*")  # An error page may echo the URL, and the old transport's has "session" in it.
_UNKNOWN = re.compile(
    r"not (be )?f(ou|i)nd|not exist|unknown|invalid|expired|terminated|\bended|\bclosed|\bno "
)


class Rejection(Struct, frozen=True):
    status: int | None
    """None if nothing came in time."""
    words: str = ""
    """The message of its JSON-RPC error, or its body if that is a line of plain text."""
    error: rpc.RpcError | None = None
    error_id: object = None

    @property
    def code(self) -> int | None:
        return self.error.code if self.error else None

    @property
    def names_unknown_session(self) -> bool:
        words = _PATH.sub("", self.words.lower()) if len(self.words) <= _LONGEST_WORDS else ""
        return "session" in words and _UNKNOWN.search(words) is not None

    @property
    def names_unknown_method(self) -> bool:
        return self.code == rpc.METHOD_NOT_FOUND and not self.names_unknown_session


async def read_rejection(response: Response, limits: Limits) -> Rejection:
    status = response.status_code
    if status in (401, 403) and "www-authenticate" in response.headers:
        return Rejection(status)  # Its body may echo the token, and its "session" would be a login's.
    with contextlib.suppress(PastLimit, httpx2.RequestError):
        body = (await read_body(response, limits)).strip()
        for message in messages_in(body, limits):
            if isinstance(error := rpc.as_reply(message), rpc.RpcError):
                return Rejection(status, error.message, error, rpc.own_id(message.get("id")))
        if _PLAIN_LINE.fullmatch(body):
            return Rejection(status, body.decode(errors="replace"))
    return Rejection(status)
