"""The reader of an ACP agent's messages, whether or not that agent is a gateway."""

import json
from collections import Counter
from typing import Any

from conformance.fuzz.mutation import json_lines
from conformance.fuzz.stage import ALLOW, CANCEL, DELTA, FAILURE, PROMPT, STEER, perform
from trunkline.events.record import Json
from trunkline.wire import codec
from trunkline.wire.rpc import is_request
from trunkline_acp.engine.engine import AcpEngine


def _update(kind: str, /, **fields: object) -> Json:
    return {
        "method": "session/update",
        "params": {"sessionId": "a", "update": {"sessionUpdate": kind, **fields}},
    }


def _conversation(*messages: Json, meta: Json) -> bytes:
    agent = {"protocolVersion": 1, "agentCapabilities": {"_meta": meta}, "authMethods": [{"name": "n"}]}
    return json_lines({"id": 1, "result": agent}, {"id": 2, "result": {"sessionId": "a"}}, PROMPT, *messages)


_TEXT = {"type": "text", "text": "```\na\n```"}
_CONTENT = [
    {"type": "content", "content": _TEXT},
    {"type": "diff", "path": "a", "oldText": "b", "newText": "c"},
    {"type": "terminal", "terminalId": "t"},
]
_CALL = {"toolCallId": "c", "title": "t", "kind": "edit", "rawInput": {"a": 1}, "locations": [{"path": "a"}]}
_OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
_ASK = {"id": "p", "method": "session/request_permission", "params": {"toolCall": _CALL, "options": _OPTIONS}}
_FORM = {"message": "?", "requestedSchema": {"properties": {"a": {"type": "string", "enum": ["yes"]}}}}
_ENDING = {"id": 3, "result": {"stopReason": "end_turn", "usage": {"inputTokens": 1, "outputTokens": 2}}}
_MODEL = {"id": "m", "name": "M", "type": "select", "currentValue": "a", "category": "model"}
_MODES = {"currentModeId": "a", "availableModes": [{"id": "a", "name": "A"}]}
_TERMINAL = {"terminal_output": {"data": "x"}, "terminal_exit": {"exit_code": 1}}
_END = {"type": "tool_end", "toolName": "t", "isError": True, "errorCode": "timeout", "delivered": "unknown"}
_GATEWAYS_END = {"trunkline/failure": FAILURE, "trunkline/resent": [FAILURE], "trunkline/event": _END}
SEEDS = [
    _conversation(
        *(_update("agent_message_chunk", content=_TEXT, messageId="m"), STEER),
        *({"id": 4, "result": {"accepted": True}}, _update("agent_thought_chunk", content={"uri": "u"})),
        *(_update("plan", entries=[{"content": "c", "status": "pending"}]), _update("usage_update", used=1)),
        *(_update("notice", title="t"), _update("compaction_update", status="failed", error="e"), _ENDING),
        meta={"symphony": {"steer": True}},
    ),
    _conversation(
        *(_update("tool_call", **_CALL), _ASK, ALLOW),
        _update("tool_call_update", toolCallId="c", status="in_progress", content=_CONTENT, _meta=_TERMINAL),
        *(_update("tool_call_update", toolCallId="c", status="completed", rawOutput={}), _ENDING),
        meta={},
    ),
    _conversation(
        _update("tool_call", toolCallId="c", title="mcp__hub__echo"),
        *({"id": 7, "method": "elicitation/create", "params": _FORM}, ALLOW, _ASK),
        *({"method": "$/cancel_request", "params": {"requestId": "p"}}, CANCEL),
        {"id": 3, "error": {"code": -32000, "message": "m", "data": {"details": "d"}}},
        meta={},
    ),
    _conversation(
        _update("config_option_update", configOptions=[_MODEL | {"options": [{"value": "a", "name": "A"}]}]),
        *(
            _update("current_mode_update", currentModeId="a", modes=_MODES),
            {"id": 8, "method": "terminal/kill"},
        ),
        _update(
            "available_commands_update", availableCommands=[{"name": "n", "description": "d", "input": {}}]
        ),
        meta={},
    ),
    _conversation(
        *(
            _update("tool_call", **_CALL),
            _ASK,
            _update("notice", title="t", _meta={"trunkline/roster": DELTA}),
        ),
        _update(
            "tool_call", toolCallId="n", title="t", _meta={"trunkline/notice": {"level": "info", "code": "c"}}
        ),
        _update("notice", title="t", _meta={"trunkline/event": {"type": "goal", "state": "active"}}),
        *(_update("tool_call_update", toolCallId="c", status="failed", _meta=_GATEWAYS_END), _ENDING),
        meta={"trunkline": {}},
    ),
]


def check(data: bytes) -> None:
    asked: Counter[object] = Counter()

    def note(message: Any, engine: object) -> bool:
        if is_request(message):  # An engine is never sent half an emoji, not even in an id.
            asked[json.loads(codec.encode_for_engine(message["id"]))] += 1
        return False

    _, sent = perform(AcpEngine, data, note)
    answered = Counter(it["id"] for it in sent if "result" in it)
    assert answered <= asked
