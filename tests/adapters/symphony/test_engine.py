"""Options, commands and the archive, at the adapter's own interface, with the real Symphony."""

import asyncio
import json
import os
import signal
import sys

import pytest

from tests.support.driver import Driver, each, lawful, statuses
from tests.support.fixtures import OFFLINE_SYMPHONY
from tests.support.world import PIXEL, builtin, until
from trunkline.events import commands as cmd
from trunkline.events.prompt_text import prefixed
from trunkline.events.union import SteeringInjected
from trunkline.interfaces.engine import EngineError, KeyMissing
from trunkline.wire.limits import Limits
from trunkline_symphony.engine import SymphonyEngine

# The terminal UI builds its agent like this.
TERMINAL_SESSION = """
import asyncio
from coding_agent.agent import build_agent
from coding_agent.protocols.stdio.commands import execute

agent = build_agent(workspace=".", session_id="from-tui", client="tui")
asyncio.run(agent.run("remember 42"))
asyncio.run(execute(agent, "/effort low"))
"""
TERMINAL_OWNER = """
import sys
from coding_agent.addons.persistence.active import register_active

register_active("s1", workspace=".", kind="tui")
print("owned", flush=True)
sys.stdin.read()
"""


def archive(world):
    return SymphonyEngine.archive(["not-installed"], {"HOME": str(world.home)}, Limits())


def values(driver):
    return {option["id"]: option["value"] for option in each(driver.events, "session_info", "options")[-1]}


def snapshot(world):
    return {path: path.stat().st_mtime_ns for path in world.root.rglob("*")}


@pytest.mark.full
async def test_a_terminal_session_is_listed_resumed_and_takes_options(world, model):
    model.script = {"remember": [{"text": "Noted."}]}
    maker = await asyncio.create_subprocess_exec(
        sys.executable, "-c", TERMINAL_SESSION, cwd=world.project, env=world.env
    )
    assert await maker.wait() == 0
    [session] = await archive(world).sessions(world.project)
    assert (session.id, session.title, session.cwd) == ("from-tui", "remember 42", None)

    async with Driver(world, SymphonyEngine, ["symphony", "--model", "local:first"], session.id) as driver:
        info = await driver.reach("session_info")
        assert values(driver) == {"model": "local:first", "thinking": "low"}
        assert [choice["value"] for choice in info["options"][0]["choices"]] == [
            "local:first",
            "local:second",
        ]
        hints = {command["name"]: command.get("hint") for command in info["commands"]}
        assert (hints["personality"], hints["compact"]) == ("[id]", None)
        assert not {"model", "effort", "quit", "addon"} & hints.keys()

        driver.chosen |= {"thinking": "high", "model": "local:second"}
        assert [driver.engine.apply_option(it) for it in ("thinking", "model")] == [True, False]
        assert "Effort: high" in each(await driver.run("/status"), "text_delta", "delta")[0]
        await driver.restart()
        assert values(driver) == driver.chosen
        await driver.run("what was it?")
    assert (model.saw("user"), model.saw("assistant")) == (["remember 42", "what was it?"], ["Noted."])
    assert model.requests[-1]["model"] == "second"
    assert "local:second" not in (world.home / ".symphony/config.json").read_text()
    assert not (world.home / ".symphony/sessions/from-tui").exists()
    assert statuses(lawful(await archive(world).history(session.id, world.project))) == ["completed"] * 2


@pytest.mark.full
async def test_a_session_has_one_writer_at_a_time(world, model):
    async def terminal():
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", TERMINAL_OWNER, env=world.env, stdin=pipe, stdout=pipe, stderr=pipe
        )
        return process, await process.stdout.readline() == b"owned\n"

    other, is_owner = await terminal()
    assert is_owner
    with pytest.raises(EngineError, match="open in another Symphony"):
        await Driver(world, SymphonyEngine, ["symphony"]).__aenter__()
    assert not list(world.home.rglob("transcript.jsonl"))
    await other.communicate(b"\n")

    # What a killed engine leaves, with a pid that is in use again.
    stale = {"session_id": "s1", "pid": os.getpid(), "kind": "editor"}
    (world.home / f".symphony/active/{os.getpid()}.json").write_text(json.dumps(stale))
    async with Driver(world, SymphonyEngine, ["symphony"]) as driver:
        assert statuses(await driver.run("hi")) == ["completed"]
        other, is_owner = await terminal()
        assert b"owned by another live Symphony" in (await other.communicate(b"\n"))[1]
    other, is_owner = await terminal()
    await other.communicate(b"\n")
    assert is_owner


