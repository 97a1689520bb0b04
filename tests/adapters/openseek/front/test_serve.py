"""The front as a process, with the simulator as its engine."""

import json
from subprocess import PIPE

import psutil
import pytest

from tests.support.openseek_ui import ENDINGS, named, names, text_of
from tests.support.world import ALLOW_ALL, PIXEL, TRUNKLINE, builtin, living, mcp, server, tool, until

SCRIPT = {
    "crash": [{"text": "Bye", "exit": 7}],
    "again": [{"text": "Back."}],
    "wait": [{"text": "Waiting.", "wait_for_file": "go"}],
    "flood": [{"text": "x" * 10_000, "repeat": 1000}],
    "hold": [mcp("files__hold", until="never")],
    "think": [{"reasoning": ["Hm", "m."], "text": ["One ", "two\u2028."]}],
    "echo": [{"text": "Calling.", **mcp("files__echo", word="hi")}, {"text": "Got {result}"}],
    "die": [mcp("files__die"), {"text": "Oh."}],
    "retool": [mcp("files__retool", tools=[tool("echo"), tool("fresh")]), {"text": "Done."}],
    "escalate": [builtin("mbtx", source="touch ran", escalated=True), {"text": "Done."}],
}


def start_unread(world, flags, prompt):
    """A front that has had one prompt and EOF, and whose output nobody reads yet."""
    command = [TRUNKLINE, "openseek", "serve", *flags]
    process = psutil.Popen(command, stdin=PIPE, stdout=PIPE, env=world.env, cwd=world.project)
    with process.stdin:
        process.stdin.write(json.dumps({"command": "prompt", "text": prompt}).encode())
    return process


async def test_a_conversation_with_tools_approvals_and_a_crash(world, open_ui):
    servers = {"files": server("--tools", "tools.json"), "gone": {"command": "no-such-program"}}
    flags = [*world.simulator(SCRIPT), *world.config({"mcpServers": servers})]
    ui = await open_ui(*flags, "--session=work", "--approval", "ask")
    failed, registered = await ui.read_to("mcp_tools_registered")
    assert (failed["event"], failed["server"]) == ("mcp_connect_failed", "gone")
    assert registered["servers"] == 2 and "files__echo" in registered["names"]

    lines = await ui.turn("think")
    assert names(lines) == [
        *("agent_step", "reasoning_delta", "reasoning_delta", "assistant_delta", "assistant_delta"),
        *("reasoning_message", "assistant_message", "usage", "agent_finished"),
    ]
    assert text_of(lines) == lines[-1]["answer"] == "One two\u2028."

    ui.send("prompt", text="echo")
    request = await ui.next("approval_requested")
    assert (request["tool_name"], json.loads(request["body"])) == ("files__echo", {"word": "hi"})
    running = ui.log("work")[-1]["payload"]
    assert (running["content"], running["tool_calls"][0]["arguments"]) == ("Calling.", '{"word":"hi"}')
    ui.send("approval", id="no such request", allow=True)
    ui.send("approval", id=request["id"], allow=False)
    resolved, result = await ui.read_to("tool_result")
    assert (resolved["outcome"], result["is_error"], world.ran()) == ("rejected", True, [])
    await ui.finish()

    ui.allows = True
    await ui.turn("escalate")
    assert (world.project / "ran").exists()

    (result,) = named(await ui.turn("die"), "tool_result")
    failure = result["trunkline/failure"]
    assert (failure["kind"], failure["delivered"]) == ("connection_closed", "unknown")
    assert result["is_error"] and "may have run" in result["content"]

    ui.send("prompt", text="retool")
    registered = await ui.next("mcp_tools_registered")
    assert registered["names"] == ["files__echo", "files__fresh"]
    assert registered["trunkline/roster"]["added"] == ["files__fresh"]
    await until(lambda: len(named(ui.lines, "agent_finished")) == 5)
    ui.send("prompt", text="crash")
    assert "status 7" in (await ui.next("turn_failed"))["error"]
    assert (await ui.turn("again"))[-1]["event"] == "agent_finished"


