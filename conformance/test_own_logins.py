"""Each named client reaches a remote server as itself."""

import asyncio
import json
import shlex
import sqlite3
import sys
import threading
from contextlib import closing

import httpx2
import pytest

from conformance import oidc
from conformance.team import FAILURE, balancer, readiness, replicas
from tests.support.mcp_clients import LEGACY, MODERN
from tests.support.named_clients import CLIENTS, connect, texts
from tests.support.oauth_server import Handler, OAuthServer
from tests.support.postgres import free_port, sql
from tests.support.world import read_lines, until
from tests.support.world import server as local_server
from trunkline.interfaces.connection import Remote
from trunkline.wire.limits import Limits
from trunkline_mcp.oauth.store import FileTokens

KEY = "0123456789abcdef" * 4
PEOPLE = ("ann", "bob")
_VISIT = (
    "import sys, urllib.request as r; "
    "r.build_opener(r.HTTPCookieProcessor).open(sys.argv[1] + '&login_hint=' + sys.argv[2]).read()"
)


@pytest.fixture(autouse=True)
def key(world):
    world.env["TRUNKLINE_SECRET_KEY"] = KEY


async def log_in(world, name, url, *flags, has_token=True):
    """On that person's own machine, which has neither the config nor the key."""
    env = {key: value for key, value in world.env.items() if key != "TRUNKLINE_SECRET_KEY"}
    env["TRUNKLINE_HOME"] = str(world.root / name)
    env["BROWSER"] = shlex.join([sys.executable, "-IS", "-c", _VISIT, "%s", name])
    env |= {"TRUNKLINE_CLIENT_TOKEN": f"{name}-token"} if has_token else {}
    done = await asyncio.to_thread(world.cli, "login", "tracker", "--gateway", url, *flags, env=env)
    assert done.returncode == 0, done.stderr
    return done.stderr


def tracker(server, **oauth):
    return {"tracker": {"url": server.url, "oauth": {"per_client": True, **oauth}}}


async def refusal(client):
    failure = (await client.call("tracker__meet"))["_meta"][FAILURE]
    assert (failure["kind"], failure["server"], failure["safeToRetry"]) == ("unauthorized", "tracker", True)
    return failure["delivered"], failure["detail"]


async def token_of(client):
    result = await client.call("tracker__meet")
    assert not result.get("isError"), result
    return texts(result)[0]


async def tools(client):
    return [it["name"] for it in (await client.request("tools/list"))["tools"]]


def log_calls(server):
    """Who each call says that it is from, and whose token it came with."""
    calls, serve_mcp = [], server.RequestHandlerClass.serve_mcp

    def logged(handler, message):
        serve_mcp(handler, message)
        if message.get("method") == "tools/call":
            token = handler.headers["Authorization"].removeprefix("Bearer ")
            calls.append((message["params"]["arguments"].get("who"), server.claims[token]["sub"]))

    server.RequestHandlerClass.serve_mcp = logged
    return calls


