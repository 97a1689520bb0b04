"""`--engine events`, with programs that keep the rules and programs that do not."""

import json
import re
import shlex
from types import UnionType
from typing import Any, Union, get_args, get_origin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from tests.support.events_client import SCHEMA, manifest_with
from tests.support.world import read_lines, until
from trunkline.events import union as ev
from trunkline.events.commands import Command
from trunkline.events.parts import UNKNOWN_USAGE
from trunkline.events.record import HubRecord
from trunkline.events.validated import Record
from trunkline.wire import codec
from trunkline_events import wire

YES = {"optionId": "y", "name": "Yes", "kind": "allow_once"}
NO = {"optionId": "n", "name": "No", "kind": "reject_once"}
ASK = {
    "type": "permission_request",
    "requestId": "q",
    "toolCallId": "c",
    "title": "Run?",
    "options": [YES, NO],
}
STALE = {"type": "done", "runId": "old", "result": {"status": "completed"}}
START = {"type": "tool_start", "toolCallId": "c", "toolName": "sh"}
END = {"type": "tool_end", "toolCallId": "c", "toolName": "sh", "isError": False}


async def test_whatever_an_engine_writes_the_stream_is_lawful_and_nothing_is_dropped_unseen(world, converse):
    claimed = {"disposition": "allowed", "origin": "engine", "settlement": "user"}
    usage = {"inputTokens": 5, "totalInputTokens": 5, "outputTokens": 1}
    odd = [
        "Welcome!",
        [1],
        {"type": "newer", "n": 1},
        {"type": "text_delta", "delta": 5},
        {"type": "text_delta", "delta": "ok", "runId": "theirs", "eventId": None},
        {"type": "run_start", "cause": "prompt"},
        {"type": "turn_end", "usage": usage, "usageMissing": True},
        END | {"toolCallId": "never started", "errorCode": "x"},
        {"type": "tool_output", "toolCallId": "nobody", "delta": "x"},
        END | {"toolCallId": "never started"},
        START,
    ]
    late = [{"type": "done", "result": {"status": "completed"}}] * 2 + [
        {"type": "plan", "entries": [], "runId": "r"}
    ]
    script = {
        "odd": [{"raw": odd, "ask": ASK}, {"raw": [END | {"gate": claimed}]}],
        "bad ask": [{"ask": ASK | {"options": 1}}, {"text": "{result}"}],
        "bad end": [{"raw": [{"type": "done", "result": {"status": "great"}}], "silent": True}],
        "stale": [{"raw": [STALE, {"type": "text_delta", "delta": "Fresh."}]}],
        "first": [{"raw": [STALE], "silent": True}],
        "goal": [{"raw": [STALE | {"runId": "g", "continues": True}], "exit": 3}],
        "late": [{"raw": late, "silent": True}],
    }
    client = await converse(*world.events_engine(script))
    client.answer_with = "reject_once"
    assert (await client.prompt("odd"))["status"] == "completed"
    assert client.text() == "ok"
    assert [it["name"] for it in client.events("engine_event")] == [
        "not_json",
        "untyped",
        "newer",
        "tool_output",
        "tool_end",
    ]
    assert "text_delta is not valid: delta" in client.events("notice")[0]["text"]
    assert client.events("tool_end")[1]["gate"]["disposition"] == "denied"
    await client.prompt("bad ask")
    assert json.loads(client.text()) == {"type": "answer", "requestId": "q"}
    assert "result.status" in (await client.prompt("bad end"))["error"]["message"]
    await client.prompt("late")
    assert "runId" not in await client.next("plan")
    await client.prompt("first")
    await client.prompt("stale")
    assert client.text() == "Fresh."
    await client.prompt("goal")
    _, promised = await until(lambda: client.events("done")[1:] and client.events("done"))
    assert promised["result"]["error"]["code"] == "engine_exited"


