"""A real gateway as an OAuth resource server, whose tokens' holders are named clients."""

import asyncio
import threading
import time

import httpx2
import pytest

from tests.support.issuer import AUDIENCE, Issuer, new_key
from tests.support.mcp_clients import ASKABLE, LEGACY, MODERN, Refused, asking_server
from tests.support.oauth_server import OAuthServer
from tests.support.world import read_lines, until

METADATA = "/.well-known/oauth-protected-resource"
AFFINITY = "trunkline-affinity"
NO_DOCS = {"rules": [{"tool": "docs__*", "action": "deny"}]}


def bear(client, token):
    client.headers["authorization"] = f"Bearer {token}"


async def servers_of(client):
    return {it["name"].partition("__")[0] for it in (await client.request("tools/list"))["tools"]}


async def failure_of(client, tool):
    return (await client.call(tool))["_meta"]["trunkline/failure"]["kind"]


async def refusal_of(client):
    """It comes before the body is read, so it has no request's id."""
    async with httpx2.AsyncClient(trust_env=False) as http:
        return (await http.post(client.gateway.url, json={}, headers=client.headers)).json()["error"][
            "message"
        ]


async def check_discovery(gateway, issuer):
    async with httpx2.AsyncClient(base_url=gateway.url.removesuffix("/mcp"), trust_env=False) as http:

        async def challenge(token):
            answer = await http.post("/mcp", json={}, headers={"authorization": f"Bearer {token}".strip()})
            return answer.status_code, answer.headers.get("www-authenticate")

        where = f'resource_metadata="https://tools.example.com{METADATA}/mcp", scope="read"'
        assert await challenge("") == (401, f"Bearer {where}")
        assert await challenge(issuer.token(aud="other")) == (401, f'Bearer error="invalid_token", {where}')
        assert await challenge(issuer.token(groups=["sales"])) == (403, None)
        people = [{"authorization": f"Bearer {issuer.token(it)}"} for it in ("ann", "ann", "bob")]
        first, second, other = [(await http.get("/affinity", headers=it)).headers for it in people]
        assert first[AFFINITY] == second[AFFINITY] != other[AFFINITY]
        for path in (METADATA, f"{METADATA}/mcp"):
            assert (await http.get(path)).json() == {
                "resource": AUDIENCE,
                "authorization_servers": [issuer.url],
                "bearer_methods_supported": ["header"],
                "scopes_supported": ["read"],
            }


async def check_that_refusals_are_audited(gateway, issuer, trail):
    flawed = {
        "audience": issuer.token(aud="other"),
        "issuer": issuer.token(iss="https://other.example.com"),
        "signature": issuer.token(key=new_key()),
        "algorithm": issuer.token(algorithm="none"),
        "expired": issuer.token(exp=time.time() - 3600),
        "no_group": issuer.token(groups=["sales"]),
    }
    before = len(read_lines(trail))
    async with httpx2.AsyncClient(trust_env=False) as http:
        for token in flawed.values():
            assert (
                await http.post(gateway.url, json={}, headers={"authorization": f"Bearer {token}"})
            ).is_error
    lines = read_lines(trail)[before:]
    assert [(it["event"], it["reason"]) for it in lines] == [("token_refused", it) for it in flawed]
    named = {it["reason"]: it.get("client") for it in lines}
    assert [named[it] for it in ("signature", "algorithm", "no_group")] == [None, None, "oidc:ann"]
    assert not any(part in trail.read_text() for it in flawed.values() for part in it.split(".") if part)


async def check_what_is_bound_to_a_holder(ann, modern, issuer):
    """Neither another holder nor the static client of the same name can use it, but a new token can."""
    asked = await modern.once("tools/call", name="docs__meet", arguments={})
    answers = {key: {"action": "decline"} for key in asked["inputRequests"]}
    again = {"name": "docs__meet", "inputResponses": answers, "requestState": asked["requestState"]}
    for token in (issuer.token("bob"), "static-token"):
        bear(ann, token), bear(modern, token)
        with pytest.raises(Refused, match="session has ended"):
            await ann.request("ping")
        with pytest.raises(Refused, match="not one that this gateway gave"):
            await modern.once("tools/call", **again)
    bear(ann, issuer.token()), bear(modern, issuer.token())
    await ann.request("ping")
    assert (await modern.once("tools/call", **again))["isError"]


