"""The readers of openseek's lines, session log and commands. A line with a `sequence` goes to the log."""

from contextlib import suppress
from typing import Any

from conformance.fuzz.mutation import json_lines
from conformance.fuzz.running import scratch
from conformance.fuzz.stage import ALLOW, CANCEL, DELTA, FAILURE, PROMPT, SESSION_ID, STEER, perform
from trunkline.events.record import Json
from trunkline.interfaces.engine import Engine
from trunkline_openseek import commands, wire
from trunkline_openseek.engine.engine import OpenseekEngine
from trunkline_openseek.log_file import log_path


def _line(name: str, **fields: object) -> Json:
    return {"event": name, **fields}


def _logged(sequence: int, kind: str, **payload: object) -> Json:
    return {"sequence": sequence, "item": {"kind": kind, "payload": payload}}


_START = (_line("command_error", error="invalid content: 0"), PROMPT, _line("agent_step", step=1))
_FINISHED = _line("agent_finished", answer="a")
_COUNTERS = dict.fromkeys(set(wire.Counters.model_fields) - {"relayed"}, 1)
_SPAN = {"from_sequence": 1, "to_sequence": 2, "summary": "s"}
_EDIT = {"file": "a", "path": "a", "old_string": "b", "new_string": "c", "start_line": 1}
_CARD = {"trunkline/card": {"toolCallId": "c", "kind": "read", "errorCode": "e", "parentToolCallId": "p"}}
_RELAYED = {"trunkline/event": {"type": "tool_output", "toolCallId": "c", "delta": "x"}}
_RELAYED_GOAL = {"trunkline/event": {"type": "goal", "state": "active", "runId": "r"}}


def _call(tool: str, arguments: Json, **keys: object) -> bytes:
    call = {"id": "c", "name": tool, "arguments": json_lines(arguments).decode(), **keys}
    return json_lines(
        *(*_START, _logged(1, "assistant", tool_calls=[call, call | {"id": "d"}])),
        *(_line("approval_requested", id="p", tool_name=tool, detail="d", body="b", **keys), ALLOW),
        *(_line("approval_resolved", id="p", outcome="allowed"), _logged(2, "tool_result", tool_call_id="c")),
        _line(
            "tool_result", tool_call_id="c", tool_name=tool, is_error=False, content="x", brief="b", **keys
        ),
        *(_logged(3, "terminal"), _FINISHED),
    )


SEEDS = [
    json_lines(
        *(*_START, _line("reasoning_delta", content="r"), _line("assistant_delta", content="a"), STEER),
        _line("stream_retry", reason="r", attempt=1, max_attempts=2),
        *(_line("assistant_message", content="a"), _line("usage", usage=_COUNTERS)),
        *(_line("steer_applied", content=[{"text": "also"}], kind="prompt"), _FINISHED),
    ),
    json_lines(
        *(
            *_START,
            {"user": {"type": "set_goal", "text": "g", "auto": True}},
            _line("goal_updated", goal="g"),
        ),
        *(
            _FINISHED,
            _line("goal_continue", remaining=1),
            _line("goal_blocked", reason="r", **_RELAYED_GOAL),
            CANCEL,
        ),
        *(_line("agent_aborted", reason="r"), {"user": {"type": "compact"}}),
        *(_line("compaction_started", **_SPAN), _line("compaction_finished", **_SPAN)),
    ),
    json_lines(
        *(*_START, _line("subrun_started", id="k", kind="explore", label="l")),
        _line("subrun_finished", id="k", status="captured", steps=1, prompt_tokens=1, completion_tokens=1),
        _line("mcp_tools_registered", servers=1, tools=1, names=["x"], **{"trunkline/roster": DELTA}),
        *(
            _line("mcp_connect_failed", server="s", error="e"),
            _line("job_changed", kind="k", job={"id": "j"}),
        ),
        *(_line("background_notice", content="c", **_RELAYED), _line("turn_failed", error="e")),
    ),
    json_lines(*map(_line, wire.MODELS)),
    _call("write", {"path": "a", "content": "b"}),
    _call("multi_edit", {"edits": [_EDIT]}),
    _call("plan", {"steps": [{"title": "t", "status": "pending"}]}),
    _call("mcp__hub__echo", {"cmd": "ls"}, **_CARD, **{"trunkline/failure": FAILURE}),
    json_lines(
        {
            "command": "prompt",
            "text": "t",
            "images": ["data:image/gif;base64,R0lGODlh"],
            "submission_id": "s",
        },
        {"command": "steer", "kind": "command", "content": [{"type": "text", "text": "t"}]},
        {"command": "goal", "action": "set", "text": "g", "auto": True},
        {"command": "approval", "id": "p", "allow": True},
        {"command": "job_stop", "request_id": "r", "generation": "g", "job_id": "j"},
    ),
]


def check(data: bytes) -> None:
    log = log_path(scratch() / ".openseek", SESSION_ID)
    log.parent.mkdir(parents=True, exist_ok=True)

    def intercept(message: Any, engine: Engine) -> bool:
        _check_readers(message)
        if is_logged := isinstance(message, dict) and "sequence" in message:
            file.write(json_lines(message) + b"\n")
            engine.flush()
        return is_logged

    with log.open("wb", buffering=0) as file:
        _, sent = perform(OpenseekEngine, data, intercept)
    assert b"allow_once" in data or not any(it.get("allow") for it in sent)


def _check_readers(message: Any) -> None:
    if line := wire.read(message):
        again = wire.read(written := wire.write(line))
        # A card's unknown field is left out if it is null, so cards are compared as they are written.
        assert again.model_dump() == line.model_dump()
        assert wire.write(again) == written
    with suppress(commands.CommandError):
        command = commands.accept_command(message)
        assert isinstance(command.text, str)
        assert not command.allow or message["allow"] is True
