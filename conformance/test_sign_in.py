"""The TypeScript SDK's client signs in with a real OpenID provider, through nginx to two replicas."""

import asyncio
import json
from pathlib import Path

from conformance import oidc
from conformance.team import balancer, replicas
from tests.support.mcp_clients import MODERN, asking_server, said
from tests.support.postgres import free_port, sql

PEOPLE = "ann", "bob", "cat", "dan"
ROUNDS = 5


async def sign_in_and_call(url, *users):
    script = Path(__file__).with_name("ts_oauth_client.mjs")
    process = await asyncio.create_subprocess_exec(
        "node", script, url, "a__seen", str(ROUNDS), *users, stdout=asyncio.subprocess.PIPE
    )
    return json.loads((await process.communicate())[0])


async def test_from_a_bare_url_to_calls_that_stay_on_one_replica(world, postgres):
    store, port = postgres.new_database(), free_port()
    url, servers = f"http://127.0.0.1:{port}/mcp", {"a": asking_server("legacy")}
    groups = dict.fromkeys(PEOPLE, ("eng",)) | {"eve": ["sales"]}
    with oidc.provider(groups=groups, always_refreshes=True) as issuer:
        settings = {"oidc": {"issuer": issuer, "audience": url, "scopes": ["read"]}, "groups": {"eng": {}}}
        async with (
            replicas(world, store, servers, count=2, **settings) as gateways,
            balancer(world, gateways, port) as front,
        ):
            outcomes = await sign_in_and_call(url, *PEOPLE, "eve")
            assert "names no group" in outcomes.pop("eve")["error"]
            servers_met = set()
            for outcome in outcomes.values():
                assert len({it["token"] for it in outcome["calls"]}) == ROUNDS, outcome
                [pid] = {said(it["result"])["pid"] for it in outcome["calls"]}
                servers_met.add(pid)
                # Without a session too, each token leads to the copy that holds this person's state.
                for call in outcome["calls"]:
                    modern = await front.connect(MODERN, token=call["token"])
                    assert said(await modern.call("a__seen"))["pid"] == pid
            assert len(servers_met) == len(PEOPLE)
            # Past nginx's own limit on a body, which holds for its question to the gateway too.
            assert said(await modern.call("a__seen", padding="x" * 2_000_000))["pid"] == pid

            # When a person's replica dies, the other serves the same token.
            home = next(it for it in gateways if pid in [member.pid for member in it.family()])
            await home.kill()
            assert said(await modern.call("a__seen"))["pid"] not in servers_met
    assert sql(store, "SELECT DISTINCT client FROM trunkline_calls ORDER BY 1") == [
        (f"oidc:{it}",) for it in PEOPLE
    ]
