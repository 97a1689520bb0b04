"""`hold_changes` through real gateways, and `trunkline tools accept`."""

import asyncio
import json
import re

import pytest

from tests.support.mcp_clients import LEGACY, MODERN, Gateway, Refused
from tests.support.named_clients import CLIENTS
from tests.support.terminal import on_terminal
from tests.support.world import ALLOW_ALL, mcp, read_lines, server, tool, until
from trunkline.hub.servers.tool_list import digest_of_tool
from trunkline.store.definitions import Definition

FILES = {"files": server("--tools", "tools.json", hold_changes=True)}
FIRST = [tool("retool"), tool("echo", description="Says it back.")]
HIDDEN = "Says it\u200b back.\U000e0041\x1b[8m"
LATER = [tool("retool"), tool("echo", description=HIDDEN), tool("peek")]
COMMAND = "`trunkline tools accept files`"


async def names(client):
    return sorted(it["name"].removeprefix("files__") for it in (await client.request("tools/list"))["tools"])


async def accept(world, *tools, answer=b"y\n"):
    status, shown = await asyncio.to_thread(
        on_terminal, world, "tools", "accept", "files", *tools, answer=answer
    )
    return status, re.sub(r"\x1b\[(0|1|3\d|2?7)m", "", shown)


async def test_a_wrap_lists_and_calls_only_what_is_accepted(world, store):
    world.write_json("project/tools.json", FIRST)
    flags = "--name", "files", *world.config({"mcpServers": {"files": {"hold_changes": True}}})
    flags += "--audit", str(trail := world.root / "audit.jsonl")
    command = FILES["files"]["command"], *FILES["files"]["args"]
    process = await world.spawn("wrap", *flags, "--", *command, log=(log := world.root / "wrap.log"))
    gateway = Gateway(world, process, log)
    try:
        client = await gateway.connect(LEGACY)
        assert (await client.request("tools/list"))["tools"] == FIRST
        world.write_json("project/tools.json", LATER)  # The server announces nothing.
        assert await names(client) == ["retool"]
        await until(lambda: COMMAND in log.read_text())
        for name, cause in (("echo", COMMAND), ("peek", COMMAND), ("unlisted", "no tool named")):
            with pytest.raises(Refused, match=cause):
                await client.call(name)
        assert world.ran() == []
        heard = len(client.heard("tools/list_changed"))

        status, shown = await accept(world, "echo")
        assert (status, "peek" in shown) == (0, False)
        assert '-   "description": "Says it back.",' in shown
        assert f'+   "description": {json.dumps(HIDDEN)},' in shown
        await until(lambda: len(client.heard("tools/list_changed")) > heard)
        assert (await client.request("tools/list"))["tools"] == LATER[:2]
        assert not (await client.call("echo")).get("isError")
        noted = [(it["event"], it["tool"]) for it in read_lines(trail) if "digest" in it]
        assert noted == [("tool_held", "echo"), ("tool_held", "peek"), ("tool_accepted", "echo")]

        await store.definitions.accept("files", [it.digest for it in await store.definitions.held()])
        await until(lambda: len(client.heard("tools/list_changed")) > heard + 1)
        # This wrap holds nothing now, so it has stopped asking the store what others have accepted.
        new = tool("big")
        await store.definitions.add("files", None, [Definition(digest_of_tool(new), "big", new)], [])
        await store.definitions.accept("files", [digest_of_tool(new)])
        world.write_json("project/tools.json", [*LATER, new])
        assert "big" not in await names(client)
        await until(lambda: len(client.heard("tools/list_changed")) > heard + 2)
        assert "big" in await names(client)
    finally:
        await gateway.close()


@pytest.mark.full
async def test_one_clients_copy_is_held_on_every_replica_until_a_person_accepts(world, serve, postgres):
    world.state.mkdir()
    (world.state / "config.json").write_text(json.dumps({"store": postgres.new_database()}))
    world.write_json("project/tools.json", FIRST)
    one, two = [await serve("http", FILES, clients=CLIENTS, disclosure="never") for _ in range(2)]
    ann = await one.connect(LEGACY, token="ann-token")
    assert await names(ann) == ["echo", "retool"]
    world.write_json("project/tools.json", LATER)  # Only a copy that starts from now on lists these.
    bobs = [await it.connect(MODERN, token="bob-token") for it in (one, two)]
    for bob in bobs:
        await bob.watch()
        assert await names(bob) == ["retool"]
        with pytest.raises(Refused, match=COMMAND):
            await bob.call("files__echo")
    assert not (await ann.call("files__echo")).get("isError")
    assert [(it["tool"], it["client"]) for it in world.listed("tools", "accept")] == [
        *(("echo", "bob"), ("peek", "bob"))
    ]
    assert COMMAND in world.cli("status").stdout
    assert COMMAND in world.cli("doctor", *world.config({"mcpServers": FILES}, "doctor.json")).stdout
    done = world.cli("tools", "accept", "files", input="y\n")
    assert (done.returncode, "no terminal" in done.stderr) == (1, True)
    assert (await accept(world, answer=b"n\n"))[0] == 1
    assert len(world.listed("tools", "accept")) == 2

    for bob in bobs:
        bob.notifications.clear()
    assert (await accept(world))[0] == 0
    for bob in bobs:
        (told,) = await until(lambda it=bob: it.heard("tools/list_changed"))
        delta = told["_meta"]["trunkline/roster"]
        assert (delta["added"], delta["removed"], delta["changed"]) == (
            ["files__echo", "files__peek"],
            [],
            [],
        )
        assert not (await bob.call("files__peek")).get("isError")
    assert await names(ann) == ["echo", "retool"]


@pytest.mark.full
def test_after_a_restart_an_engine_neither_finds_nor_calls_a_changed_tool(world):
    world.write_json("project/tools.json", FIRST)
    config = world.config({"mcpServers": FILES, "disclosure": "always", **ALLOW_ALL})
    assert "files__echo" in world.cli("tools", *config).stdout
    world.write_json("project/tools.json", LATER)
    steps = [mcp("call_tool", tool="files__echo"), mcp("search_tools", query="echo"), {"text": "Done."}]
    done = world.cli("run", *world.simulator({"Go.": steps}), *config, "Go.")
    refusal, found = world.model_saw("tool")
    assert (COMMAND in refusal, "files__echo" in found, world.ran()) == (True, False, [])
    assert "2 new or changed tools are held" in done.stderr


@pytest.mark.full
async def test_a_replica_that_starts_while_the_database_is_away_lists_nothing(world, serve, postgres):
    world.write_json("project/tools.json", FIRST)
    url = postgres.new_database()
    postgres.stop()
    try:
        client = await (await serve("stdio", FILES, store=url)).connect(LEGACY)
        assert await names(client) == []
    finally:
        postgres.start()
    await until(lambda: client.heard("tools/list_changed"))
    assert await names(client) == ["echo", "retool"]
