"""Edits to a running gateway's config, the control API, the probes, logs and traces."""

import asyncio
import json
import re
import signal
from pathlib import Path

import httpx2
import pytest

from tests.support.editor import NOTICES, words
from tests.support.mcp_clients import LEGACY, MODERN, asking_server
from tests.support.world import ALLOW_ALL, editors_server, full, living, mcp, read_lines, server, until


def deltas(client):
    return [it["_meta"]["trunkline/roster"] for it in client.heard("tools/list_changed") if "_meta" in it]


def one(*tools, **settings):
    return server(enabled_tools=["environment", *tools], **settings)


async def pid_of(client, name):
    return json.loads((await client.call(f"{name}__environment"))["content"][0]["text"])["pid"]


def cli(world, *arguments):
    """In a thread, so that the test's clients go on reading."""
    return asyncio.to_thread(world.cli, *arguments)


@pytest.mark.parametrize(("transport", "revision"), [("stdio", LEGACY), full("http", MODERN)])
async def test_an_edit_restarts_only_what_changed_lets_calls_finish_and_is_one_delta(
    world, serve, transport, revision
):
    servers = {
        "same": one("echo"),
        "changed": one("hold", env={"N": "1"}),
        "gone": one("hold", env={"N": "2"}),
    }
    client = await (gateway := await serve(transport, servers)).connect(revision)
    await client.watch()
    before = {name: await pid_of(client, name) for name in servers}
    held = [asyncio.ensure_future(client.call(f"{it}__hold", until="go")) for it in ("changed", "gone")]
    await until(lambda: world.ran().count("hold") == 2)
    old = [it for it in gateway.family() if it.pid in (before["changed"], before["gone"])]

    edited = {
        "same": one("echo", tool_timeout_sec=9),
        "changed": one("hold", env={"N": "3"}),
        "new": one(env={"N": "4"}),
    }
    world.config(settings := {"mcpServers": edited, "rules": [{"tool": "same__echo", "action": "deny"}]})
    (delta,) = await until(lambda: deltas(client))
    assert (delta["added"], delta["changed"]) == (["new__environment"], [])
    assert delta["removed"] == ["gone__environment", "gone__hold", "same__echo"]
    assert [await pid_of(client, it) == before[it] for it in ("same", "changed")] == [True, False]
    assert living(old) == old
    world.release()
    assert [(await it)["content"][0]["text"] for it in held] == ["released"] * 2
    await until(lambda: not living(old))

    for broken, cause in (
        ("{", "line 1"),
        (json.dumps(settings | {"mcpServers": edited | {"same": {"args": 1}}}), "args"),
    ):
        (world.root / "config.json").write_text(broken)
        await until(lambda: cause in gateway.log.read_text())  # noqa: B023
        assert cause in json.loads((await cli(world, "status", "--json")).stdout)["configError"]
    assert "last good one stays" in gateway.log.read_text()
    assert (await pid_of(client, "same"), len(deltas(client))) == (before["same"], 1)


@pytest.mark.full
async def test_a_server_that_replaces_another_takes_over_its_subscriptions(world, serve):
    client = await (await serve("stdio", {"a": asking_server("legacy")})).connect(LEGACY)
    (resource, *_) = (await client.request("resources/list"))["resources"]
    await client.watch(resource["uri"])
    world.config({"mcpServers": {"a": asking_server("legacy", env={"N": "1"})}})
    await until(lambda: client.heard("resources/list_changed"))
    assert (await client.request("resources/read", uri=resource["uri"]))["contents"]
    await client.call("a__touch", uri=resource["uri"])
    assert (await until(lambda: client.heard("resources/updated")))[0]["uri"] == resource["uri"]


async def test_a_session_follows_edits_and_a_call_that_awaited_its_user_goes_to_the_new_server(world, launch):
    script = {"go": [mcp("files__environment"), {"text": "{result}"}]}
    editor = await launch(
        *world.simulator(script), *world.config({"mcpServers": {"files": one()}}), capabilities=NOTICES
    )
    thread = await editor.open(editors_server("editors"))
    answer, ask = thread.begin("go"), await editor.next_ask()
    world.config({"mcpServers": {"files": one("echo", env={"N": "new"})}})
    (notice,) = await until(lambda: thread.notices("tool_roster_delta"))
    assert (notice["_meta"]["trunkline/roster"]["added"], notice["_meta"]["trunkline/roster"]["removed"]) == (
        ["files__echo"],
        [],
    )
    editor.answer(ask, "allow_once")
    await answer
    assert '"N": "new"' in thread.text()
    (world.root / "config.json").write_text("{")
    assert "last good one" in words((await until(lambda: thread.notices("config")))[0])


