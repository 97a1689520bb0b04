"""A gateway behind a gateway, both with one store. The inner one has a server of its own."""

import pytest

from tests.adapters.acp.engine.agents import gateway
from tests.support.driver import each
from tests.support.editor import NOTICES, values
from tests.support.world import ALLOW_ALL, editors_server, mcp, read_lines, server, tool, until


def inner(world, script, **settings):
    config = {"mcpServers": {"own": server("--tools", "tools.json")}, **settings}
    flags = [*world.config(config, "inner.json"), "--record", str(world.root / "inner")]
    return gateway(*world.simulator(script), *flags)


def told(events, *variants):
    return [
        {key: it for key, it in event.items() if key != "runId"}
        for event in events
        if event["type"] in variants
    ]


def inner_events(world):
    [path] = (world.root / "inner").glob("*.jsonl")
    return read_lines(path)


@pytest.mark.full
async def test_the_calls_verdicts_and_deltas_of_both_gateways_are_each_shown_once(world, launch):
    script = {
        "inner": [
            mcp("own__echo", n=1),
            mcp("own__die"),
            mcp("own__retool", tools=[tool("new")]),
            {"text": "Done."},
        ],
        "outer": [{"text": "First."} | mcp("files__die"), {"text": "Second."}],
    }
    editor = await launch(*inner(world, script), capabilities=NOTICES)
    thread = await editor.open(editors_server())
    editor.answer_with = "allow_once"
    assert await thread.prompt("inner") == "Done."
    [notice] = await until(lambda: thread.notices("tool_roster_delta"))
    assert notice["_meta"]["trunkline/roster"]["added"] == ["own__new"]
    assert [card["status"] for card in thread.cards()] == ["completed", "failed", "completed"]
    same = ("tool_start", "tool_end", "text_end", "done")
    assert told(thread.events(), *same) == told(inner_events(world), *same)
    assert each(thread.events(), "tool_end", "delivered") == [None, "unknown", None]

    assert await thread.prompt("outer") == "First.Second."
    [card] = thread.cards()
    assert card["_meta"]["trunkline/failure"]["server"] == "files"
    assert (len(editor.asks()), world.ran()) == (4, ["echo", "die", "retool", "die"])
    assert "files__die" in await thread.prompt("/calls")
    assert len(world.listed("calls")) == 4


@pytest.mark.full
async def test_a_cancel_brings_back_the_inner_verdict_and_the_session_can_be_loaded(world, launch):
    flags = inner(
        world, {"first": [mcp("own__hold", until="never")], "again": [{"text": "Back."}]}, **ALLOW_ALL
    )
    editor = await launch(*flags)
    thread = await editor.open()
    await thread.set("engine_mode", "read_only")
    run = thread.begin("first")
    await until(world.ran)
    thread.cancel()
    assert await run == "cancelled"
    [card] = thread.cards()
    assert card["_meta"]["trunkline/failure"]["delivered"] == "unknown"
    await editor.close()

    editor = await launch(*flags)
    listed = await editor.request("session/list", cwd=str(world.project))
    assert [it["sessionId"] for it in listed["sessions"]] == [thread.id]
    loaded = await editor.load(thread.id)
    assert (len(loaded.cards()), values(loaded.opening)["engine_mode"]) == (1, "read_only")
    assert await loaded.prompt("again") == "Back."
    assert world.model_saw("user")[0] == "first"
    assert world.model_saw("user")[-1].count("may have run") == 1
