"""Disclosure and the result policy, for MCP clients."""

import json

import pytest

from tests.support.mcp_clients import ASKABLE, LEGACY, MODERN, Refused
from tests.support.world import catalogue, full, server, tool, until

FINDERS = ["search_tools", "describe_tools", "call_tool"]
SHAPE = {"type": "object", "properties": {"rows": {"type": "string"}}, "required": ["rows"]}


def names(listing):
    return [it["name"] for it in listing["tools"]]


def text_of(result):
    return "\n".join(block["text"] for block in result["content"])


def with_tools(world, tools, **settings):
    return {"files": server("--tools", world.write_json("tools.json", tools), **settings)}


async def test_by_default_a_client_gets_every_tool_and_every_result_unchanged(world, serve):
    tools = [*catalogue(600), tool("big", outputSchema=SHAPE), tool("search_tools")]
    client = await (await serve("stdio", with_tools(world, tools, prefix=""))).connect(LEGACY)
    assert (await client.request("tools/list"))["tools"] == sorted(tools, key=lambda it: it["name"])
    assert await client.call("big", size=100_000) == {"content": [{"type": "text", "text": "x" * 100_000}]}
    assert text_of(await client.call("search_tools")) == "{}"
    with pytest.raises(Refused, match="no tool named"):
        await client.call("read_result", ref="r")


@pytest.mark.parametrize(("transport", "revision"), [("stdio", LEGACY), full("http", MODERN)])
async def test_deferred_tools_are_found_described_and_called_as_if_directly(
    world, serve, transport, revision
):
    risky = {
        "peek": {"readOnlyHint": True},
        "add": {"destructiveHint": False},
        "wipe": {"readOnlyHint": False},
    }
    tools = [
        *catalogue(600),
        *(tool(name, annotations=hints) for name, hints in risky.items()),
        *map(tool, ("die", "retool", "raw", "secret")),
        tool("huge", description="x" * 30_000),
    ]
    rules = [{"tool": "files__secret", "action": "deny"}, {"tool": "files__peek", "action": "ask"}]
    servers = with_tools(world, tools, pinned_tools=["ret*"])
    client = await (await serve(transport, servers, disclosure="auto", rules=rules)).connect(
        revision, ASKABLE
    )
    await client.watch()
    assert names(listing := await client.request("tools/list")) == [*FINDERS, "files__retool"]
    assert len(json.dumps(listing)) < 3000

    async def search(query, **more):
        return (await client.call("search_tools", query=query, **more))["structuredContent"]

    found = await search("will it rain tomorrow? forecast")
    assert found["cards"][0] == {
        "tool": "files__t0599",
        "summary": "Get the weather forecast for a city.",
        "risk": "unknown",
        "required": ["n"],
        "result_class": "full",
    }
    assert found["receipt"]["catalog_items"] == len(tools) - 1
    assert [(await search(it))["cards"][0]["risk"] for it in risky] == ["read", "write", "destructive"]
    asks = ({}, {"max_items": 2}, {"max_items": 20, "detail": "full"})
    assert [len((await search("handle item", **it))["cards"]) for it in asks] == [8, 2, 20]
    assert '"detail": "full"' in text_of(await client.call("search_tools", query="item", max_items=9))
    assert "files__secret" not in json.dumps(await search("secret"))

    wanted = ["files__huge", "files__t0599", "files__secret"]
    described = (await client.call("describe_tools", tools=wanted))["structuredContent"]
    assert described["tools"] == [tools[599] | {"name": "files__t0599"}]
    assert [described["receipt"][it] for it in ("deferred_tools", "missing_tools")] == [
        wanted[:1],
        wanted[2:],
    ]
    assert (
        names((await client.call("describe_tools", tools=wanted, detail="full"))["structuredContent"])
        == wanted[:2]
    )
    many = await client.call("describe_tools", tools=[f"files__{it['name']}" for it in tools[:600]])
    assert 20_000 < len(text_of(many)) <= 24_000

    def call(name, meta=None, **arguments):
        params = {"name": "call_tool", "arguments": {"tool": f"files__{name}", "arguments": arguments}}
        return client.request("tools/call", **params, **({"_meta": meta} if meta else {}))

    wrong = await call("t0599", n="one")
    assert wrong["isError"]
    assert text_of(wrong).endswith(json.dumps(tools[599]["inputSchema"], separators=",:"))
    assert "Its input schema" in text_of(await call("raw", error={"code": -32602, "message": "No."}))
    key = {"trunkline/idempotencyKey": "k"}
    assert (await call("t0599", key, n=1))["structuredContent"] == {"n": 1}
    assert "trunkline/replay" in (await client.call("files__t0599", key, n=1))["_meta"]
    assert "denies" in text_of(await call("secret"))
    await call("peek")
    assert "Allow files__peek?" in client.questions[0]["params"]["message"]
    assert (await call("die"))["_meta"]["trunkline/failure"]["delivered"] == "unknown"
    assert [it["tool"] for it in world.listed("calls")] == ["raw", "t0599", "secret", "peek", "die"]

    await client.call("files__retool", tools=[*catalogue(599), tool("brew", description="Make coffee.")])
    await until(lambda: client.heard("tools/list_changed"))
    assert [(await search(it))["cards"][0]["tool"] for it in ("coffee", "forecast")] == [
        "files__brew",
        "files__t0598",
    ]


async def test_results_are_bounded_by_the_nearest_setting_and_read_only_by_their_client(world, serve):
    rows = "".join(f"row {number}\n" for number in range(3000))
    both = world.write_json(
        "both.json", {"content": [{"type": "text", "text": rows}], "structuredContent": {"rows": rows}}
    )
    tools = [tool("raw", outputSchema=SHAPE), tool("big"), tool("echo", outputSchema=SHAPE)]
    overrides = {"big": {"results": {"max_chars": 500}}, "echo": {"results": False}}
    gateway = await serve(
        "http", with_tools(world, tools, overrides=overrides), results={"max_chars": 2000, "max_items": 3}
    )
    client, stranger = await gateway.connect(LEGACY), await gateway.connect(LEGACY)
    listed = (await client.request("tools/list"))["tools"]
    assert {it["name"]: "outputSchema" in it for it in listed} == {
        **dict.fromkeys(("read_result", "files__big", "files__raw"), False),
        "files__echo": True,
    }
    assert 400 < len(text_of(await client.call("files__big", size=501))) <= 500
    assert (await client.call("files__echo", rows=rows))["structuredContent"] == {"rows": rows}

    cut = await client.call("files__raw", file=both)
    receipt = cut["_meta"]["trunkline/result"]
    assert (len(text_of(cut)) <= 2000, receipt["totalChars"], "structuredContent" in cut) == (
        True,
        len(rows),
        False,
    )

    async def read(who=client, **arguments):
        return text_of(await who.call("read_result", ref=receipt["ref"], **arguments))

    assert await read(offset=len(rows) - 9) == "row 2999\n"
    assert len(await read(max_chars=300)) <= 300
    assert "may be at most 2000" in await read(max_chars=5000)
    assert await read(detail="full") == rows
    assert "row 2718" in await read(query="ROW 2718")
    assert (await read(query="00\n")).count("[offset") == 3
    assert "only 25890 characters" in await read(offset=10**9)
    assert "Its input schema" in await read(offset=-1)
    assert "not given to this session" in await read(stranger)