async def test_status_finds_every_gateway_and_restarts_a_server(world, launch, serve):
    assert "No gateway" in world.cli("status").stderr
    editor = await launch(*world.simulator({}))
    thread = await editor.open(editors_server("editors"))
    await thread.prompt("\x1b[2Jhi")
    gateway = await serve("stdio", {"files": server(), "missing": {"command": "no-such-program"}})
    client = await gateway.connect(LEGACY)
    held = asyncio.ensure_future(client.call("files__hold", until="never"))
    await until(world.ran)
    acp, tools = map(json.loads, (await cli(world, "status", "--json")).stdout.splitlines())
    assert (acp["pid"], acp["front"], acp["sessions"][0]["sessionId"]) == (
        editor.process.pid,
        "acp",
        thread.id,
    )
    assert [(it["server"], it["state"], it["callsInFlight"]) for it in tools["servers"]] == [
        *(("files", "ready", 1), ("missing", "failed", 0))
    ]
    table = (await cli(world, "status")).stdout
    assert ("spawn_failed" in table, "\x1b" in table) == (True, False)

    assert (await cli(world, "status", "restart", "nope")).returncode == 1
    assert (await cli(world, "status", "restart", "files")).stdout == f"{gateway.process.pid}: restarting\n"
    failure = (await held)["_meta"]["trunkline/failure"]
    assert (failure["kind"], failure["delivered"]) == ("connection_closed", "unknown")
    assert await pid_of(client, "files") != world.server_log("ran")[0]["pid"]
    await editor.kill()
    assert (await cli(world, "status", "reload")).stdout == f"{gateway.process.pid}: no change\n"
    assert [it.name for it in (world.state / "gateways").iterdir()] == [str(gateway.process.pid)]


@pytest.mark.full
async def test_a_gateway_that_is_stopped_is_listed_as_silent(world, serve):
    gateway = await serve("http", {})
    gateway.process.send_signal(signal.SIGSTOP)
    try:
        assert "did not answer" in world.listed("status")[0]["error"]
    finally:
        gateway.process.send_signal(signal.SIGCONT)


async def test_the_two_tokens_are_separate_lanes_and_the_probes_need_neither(world, serve):
    world.env |= {"TRUNKLINE_CLIENT_TOKEN": "clients-token", "TRUNKLINE_OPERATOR_TOKEN": "operators-token"}
    gateway = await serve("http", {"files": server("--start-when", "go")})
    async with httpx2.AsyncClient(
        base_url=gateway.url.removesuffix("/mcp"), trust_env=False, timeout=30
    ) as http:

        def post(path, token, method="ping", **params):
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return http.post(path, json=body, headers={"authorization": f"Bearer {token}"})

        async def control(method, **params):
            return (await post("/control", "operators-token", method, **params)).json()

        assert [(await http.get(it)).status_code for it in ("/healthz", "/readyz")] == [200, 503]
        world.release()
        while (await http.get("/readyz")).status_code != 200:
            await asyncio.sleep(0.01)
        lanes = [("/control", "clients-token"), ("/control", "x"), ("/mcp", "operators-token")]
        assert [(await post(*it)).status_code for it in lanes] == [401] * 3
        assert (await control("status"))["result"]["url"] == gateway.url
        assert (await control("calls", verdict="unknown"))["result"] == []
        mistakes = [
            control("calls", limit="x"),
            control("calls", nope=1),
            control("restart", server="x"),
            control("x"),
        ]
        assert [(await it)["error"]["code"] for it in mistakes] == [-32602, -32602, -32000, -32601]
        garbage = await http.post(
            "/control",
            content=b"{",
            headers={"authorization": "Bearer operators-token", "content-type": "application/json"},
        )
        assert garbage.json()["error"]["code"] == -32700

    world.env["TRUNKLINE_CLIENT_TOKEN"] = "operators-token"
    assert "are equal" in world.cli("mcp", "--http", "0").stderr
    del world.env["TRUNKLINE_OPERATOR_TOKEN"], world.env["TRUNKLINE_CLIENT_TOKEN"]
    url = (await serve("http", {})).url.replace("/mcp", "/control")
    assert httpx2.post(url, json={}, trust_env=False, timeout=30).status_code == 403


