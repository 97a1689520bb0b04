"""HTTP bodies and event streams from a server, and the headers that mirror a request."""

import re
from contextlib import suppress

import h11

from conformance.fuzz.framing import depth, pieces
from conformance.fuzz.mutation import json_lines
from conformance.fuzz.running import run
from tests.support.responses import response_of
from trunkline.events.record import Json
from trunkline.wire import codec
from trunkline.wire.limits import Limits
from trunkline_mcp import headers
from trunkline_mcp.upstream.http import bodies
from trunkline_mcp.upstream.http.event_stream import Event

LIMITS = Limits(max_message_bytes=1024, max_nesting=10)
_PROPERTIES = {
    "region": {"type": "string", "x-mcp-header": "Region"},
    "deep": {"properties": {"n": {"type": ["integer", "null"], "x-mcp-header": "N"}}, "default": {}},
    "flag": {"type": "boolean", "x-mcp-header": "Flag", "anyOf": [{"$defs": {"a": {}}}]},
}
SEEDS = [
    b"\xef\xbb\xbfevent: message\r\nid: 1\r\nretry: 5\r\n"
    b'data: {"id":1,\r\ndata: "result":"\xc3\xa9"}\r\n\r\n: hi\n',
    b'data:[{"id":1,"result":{}},3]\r\rdata\n\nevent: endpoint\ndata: /x\n\ndata: {"cut":',
    b'data: {"id":2,"result":"%s"}\n\ndata: [[[[[[[[[[{}]]]]]]]]]]\n\ndata: {}\n\n' % (b"x" * 1024),
    b"data: " + b"x" * 6200,
    b'[{"jsonrpc":"2.0","id":1,"result":{}},{"method":"ping"}]',
    b"=?base64?w6k=?=",
    json_lines(
        {
            "schema": {"properties": _PROPERTIES},
            "arguments": {"region": " é", "deep": {"n": 2.0}, "flag": True},
        }
    ),
]


def check(data: bytes) -> None:
    run(_check_reading(data))
    _check_value(data.decode(errors="surrogateescape"))
    for message in _messages(data) or ():
        match message:
            case {"schema": dict(schema), "arguments": dict(arguments)}:
                _check_mirrors(schema, arguments)


async def _check_reading(data: bytes) -> None:
    try:
        found = await bodies.read_messages(response_of(200, pieces(data)), LIMITS)
    except bodies.PastLimit:
        found = None
    assert found == _messages(data)
    events: list[Event] = []
    try:
        await bodies.read_events(response_of(200, pieces(data)), LIMITS, events.append)
    except bodies.PastLimit:
        assert len(data) > 2 * LIMITS.max_message_bytes
        return
    assert [event.data.decode(errors="replace") for event in events if event.data] == _event_data(data)
    for event in events:
        _messages(event.data)


def _messages(text: bytes) -> list[Json] | None:
    try:
        messages = bodies.messages_in(text, LIMITS)
    except bodies.PastLimit as refusal:
        limit = "max_message_bytes" if len(text) > LIMITS.max_message_bytes else "max_nesting"
        assert limit in str(refusal)
        return None
    assert len(text) <= LIMITS.max_message_bytes
    assert all(isinstance(it, dict) and depth(it) <= LIMITS.max_nesting for it in messages)
    return messages


def _event_data(stream: bytes) -> list[str]:
    """By the HTML standard's rules for an event stream."""
    events, fields = [], []
    for line in re.split(r"\r\n|\r|\n", stream.decode("utf-8-sig", errors="replace"))[:-1]:
        name, _, value = line.partition(":")
        if name == "data":
            fields.append(value.removeprefix(" "))
        elif not line:
            events.append("\n".join(fields))
            fields = []
    return list(filter(None, events))


def _check_value(text: str) -> None:
    encoded = headers.encode_value(text)
    _require_legal({"Mcp-Name": encoded})
    assert headers.decode_value(encoded) == text
    with suppress(ValueError):
        headers.decode_value(text)


def _check_mirrors(schema: Json, arguments: Json) -> None:
    mirrors = headers.param_headers(schema, arguments)
    _require_legal(mirrors)
    if flaw := headers.header_flaw(schema):
        assert b"x-mcp-header" in codec.encode(schema), flaw
    else:
        assert len({name.lower() for name in mirrors}) == len(mirrors)


def _require_legal(fields: dict[str, str]) -> None:
    h11.Request(method="POST", target="/", headers=[("Host", "x"), *fields.items()])
