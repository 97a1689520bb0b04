"""URIs that two servers share, and who may cache a result."""

import sys
from pathlib import Path

import pytest

from tests import support
from tests.support.mcp_clients import LEGACY, MODERN, PREFIX, Refused
from tests.support.world import until

SCRIPT = str(Path(next(iter(support.__path__)), "resource_server.py"))
SERVERS = {name: {"command": sys.executable, "args": ["-IS", SCRIPT, name]} for name in "ab"}
SCHEMA, ALIAS = "db://schema", "trunkline://b/db://schema"


def uris_in(blocks):
    return [it.get("resource", it)["uri"] for it in blocks]


async def read(client, uri):
    [contents] = (await client.request("resources/read", uri=uri))["contents"]
    assert contents["uri"] == uri
    return contents["text"]


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_each_of_two_servers_with_one_uri_is_reached(serve, revision):
    client = await (await serve("stdio", SERVERS)).connect(revision)
    for name, start in (("b", "trunkline://b/"), ("a", "")):  # The second links before anything is listed.
        links = uris_in((await client.call(f"{name}__link"))["content"])
        assert links == [start + SCHEMA, f"{start}db://tables/users", f"own://{name}"]
        assert [await read(client, it) for it in links] == [
            f"{name} {it.removeprefix(start)}" for it in links
        ]
        prompt = await client.request("prompts/get", name=f"{name}__link")
        assert uris_in(it["content"] for it in prompt["messages"]) == links
    listed = (await client.request("resources/list"))["resources"]
    assert uris_in(listed) == [SCHEMA, "own://a", ALIAS, "own://b"]

    templates = (await client.request("resources/templates/list"))["resourceTemplates"]
    for name, template in zip("ab", (it["uriTemplate"] for it in templates), strict=True):
        assert await read(client, template.format(name="x")) == f"{name} db://tables/x"
        reference, argument = {"type": "ref/resource", "uri": template}, {"name": "name", "value": ""}
        completed = await client.request("completion/complete", ref=reference, argument=argument)
        assert completed["completion"]["values"] == [name, "db://tables/{name}"]

    await client.watch(SCHEMA, ALIAS)
    for name in "ba":
        assert (await client.call(f"{name}__touch"))["structuredContent"] == {"subscribed": [SCHEMA]}
    await until(lambda: len(client.heard("resources/updated")) == 2)
    updates = client.heard("resources/updated")
    assert uris_in(updates) == [ALIAS, SCHEMA]
    if revision == MODERN:
        client.cancel(updates[0]["_meta"][PREFIX + "subscriptionId"])
    else:
        await client.request("resources/unsubscribe", uri=ALIAS)
    while (await client.call("b__link"))["structuredContent"]["subscribed"]:
        pass


@pytest.mark.full
async def test_a_link_is_right_though_another_server_never_lists(serve):
    servers = SERVERS | {"a": SERVERS["a"] | {"env": {"IGNORES": "resources/list"}}}
    client = await (await serve("stdio", servers)).connect(LEGACY)
    assert uris_in((await client.call("b__link"))["content"])[0] == ALIAS


async def test_behind_a_token_nothing_is_public_and_an_alias_opens_no_denied_server(serve):
    clients = {"one": {"token": "ones-token", "rules": [{"tool": "b__*", "action": "deny"}]}}
    client = await (await serve("http", SERVERS, clients=clients)).connect(MODERN, token="ones-token")
    results = [
        client.greeting,
        await client.request("resources/read", uri=SCHEMA),
        await client.request("prompts/get", name="a__link"),
        *[
            await client.request(f"{it}/list")
            for it in ("tools", "prompts", "resources", "resources/templates")
        ],
    ]
    assert ([it["cacheScope"] for it in results], results[1]["ttlMs"]) == (["private"] * 7, 1000)
    with pytest.raises(Refused, match="No server has"):
        await read(client, ALIAS)


async def test_on_stdio_a_result_stays_public_and_an_alias_needs_no_list(serve):
    client = await (await serve("stdio", SERVERS)).connect(MODERN)
    result = await client.request("resources/read", uri=ALIAS)
    assert (result["cacheScope"], result["contents"]) == ("public", [{"uri": ALIAS, "text": f"b {SCHEMA}"}])
