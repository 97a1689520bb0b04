"""MCP Apps through the merged endpoint and a wrap. conformance/page/test_apps.py has real ones."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.mcp_clients import LEGACY, MODERN, Gateway, Refused
from tests.support.world import ALLOW_ALL, full, living, mcp, running, until
from trunkline.api import open_gateway
from trunkline.interfaces.apps import APPS_CAPABILITY, is_visible_to

SERVER = str(Path(__file__).parents[2] / "support/app_server.py")
PAGE = "ui://app/page.html"
POLICY = {"csp": {"connectDomains": ["https://example.com"]}}
PATIENT = {"limits": {"server_wait_sec": 30}}
EVERY_WAY = pytest.mark.parametrize(
    ("transport", "revision", "era"),
    [
        ("stdio", LEGACY, "legacy"),
        full("stdio", MODERN, "modern"),
        full("http", LEGACY, "modern"),
        full("http", MODERN, "legacy"),
    ],
)


def app(name, button="confirm", *flags, page=PAGE, era="legacy", **settings):
    return {"command": sys.executable, "args": ["-IS", SERVER, era, name, page, button, *flags], **settings}


async def host_of(serve, servers, *flags, **settings):
    return await (await serve("stdio", servers, *flags, **settings)).connect(LEGACY, APPS_CAPABILITY)


async def tools_of(client):
    return {it["name"]: it for it in (await client.request("tools/list"))["tools"]}


async def models_tools(client):
    """As a host of apps picks them."""
    tools = await tools_of(client)
    return {
        name for name, it in tools.items() if it.get("_meta", {}).get("ui", {}).get("visibility") != ["app"]
    }


async def read(client, uri):
    (page,) = (await client.request("resources/read", uri=uri))["contents"]
    assert (page["uri"], page["_meta"]["ui"]) == (uri, POLICY)
    return page["text"]


async def is_unknown(client, tool):
    with pytest.raises(Refused, match="no tool named"):
        await client.call(tool)


@EVERY_WAY
async def test_two_apps_with_one_unlisted_page_each_get_their_own(world, serve, transport, revision, era):
    gateway = await serve(transport, {"a": app("a", "pay", era=era), "b": app("b", "send", era=era)})
    host = await gateway.connect(revision, APPS_CAPABILITY)
    tools = await tools_of(host)
    assert await models_tools(host) == {
        f"{s}__{it}" for s in "ab" for it in (f"show-{s}", f"extra-{s}", "think")
    }
    for name in "ab":
        meta = tools[f"{name}__show-{name}"]["_meta"]
        assert meta["ui"]["resourceUri"] == meta["ui/resourceUri"] == f"ui://trunkline/{name}/{PAGE}"
        assert await read(host, meta["ui"]["resourceUri"]) == name
    with pytest.raises(Refused):
        await read(host, PAGE)
    for tool in ("pay", "send", "show-b"):
        assert tools[tool]["_meta"]["ui"]["visibility"] == ["app"]
        await host.call(tool)
    await is_unknown(host, "think")
    assert world.ran() == ["a pay", "b send", "b show-b"]


@EVERY_WAY
async def test_a_client_without_the_capability_gets_no_apps_tool(world, serve, transport, revision, era):
    gateway = await serve(transport, {"a": app("a", era=era)})
    if transport == "http":  # Its servers and its hub must not serve the other client.
        assert "a__extra-a" in await tools_of(await gateway.connect(revision, APPS_CAPABILITY))
    client = await gateway.connect(revision)
    assert set(await tools_of(client)) == {"a__show-a", "a__think"}
    for tool in ("a__confirm", "confirm", "show-a"):
        await is_unknown(client, tool)
    assert world.ran() == []
    if revision == MODERN:  # Each request speaks for itself.
        client.capabilities = APPS_CAPABILITY
        assert (await client.call("confirm"))["structuredContent"] == {"text": "a"}


@pytest.mark.full
async def test_a_probe_without_the_capability_leaves_no_second_copy_of_a_server(serve):
    gateway = await serve("stdio", {"a": app("a")})
    host = await gateway.connect(MODERN)
    host.capabilities = APPS_CAPABILITY
    await host.call("confirm")
    await until(lambda: len(running(living(gateway.family()), SERVER)) == 1)


@pytest.mark.full
async def test_a_page_keeps_its_uri_unless_it_is_shared_and_is_listed_as_its_tool_names_it(serve):
    servers = {name: app(name, name, "--lists-page", era="modern") for name in "ab"}
    host = await host_of(serve, servers | {"c": app("c", page="ui://c")})
    assert (await tools_of(host))["c__show-c"]["_meta"]["ui"]["resourceUri"] == "ui://c"
    assert await read(host, "ui://c") == "c"
    listed = [(it["uri"], it["_meta"]["ui"]) for it in (await host.request("resources/list"))["resources"]]
    assert listed == [(f"ui://trunkline/{name}/{PAGE}", POLICY) for name in "ab"]


@pytest.mark.parametrize(
    "b", [{}, full({"prefix": ""}), full({"disabled_tools": ["confirm"]})], ids=["plain", "bare", "disabled"]
)
async def test_a_name_that_two_apps_use_is_refused(world, serve, b):
    host = await host_of(serve, {"a": app("a"), "b": app("b", **b)})
    assert "confirm" not in await tools_of(host)
    with pytest.raises(Refused, match="more than one server use the tool name 'confirm'"):
        await host.call("confirm")
    assert world.ran() == []


@pytest.mark.full
async def test_an_open_page_does_not_reach_the_other_server_once_its_own_is_removed(world, serve):
    host = await host_of(serve, {"a": app("a"), "b": app("b")})
    await host.watch()
    world.config({"mcpServers": {"b": app("b")}})
    await until(lambda: host.heard("tools/list_changed"))
    with pytest.raises(Refused, match="more than one server"):
        await host.call("confirm")
    assert world.ran() == []


@pytest.mark.full
async def test_a_tool_without_a_prefix_does_not_get_an_apps_calls(world, serve):
    plain = app("b", page="https://no.app", prefix="", overrides={"think": {"name": "pay"}})
    host = await host_of(serve, {"a": app("a", "pay"), "b": plain})
    await host.call("pay")
    await host.call(next(it for it in await models_tools(host) if it.startswith("pay_")))
    assert world.ran() == ["a pay", "b think"]


@pytest.mark.full
async def test_an_apps_call_has_the_rules_the_ledger_and_the_guard(world, serve):
    servers = {"a": app("a", "pay"), "b": app("b", "send")}
    host = await host_of(serve, servers, rules=[{"tool": "b__send", "action": "deny"}])
    assert "send" not in await tools_of(host)
    assert (await host.call("send"))["isError"]
    assert (await host.call("pay", die=True))["_meta"]["trunkline/failure"]["delivered"] == "unknown"
    for name in ("pay", "a__pay"):
        assert "trunkline/held" in (await host.call(name, die=True))["_meta"]
    assert world.ran() == ["a pay"]
    assert [(it["server"], it["tool"]) for it in world.listed("calls", "--verdict", "unknown")] == [
        ("a", "pay")
    ]


async def test_a_page_is_kept_from_servers_without_one_and_from_the_gateways_own_tools(serve):
    pageless = app("b", "send", disabled_tools=["show-b"], pinned_tools=["*"])
    host = await host_of(serve, {"a": app("a", pinned_tools=["*"]), "b": pageless}, disclosure="always")
    tools = await tools_of(host)
    assert {"b__extra-b", "call_tool"} < tools.keys()
    assert {name for name, it in tools.items() if is_visible_to("app", it)} == {
        f"{prefix}{it}" for prefix in ("", "a__") for it in ("show-a", "extra-a", "confirm")
    }
    await is_unknown(host, "b__send")


async def test_deferring_and_cutting_leave_an_app_working_and_its_tools_hidden(world, serve):
    host = await host_of(serve, {"a": app("a")}, disclosure="always", results={"max_chars": 1000})
    assert {it for it in await models_tools(host) if "__" in it} == {"a__show-a"}
    found = await host.call("search_tools", query="confirm tool")
    described = await host.call("describe_tools", tools=["a__confirm", "confirm"])
    assert ("a__think" in json.dumps(found), "confirm" in json.dumps(found)) == (True, False)
    assert described["structuredContent"]["tools"] == []
    for tool in ("a__confirm", "confirm"):
        with pytest.raises(Refused, match="no tool named"):
            await host.request("tools/call", name="call_tool", arguments={"tool": tool})
    assert world.ran() == []

    whole = "a" * 5000
    shown, pressed = [await host.call(tool, size=5000) for tool in ("a__show-a", "confirm")]
    for result in (shown, pressed):
        assert (result["structuredContent"], result["_meta"]["view"]) == ({"text": whole}, whole)
    assert (len(shown["content"][0]["text"]) < 1000, pressed["content"][0]["text"]) == (True, whole)


@pytest.mark.full
async def test_an_engine_gets_no_apps_tool_even_under_a_host_of_apps(world, serve):
    flags = world.simulator({"work": [mcp("a__think"), {"text": "Done."}]})
    host = await host_of(serve, {"a": app("a")}, *flags, **ALLOW_ALL)
    await host.call("agent", prompt="work")
    given = json.dumps(world.model_steps())
    assert ("a__show-a" in given, "confirm" in given, world.ran()) == (True, False, ["a think"])


async def test_the_python_api_gets_no_apps_tool(world, monkeypatch):
    monkeypatch.setenv("TRUNKLINE_HOME", str(world.state))
    async with open_gateway(config=world.config({"mcpServers": {"a": app("a")}})[1]) as gateway:
        hub = await gateway.open_hub(world.project)
        assert [it["name"] for it in await hub.tools()] == ["a__show-a", "a__think"]
        assert (await hub.call("a__confirm")).is_error
    assert world.ran() == []


@pytest.fixture
async def start(world):
    gateways = []

    async def start_one(*arguments):
        log = world.root / f"gateway-{len(gateways)}.log"
        gateways.append(Gateway(world, await world.spawn(*arguments, log=log), log))
        return gateways[-1]

    yield start_one
    for gateway in gateways:
        await gateway.close()


def wrapped(era="legacy", *flags):
    return "wrap", "--name", "a", *flags, "--", sys.executable, *app("a", era=era)["args"]


@pytest.mark.full
@pytest.mark.parametrize(("revision", "era"), [(LEGACY, "legacy"), (MODERN, "modern")])
async def test_a_wrap_keeps_an_apps_tool_for_hosts_that_show_pages(world, start, revision, era):
    client = await (await start(*wrapped(era))).connect(revision)
    await is_unknown(client, "confirm")
    await read(client, PAGE)  # A model can do that too.
    await is_unknown(client, "confirm")
    assert (list(await tools_of(client)), world.ran()) == (["show-a", "think"], [])
    await until(lambda: "--apps" in (world.root / "gateway-0.log").read_text())

    silent = await (await start(*wrapped(era, "--apps"))).connect(revision)
    await silent.call("confirm")
    assert list(await tools_of(silent)) == ["show-a", "confirm", "think"]

    host = await (await start(*wrapped(era))).connect(revision, APPS_CAPABILITY)
    await host.call("confirm")
    assert list(await tools_of(host)) == ["show-a", "confirm", "think", "extra-a"]
    assert world.ran() == ["a confirm"] * 2


@pytest.mark.full
async def test_a_host_of_apps_and_other_clients_are_remembered_apart(world, start):
    arguments = "mcp", "--lazy", *world.config({"mcpServers": {"a": app("a")}, **PATIENT})
    for capabilities in ({}, APPS_CAPABILITY, {"sampling": {}}):
        client = await (gateway := await start(*arguments)).connect(LEGACY, capabilities)
        assert ("a__extra-a" in await tools_of(client)) == (capabilities is APPS_CAPABILITY)
        await gateway.close()