async def test_a_stdio_sessions_history_matches_what_was_live(world, model):
    settings = {"harness": {"context_limits": {"local:first": 8000}, "compaction_keep_recent_tools": 1}}
    (world.home / ".symphony/config.json").write_text(json.dumps(OFFLINE_SYMPHONY | settings))
    model.script = {
        "first": [
            {"text": "Writing.", **builtin("write_file", path="a.txt", content="one\n")},
            builtin("patch", path="a.txt", old_str="one", new_str="two"),
            builtin("bash", command="seq 3000; until [ -e go ]; do sleep 0.02; done; exit 3"),
            builtin("spawn_agent", prompt="measure", label="m", background=False),
            {"text": "Done."},
        ],
        "measure": [builtin("read_file", path="missing"), {"text": "Child."}],
        "second": [{"text": "partial", "hold": True}],
    }
    image = cmd.Image(media_type="image/png", data=PIXEL)
    noted = prefixed("first", [SteeringInjected(source="s", preview="A note.")])
    async with Driver(world, SymphonyEngine, ["symphony"]) as driver:
        driver.begin(cmd.Prompt(text=noted, attachments=[image]))
        await driver.reach("tool_output")
        driver.send(cmd.Steer(text="also"))
        await until(lambda: not driver.engine.is_behind)
        world.release()
        live = await driver.finish()
        assert each(live, "human_input", "text") == ["also"]
        assert each(await driver.run("/compact"), "notice", "code") == ["compacting"]
        driver.begin("second")
        await until(lambda: "partial" in each(driver.events, "text_delta", "delta"))
        [lost] = [it for it in await driver.run(cmd.Steer(text="late"), cmd.Cancel()) if "delivery" in it]
        assert (lost["delivery"], lost["text"]) == ("blocked", "late")

    transcript = world.home / ".symphony/sessions/s1/transcript.jsonl"
    assert '"type": "compaction"' in transcript.read_text()  # So it holds some messages twice.
    with transcript.open("a") as file:
        file.write('{"type": "run_started", "payload": {"prompt": "killed"}}\n{"type": "run_comp')
    before = snapshot(world)
    assert [(it.id, it.title) for it in await archive(world).sessions(world.project)] == [("s1", "first")]
    events = lawful(await archive(world).history("s1", world.project))
    for session_id in ("../sessions/s1", "..", "", "x" * 300, *each(live, "task_progress", "taskId")):
        assert await archive(world).history(session_id, world.project) is None
    assert snapshot(world) == before

    prompts = each(events, "run_start", "prompt")
    assert [prompt["text"] for prompt in prompts] == ["first", "second", "killed"]
    assert prompts[0]["attachments"] == [image.to_wire()]
    assert statuses(events) == ["completed", "cancelled", "failed"]
    assert each(events, "text_end", "content") == ["Writing.", "Child.", "Done."]
    assert each(events, "human_input", "text") == ["also"]
    each(live, "tool_start", "diffs")[0][0]["oldTextUnknown"] = (
        True  # Only the live call saw that it was new.
    )
    each(live, "tool_start", "diffs")[1][0].pop("line", None)  # Only the file of that time could tell.
    for variant, keys in {
        "tool_start": "label kind locations diffs",
        "tool_end": "isError structured",
    }.items():
        for key in keys.split():
            assert each(events, variant, key) == each(live, variant, key)
    assert each(events, "tool_end", "structured")[2]["exitCode"] == 3
    assert each(events, "tool_start", "parentToolCallId")[-1] == each(events, "tool_start", "toolCallId")[-2]

    transcript.with_name("metadata.json").write_text('{"version": 2}')
    assert await archive(world).sessions(world.project) == []
    with pytest.raises(EngineError, match="format"):
        await archive(world).history("s1", world.project)


async def test_a_steer_that_dies_with_the_engine_is_reported_then_and_not_in_the_next_run(world, model):
    model.script = {"stall": [{"text": "partial", "hold": True}], "again": [{"text": "Done."}]}
    noting_pid = ["sh", "-c", 'echo $$ >pid; exec symphony "$@"', "sh"]
    async with Driver(world, SymphonyEngine, noting_pid) as driver:
        driver.begin("stall")
        await driver.reach("text_delta")
        driver.send(cmd.Steer(text="lost"))
        os.kill(int((world.project / "pid").read_text()), signal.SIGKILL)
        await driver.engine.lost()
        at_its_death = each(driver.events, "human_input", "delivery")
        await driver.restart()
        assert each(await driver.run("again"), "human_input", "text") == []
    assert at_its_death == ["blocked"]


async def test_a_missing_key_names_the_cure(world):
    assert (await archive(world).sessions(world.project), list(world.home.iterdir())) == ([], [])
    with pytest.raises(KeyMissing, match=r"(?s)Set OPENAI_API_KEY.*starts Trunkline"):
        await Driver(world, SymphonyEngine, ["symphony"]).__aenter__()
