"""Reads JSON-RPC messages out of HTTP bodies and event streams, within the limits."""

from collections.abc import AsyncIterator, Callable

import httpx2

from trunkline.events.record import Json
from trunkline.wire import codec
from trunkline.wire.envelope import outer_members
from trunkline.wire.limits import Limits
from trunkline.wire.lines import EDGE_BYTES
from trunkline.wire.rpc import Unreadable

JSON = "application/json"
EVENT_STREAM = "text/event-stream"
_FIELD_BYTES = 4096


class PastLimit(Unreadable):
    def __init__(self, reason: str, text: bytes = b"") -> None:
        super().__init__(reason, past_limit=True)
        self.members = outer_members(text[:EDGE_BYTES], text[-EDGE_BYTES:])
        """What the message's edges tell of whose it was."""


def is_event_stream(response: httpx2.Response) -> bool:
    media_type: str = response.headers.get("content-type", "").partition(";")[0]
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
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


async def read_messages(response: httpx2.Response, limits: Limits) -> list[Json]:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limits.max_message_bytes:
            raise PastLimit(_too_large(limits))
    return messages_in(bytes(body), limits)


async def read_events(
    response: httpx2.Response, limits: Limits, on_event: Callable[[httpx2.ServerSentEvent], None]
) -> None:
    headers = {"content-type": EVENT_STREAM}
    stream = httpx2.Response(200, headers=headers, content=_chunks(response), request=response.request)
    stream.encoding = "utf-8-sig"
    # The parser cannot go on past an event that it refuses. With this room, a message that is somewhat too
    # large fails alone, and the stream that it shares with others lives.
    room = 2 * limits.max_message_bytes + _FIELD_BYTES
    try:
        async for event in httpx2.EventSource(stream, max_event_size=room):
            on_event(event)
    except httpx2.SSEError:
        raise PastLimit(_too_large(limits)) from None


async def _chunks(response: httpx2.Response) -> AsyncIterator[bytes]:
    """The parser takes a last CR for two line ends, and would pass on the id of an event that was cut off."""
    last = b""
    async for last in response.aiter_bytes():
        yield last
    if last.endswith(b"\r"):
        yield b"\n"


def _too_large(limits: Limits) -> str:
    return f"a message is past the limit of {limits.max_message_bytes} bytes (limits.max_message_bytes)"
