"""Reading openseek's lines, and what each one becomes."""

import json
from pathlib import Path

import pytest

from trunkline.events.commands import SetGoal
from trunkline.events.steers import Steers
from trunkline.interfaces.workspace import Workspace
from trunkline.wire import codec
from trunkline.wire.limits import Limits
from trunkline_openseek import wire
from trunkline_openseek.engine.background import AutoGoal
from trunkline_openseek.engine.log_follower import SessionLog
from trunkline_openseek.engine.tool_calls import Calls
from trunkline_openseek.engine.translate import Translator
from trunkline_openseek.engine.unheard import SentCommands

SPAN = {"from_sequence": 1, "to_sequence": 9}
CALL = {"tool_call_id": "c", "tool_name": "read"}
COUNTERS = {
    "prompt_tokens": 90,
    "completion_tokens": 5,
    "total_tokens": 95,
    "prompt_cache_hit_tokens": 60,
    "prompt_cache_miss_tokens": 30,
}

# Each event: its required fields, and what the last event that it becomes must hold.
# fmt: off
MAPPINGS = {
    "agent_finished": ({"answer": "a"}, {"result": {"status": "completed", "answer": "a"}}),
    "agent_aborted": ({"reason": "interrupted"}, {"result": {"status": "cancelled"}}),
    "turn_failed": ({"error": "e"}, {"result": {"status": "failed", "error": {
        "code": "turn_failed", "message": "openseek failed: e"}}}),
    "agent_setup_failed": ({"error": "e"}, {"result": {"status": "failed", "error": {
        "code": "setup_failed", "message": "openseek could not set up its tools: e"}}}),
    "max_steps_exhausted": ({}, {"result": {"status": "max_steps"}}),
    "context_yield": ({"to_sequence": 1, "answer": "a"}, {"result": {"status": "max_tokens", "answer": "a"}}),
    "agent_step": ({"step": 1}, None),
    "assistant_delta": ({"content": "a"}, {"type": "text_delta", "delta": "a"}),
    "assistant_message": ({"content": "a"}, {"type": "text_end", "content": "a"}),
    "reasoning_delta": ({"content": "a"}, {"type": "reasoning_delta", "delta": "a"}),
    "reasoning_message": ({"content": "a"}, {"type": "reasoning_delta", "delta": "a"}),
    "usage": ({"usage": COUNTERS}, {"usedTokens": 95, "windowTokens": None}),
    "stream_retry": ({"attempt": 1, "max_attempts": 3, "reason": "r"}, {"phase": "retrying", "attempt": 1}),
    "tool_result": ({**CALL, "is_error": False, "content": "a"}, {"isError": False, "output": "a"}),
    "tool_call_decode_error": ({**CALL, "error": "e"}, {"type": "tool_end", "isError": True}),
    "approval_requested": ({"id": "1", "tool_name": "t", "detail": "d"}, {"requestId": "1", "detail": "d"}),
    "approval_resolved": ({"id": "1", "outcome": "new word"}, {"requestId": "1", "outcome": "rejected"}),
    "subrun_started": ({"id": "s", "kind": "k", "label": "l"}, {"status": "running", "name": "l"}),
    "subrun_finished": (
        {"id": "s", "status": "timed_out", "steps": 1, "prompt_tokens": 2, "completion_tokens": 3},
        {"status": "failed", "usage": {"totalTokens": 5}}),
    "steer_applied": ({"content": "a"}, {"type": "human_input", "delivery": "applied"}),
    "steer_dropped": ({"content": "a"}, {"type": "human_input", "delivery": "blocked"}),
    "command_error": ({"error": "e"}, {"level": "error", "code": "command_error"}),
    "goal_updated": ({}, {"type": "goal", "state": "cleared"}),
    "goal_blocked": ({"reason": "r"}, {"state": "blocked", "reason": "r"}),
    "goal_unblocked": ({}, {"state": "active"}),
    "goal_check": ({"content": "a"}, {"source": "final_verification", "preview": "a"}),
    "goal_reminder": ({"content": "a"}, {"source": "task_reminder"}),
    "plan_reminder": ({"content": "a"}, {"source": "todo_reminder"}),
    "goal_continue": ({"remaining": 3}, {"state": "active", "remaining": 3}),
    "goal_budget_exhausted": ({"turns": 20}, {"state": "exhausted"}),
    "compaction_started": (SPAN, {"code": "compacting"}),
    "auto_compaction_started": (SPAN, {"code": "compacting"}),
    "compaction_finished": ({**SPAN, "summary": "s"}, {"result": {"status": "completed"}}),
    "auto_compaction_finished": ({**SPAN, "summary": "s"}, {"type": "compacted", "trigger": "auto"}),
    "compaction_failed": ({"error": "cancelled"}, {"result": {"status": "cancelled"}}),
    "auto_compaction_failed": ({"error": "e"}, {"outcome": "failed", "trigger": "auto"}),
    "mcp_tools_registered": ({"servers": 1, "tools": 1, "names": ["a"]}, {"name": "mcp_tools_registered"}),
    "mcp_config_ignored": ({"reason": "r"}, {"code": "mcp_config_ignored"}),
    "mcp_config_unreadable": ({"path": "p", "error": "e"}, {"code": "mcp_config_unreadable"}),
    "mcp_config_invalid": ({"path": "p", "error": "e"}, {"code": "mcp_config_invalid"}),
    "mcp_connect_failed": ({"server": "s"}, {"state": "failed", "kind": "connect_failed"}),
    "mcp_list_tools_failed": ({"server": "s", "error": "e"}, {"kind": "list_failed", "detail": "e"}),
    "mcp_list_tools_timeout": ({"server": "s"}, {"state": "failed", "kind": "timeout"}),
    "mcp_no_tools": ({"server": "s"}, {"server": "s", "state": "stopped"}),
    "mcp_server_skipped_over_cap": ({"server": "s"}, {"code": "mcp_server_skipped_over_cap"}),
    "mcp_tool_duplicate": ({"server": "s", "tool": "t"}, {"code": "mcp_tool_duplicate"}),
    "mcp_tool_renamed": ({"from": "a", "to": "b"}, {"text": "openseek renamed the tool a to b."}),
    "mcp_tools_capped": ({"server": "s", "kept": 100}, {"code": "mcp_tools_capped"}),
    "mcp_status": ({}, {"name": "mcp_status"}),
    "session_started": ({"session": "s", "session_root": "r"}, {"type": "session_info", "sessionId": "s"}),
    "session_error": ({"error": "e"}, {"level": "error", "code": "session_error"}),
    "workspace_created": ({"dir": "d"}, {"code": "workspace_created"}),
    "fleet_started": ({"runs": 2, "task": "t"}, {"data": {"runs": 2, "task": "t"}}),
    "background_notice": ({"content": "a"}, {"notification": {"task_type": "background_job", "text": "a"}}),
    "workflow_started": (
        {"id": "w", "journal": "j", "events": "e", "first_child": 1, "child_count": 2},
        {"taskType": "workflow", "status": "running"}),
    "workflow_finished": ({"id": "w"}, {"taskId": "w", "status": "completed"}),
    "job_changed": ({"kind": "started", "job": {}}, {"name": "job_changed"}),
    "jobs_snapshot": ({"request_id": "r", "jobs": []}, {"name": "jobs_snapshot"}),
    "job_stop_result": (
        {"request_id": "r", "generation": "g", "job_id": "j", "outcome": "stopped"},
        {"name": "job_stop_result"}),
    "prediction_result": ({"source_sequence": 1, "outcome": {}}, {"name": "prediction_result"}),
}
# fmt: on