async def test_two_people_keep_their_own_logins_through_a_refresh_and_a_replicas_death(world, postgres):
    url = postgres.new_database()
    with oidc.provider() as issuer, oidc.protected_server(issuer) as server:
        calls, servers = log_calls(server), tracker(server, scopes=["read", "offline_access"])
        async with (
            replicas(world, url, servers, count=2, clients=CLIENTS) as gateways,
            balancer(world, gateways) as front,
        ):
            await log_in(world, "ann", front.url)
            for gateway in gateways:
                assert await tools(await connect(gateway, "ann", MODERN)) == [
                    "tracker__meet",
                    "tracker__write",
                ]
                bob = await connect(gateway, "bob", MODERN)
                assert await tools(bob) == []
                delivered, detail = await refusal(bob)
                assert delivered == "no" and "`trunkline login tracker --gateway URL`" in detail
            assert calls == []
            await log_in(world, "bob", front.url)

            async def all_meet(places):
                """No call is answered until all are at the server."""
                server.meeting = threading.Barrier(4 * len(places))
                clients = [(who, await connect(it, who, MODERN)) for it in places for who in PEOPLE]
                results = await asyncio.gather(
                    *(it.call("tracker__meet", who=who, n=n) for n, (who, it) in enumerate(clients * 2))
                )
                assert [server.claims[texts(it)[0]]["sub"] for it in results] == [*PEOPLE] * 2 * len(places)
                return sorted(it["sub"] for it in server.claims.values())

            assert await all_meet(gateways) == ["ann", "bob"]
            server.expire()
            assert await all_meet(gateways) == ["ann"] * 2 + ["bob"] * 2  # One refresh for both replicas.
            await gateways[0].kill()
            server.expire()
            assert await all_meet([front]) == ["ann"] * 3 + ["bob"] * 3
            assert len(calls) > 20 and all(who == holder for who, holder in calls)

            assert "its token is revoked" in await log_in(world, "ann", front.url, "--forget")
            server.meeting = threading.Barrier(1)
            assert (await refusal(await connect(front, "ann", MODERN)))[0] == "no"
            assert server.claims[await token_of(await connect(front, "bob", MODERN))]["sub"] == "bob"

    assert sql(url, "SELECT client, server FROM trunkline_logins") == [("bob", "tracker")]
    stored = repr([sql(url, f"SELECT * FROM trunkline_{it}") for it in ("logins", "calls", "results")])
    files = b"".join(it.read_bytes() for it in world.root.rglob("*") if it.is_file())
    assert "[redacted]" in stored  # The server answers with the token.
    assert not [it for it in (*server.claims, KEY) if it in stored or it.encode() in files]


async def test_a_replica_that_dies_in_a_refresh_leaves_it_to_another(world, postgres):
    """The authorization server takes Ann's refresh token again, and has spent Bob's."""
    url = postgres.new_database()
    with OAuthServer() as server:
        async with replicas(world, url, tracker(server), count=2, clients=CLIENTS) as (doomed, other):
            for who in PEOPLE:
                await hand_over(doomed, server, who, f"first-of-{who}")
            first, second = [[await connect(it, who) for who in PEOPLE] for it in (doomed, other)]
            assert [await token_of(it) for it in first + second] == ["first-of-ann", "first-of-bob"] * 2
            server.access.clear()
            server.may_refresh.clear()
            lost = [asyncio.create_task(it.call("tracker__meet", n=1)) for it in first]
            await until(lambda: not server.refreshable)
            ann, bob = asyncio.create_task(token_of(second[0])), asyncio.create_task(refusal(second[1]))
            await until(lambda: len([it for it in server.rejected if it.startswith("first-of")]) == 4)
            for client, call in zip(first, lost, strict=True):
                call.cancel()
                await client.close()
            await doomed.kill()
            assert sorted(server.refreshes) == ["refresh-of-ann", "refresh-of-bob"]
            server.refreshable["refresh-of-ann"] = "read"
            server.may_refresh.set()
            assert await ann in server.access and "trunkline login tracker --gateway" in (await bob)[1]
            assert len(server.refreshes) == 4
            await hand_over(other, server, "bob", "second-of-bob")
            assert await token_of(second[1]) == "second-of-bob"


async def hand_over(gateway, server, who, token):
    server.access[token] = server.refreshable[f"refresh-of-{who}"] = "read"
    tokens = {"issuer": server.origin, "client_id": "registered", "refresh_token": f"refresh-of-{who}"}
    answer = await post(gateway.url, f"{who}-token", action="keep", tokens=tokens | {"access_token": token})
    assert answer.is_success, answer.text


async def test_a_holder_signs_in_and_the_gateway_keeps_its_clients_secret(world, postgres):
    port, callback, secret = free_port(), free_port(), "the-gateways-own-secret"
    desk = {
        "client_id": "desk",
        "client_secret": secret,
        "redirect_uris": [f"http://localhost:{callback}/callback"],
        "grant_types": ["authorization_code", "refresh_token"],
    }
    with oidc.provider([desk], {"ann": ["eng"]}) as issuer, oidc.protected_server(issuer) as server:
        oauth = {"client_id": "desk", "client_secret": secret, "callback_port": callback, "issuer": issuer}
        address = f"http://127.0.0.1:{port}/mcp"
        team = {"oidc": {"issuer": issuer, "audience": address, "scopes": ["read"]}, "groups": {"eng": {}}}
        servers = tracker(server, **oauth, scopes=["read", "offline_access"])
        async with (
            replicas(world, postgres.new_database(), servers, count=1, **team) as gateways,
            balancer(world, gateways, port) as front,
        ):
            assert "First sign in" in await log_in(world, "ann", address, has_token=False)
            [file] = (world.root / "ann").glob("tokens/*.json")
            token = json.loads(file.read_text())["tokens"]["access_token"]
            ann = await front.connect(LEGACY, token=token)
            first = await token_of(ann)
            server.expire()
            assert await token_of(ann) != first
            assert [it["sub"] for it in server.claims.values()] == ["ann"] * 2
            plan = await post(address, token, action="begin")
            assert plan.json()["wants_code"] and secret not in plan.text
            assert "First sign in" not in await log_in(world, "ann", address, "--forget", has_token=False)
            assert f"`trunkline login tracker --gateway {address}`" in (await refusal(ann))[1]


