"""The wire form of events and commands."""

from typing import Annotated

import pytest
from pydantic import Field, TypeAdapter, ValidationError

from trunkline.events.commands import Command
from trunkline.events.union import VARIANTS, parse_event

CALL = {"toolCallId": "c", "toolName": "t"}
DELTA = {"source": "s", "fromDigest": "a", "toDigest": "b", "added": ["t"], "removed": [], "changed": []}
FAILURE = {"kind": "timeout", "delivered": "unknown", "safeToRetry": False}
FAILURE |= {"server": "s", "tool": "t", "callId": "c", "detail": "d"}
MANIFEST = {
    "schemaVersion": 1,
    "leg": {"kind": "root"},
    "engine": {"kind": "e", "capabilities": []},
    "source": "s",
    "digest": "a",
    "tools": [{"name": "t"}],
    "mcp": [{"server": "s", "state": "ready"}],
}
SAMPLES = {
    "text_delta": {
        "delta": "a",
        "eventId": "e",
        "parentToolCallId": "p",
        "sourceTaskId": "s",
        "bgAgentId": "b",
    },
    "reasoning_delta": {"delta": "a"},
    "text_end": {"content": "a"},
    "tool_start": {**CALL, "args": {"kept": None}, "kind": "edit", "locations": [{"path": "/a", "line": 1}]},
    "tool_update": {"toolCallId": "c", "label": "l", "args": {"a": 1}, "acp": {"title": "l"}},
    "tool_progress": {**CALL, "elapsedTimeSeconds": 1, "output": "a", "totalLines": 1, "totalBytes": 1},
    "tool_end": {**CALL, "isError": True, "errorCode": "gate.parked", "gatedCallId": "g", "totalChars": 9},
    "turn_end": {"usage": {"inputTokens": 1, "totalInputTokens": 1, "outputTokens": 1, "costMicroUsd": 2}},
    "context_usage": {"usedTokens": 1, "windowTokens": 2, "compactAtTokens": 2},
    "compacted": {"trigger": "auto", "preserved_segment": {"firstKeptEntryId": "e"}},
    "compaction_outcome": {"outcome": "noop", "trigger": "manual"},
    "steering_injected": {"source": "tools_delta", "preview": "p"},
    "human_input": {"inputId": "i", "sessionSeq": 1, "carrier": "c", "source": "steer", "delivery": "queued"},
    "message_committed": {"entryId": "e", "role": "toolResult", "toolCallId": "c"},
    "status": {"phase": "retrying", "errClass": "stall", "retryInMs": 1, "retryAtMs": 2},
    "diagnostics": {"files": [{"uri": "u", "diagnostics": [{"message": "m", "severity": 1}]}], "isNew": True},
    "task_progress": {"taskId": "t", "status": "running", "usage": {"totalTokens": 1}, "spawnName": "a-1"},
    "task_notification": {"notification": {"task_type": "workflow"}, "priority": "now"},
    "workspace_changed": {"cwd": "/a"},
    "wiring_manifest": {"manifest": MANIFEST},
    "tool_roster_delta": {"delta": DELTA},
    "tool_finding": {**CALL, "failure": FAILURE, "ran": False, "by": "user"},
    "tool_disclosure": {"policy": "always", "deferred": ["a"], "activated": []},
    "done": {"runId": "r", "result": {"status": "failed", "error": {"code": "c", "message": "m"}}},
    "run_start": {"cause": "goal"},
    "tool_output": {"toolCallId": "c", "delta": "a", "stream": "stderr"},
    "permission_request": {
        "requestId": "r",
        "title": "t",
        "options": [{"optionId": "o", "name": "n", "kind": "allow_once"}],
    },
    "permission_resolved": {"requestId": "r", "outcome": "allowed"},
    "question": {"requestId": "r", "text": "t", "schema": {"type": "string"}},
    "question_resolved": {"requestId": "r", "outcome": "declined"},
    "plan": {"entries": [{"content": "c", "status": "pending"}]},
    "goal": {"state": "active", "remaining": 1},
    "text_retracted": {},
    "server_status": {"server": "s", "state": "failed", "kind": "spawn_failed"},
    "session_info": {"sessionId": "s"},
    "notice": {"level": "info", "code": "c", "text": "t"},
    "engine_event": {"engine": "e", "name": "n", "data": [None]},
}


@pytest.mark.parametrize("variant", sorted(VARIANTS.keys() | SAMPLES.keys()))
def test_each_variant_knows_its_keys_and_keeps_unknown_ones(variant):
    wire = {"type": variant, **SAMPLES[variant], "fromTheFuture": 1}
    event = parse_event(wire)
    assert event.to_wire() == wire
    assert event.model_extra == {"fromTheFuture": 1}


def test_a_tool_inside_a_delta_keeps_unknown_keys():
    delta = SAMPLES["tool_roster_delta"]["delta"] | {"tools": [{"name": "a", "fromTheFuture": 1, "extra": 2}]}
    wire = {"type": "tool_roster_delta", "delta": delta}
    assert parse_event(wire).to_wire() == wire


def test_an_unknown_variant_is_skipped_and_a_malformed_one_is_refused():
    assert parse_event({"type": "new"}) is parse_event({"type": []}) is None
    with pytest.raises(ValidationError):
        parse_event({"type": "tool_end", **CALL, "isError": True, "delivered": "perhaps"})


@pytest.mark.parametrize(
    "wire",
    [
        {
            "type": "prompt",
            "text": "hi",
            "attachments": [{"type": "image", "mediaType": "image/png", "data": ""}],
        },
        {"type": "steer", "text": "hi"},
        {"type": "cancel"},
        {"type": "answer", "requestId": "r", "optionId": "o"},
        {"type": "compact"},
        {"type": "set_goal", "text": "t", "auto": True},
        {"type": "set_option", "id": "model", "value": "m"},
    ],
    ids=lambda wire: wire["type"],
)
def test_each_command_knows_its_keys(wire):
    command = TypeAdapter(Annotated[Command, Field(discriminator="type")]).validate_python(
        wire, by_alias=True
    )
    assert (command.to_wire(), command.model_extra) == (wire, {})
