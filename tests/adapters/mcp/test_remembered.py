"""Remembered rosters and lazy start through real processes, merged and wrapped, and how setup fills them."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.mcp_clients import LEGACY, MODERN, Gateway
from tests.support.world import TRUNKLINE, server, tool, until
from trunkline.cli.setup.remembering import EntryStart, remember
from trunkline.config.hosts.known import CODEX, GEMINI

pytestmark = pytest.mark.full


def command(world, way, entry, *flags):
    if way == "wrap":
        return ["wrap", "--name", "s", *flags, "--", entry["command"], *entry["args"]]
    return ["mcp", *flags, *world.config({"mcpServers": {"s": entry | {"prefix": ""}}})]


def fixture(era):
    return (
        f"PYTHONPATH={Path(__file__).parents[3]} exec {sys.executable} -m conformance.mcp_fixture --era {era}"
    )


def fill(world, arguments, host=GEMINI):
    return remember(host, [EntryStart("entry", [TRUNKLINE, *arguments], world.env, world.project)])


@pytest.fixture
async def start(world):
    gateways = []

    async def start_one(arguments):
        log = world.root / f"gateway-{len(gateways)}.log"
        gateways.append(Gateway(world, await world.spawn(*arguments, log=log), log))
        return gateways[-1]

    yield start_one
    for gateway in gateways:
        if gateway.process.returncode is None:
            await gateway.close()


async def names(client):
    return [it["name"] for it in (await client.request("tools/list"))["tools"]]


async def seen_once(start, arguments, revision=LEGACY):
    client = await (gateway := await start(arguments)).connect(revision)
    await client.request("tools/list")
    await gateway.close()


@pytest.mark.parametrize("way", ["mcp", "wrap"])
async def test_a_slow_server_is_listed_from_memory_and_its_change_follows(world, start, way):
    tools = world.write_json("tools.json", [tool("echo"), tool("old")])
    arguments = command(world, way, server("--start-when", "go", "--tools", tools, "--instructions", "Hi."))
    world.release()
    await seen_once(start, arguments)
    (world.project / "go").unlink()
    world.write_json("tools.json", [tool("echo"), tool("new")])
    client = await (await start(arguments)).connect(LEGACY)
    assert (client.greeting["instructions"], await names(client)) == ("Hi.", ["echo", "old"])
    answer = client.once("tools/call", name="echo", arguments={"n": 1})
    world.release()
    assert (await answer)["structuredContent"] == {"n": 1}
    [changed] = await until(lambda: client.heard("tools/list_changed"))
    delta = changed["_meta"]["trunkline/roster"]
    assert (delta["added"], delta["removed"], await names(client)) == (["new"], ["old"], ["echo", "new"])


@pytest.mark.parametrize("way", ["mcp", "wrap"])
async def test_a_lazy_server_is_not_started_until_it_is_called_or_a_day_has_passed(world, start, way):
    def state():
        return json.loads(world.cli("status", "--json").stdout)["servers"][0]["state"]

    arguments = command(world, way, server(), "--lazy")
    await seen_once(start, arguments)
    client = await (gateway := await start(arguments)).connect(LEGACY)
    assert ("echo" in await names(client), state(), len(world.server_log("start"))) == (
        True,
        "not_started",
        1,
    )
    await client.call("echo")
    assert (state(), len(world.server_log("start")), client.notifications) == ("ready", 2, [])
    await gateway.close()
    [path] = world.state.glob("rosters/*")
    os.utime(path, (0, 0))
    client = await (gateway := await start(arguments)).connect(LEGACY)
    assert "echo" in await names(client)
    await until(lambda: path.stat().st_mtime and state() == "not_started")
    await client.call("echo")
    assert (len(world.server_log("start")), world.ran()) == (4, ["echo", "echo"])


@pytest.mark.parametrize(("era", "revision"), [("legacy", LEGACY), ("modern", MODERN)])
async def test_a_lazy_wrap_gives_the_servers_own_handshake_and_lists(world, start, era, revision):
    async def all_of(gateway):
        client = await gateway.connect(revision)
        kinds = ("tools", "prompts", "resources")
        return [client.greeting, *[(await client.request(f"{it}/list"))[it] for it in kinds]]

    arguments = command(world, "wrap", {"command": "sh", "args": ["-c", fixture(era)]}, "--lazy")
    live = await all_of(first := await start(arguments))
    await first.close()
    assert await all_of(await start(arguments)) == live
    assert "not_started" in world.cli("status").stdout


async def test_a_prompt_that_is_not_remembered_waits_for_its_server(world, start):
    script = f"until [ -e go ]; do sleep 0.05; done; {fixture('legacy')}"
    arguments = command(world, "mcp", {"command": "sh", "args": ["-c", script]})
    world.release()
    await seen_once(start, arguments)
    (world.project / "go").unlink()
    client = await (await start(arguments)).connect(LEGACY)
    prompt = client.once("prompts/get", name="test_simple_prompt")
    assert (await client.request("prompts/list"))["prompts"] == []
    world.release()
    assert (await prompt)["messages"]
    await until(lambda: client.heard("prompts/list_changed"))


async def test_a_wrap_whose_remembered_handshake_is_refused_ends_and_forgets_it(world, start):
    script = world.project / "serve.sh"
    arguments = ["wrap", "--name", "s", "--lazy", "--", "sh", str(script)]
    script.write_text(fixture("modern"))
    await seen_once(start, arguments, MODERN)
    script.write_text(fixture("legacy"))
    client = await (gateway := await start(arguments)).connect(MODERN)
    client.once("tools/call", name="seen", arguments={}).add_done_callback(lambda it: it.exception())
    assert (await gateway.process.wait(), list(world.state.glob("rosters/*"))) == (1, [])
    await client.close()


@pytest.mark.parametrize(("way", "host"), [("mcp", CODEX), ("wrap", CODEX), ("wrap", GEMINI)])
def test_setup_fills_the_memory_with_a_line_for_each_server(world, capsys, way, host):
    tools = world.write_json("tools.json", [tool("a"), tool("b")])
    assert fill(world, command(world, way, server("--tools", tools)), host)
    assert "  s: 2 tools\n" in capsys.readouterr().out
    [path] = world.state.glob("rosters/*")
    assert [it["name"] for it in json.loads(path.read_text())["tools"]] == ["a", "b"]


@pytest.mark.parametrize("way", ["mcp", "wrap"])
def test_setup_names_a_server_that_cannot_be_remembered(world, capsys, way):
    dying = {"command": sys.executable, "args": ["-c", "raise SystemExit('Error: no database')"]}
    assert not fill(world, command(world, way, dying))
    assert "not remembered" in (printed := capsys.readouterr().out) and "no database" in printed