async def test_a_trace_has_every_boundary_and_no_secret_even_if_streamed(world, launch):
    secret, path = "editors-secret-value", world.root / "trace.jsonl"
    script = {"go": [{"text": ["key ", *secret, " ok"], **mcp("files__environment")}]}
    flags = ("--trace", path, "--log-level", "debug", *world.simulator(script), *world.config(ALLOW_ALL))
    editor = await launch(*flags)
    await (await editor.open(editors_server() | {"env": [{"name": "API_TOKEN", "value": secret}]})).prompt(
        "go"
    )
    await editor.close()
    entries = read_lines(path)
    crossings = {(it["boundary"].split()[0], it["direction"]) for it in entries}
    assert crossings == {(it, way) for it in ("client", "engine", "hub", "server") for way in ("in", "out")}
    streamed = "".join(
        it["message"]["content"] for it in entries if it["message"].get("event") == "assistant_delta"
    )
    assert streamed == "key edito" + "[redacted]" * 15 + " ok"
    assert secret not in path.read_text() + editor.stderr()
    assert "to files__environment: ok" in editor.stderr()
    assert path.stat().st_mode & 0o077 == 0


async def test_rules_do_not_lapse_while_their_file_is_empty(world, serve):
    flags = world.config({"rules": [{"tool": "files__echo", "action": "deny"}]}, "rules.json")
    client = await (gateway := await serve("stdio", {"files": server()}, *flags)).connect(MODERN)
    await client.request("tools/list")
    Path(flags[1]).write_text("")
    await until(lambda: "is now empty or gone" in gateway.log.read_text())
    assert ((await client.call("files__echo"))["isError"], world.ran()) == (True, [])


@pytest.mark.full
async def test_a_server_may_take_the_name_of_the_gateways_own_and_give_it_back(world, serve):
    client = await (gateway := await serve("stdio", {}, *world.events_engine({}))).connect(LEGACY)
    await client.request("tools/list")
    world.config({"mcpServers": {"engine": one()}})
    await until(lambda: deltas(client))
    pid = await pid_of(client, "engine")
    added = [it for it in gateway.family() if it.pid == pid]
    world.config({"mcpServers": {}})
    await until(lambda: not living(added))
    assert (len(added), [it["removed"] for it in deltas(client)]) == (1, [[], ["engine__environment"]])


@pytest.mark.full
async def test_a_deny_does_not_wait_for_an_earlier_edits_server_or_a_broken_entry(world, serve):
    limits = {"drain_sec": 0, "server_wait_sec": 600}
    servers = {"files": server(), "other": one(env={"N": "1"})}
    gateway = await serve("stdio", servers, "--log-level", "info", limits=limits)
    client = await gateway.connect(LEGACY)
    await client.request("tools/list")
    servers["slow"] = server("--start-when", "never")
    denying = {
        "mcpServers": servers | {"other": {"args": 1}},
        "rules": [{"tool": "files__echo", "action": "deny"}],
    }
    for count, edit in enumerate(({"mcpServers": servers}, denying), 1):
        world.config(edit | {"limits": limits})
        await until(lambda: gateway.log.read_text().count("the config has changed") == count)  # noqa: B023
    assert ((await client.call("files__echo"))["isError"], world.ran()) == (True, [])
    assert await pid_of(client, "other")


@pytest.mark.full
async def test_a_restart_reads_the_env_file_again_even_for_an_entry_that_was_broken(world, serve):
    env_file = world.root / "files.env"
    servers = {
        "files": one("hold", envFile=str(env_file)),
        "gone": {"command": "no-such", "envFile": str(env_file)},
    }
    client = await (await serve("stdio", servers)).connect(LEGACY)
    await client.request("tools/list")

    async def reports():
        return {
            it["server"]: it for it in json.loads((await cli(world, "status", "--json")).stdout)["servers"]
        }

    async def colour_after_restart():
        told = await cli(world, "status", "restart", "files")
        assert told.returncode == 0
        text = (await client.call("files__environment"))["content"][0]["text"]
        return re.search(r'"COLOUR": "(\w+)"', text)[1], told.stderr

    refused = await cli(world, "status", "restart", "files")
    assert (refused.returncode, "files.env" in refused.stderr) == (1, True)
    env_file.write_text("COLOUR=red")
    assert await colour_after_restart() == ("red", "")

    held = asyncio.ensure_future(client.call("files__hold", until="never"))
    await until(lambda: "hold" in world.ran())
    now = await reports()
    assert (now["files"]["callsInFlight"], "no-such" in now["gone"]["detail"]) == (1, True)
    env_file.write_text("COLOUR=blue")
    assert await colour_after_restart() == ("blue", "")
    assert (await held)["_meta"]["trunkline/failure"]["delivered"] == "unknown"

    env_file.unlink()
    colour, warning = await colour_after_restart()
    assert (colour, "files.env" in warning) == ("blue", True)