@pytest.fixture
def goal():
    return AutoGoal()


@pytest.fixture
def translator(goal):
    return Translator(
        Calls(Workspace(Path("/w")), lambda name: False, asks_user=True), Steers(), goal, SentCommands(), None
    )


def feed(translator, event, **fields):
    return [it.to_wire() for it in translator.translate(wire.read({"event": event, **fields}))]


@pytest.mark.parametrize("event", sorted(wire.MODELS.keys() | MAPPINGS.keys()))
def test_each_event_needs_its_fields_and_has_its_own_mapping(translator, event):
    fields, expected = MAPPINGS[event]
    for key in fields:
        assert (
            wire.read({"event": event, **{name: value for name, value in fields.items() if name != key}})
            is None
        )
        assert wire.read({"event": event, **fields, key: None}) is None
    events = feed(translator, event, **fields, timestamp="t", level="INFO")
    assert ({key: events[-1].get(key) for key in expected} if events else None) == expected


@pytest.mark.parametrize(
    ("number", "step"),
    [
        ("3.0", 3),
        ("2e1", 20),
        ("-2147483648", -(2**31)),
        ("2147483648", None),
        ("2.5", None),
        ("true", None),
        ('"3"', None),
        ("1e99", None),
    ],
)
def test_an_integer_is_a_whole_number_of_32_bits(number, step):
    line = wire.read(codec.decode(b'{"event":"agent_step","step":%s}' % number.encode(), 200))
    assert (line and line.step) == step


