"""The JSON-RPC peer and its batches, with the MCP front as their handler, on a hub that has no servers."""

import os
from collections import Counter
from typing import Any
from unittest.mock import Mock, patch

from conformance.fuzz.mutation import json_lines
from conformance.fuzz.running import run, scratch, settle
from conformance.fuzz.stage import LIMITS, Written
from trunkline.app import Options, open_gateway
from trunkline.events.record import Json
from trunkline.wire import codec, rpc
from trunkline.wire.lines import LineSplitter, Oversized
from trunkline.wire.rpc import is_request
from trunkline_mcp import protocol
from trunkline_mcp.front.connection import Client


def _request(number: object, method: str, **params: object) -> Json:
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def _cancel(number: object) -> Json:
    return {"method": "notifications/cancelled", "params": {"requestId": number}}


_MODERN = {protocol.VERSION_KEY: protocol.MODERN, protocol.CAPABILITIES_KEY: {"extensions": {}}}
SEEDS = [
    json_lines(
        _request(1, "initialize", protocolVersion="2025-03-26", capabilities={"roots": {}}),
        [_request(2, "ping"), _request("a", "tools/list"), _cancel(9), 7, {"id": 1, "result": {}}],
        [_request(3, "tools/call", name="t", arguments={}, _meta={"progressToken": 1})],
    ),
    json_lines(
        *(
            _request(1, "initialize", protocolVersion="2025-11-25"),
            _request(2, "logging/setLevel", level="info"),
        ),
        *(
            _request(3, "resources/subscribe", uri="a:b"),
            _request(4.5, "prompts/get", name="p"),
            _cancel(4.5),
        ),
        _request(5, "completion/complete", ref={"type": "ref/prompt", "name": "p"}),
        {"id": 1, "error": {"code": 1, "message": "m", "data": None}},
    ),
    json_lines(
        *(_request(1, "server/discover", _meta=_MODERN), _request(2, "resources/list", _meta=_MODERN)),
        _request(3, "resources/read", uri="a:b", _meta=_MODERN | {protocol.LOG_LEVEL_KEY: "debug"}),
        _request(4, "subscriptions/listen", notifications={"toolsListChanged": True}, _meta=_MODERN),
    ),
    json_lines(
        _request(1, "ping", pad="x" * LIMITS.max_message_bytes), {"id": 1, "result": [[[[[[[[[[[[]]]]]]]]]]]]}
    ),
]


def check(data: bytes) -> None:
    with (
        patch.dict(os.environ, TRUNKLINE_HOME=str(scratch())),
        patch(
            "trunkline.wire.posix.scratch._new_folder", lambda: (scratch(), Mock())
        ),  # Ours starts a watcher.
    ):
        run(_converse(LineSplitter(LIMITS.max_message_bytes).feed(data + b"\n")))


async def _converse(lines: list[bytes | Oversized]) -> None:
    written, replies = Written(), []
    owed: Counter[object] = Counter()
    cancelled, has_unreadable = [], False
    async with open_gateway(Options()) as gateway:
        client = Client(gateway, is_alone=True)
        peer = client.peer = rpc.Peer(written, client, LIMITS.max_nesting)
        peer.request("ping", {}, replies.append)
        for line in lines:
            try:
                message = codec.decode(line if isinstance(line, bytes) else b"", LIMITS.max_nesting)
            except codec.Malformed:
                message, has_unreadable = None, True
            for item in _items(message) if peer.takes_batches else [message]:
                match item:
                    case {"result": _} | {"error": _} if not isinstance(item.get("method"), str):
                        pass  # An answer, however malformed, is never answered.
                    case {"method": method} if is_request(item) and method is not None:
                        owed[item["id"]] += 1
                    case {"method": "notifications/cancelled", "params": {"requestId": number}}:
                        cancelled.append(number)
            peer.receive(line)
            await settle()
        client.close("the input has ended")
        await settle()
    answers = [item for message in written.messages for item in _items(message) if "method" not in item]
    assert all(it["jsonrpc"] == "2.0" and ("result" in it) != ("error" in it) for it in answers)
    assert len(replies) <= 1
    answered = Counter(it["id"] for it in answers if it["id"] is not None)
    assert all(number in cancelled for number in owed - answered)
    assert has_unreadable or answered <= owed  # An id may be found at the edge of an unreadable line.


def _items(message: Any) -> list[Any]:
    return message if isinstance(message, list) else [message]
