"""The reader of an events engine, and of a client's commands."""

from contextlib import suppress

from conformance.fuzz.mutation import json_lines
from conformance.fuzz.stage import ALLOW, CANCEL, DELTA, FAILURE, LIMITS, PROMPT, STEER, perform
from trunkline.events.commands import CommandRefused
from trunkline.events.record import Json
from trunkline.wire import codec
from trunkline_events import wire
from trunkline_events.engine import EventsEngine


def _event(variant: str, **fields: object) -> Json:
    return {"type": variant, **fields}


_CALL = {"toolCallId": "c", "toolName": "t"}
_USAGE = {"inputTokens": 1, "totalInputTokens": 2, "outputTokens": 3}
_GATE = {"disposition": "allowed", "origin": "engine", "settlement": "user"}
_OPTIONS = [{"optionId": "allow_once", "name": "Yes", "kind": "allow_once"}]
_MANIFEST = {"leg": {"kind": "root"}, "source": "s", "digest": "d", "tools": [], "mcp": []}
_DONE = _event("done", runId="r", result={"status": "completed", "answer": "ab", "stats": {"steps": 1}})
SEEDS = [
    json_lines(
        _event("wiring_manifest", manifest=_MANIFEST | {"engine": {"kind": "k", "capabilities": ["steer"]}}),
        *(PROMPT, _event("text_delta", delta="a", runId="r"), STEER, _event("text_end", content="ab")),
        *(_event("turn_end", usage=_USAGE), _DONE, _event("text_delta", delta="late")),
    ),
    json_lines(
        *(PROMPT, _event("tool_start", **_CALL, args={"a": 1}, locations=[{"path": "p"}])),
        *(_event("permission_request", requestId="p", toolCallId="c", title="?", options=_OPTIONS), ALLOW),
        _event("permission_resolved", requestId="p", outcome="rejected"),
        _event("tool_output", toolCallId="c", delta="x"),
        _event("tool_progress", **_CALL, elapsedTimeSeconds=1),
        _event("tool_end", **_CALL, isError=True, failure=FAILURE, gate=_GATE, errorCode="e", delivered="no"),
    ),
    json_lines(
        *(_event("run_start", cause="goal"), _event("status", phase="retrying")),
        *(_event("text_delta", delta="a", parentToolCallId="c"), _event("text_retracted")),
        *(_event("question", requestId="q", text="?", schema={}), CANCEL),
        _event("question_resolved", requestId="q", outcome="answered"),
        *(_event("turn_end", usage=_USAGE, usageMissing=True), _event("tool_roster_delta", delta=DELTA)),
        *(_event("goal", state="active"), _event("engine_event", engine="e", name="n", data=None), _DONE),
    ),
    json_lines(
        *(PROMPT, _event("compacted", trigger="auto", clampedRatio=0.5, tokensBefore=1)),
        _event("tool_disclosure", policy="auto", thresholdPercent=1.5, deferred=[], activated=[]),
        _event("task_progress", taskId="k", status="running", usage={}, spawnName="n"),
        _event("server_status", server="s", state="failed", kind="timeout", run_id="x"),
        _event("session_info", sessionId="s", options=[{"id": "i", "name": "n", "value": True}]),
    ),
    json_lines(
        _event("prompt", text="hi", attachments=[{"mediaType": "image/png", "data": "AA=="}]),
        *(_event("answer", requestId="r", value={}), _event("set_option", id="i", value=True)),
        _event("set_goal", text="g", auto=True),
    ),
]


def check(data: bytes) -> None:
    perform(EventsEngine, data)
    for line in data.split(b"\n"):
        with suppress(CommandRefused):
            command = wire.read_command(line, LIMITS.max_nesting).to_wire()
            assert wire.read_command(codec.encode(command), LIMITS.max_nesting).to_wire() == command