async def test_an_engine_declares_commands_and_options_and_gets_them_again_after_a_crash(world, converse):
    manifest = manifest_with("steer")
    info = {
        "type": "session_info",
        "sessionId": "x",
        "options": [{"id": "fast", "name": "Fast", "value": False}],
    }
    script = {"hold": [{"raw": [manifest, info], "text": "…", "wait_for_file": "go"}], "crash": [{"exit": 3}]}
    client = await converse(*world.events_engine(script))
    client.begin("hold")
    await client.next("text_delta")
    client.send("steer", text="faster")
    client.send("set_option", id="fast", value=True)
    client.send("cancel")
    await client.next("done")
    assert "status 3: out of memory" in (await client.prompt("crash"))["error"]["message"]
    await client.prompt("hi")
    sent = [it["type"] for it in read_lines(world.project / "commands.log")]
    assert sent == ["prompt", "steer", "cancel", "set_option", "prompt", "set_option", "prompt"]


def test_the_engine_needs_a_command(world):
    done = world.cli("run", "--engine", "events", "hi")
    assert (done.returncode, "--engine-command" in done.stderr) == (2, True)


def arbitrary(kind):
    """Any value of a model's field type."""
    origin, parts = get_origin(kind), get_args(kind)
    if isinstance(kind, type) and issubclass(kind, Record):
        fields = {name: it for name, it in kind.model_fields.items() if not (it.metadata or it.exclude)}
        return st.builds(kind, **{name: arbitrary(it.annotation) for name, it in fields.items()})
    if isinstance(kind, type) and issubclass(kind, HubRecord):
        own = [it for it in structs.fields(kind) if it.name != "extra"]
        return st.builds(kind, **{it.name: arbitrary(it.type) for it in own})
    if origin in (Union, UnionType):
        return st.one_of(map(arbitrary, parts))
    if origin is list:
        return st.lists(arbitrary(parts[0]), max_size=2)
    if origin is dict:
        return st.dictionaries(st.text(), arbitrary(parts[1]), max_size=2)
    if kind is Any:
        return st.integers() | st.lists(st.none() | st.text(st.characters()), max_size=2)
    return st.floats(allow_nan=False, allow_infinity=False) if kind is float else st.from_type(kind)


@pytest.mark.parametrize("variant", [*get_args(ev.Event), *get_args(Command)], ids=lambda it: it.__name__)
@settings(max_examples=10)
@given(st.data())
def test_reading_what_we_wrote_gives_it_back(variant, data):
    written = data.draw(arbitrary(variant))
    if variant in get_args(Command):
        assert wire.read_command(codec.encode(written.to_wire()), 200) == written
        return
    match written:  # What the laws require of a writer.
        case ev.RunStart():
            written.cause = "goal"
        case ev.TurnEnd(usage_missing=True):
            written.usage = UNKNOWN_USAGE
        case ev.ToolEnd():
            written.is_error = True
            if failure := written.failure:
                written.error_code, written.delivered = failure.kind, failure.delivered
    read = wire.read_event(codec.decode(codec.encode(written.to_wire()), 200), "e")
    assert read.to_wire() == written.to_wire()


def test_the_shell_script_in_the_docs_is_an_engine(world):
    script = re.search(r"```sh\n(while .*?)```", SCHEMA.with_name("events.md").read_text(), re.DOTALL)[1]
    done = world.cli("run", "--engine", "events", "--engine-command", shlex.join(["sh", "-c", script]), "hi")
    assert (done.stdout, done.returncode) == ("Hello.\n", 0)


async def test_deltas_that_come_in_one_write_keep_their_bounds_their_fields_and_their_run(world, converse):
    def delta(text, **more):
        return {"type": "text_delta", "delta": text, **more}

    lines = [
        delta("a"),
        delta("b", runId="new"),
        delta("x", runId="old"),
        delta("c", mood="glad"),
        delta("d"),
    ]
    script = {
        "first": [{"raw": [STALE], "silent": True}],
        "go": [{"raw": ["\n".join(map(json.dumps, lines))]}],
    }
    client = await converse(*world.events_engine(script))
    await client.prompt("first")
    await client.prompt("go")
    deltas = [(it["delta"], it.get("mood")) for it in client.events("text_delta")]
    assert deltas == [("a", None), ("b", None), ("c", "glad"), ("d", None)]
    assert [it["data"] for it in client.events("engine_event")] == [lines[2]]