def test_a_mistyped_optional_field_reads_as_absent_and_a_strange_line_as_nothing():
    assert wire.read({"event": "goal_updated", "goal": 5}).goal is None
    assert (
        wire.read({"event": "steer_applied", "kind": [], "content": [{"type": "text", "text": "a"}]}).kind
        == "prompt"
    )
    assert [wire.read(it) for it in (None, [], {}, {"event": []}, {"event": "new"})] == [None] * 5


def test_counters_that_the_provider_did_not_give_are_absent(translator):
    assert feed(translator, "usage", usage=COUNTERS)[0]["usage"] == {
        "inputTokens": 30,
        "totalInputTokens": 90,
        "outputTokens": 5,
        "cacheReadTokens": 60,
    }
    no_cache = COUNTERS | {"prompt_cache_hit_tokens": 0, "prompt_cache_miss_tokens": 0}
    assert "cacheReadTokens" not in feed(translator, "usage", usage=no_cache)[0]["usage"]
    assert feed(translator, "usage", usage=dict.fromkeys(COUNTERS, 0))[-1]["usageMissing"] is True


def test_a_prompt_that_crosses_a_goals_turn_ends_with_its_own_answer(translator):
    translator.work_sent()
    feed(translator, "goal_continue", remaining=1)
    assert feed(translator, "agent_finished", answer="the goal's") == [
        {"type": "text_end", "content": "the goal's"}
    ]
    assert feed(translator, "agent_finished", answer="mine")[0]["result"]["answer"] == "mine"


def test_a_cancel_that_crosses_the_goals_next_turn_ends_the_held_run_once(translator, goal):
    goal.set(SetGoal(text="aim", auto=True))
    translator.work_sent()
    assert feed(translator, "agent_finished", answer="a") == []
    goal.cancel()
    assert feed(translator, "goal_continue", remaining=1) + translator.release() == []
    assert feed(translator, "agent_aborted", reason="interrupted")[0]["result"] == {"status": "cancelled"}


def test_a_turn_that_begins_after_the_cancelled_run_has_ended_does_not_revive_the_goal(translator, goal):
    goal.set(SetGoal(text="aim", auto=True))
    goal.cancel()
    feed(translator, "agent_finished", answer="")
    assert [it["type"] for it in feed(translator, "goal_continue", remaining=19)] == ["run_start"]


def test_a_restart_does_not_unblock_a_goal(translator, goal):
    command = SetGoal(text="aim", auto=True)
    goal.set(command)
    feed(translator, "goal_blocked", reason="r")
    goal.engine_forgot()
    assert goal.restore() is None
    feed(translator, "goal_unblocked")
    assert goal.restore() == command
    goal.set(command)
    assert goal.restore() is None


@pytest.mark.parametrize(("text", "variant"), [("Hi", "engine_event"), ("", "reasoning_delta")])
def test_whole_reasoning_is_shown_unless_its_text_came_first(translator, text, variant):
    for step in (1, 2):
        feed(translator, "agent_step", step=step)
        feed(translator, "assistant_delta", content="Earlier." if step == 1 else text)
    assert [it["type"] for it in feed(translator, "reasoning_message", content="Hm.")] == [variant]


def test_the_log_is_followed_through_half_written_lines_and_replacement(tmp_path):
    def record(sequence, **payload):
        calls = [{"id": f"c{sequence}", "name": "read", "arguments": "{broken"}]
        item = {"kind": "assistant", "payload": {"tool_calls": calls, **payload}}
        return json.dumps({"sequence": sequence, "item": item}) + "\n"

    log, path = SessionLog(tmp_path, "s", Limits()), tmp_path / "sessions/s/openseek_session-s.jsonl"
    assert log.read_new() == []
    path.parent.mkdir(parents=True)
    path.write_text('{"version":1}\n' + record(1) + record(2)[:30])
    assert [(call.id, call.arguments) for call in log.read_new()] == [("c1", "{broken")]
    (tmp_path / "repaired").write_text(record(1) + record(2) + "junk\n" + record(3, is_replay=True))
    (tmp_path / "repaired").replace(path)
    assert [call.id for call in log.read_new()] == ["c2"]
