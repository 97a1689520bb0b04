"""The whole protocol, in each pairing of transport, client era and server era."""

import pytest

from tests.support.mcp_clients import ANSWERS, ASKABLE, LEGACY, MODERN, PREFIX, Refused, asking_server, said
from tests.support.world import full, until

pytestmark = [
    pytest.mark.parametrize("transport", ["stdio", full("http")]),
    pytest.mark.parametrize("revision", [LEGACY, MODERN]),
    pytest.mark.parametrize("era", ["legacy", "modern"]),
]


async def test_prompts_and_resources_reach_the_server_that_has_them(serve, transport, revision, era):
    gateway = await serve(transport, {name: asking_server(era, name) for name in "ab"})
    client = await gateway.connect(revision)

    async def reader_of(uri):
        [contents] = (await client.request("resources/read", uri=uri))["contents"]
        assert contents["uri"] == uri
        return contents["text"]

    # Each is used before it is listed.
    got = await client.request("prompts/get", name="b__greet", arguments={"who": "Ada"})
    assert got["messages"][0]["content"]["text"] == "b greet Ada"
    assert [await reader_of(uri) for uri in ("doc://b/2", "doc://a/by/7")] == ["b", "a"]
    assert [it["name"] for it in (await client.request("prompts/list"))["prompts"]] == [
        "a__greet",
        "b__greet",
    ]
    uris = [it["uri"] for it in (await client.request("resources/list"))["resources"]]
    assert uris == ["doc://a/1", "doc://a/2", "doc://b/1", "doc://b/2"]
    assert len((await client.request("resources/templates/list"))["resourceTemplates"]) == 2
    for ref, values in [
        ({"type": "ref/prompt", "name": "b__greet"}, ["b", "greet"]),
        ({"type": "ref/resource", "uri": "doc://b/by/{id}"}, ["b", "doc://b/by/{id}"]),
    ]:
        completed = await client.request("completion/complete", ref=ref, argument={"name": "x", "value": ""})
        assert completed["completion"]["values"] == values

    not_found = -32602 if revision == MODERN else -32002
    with pytest.raises(Refused, match="No server has") as refusal:
        await reader_of("odd://never%20listed")
    assert refusal.value.code == not_found
    await client.call(
        "b__say", content=[{"type": "resource_link", "name": "n", "uri": "odd://never%20listed"}]
    )
    assert await reader_of("odd://never%20listed") == "b"

    with pytest.raises(Refused, match=r"^gone$") as refusal:
        await reader_of("doc://a/by/missing")
    assert (refusal.value.code, refusal.value.data) == (
        -32602 if era == "modern" else not_found,
        {"n": 2**70},
    )
    with pytest.raises(Refused, match="status 5") as refusal:
        await reader_of("doc://a/by/fatal")
    assert refusal.value.data["trunkline/failure"]["delivered"] == "unknown"
    assert await reader_of("doc://a/1") == "a"


async def test_questions_are_answered_and_logs_are_filtered(world, serve, transport, revision, era):
    client = await (await serve(transport, {"a": asking_server(era)})).connect(revision, ASKABLE)
    assert said(await client.call("a__ask", kind="elicit")) == {"result": ANSWERS["elicitation/create"]}
    assert said(await client.call("a__ask", kind="sample")) == {"result": ANSWERS["sampling/createMessage"]}
    assert len(world.ran()) == (4 if era == "modern" else 2)
    assert "file:///work" not in str(await client.call("a__ask", kind="roots"))
    if era == "legacy":  # A modern server is told what the client can do, and has to keep to it.
        assert "does not support" in str(await client.call("a__ask", kind="use_tools"))
    assert [question["method"] for question in client.questions] == [
        "elicitation/create",
        "sampling/createMessage",
    ]

    if revision == MODERN:
        await client.call("a__say", content=[])
        assert client.heard("message") == []
    else:
        await client.request("logging/setLevel", level="warning")
    await client.call("a__say", {PREFIX + "logLevel": "warning"} if revision == MODERN else None, content=[])
    assert client.heard("message") == [{"level": "error", "data": "error"}]


async def test_changes_are_announced_and_subscriptions_outlive_a_restart(serve, transport, revision, era):
    client = await (await serve(transport, {"a": asking_server(era)})).connect(revision)
    before = (await client.request("tools/list"))["_meta"]["trunkline/roster"]
    await client.watch("doc://a/1")
    await client.call("a__grow")
    [changed] = await until(lambda: client.heard("tools/list_changed"))
    delta = changed["_meta"]["trunkline/roster"]
    after = (await client.request("tools/list"))["_meta"]["trunkline/roster"]
    assert (delta["added"], delta["removed"], delta["changed"]) == (["a__grown"], [], [])
    assert [{"digest": delta[key]} for key in ("fromDigest", "toDigest")] == [before, after]
    assert (PREFIX + "subscriptionId" in changed["_meta"]) == (revision == MODERN)
    await until(lambda: client.heard("prompts/list_changed"))

    died = await client.call("a__exit")
    assert (died["isError"], died["_meta"]["trunkline/failure"]["delivered"]) == (True, "unknown")
    assert "Check its effects before retrying" in died["content"][0]["text"]
    for uri in ("doc://a/2", "doc://a/1"):
        assert said(await client.call("a__touch", uri=uri)) == ["doc://a/1"]
    assert [it["uri"] for it in await until(lambda: client.heard("resources/updated"))] == ["doc://a/1"]

    if revision == MODERN:
        client.cancel(changed["_meta"][PREFIX + "subscriptionId"])
    else:
        await client.request("resources/unsubscribe", uri="doc://a/1")
    while said(await client.call("a__touch", uri="doc://a/2")):
        pass