async def check_that_only_streams_end_with_a_token(gateway, issuer, remote):
    """The session and a call in flight go on. Returns a client whose token is good."""
    lasting = issuer.token("bob", ["ops"])
    bob, modern = [await gateway.connect(it, token=lasting) for it in (LEGACY, MODERN)]
    await modern.request("tools/list")
    for seconds in (0.5, 4, 16):  # On a loaded machine, the token may expire before it is used.
        remote.meeting, end = threading.Barrier(2), time.time() + seconds
        brief = issuer.token("bob", ["ops"], exp=end)
        modern.notifications.clear()
        bear(bob, brief), bear(modern, brief)
        listen = modern.once("subscriptions/listen", notifications={"toolsListChanged": True})
        call = modern.once("tools/call", name="docs__meet", arguments={})
        await until(lambda end=end: (modern.notifications and remote.meeting.n_waiting) or time.time() > end)
        async with httpx2.AsyncClient(trust_env=False, timeout=30) as http:
            standing = await http.get(gateway.url, headers=bob.headers)
        if standing.status_code == 200:
            break
    await listen
    assert standing.headers["content-type"] == "text/event-stream"
    assert "expired" in await refusal_of(bob)
    await asyncio.to_thread(remote.meeting.wait, 20)
    assert not (await call).get("isError")
    bear(bob, lasting)
    await bob.request("ping")
    return await gateway.connect(LEGACY, token=lasting)


async def test_holders_from_discovery_to_the_end_of_their_tokens(world, serve):
    with Issuer() as issuer, OAuthServer() as remote:
        remote.access["the-gateways"] = "read"
        docs = {"url": remote.url, "headers": {"Authorization": "Bearer the-gateways"}}
        servers = {"a": asking_server("legacy"), "docs": docs}
        settings = {
            "oidc": issuer.settings | {"scopes": ["read"]},
            "clients": {"ann": {"token": "static-token"}},
        }
        groups = {"eng": {"rules": [{"tool": "docs__meet", "action": "ask"}]}, "guests": NO_DOCS, "ops": {}}
        trail = world.root / "audit.jsonl"
        gateway = await serve("http", servers, "--audit", str(trail), groups=groups, **settings)
        await check_discovery(gateway, issuer)
        await check_that_refusals_are_audited(gateway, issuer, trail)
        ann, modern = [await gateway.connect(it, ASKABLE, token := issuer.token()) for it in (LEGACY, MODERN)]
        assert not (await ann.call("docs__meet")).get("isError")
        assert remote.accepted and not remote.rejected
        assert token.split(".")[0] not in str([dict(it) for it in remote.accepted])
        await check_what_is_bound_to_a_holder(ann, modern, issuer)

        # A new token's groups hold for its very first request, in the session that is open.
        bear(ann, issuer.token(groups=["guests"]))
        assert "denies this call" in str(await ann.call("docs__meet")) and len(ann.questions) == 1
        assert await servers_of(ann) == {"a"}

        bob = await check_that_only_streams_end_with_a_token(gateway, issuer, remote)

        world.config(
            {"mcpServers": servers, "groups": {"ops": NO_DOCS | {"calls_per_minute": 1}}, **settings}
        )
        await until(lambda: bob.heard("tools/list_changed"))
        assert "names no group" in await refusal_of(ann)
        assert await servers_of(bob) == {"a"}
        await bob.call("a__touch", uri="doc://a/1")
        assert await failure_of(bob, "a__touch") == "rate_limited"

        world.config({"mcpServers": servers})
        await until(lambda: not bob.has_open_streams)
        assert "as a bearer token" in await refusal_of(bob)
