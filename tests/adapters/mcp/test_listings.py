"""Odd listings through a whole gateway, and the rules of 2026-07-28 for lists, listens and results."""

import pytest

from tests.support.hubs import CallListener, one_hub, verdict
from tests.support.mcp_clients import LEGACY, MODERN, PREFIX, StdioClient, listing_server, said
from tests.support.world import server, tool, until
from trunkline.hub.servers import server as servers

UNION = {"type": "object", "anyOf": [{"properties": {"a": {"type": "string"}}}, {"required": ["b"]}]}
URL_QUESTION = {"method": "elicitation/create", "params": {"mode": "url", "message": "Pay", "url": "a://b"}}
ODD = {
    "tools/list": {"tools": [tool("null", description=None), tool("union", inputSchema=UNION), {}]},
    "prompts/list": {"prompts": [{"name": "p", "description": None}, {"title": "Nameless"}]},
}


def tools(*names, **more):
    return {"tools/list": {"tools": list(map(tool, names)), **more}}


async def test_an_odd_list_is_repaired_and_what_is_left_out_is_named_everywhere(world, serve):
    entries = {"s": listing_server(world, ODD), "raw": listing_server(world, ODD, check_schemas=False)}
    gateway = await serve("stdio", entries)
    client = await gateway.connect(LEGACY)
    listed = {it["name"]: it for it in (await client.request("tools/list"))["tools"]}
    assert listed["s__null"] == tool("s__null")
    assert listed["raw__union"] == tool("raw__union", inputSchema=UNION)
    assert listed["s__union"]["inputSchema"] == {"type": "object", "properties": {"a": {"type": "string"}}}
    assert '{"required":["b"]}' in listed["s__union"]["description"]
    assert said(await client.call("s__union", a=1, b=[None])) == {"a": 1, "b": [None]}
    assert (await client.request("prompts/list"))["prompts"] == [{"name": "s__p"}, {"name": "raw__p"}]
    doctor = world.cli("doctor", "--config", str(world.root / "config.json")).stdout
    for text in (gateway.log.read_text(), world.cli("status").stdout, doctor):
        words = " ".join(text.split())
        assert "tools/list without a name is left out" in words
        assert "Nameless" in words
    assert "anyOf at the top" in " ".join(doctor.split())


@pytest.mark.parametrize("then", ["goes on", "starts again", "refuses"])
async def test_an_empty_cursor_is_followed_and_costs_nothing_if_it_meant_the_end(world, serve, then):
    stage = {}
    for kind in ("tools", "prompts"):
        stage[f"{kind}/list"] = first = {kind: [tool("a")], "nextCursor": ""}
        stage[f"{kind}/list "] = {"goes on": {kind: [tool("b")]}, "starts again": first}.get(then)
    gateway = await serve("stdio", {"s": listing_server(world, stage, prefix="")})
    client = await gateway.connect(MODERN)
    for kind in ("tools", "prompts"):
        names = [it["name"] for it in (await client.request(f"{kind}/list"))[kind]]
        assert names == (["a", "b"] if then == "goes on" else ["a"])
    assert "never ends" not in gateway.log.read_text()


@pytest.mark.parametrize(
    ("ttl", "announces", "later", "is_read_again"),
    [(600_000, True, 300, False), (600_000, True, 601, True), (0, False, 2, True), (0, True, 601, False)],
)
async def test_tools_are_read_again_when_wanted_after_their_ttl(
    world, monkeypatch, ttl, announces, later, is_read_again
):
    async with one_hub(world, listing_server(world, tools("a", ttlMs=ttl), announces=announces)) as hub:
        before, now = len(world.server_log("tools/list")), servers.monotonic
        monkeypatch.setattr(servers, "monotonic", lambda: now() + later)
        await hub.catch_up()
        assert len(world.server_log("tools/list")) == before + is_read_again


@pytest.mark.parametrize("how", ["cancel", "result", "both"])
async def test_a_listen_that_the_server_ends_is_opened_again_and_the_gap_is_made_up(world, how):
    async with one_hub(world, listing_server(world, tools("next", "end_listen"), tools("new"))) as hub:
        await CallListener(hub, "end_listen", how=how)
        await CallListener(hub, "next")
        await until(lambda: "new" in hub.roster.usable)
        assert len(world.server_log("subscriptions/listen")) == 2


@pytest.mark.parametrize("kind", ["deferred", "task", 7])
async def test_an_unknown_result_type_leaves_the_call_in_doubt(world, kind):
    async with one_hub(world, listing_server(world, tools("pay"))) as hub:
        outcome = await CallListener(hub, "pay", result={"resultType": kind, "content": []})
        assert verdict(outcome) == ("protocol_error", "yes", False)
        assert outcome.failure.leaves_doubt
        assert f"unknown resultType {kind!r}" in outcome.failure.detail


@pytest.mark.parametrize(("era", "kind"), [("legacy", "vector"), ("modern", None)])
async def test_a_result_type_that_means_nothing_is_dropped(world, era, kind):
    async with one_hub(world, listing_server(world, tools("query"), era=era)) as hub:
        outcome = await CallListener(hub, "query", result={"resultType": kind, "content": []})
        assert (outcome.status, outcome.result) == ("ok", {"content": []})


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_url_question_reaches_only_a_client_that_declared_it(world, serve, revision):
    asking = {"resultType": "input_required", "inputRequests": {"q": URL_QUESTION}}
    gateway = await serve("stdio", {"s": listing_server(world, tools("pay"))})
    client = await gateway.connect(revision, {"elicitation": {"url": {}}})
    client.answers["elicitation/create"] = {"action": "accept"}
    assert said(await client.call("s__pay", result=asking)) == {"q": {"action": "accept"}}
    assert ("elicitationId" in client.questions[0]["params"]) == (revision == LEGACY)

    form = {"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}}
    asking["inputRequests"] = {"q": URL_QUESTION | {"params": form}}
    failure = (await client.call("s__pay", result=asking))["_meta"]["trunkline/failure"]
    assert (failure["kind"], failure["delivered"], len(client.questions)) == ("protocol_error", "yes", 1)
    assert "elicitation/create" in failure["detail"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("program", "capabilities", "is_told"),
    [("codex-mcp-client", {}, False), ("codex-mcp-client", {"sampling": {}}, True), ("unknown", {}, True)],
)
async def test_a_server_is_not_told_of_sampling_that_a_known_host_lacks(
    world, serve, program, capabilities, is_told
):
    gateway = await serve("stdio", {"s": server("--tools", world.write_json("tools.json", [tool("roots")]))})
    gateway.clients.append(client := StdioClient(gateway, MODERN, capabilities))
    result = await client.call("s__roots", {PREFIX + "clientInfo": {"name": program, "version": "1"}})
    assert ("sampling" in said(result)["capabilities"]) == is_told