async def test_queueing_steers_cancel_bad_lines_and_eof(world, open_ui):
    ui = await open_ui(*world.simulator(SCRIPT), *world.config({"limits": {"max_message_bytes": 100_000}}))
    ui.send("cancel")
    ui.send("compact")
    ui.send("steer", text="idle")
    ui.send("jobs_snapshot", request_id="j")
    for line in (b"", b"[]", b'"%s"' % (b"x" * 100_000), b"[" * 300 + b"]" * 300):
        ui.write(line)
    lines = await ui.turn(" ")
    assert names(lines) == [
        *("compaction_failed", "steer_dropped", "jobs_snapshot", *["command_error"] * 3),
        *("agent_step", "turn_failed"),
    ]
    assert "max_message_bytes" in lines[4]["error"] and "max_nesting" in lines[5]["error"]

    ui.send("prompt", text="wait")
    ui.send("prompt", text="wait more")
    await ui.next("assistant_delta")
    ui.send("cancel")
    assert (await ui.finish())[-1] == {"event": "agent_aborted", "reason": "interrupted"}
    await ui.next("assistant_delta")
    ui.send("steer", text="left", submission_id="s1")
    ui.send("compact")
    ui.send("prompt", text="last")
    ui.write(b"oops")
    ui.send("prompt", text="unread")
    assert (await ui.next("command_error"))[
        "error"
    ] == "command stream: Invalid character 'o' at line 1, column 0"
    lines = await ui.end_by(world.release)
    assert named(lines, "steer_applied", "steer_dropped")[0]["submission_id"] == "s1"
    assert names(named(lines, *ENDINGS, "compaction_finished")) == [
        *("agent_finished", "compaction_finished", "agent_finished")
    ]
    assert lines[-1]["answer"] == "You said: last"
    assert not (world.project / ".openseek").exists()


@pytest.mark.full
async def test_a_goal_starts_turns_until_it_is_met(world, open_ui):
    script = {"win": [builtin("goal", status="met"), {"text": "Won."}]}
    ui = await open_ui(*world.simulator(script))
    ui.send("goal", action="set", text="win", auto=True)
    ui.send("prompt", text="hi")
    lines = [*await ui.read_to("goal_updated"), *await ui.finish(), *await ui.finish(), *await ui.end_input()]
    marks = named(lines, "goal_updated", "goal_continue", "agent_finished")
    assert [it.get("goal") or it.get("remaining") for it in marks] == ["win", None, 19, None, None]
    assert names(marks).count("goal_updated") == 2


@pytest.mark.full
async def test_an_image_reaches_the_engine(world, open_ui):
    ui = await open_ui(*world.simulator(SCRIPT, generation="C"))
    ui.send("prompt", text="look", images=[f"data:image/png;base64,{PIXEL}"])
    await ui.finish()
    assert world.model_saw("user")[0][1]["data"] == PIXEL


@pytest.mark.full
async def test_sigterm_ends_the_turn_with_its_calls_verdict(world, open_ui):
    config = world.config({"mcpServers": {"files": server()}, **ALLOW_ALL})
    ui = await open_ui(*world.simulator(SCRIPT), *config, "--session", "s")
    ui.send("prompt", text="hold")
    ui.send("prompt", text="queued")
    await until(world.ran)
    result, ending = (await ui.end_by(ui.process.terminate))[-2:]
    assert (result["trunkline/failure"]["delivered"], ending["event"]) == ("unknown", "agent_aborted")
    assert ui.log("s")[-1]["payload"]["kind"] == "interrupted"


@pytest.mark.full
async def test_a_client_that_dies_leaves_no_process(world):
    process = start_unread(world, world.simulator(SCRIPT), "wait")
    assert any(b"Waiting." in line for line in process.stdout)
    family = [process, *process.children(recursive=True)]
    process.stdout.close()
    await until(lambda: not living(family))
    assert process.wait() == 0


@pytest.mark.full
async def test_a_slow_reader_slows_the_engine_and_loses_nothing(world):
    flags = [*world.simulator(SCRIPT), "--record", str(world.records)]
    with start_unread(world, flags, "flood") as process:
        sizes = []

        def has_stalled():
            sizes.append(sum(path.stat().st_size for path in world.records.glob("*.jsonl")))
            return sizes[-1] > 1_000_000 and sizes[-100:] == [sizes[-1]] * 100

        await until(has_stalled)
        assert sizes[-1] < 5_000_000
        lines = [json.loads(line) for line in process.stdout]
    assert (len(text_of(lines)), lines[-1]["event"]) == (10_000_000, "agent_finished")


@pytest.mark.full
async def test_symphony_is_driven_like_openseek(world, model, open_ui):
    model.script = {
        "echo": [{"text": "Calling.", **builtin("mcp__hub__files__echo", word="hi")}, {"text": "Done."}]
    }
    flags = [
        "--engine",
        "symphony",
        *world.config({"mcpServers": {"files": server()}}),
        "--approval",
        "always",
    ]
    ui = await open_ui(*flags, "--session", "s", "--model", "deepseek-v4-pro")
    lines = await ui.turn("echo")
    assert (text_of(lines), world.ran()) == ("Calling.Done.", ["echo"])
    assert [line["step"] for line in named(lines, "agent_step")] == [1, 2]
    assert [item["kind"] for item in ui.log("s")] == [
        "user",
        "assistant",
        "tool_result",
        "assistant",
        "terminal",
    ]
    assert "does not offer 'deepseek-v4-pro'" in ui.stderr()
