"""`trunkline events`, its schema, and `trunkline check`."""

import asyncio
import json
import subprocess

import psutil
import pytest
from click.testing import CliRunner

from tests.support.events_client import SCHEMA, manifest_with, validator
from tests.support.world import TRUNKLINE, living, mcp, server, until
from trunkline.cli.main import main

HELD = {"hold": [{"text": "Busy.", "wait_for_file": "go"}]}


def test_the_published_schema_is_the_generated_one_and_rejects_what_the_wire_forbids(world):
    assert json.loads(world.cli("events", "--schema").stdout) == json.loads(SCHEMA.read_text())
    assert validator("Event").is_valid({"type": "text_delta", "delta": "", "newer": 1})
    for event in ({"delta": ""}, {"type": "text_delta"}, {"type": "text_delta", "delta": "", "runId": None}):
        assert not validator("Event").is_valid(event)


def test_piped_prompts_are_finished_and_each_bad_line_is_named(world):
    lines = [
        '\ufeff{"type":"prompt","text":"call"}\r',
        "",
        "{not json",
        '{"type":"teleport"}',
        '{"type":"prompt"}',
        '{"type":"steer","text":"x"}',
        '{"type":"answer","requestId":"never asked"}',
        json.dumps({"type": "prompt", "text": "x" * 2000}),
        '{"type":"prompt","text":"last","newer":1}',
    ]
    config = world.config({"mcpServers": {"files": server()}, "limits": {"max_message_bytes": 2000}})
    done = world.cli(
        "events", *world.events_engine({"call": [mcp("files__echo")]}), *config, input="\n".join(lines)
    )
    events = [json.loads(line) for line in done.stdout.splitlines()]
    refusals = [event["text"] for event in events if event.get("code") == "command_refused"]
    expected = {
        3: "not JSON",
        4: "one of: prompt",
        5: "text: Field required",
        6: "steer",
        8: "max_message_bytes",
    }
    for refusal, (number, cause) in zip(refusals, expected.items(), strict=True):
        assert refusal.startswith(f"Line {number}:")
        assert cause in refusal
    assert [it["result"]["status"] for it in events if it["type"] == "done"] == ["completed"] * 2
    assert [it["gate"]["settlement"] for it in events if it["type"] == "tool_end"] == ["unreachable"]
    assert (done.returncode, world.ran()) == (0, [])
    assert world.cli("check", "-", input=done.stdout).returncode == 0


async def test_a_session_takes_options_and_is_continued_by_its_id(world, converse):
    flags = (
        *world.simulator({"call": [mcp("files__echo")]}),
        *world.config({"mcpServers": {"files": server()}}),
    )
    client = await converse(*flags)
    session_id = (await client.next("session_info"))["sessionId"]
    client.send("set_option", id="mode", value="allow_all")
    await client.prompt("call")
    await client.close()
    await (await converse(*flags, "--session", session_id)).prompt("call again")
    assert (world.ran(), world.model_saw("user")) == (["echo"] * 2, ["call", "call again"])


async def test_a_signal_ends_the_run_lawfully(world, converse):
    client = await converse(*world.events_engine(HELD))
    client.begin("hold")
    await client.next("text_delta")
    client.process.terminate()
    assert (await client.next("done"))["result"]["status"] == "cancelled"


async def test_a_client_that_is_gone_leaves_nothing_running(world):
    command = [TRUNKLINE, "events", *world.events_engine(HELD)]
    with subprocess.Popen(command, stdin=-1, stdout=-1, env=world.env, cwd=world.project) as gateway:
        gateway.stdin.write(b'{"type":"prompt","text":"hold"}\n')
        gateway.stdin.close()
        await asyncio.to_thread(next, (line for line in gateway.stdout if b"Busy." in line))
        family = [process := psutil.Process(gateway.pid), *process.children(recursive=True)]
        gateway.stdout.close()
        await until(lambda: not living(family))


MANIFEST = manifest_with()
START = {"type": "run_start", "cause": "prompt", "runId": "r"}
DONE = {"type": "done", "runId": "r", "result": {"status": "completed"}}
END = {"type": "tool_end", "runId": "r", "toolCallId": "c", "toolName": "t", "isError": False}


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        ([MANIFEST, "", START, {"type": "newer"}, DONE], "4 events obey the laws"),
        ([MANIFEST, "", START, END, DONE], "line 4 breaks law 3: call 'c' is not open"),
        ([MANIFEST, START, END | {"isError": "no"}], "line 3 breaks law 6: not a valid tool_end: isError"),
        ([MANIFEST, START], "line 2 breaks law 2: the stream ends inside a run"),
        ([MANIFEST, "\x1b[2J"], "line 2 is not an event: not JSON"),
        ([{"command": "prompt"}], "line 1 is not an event"),
        ([], "it has no events"),
    ],
)
def test_check_names_the_line(tmp_path, lines, verdict):
    text = "".join((it if isinstance(it, str) else json.dumps(it)) + "\r\n" for it in lines)
    (path := tmp_path / "run.jsonl").write_bytes(text.encode("utf-8-sig"))
    done = CliRunner().invoke(main, ["check", str(path)])
    assert verdict in done.output
    assert done.exit_code == ("obey" not in verdict)