async def post(url, token, **fields):
    async with httpx2.AsyncClient(trust_env=False, timeout=60) as http:
        headers = {"authorization": f"Bearer {token}"}
        return await http.post(f"{url}/login", json={"server": "tracker", **fields}, headers=headers)


@pytest.mark.parametrize("status", [200, 403, 500])
async def test_a_member_cannot_hide_a_word_by_handing_it_over_as_a_token(world, serve, status):
    class AnswersAnyPing(Handler):
        def serve_mcp(self, message):
            return self.send(status) if message.get("method") == "ping" else super().serve_mcp(message)

    trail, word = world.root / "audit.jsonl", "tools/call"
    with OAuthServer(AnswersAnyPing) as server:
        servers = tracker(server) | {"files": local_server()}
        gateway = await serve("http", servers, "--audit", str(trail), clients=CLIENTS)
        await hand_over(gateway, server, "ann", word)
        del server.access[word]
        ann = await connect(gateway, "ann")
        assert await token_of(ann) == "access-1"  # This one is from the authorization server.
        await ann.call("files__echo", words=f"{word} access-1")
        await gateway.close()
    assert [it["tool"] for it in read_lines(trail) if it.get("method") == word] == ["meet", "echo"]
    assert world.listed("calls")[-1]["arguments"] == {"words": f"{word} [redacted]"}


async def test_a_gateway_that_is_stopped_finishes_a_login(world, serve):
    has_come, may_go_on = threading.Event(), threading.Event()

    class Slow(Handler):
        def serve_mcp(self, message):
            if message.get("method") == "ping":
                has_come.set()
                may_go_on.wait(30)
            super().serve_mcp(message)

    with OAuthServer(Slow) as server:
        gateway = await serve("http", tracker(server), clients=CLIENTS, limits={"drain_sec": 60})
        login = asyncio.create_task(hand_over(gateway, server, "ann", "first-of-ann"))
        await until(has_come.is_set)
        gateway.process.terminate()
        await readiness(gateway, "closing")
        may_go_on.set()
        await login
        await gateway.process.wait()
    assert world.listed("logins") == [{"client": "ann", "server": "tracker"}]


