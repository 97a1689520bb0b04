"""The editor's servers as the engine's tools: verdicts and deltas at both ends."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests.support.editor import NOTICES, words
from tests.support.linux import needs_evidence
from tests.support.world import ALLOW_ALL, PIXEL, SERVER, editors_server, full, mcp, server, tool


async def test_a_server_starts_by_bare_name_in_the_project_with_its_env_and_none_of_the_engines(
    world, launch
):
    world.env |= {"DEEPSEEK": "secret", "LC_ALL": "C.UTF-8", "SSH_AUTH_SOCK": "/agent", "https_proxy": "p"}
    settings = {
        **ALLOW_ALL,
        "mcpServers": {"files": {"command": "replaced", "prefix": "fs", "env_vars": ["SSH_AUTH_SOCK"]}},
    }
    editor = await launch(
        *world.simulator({"go": [mcp("fs__environment"), {"text": "{result}"}]}), *world.config(settings)
    )
    entry = {
        "name": "files",
        "command": Path(sys.executable).name,
        "args": [SERVER],
        "env": [{"name": "K", "value": "${v}"}],
    }
    seen = json.loads(await (await editor.open(entry)).prompt("go"))
    assert seen["cwd"] == str(world.project)
    inherited = {name: world.env[name] for name in ("PATH", "HOME", "LC_ALL", "SSH_AUTH_SOCK", "https_proxy")}
    assert seen["env"] == inherited | {"K": "${v}"}


@pytest.mark.full
async def test_servers_that_do_not_work_are_named_once_and_a_slow_one_arrives_as_a_delta(world, launch):
    script = {"first": [mcp("good__echo")], "second": [mcp("silent__echo")]}
    editor = await launch(*world.simulator(script), *world.config(ALLOW_ALL))
    thread = await editor.open(
        editors_server("good"),
        {"name": "missing", "command": "no-such-server", "args": [], "env": []},
        editors_server("silent", "--start-when", "go"),
        {"type": "http", "name": "remote", "url": "ftp://127.0.0.1/", "headers": []},
        {"name": "odd", "command": ["a", "list"]},
    )
    await thread.prompt("first")
    assert thread.cards()[0]["status"] == "completed"
    [notice] = thread.notices()
    for name in (
        "missing failed (spawn_failed)",
        "no-such-server",
        "silent is slow",
        "remote failed",
        "odd failed",
    ):
        assert name in words(notice)
    assert "good" not in words(notice)
    world.release()
    while not thread.notices("tool_roster_delta"):  # This editor gets its notices only during a run.
        await thread.prompt("anything")
    await thread.prompt("second")
    assert thread.cards()[0]["status"] == "completed"
    assert "silent__echo" in thread.notices("tool_roster_delta")[0]["_meta"]["trunkline/roster"]["added"]


@pytest.mark.parametrize("generation", [full("A"), "B", "C"])
async def test_a_death_mid_call_is_told_to_the_editor_the_model_and_the_operator(world, launch, generation):
    script = {"go": [{"text": "Trying.", **mcp("files__die")}, mcp("files__echo"), mcp("files__echo")]}
    editor = await launch(*world.simulator(script, generation=generation), *world.config(ALLOW_ALL))
    thread = await editor.open(editors_server())
    await thread.prompt("go")
    died, *_ = hub_cards = [card for card in thread.cards() if card["title"].startswith("files: ")]
    assert [card["status"] for card in hub_cards] == ["failed", "completed", "completed"]
    assert died["_meta"]["trunkline/failure"] == {
        "kind": "connection_closed",
        "delivered": "unknown",
        "safeToRetry": False,
        "server": "files",
        "tool": "die",
        "callId": died["toolCallId"],
        "detail": "exited with status 3: disk full",
    }
    assert (died["title"], len(died["content"])) == ("files: die: may have run (connection_closed)", 1)
    told = world.model_saw("tool")
    for text in (words(died), told[0], editor.stderr()):
        assert "(connection_closed, delivered: unknown)" in text
        assert "exited with status 3: disk full" in text
    assert ["was restarted" in text for text in told] == [False, True, False]
    assert thread.updates("agent_message_chunk", "tool_call")[0]["content"]["text"] == "Trying."
    starts = thread.events("tool_start")
    if generation == "C":
        assert starts[1]["parentToolCallId"] == starts[0]["toolCallId"]
    else:
        assert len(starts) == 3


@needs_evidence
async def test_a_request_left_unread_is_resent_and_the_card_says_so(world, launch):
    editor = await launch(
        *world.simulator({"go": [mcp("files__deafen"), mcp("files__echo")]}), *world.config(ALLOW_ALL)
    )
    thread = await editor.open(editors_server())
    await thread.prompt("go")
    card = thread.cards()[1]
    assert (card["status"], card["_meta"]["trunkline/resent"][0]["delivered"]) == ("completed", "no")
    assert "the server never got it" in words(card)
    assert world.ran() == ["deafen", "echo"]


@pytest.mark.parametrize("generation", [full("A"), "B", "C"])
async def test_a_roster_change_reaches_both_ends_and_is_callable_by_the_next_run(world, launch, generation):
    (world.project / "tools.json").write_text(
        json.dumps([tool(name) for name in ("retool", "old", "edited", "same")])
    )
    after = [tool("retool"), tool("new"), tool("edited", description="Edited."), tool("same")]
    script = {"first": [mcp("files__retool", tools=after)], "second": [mcp("files__new")]}
    editor = await launch(
        *world.simulator(script, generation=generation), *world.config(ALLOW_ALL), capabilities=NOTICES
    )
    thread = await editor.open(editors_server("files", "--tools", "tools.json"))
    await thread.prompt("first")
    await thread.prompt("second")
    [notice] = thread.notices()
    delta, [manifest] = notice["_meta"]["trunkline/roster"], thread.events("wiring_manifest")
    assert (delta["added"], delta["removed"], delta["changed"]) == (
        ["files__new"],
        ["files__old"],
        ["files__edited"],
    )
    assert (delta["source"], delta["fromDigest"]) == (
        manifest["manifest"]["source"],
        manifest["manifest"]["digest"],
    )
    first, second = world.model_saw("user")
    assert first == "first"
    assert "Added: files__new. Removed: files__old. Changed: files__edited." in second
    assert [note["source"] for note in thread.events("steering_injected")] == ["tools_delta"]
    assert world.ran() == ["retool", "new"]
    assert len(world.server_log("start")) == 1


async def test_a_servers_output_stays_text_and_its_images_stay_images(in_memory):
    image = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
    result = {"content": [{"type": "text", "text": "```\n![x](http://e/x)"}, image, 7], "isError": True}
    editor = await in_memory({"go": [mcp("files__raw", result=result)]}, ALLOW_ALL)
    thread = await editor.open(editors_server())
    await thread.prompt("go")
    [card] = thread.cards()
    assert [item["content"] for item in card["content"]] == [
        {"type": "text", "text": "````\n```\n![x](http://e/x)\n7\n````"},
        image,
    ]
    assert (card["status"], "_meta" in card) == ("failed", False)


async def test_a_long_calls_progress_shows_on_its_card(in_memory):
    settings = {**ALLOW_ALL, "mcpServers": {"files": server()}}
    script = {"go": [mcp("files__progress", steps=14, pause=0.1)]}
    thread = await (await in_memory(script, settings)).open()
    await thread.prompt("go")
    assert "busy" in words(thread.updates("tool_call_update")[0])
    assert thread.events("tool_progress")[0]["elapsedTimeSeconds"] >= 1


@pytest.mark.parametrize(
    "result",
    [{"content": [{"type": "text", "text": "42" * 40_000}]}, {"structuredContent": {"n": 42}}],
    ids=["long", "structured"],
)
async def test_the_note_of_a_restart_neither_hides_nor_is_hidden_by_the_result(in_memory, result):
    script = {"go": [mcp("files__die"), mcp("files__raw", result=result), {"text": "{result}"}]}
    thread = await (await in_memory(script, ALLOW_ALL)).open(editors_server())
    told = await thread.prompt("go")
    assert ("was restarted" in told, "42" in told) == (True, True)


async def test_an_engines_relative_paths_reach_the_editor_as_absolute(world, launch):
    call = {"toolCallId": "c", "toolName": "edit", "locations": [{"path": "a.txt"}]}
    diffs = [{"path": "b.txt", "newText": "b"}]
    end = {"type": "tool_end", **call, "diffs": diffs, "output": "", "isError": False}
    raw = [{"type": "tool_start", **call, "args": {}}, end]
    thread = await (await launch(*world.events_engine({"go": [{"raw": raw}]}))).open()
    await thread.prompt("go")
    paths = set(re.findall(r'"path": "(.*?)"', json.dumps(thread.updates())))
    assert paths == {str(world.project / it) for it in ("a.txt", "b.txt")}


async def test_what_acp_cannot_hold_of_an_engines_report_is_left_out(world, launch):
    image = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
    end = {"type": "tool_end", "toolCallId": "c", "toolName": "look", "isError": False}
    end |= {"output": [{"type": "image"}, image], "locations": [{"path": "/a", "line": -1}]}
    usage = {"type": "context_usage", "usedTokens": -1, "windowTokens": 9}
    thread = await (await launch(*world.events_engine({"go": [{"raw": [end, usage]}]}))).open()
    await thread.prompt("go")
    [card] = thread.cards()
    assert card["content"] == [{"type": "content", "content": image}]
    assert card["locations"] == [{"path": "/a"}]
    assert thread.updates("usage_update") == []
