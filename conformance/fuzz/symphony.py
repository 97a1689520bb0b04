"""The reader of Symphony's frames."""

from conformance.fuzz.mutation import json_lines
from conformance.fuzz.stage import ALLOW, CANCEL, PROMPT, STEER, perform
from trunkline.events.record import Json
from trunkline_symphony.engine import SymphonyEngine


def _event(name: str, **payload: object) -> Json:
    return {"type": "event", "event": name, "payload": payload}


_EFFORT = {"name": "effort", "inputHint": "level", "options": [{"value": "low", "label": "Low"}]}
_GREETING = (
    {"type": "trunkline_hook", "error": None, "has_instructions": True},
    {"type": "trunkline_gate"},
    {"type": "ready", "model": "a:m", "protocol_version": 3},
    {"type": "models", "models": [{"id": "a:m", "label": "M", "provider": "a"}]},
)
_START = ({"type": "commands", "commands": [_EFFORT]}, PROMPT, _event("run_started", model_id="m"))
_DONE = {"type": "done", "status": "completed"}
_CHILD = {"agent_id": "k", "parent_id": "root"}
_COUNTS = {"message_count_before": 9, "message_count_after": 2}


def _call(tool: str, arguments: Json, **ending: object) -> bytes:
    call = {"tool_call_id": "c", "tool_name": tool}
    held = {key: arguments.get(key, "") for key in ("path", "command")}
    return json_lines(
        *(*_START, _event("tool_call_started", **call), _event("tool_call_delta", **call, delta='{"path":')),
        _event("tool_call_arguments", **call, arguments=json_lines(arguments).decode()),
        *(_event("question_asked", **call, request_id="q", question="?", kind="approval"), ALLOW),
        _event("tool_execution_started", **call, arguments=arguments),
        {"type": "trunkline_call", "request_id": "trunkline-1", **call, "action": "run", **held},
        {"type": "trunkline_found", "request_id": "trunkline-2", "paths": ["a"]},
        {"type": "trunkline_used", "request_id": "trunkline-3", "place": "a"},
        _event("tool_execution_output", **call, delta="x", stream="stdout"),
        *(_event("tool_execution_completed", **call, status="success", result="patched ", **ending), _DONE),
    )


SEEDS = [
    json_lines(
        *(*_GREETING, *_START, STEER, _event("text_delta", delta="a"), _event("reasoning_delta", delta="b")),
        _event("model_retry_scheduled", retry_after=0.5, attempt=1, reason="rate_limit", resets_stream=True),
        _event("message_injected", content=[{"text": "also"}], source="user"),
        *(
            _event("usage", prompt_tokens=1, completion_tokens=2),
            _event("turn_completed", had_tool_calls=False),
        ),
        *(_event("context", tokens_used=3, context_limit=9), _event("run_completed", output_text="a"), _DONE),
    ),
    json_lines(
        *(*_START, _event("agent_spawned", child_id="k", tool_call_id="c", label="l")),
        *(_event("text_delta", delta="a", **_CHILD), _event("auto_decision", decision="allow")),
        _event("question_asked", request_id="q", question="?", kind="question", choices=["a"], default="a"),
        _event("agent_completed", child_id="k", usage={"total_tokens": 1}),
        *(_event("agent_failed", child_id="k"), CANCEL, _event("run_cancelled"), _DONE),
    ),
    json_lines(
        *(
            *_START,
            _event("compaction_started"),
            {"type": "error", "message": "run rejected", "request_id": "r"},
        ),
        _event("compaction_completed", **_COUNTS, estimated_tokens_before=9, estimated_tokens_after=2),
        _event("run_limit_exceeded", limit="max_turns", message="m"),
        *(_event("run_failed", error_type="E", message="m"), {"type": "done", "status": "errored"}),
    ),
    _call("write_file", {"path": "a", "content": "b", "offset": 1}, summary={"lines_added": 1}),
    _call("patch", {"path": "a", "old_str": "b", "new_str": "c"}, truncated=True, original_chars=9),
    _call("bash", {"command": "ls"}, exit_code=0),
    _call("search", {"query": "q"}, search_results=[{"path": "a", "line": 1, "text": "t"}]),
    _call("mcp__hub__echo", {}),
]


def check(data: bytes) -> None:
    _, sent = perform(SymphonyEngine, data)
    has_yes = any(it["type"] == "answer" and it["value"] == "Allow once" for it in sent)
    assert b"allow_" in data or not has_yes