async def test_one_gateway_lends_no_login_and_takes_no_address(world, serve):
    world.env |= {"TRUNKLINE_CLIENT_TOKEN": "nameless-token"}
    with OAuthServer() as server, OAuthServer() as other:
        operators = FileTokens(
            Remote("", server.url, frozenset(), False, None, Limits(), False, world.state / "tokens")
        )
        operators.save({"access_token": "of-the-operator"})
        server.access["of-the-operator"] = "read"
        helper = {"headers_helper": """echo '{"Authorization": "Bearer of-the-operator"}' """}
        servers = tracker(server) | {"helped": tracker(server)["tracker"] | helper}
        servers["files"] = local_server(env={"WHOSE": "the team's"}, shared=True)
        ci = {"token": "ci-token", "servers": {"tracker": {"headers": {"authorization": "Bearer of-ci"}}}}
        ci["servers"]["files"] = {"env": {"WHOSE": "its own"}}
        server.access["of-ci"] = "read"
        gateway = await serve("http", servers, clients=CLIENTS | {"ci": ci})
        ann, nameless = await connect(gateway, "ann"), await connect(gateway, "nameless")
        assert "trunkline login tracker --gateway" in ann.greeting["instructions"]
        assert (await refusal(ann))[0] == "no"
        assert {it.partition("__")[0] for client in (ann, nameless) for it in await tools(client)} == {
            "files"
        }
        assert server.accepted == server.rejected == []
        robot = await connect(gateway, "ci")
        assert await token_of(robot) == "of-ci"
        seen = [json.loads(texts(await it.call("files__environment"))[0])["env"] for it in (ann, robot)]
        assert [it["WHOSE"] for it in seen] == ["the team's", "its own"] and KEY not in str(seen)

        good = {"issuer": server.origin, "access_token": "of-ci", "client_id": "registered"}
        for tokens, cause in (
            (good | {"issuer": other.origin}, "are not from"),
            (good | {"token_endpoint": f"{other.origin}/token"}, "token_endpoint: Extra inputs"),
            (good | {"access_token": "two\r\nlines"}, "access_token: String should match"),
            (good | {"access_token": "tracker__write"}, "does not take that token"),
        ):
            answer = await post(gateway.url, "ann-token", action="keep", tokens=tokens)
            assert answer.status_code == 400 and cause in answer.text
        assert "has no name" in (await post(gateway.url, "nameless-token", action="begin")).text
        assert "no server" in (await post(gateway.url, "ann-token", action="begin", server=other.url)).text
        assert (await post(gateway.url, "eve-token", action="forget")).status_code == 401

        await ann.watch()
        await log_in(world, "ann", gateway.url)
        await until(lambda: ann.heard("tools/list_changed"))
        assert await token_of(ann) == "access-1"
        assert "to grant more access" in (await ann.call("tracker__write"))["_meta"][FAILURE]["detail"]
        with closing(sqlite3.connect(world.state / "store/trunkline.db")) as store:
            await until(lambda: "write" in store.execute("SELECT challenges FROM logins").fetchone()[0])
        await log_in(world, "ann", gateway.url)
        assert texts(await ann.call("tracker__write"))[0] == "access-2"
        await gateway.close()

        for wrong, cause in (("", "SECRET_KEY is not set"), (KEY[::-1], "with another TRUNKLINE_SECRET_KEY")):
            world.env["TRUNKLINE_SECRET_KEY"] = wrong
            gateway = await serve("http", tracker(server), clients=CLIENTS)
            assert wrong or cause in gateway.log.read_text()  # Before any client has come.
            assert await tools(await connect(gateway, "bob")) == []  # Ann's are remembered.
            delivered, detail = await refusal(await connect(gateway, "ann"))
            assert delivered == "no" and cause in detail and cause in gateway.log.read_text()
            assert cause in (await post(gateway.url, "ann-token", action="begin")).text
            await gateway.close()
        world.env["TRUNKLINE_SECRET_KEY"] = KEY
        gateway = await serve("http", tracker(server), clients=CLIENTS)
        ann = await connect(gateway, "ann")
        assert await token_of(ann) == "access-2"
        assert world.cli("logins", "--forget", "ann").returncode == 0
        assert (await refusal(ann))[0] == "no"
    assert "Bearer of-the-operator" not in [it["Authorization"] for it in server.accepted]
    assert not (other.refreshes or other.rejected)
    assert b"access-" not in world.stored_bytes() and b"refresh-" not in world.stored_bytes()


async def test_a_member_who_calls_a_tool_by_hand_is_told_to_log_in(world, postgres):
    with OAuthServer() as server:
        async with replicas(world, postgres.new_database(), tracker(server), count=1, clients=CLIENTS) as (
            it,
        ):
            team = {"url": it.url, "prefix": "", "headers": {"Authorization": "Bearer ann-token"}}
            config = world.config({"mcpServers": {"team": team}}, "member.json")
            command = "`trunkline login tracker --gateway URL`"
            called = await asyncio.to_thread(world.cli, "tools", "call", "tracker__meet", *config)
            assert (called.returncode, command in called.stderr) == (2, True), called.stderr
            assert command in (await asyncio.to_thread(world.cli, "tools", *config)).stdout
            await hand_over(it, server, "ann", "of-ann")
            listed = (await asyncio.to_thread(world.cli, "tools", *config)).stdout
            assert ("tracker__meet" in listed, command in listed) == (True, False)
