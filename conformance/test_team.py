"""Several gateways on one PostgreSQL, judged by what their servers really ran."""

import asyncio
import json
import random
import signal
from collections import Counter
from itertools import count
from pathlib import Path

import httpx2
import pytest

from conformance.team import FAILURE, FILES, KEY, balancer, readiness, replicas
from tests.support.mcp_clients import ASKABLE, LEGACY, MODERN, PREFIX, Refused, asking_server, said
from tests.support.postgres import PASSWORD, Postgres, sql
from tests.support.world import server, until
from trunkline.store.postgres.database import MIGRATIONS

OPEN_AND_LAPSING = """SELECT 1 FROM trunkline_calls WHERE standing IS NULL AND gateway NOT IN
    (SELECT id FROM trunkline_gateways WHERE alive_until > now() + interval '5 s')"""


def ledger(world, url, *filters):
    return world.listed("calls", *filters, *world.config({"store": url}, "reader.json"))


async def test_any_replica_serves_any_request(world, postgres):
    url = postgres.new_database()
    servers = FILES | {"modern": asking_server("modern"), "legacy": asking_server("legacy")}
    settings = {"results": {"max_chars": 1000}, "rules": [{"tool": "files__peek", "action": "ask"}]}
    async with replicas(world, url, servers, **settings) as gateways, balancer(world, gateways) as front:
        a, b, c = [await it.connect(MODERN, ASKABLE) for it in gateways]
        digests = {
            (await it.request("tools/list"))["_meta"]["trunkline/roster"]["digest"] for it in (a, b, c)
        }
        assert (len(digests), sql(url, "SELECT version FROM trunkline_format")) == (1, [(len(MIGRATIONS),)])

        calls = [
            asyncio.ensure_future((a, b, c)[n % 3].call("files__hold", {KEY: "one"}, until="go"))
            for n in range(50)
        ]
        await until(world.ran)
        world.release()
        answers = await asyncio.gather(*calls)
        assert {json.dumps(it["content"]) for it in answers} == {'[{"type": "text", "text": "released"}]'}
        assert (world.ran(), sum("trunkline/replay" in it["_meta"] for it in answers)) == (["hold"], 49)

        ref = (await a.call("files__big", size=5000))["_meta"]["trunkline/result"]["ref"]
        assert (await b.call("read_result", ref=ref, offset=4990))["content"][0]["text"] == "x" * 10

        def answer(who, name, asked, **arguments):
            responses = {key: who.answers[it["method"]] for key, it in asked["inputRequests"].items()}
            state = {"inputResponses": responses, "requestState": asked["requestState"]}
            return who.once("tools/call", name=name, arguments=arguments, **state)

        asked = await a.once("tools/call", name="files__peek", arguments={})
        assert not (await answer(b, "files__peek", asked)).get("isError")
        for late in (a, c):
            with pytest.raises(Refused, match="has been used"):
                await answer(late, "files__peek", asked)
        assert world.ran().count("peek") == 1

        question = {"kind": "elicit"}
        for name in ("modern__ask", "legacy__ask"):  # Each round goes to the next replica.
            asked = await a.once("tools/call", name=name, arguments=question)
            for who in (b, c, a):
                if asked.get("resultType") == "input_required":
                    asked = await answer(who, name, asked, **question)
            assert "Ada" in json.dumps(said(asked))
        asked = await a.once("tools/call", name="legacy__ask", arguments=question)
        while asked.get("resultType") == "input_required":
            asked = await answer(b, "legacy__ask", asked, **question)
        assert [asked["_meta"][FAILURE][it] for it in ("delivered", "safeToRetry")] == ["yes", False]

        old = await front.connect(LEGACY, token="any")
        assert [(await old.call("files__echo", n=n))["structuredContent"] for n in range(3)] == [
            {"n": n} for n in range(3)
        ]
        statuses = []
        for gateway in gateways:
            ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
            statuses.append(
                httpx2.post(gateway.url, json=ping, headers=old.headers, trust_env=False).status_code
            )
        assert sorted(statuses) == [200, 404, 404]


async def test_permission_to_repeat_a_later_round_is_taken_only_by_the_replica_that_asked(world, postgres):
    call = {"name": "a__ask", "arguments": {"kind": "elicit"}}

    def answer(who, asked):
        responses = {key: who.answers[it["method"]] for key, it in asked["inputRequests"].items()}
        return who.once("tools/call", **call, inputResponses=responses, requestState=asked["requestState"])

    servers, rules = {"a": asking_server("modern")}, [{"tool": "*", "action": "ask"}]
    async with replicas(world, postgres.new_database(), servers, count=2, rules=rules) as gateways:
        a, b = [await it.connect(MODERN, ASKABLE) for it in gateways]
        question = await answer(b, await a.once("tools/call", **call))
        assert "Ada" in json.dumps(said(await answer(a, question)))
        bounced = await answer(b, await answer(a, question))
        assert (bounced["inputRequests"], len(world.ran())) == ({}, 2)
        assert "Ada" in json.dumps(said(await answer(a, bounced)))
    assert len(world.ran()) == 3


async def test_a_kill_a_pause_and_a_database_crash_under_load(world):
    chance, numbers, told = random.Random(8), count(), {}
    http = httpx2.AsyncClient(trust_env=False, timeout=2)

    async def ask(url, number):
        meta = {PREFIX + "protocolVersion": MODERN, PREFIX + "clientCapabilities": {}}
        meta |= {KEY: str(number)} if number % 4 else {}
        arguments = {"steps": 1, "pause": number % 7 / 100, "n": number}
        params = {"name": "files__progress", "arguments": arguments, "_meta": meta}
        headers = {"mcp-protocol-version": MODERN, "mcp-method": "tools/call", "mcp-name": "files__progress"}
        headers["authorization"] = f"Bearer {chance.random()}"  # So that nginx picks any replica.
        try:
            response = await http.post(
                url,
                json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
                headers=headers,
            )
            result = response.raise_for_status().json()["result"]
        except httpx2.HTTPError:
            return None
        return result["_meta"].get(FAILURE, "ok")

    async def work(url):
        """A keyed call is sent again until it has an outcome. One without a key, only if that is safe."""
        while not is_over.is_set():
            number = next(numbers)
            told[number] = outcomes = [await ask(url, number)]
            while outcomes[-1] != "ok":
                last = outcomes[-1] or {"kind": "no answer", "safeToRetry": False}
                if not (
                    last["safeToRetry"] or (number % 4 and last["kind"] in ("no answer", "store_unavailable"))
                ):
                    break
                await asyncio.sleep(chance.random() / 4)
                outcomes.append(await ask(url, number))
            await asyncio.sleep(0.03)

    async def more_calls():
        ran = len(world.ran())
        await until(lambda: len(world.ran()) > ran + 30)

    is_over = asyncio.Event()
    with Postgres() as postgres:
        url = postgres.new_database()
        async with replicas(world, url, FILES) as gateways, balancer(world, gateways) as front, http:
            killed, paused, steady = gateways
            clients = [await it.connect(MODERN) for it in gateways]
            for number, client in enumerate(clients[:2]):
                client.once(
                    "tools/call", name="files__hold", arguments={"until": "go"}, _meta={KEY: f"held{number}"}
                )
            await until(lambda: world.ran() == ["hold"] * 2)
            workers = [asyncio.create_task(work(front.url)) for _ in range(8)]
            await more_calls()
            await clients[0].close()
            paused.process.send_signal(signal.SIGSTOP)
            try:
                await killed.kill()
                async with asyncio.timeout(20):
                    repeats = [await clients[2].call("files__hold", {KEY: "held1"}, until="go")]
                assert [it["_meta"][FAILURE]["kind"] for it in repeats] == ["gateway_died"]
            finally:
                paused.process.send_signal(signal.SIGCONT)
            world.release()
            await more_calls()
            await until(lambda: not sql(url, OPEN_AND_LAPSING))  # Nobody is given up just after a restart.

            await asyncio.to_thread(postgres.stop)
            await readiness(steady, "store_unavailable")
            refusals = [
                (await clients[2].call("files__echo", it))["_meta"][FAILURE] for it in (None, {KEY: "k"})
            ]
            assert [(it["kind"], it["delivered"]) for it in refusals] == [
                ("store_unavailable", it) for it in ("no", "unknown")
            ]
            await asyncio.to_thread(postgres.start)
            await asyncio.gather(readiness(steady, "ok"), readiness(paused, "ok"))
            await more_calls()
            is_over.set()
            await asyncio.gather(*workers)
            late = await clients[1].call("files__hold", {KEY: "held1"}, until="go")
            assert late["_meta"][FAILURE]["kind"] == "gateway_died"
        calls = ledger(world, url)

    ran = Counter(it["arguments"]["n"] for it in world.server_log("ran") if it["tool"] == "progress")
    assert (max(ran.values()), world.ran().count("hold"), "echo" in world.ran()) == (1, 2, False)
    recorded = {it["arguments"].get("n") for it in calls if it.get("delivered") != "no"}
    assert set(ran) <= recorded
    assert "running" not in {it["status"] for it in calls}
    for number, (*_, last) in told.items():
        verdict = last if last in (None, "ok") else last["delivered"]
        assert ran[number] == {"ok": 1, "yes": 1, "no": 0}.get(verdict, ran[number])
    assert not any(PASSWORD in it.log.read_text() for it in gateways)
    print(
        len(told),
        Counter(
            it if it in (None, "ok") else (it["kind"], it["delivered"])
            for each in told.values()
            for it in each
        ),
    )


async def test_a_call_that_a_paused_replica_had_yet_to_send_is_never_sent(world, postgres):
    url, servers = postgres.new_database(), {"files": server("--start-when", "up")}
    world.release("up")
    async with replicas(world, url, servers, count=1) as (gateway,):
        client = await gateway.connect(MODERN)
        await client.request("tools/list")
        (world.project / "up").unlink()
        await client.call("files__die")
        waiting = asyncio.ensure_future(client.call("files__echo"))
        await until(
            lambda: sql(url, "SELECT 1 FROM trunkline_calls WHERE standing IS NULL AND tool = 'echo'")
        )
        (lease,) = sql(url, "DELETE FROM trunkline_gateways RETURNING id")  # As another replica would.
        await until(lambda: sql(url, "SELECT id FROM trunkline_gateways") not in ([], [lease]))
        world.release("up")
        assert (await waiting)["_meta"][FAILURE]["delivered"] == "no"
        assert not (await client.call("files__peek")).get("isError")
    assert world.ran() == ["die", "peek"]


async def test_a_stored_sample_opens_and_a_newer_format_or_a_wrong_password_is_named(world, postgres, serve):
    url = postgres.new_database()
    sql(url, Path(__file__).with_name("postgres-format-1.sql").read_text())
    assert [(it["tool"], it.get("client"), it.get("kind")) for it in ledger(world, url)] == [
        *(("echo", "ci", None), ("big", "ci", None), ("hold", "ci", "gateway_died"))
    ]
    settings = {
        "store": url,
        "results": True,
        "clients": {"ci": {"token": "ci-token"}},
        "retention": {"max_age_days": 10**6},
    }
    client = await (await serve("http", FILES, **settings)).connect(MODERN, token="ci-token")
    assert (await client.call("files__echo", {KEY: "sample"}, n=1))["structuredContent"] == {"n": 1}
    assert (await client.call("read_result", ref="rsample"))["content"][0]["text"] == "x" * 400
    assert world.ran() == []

    sql(url, "UPDATE trunkline_format SET version = 99")
    await readiness(client.gateway, "store_unavailable")
    for store, cause in (
        (url, "from a newer Trunkline"),
        (url.replace(PASSWORD, "wrong-one"), "authentication failed"),
    ):
        done = world.cli("calls", *world.config({"store": store}))
        assert (done.returncode, cause in done.stderr, "wrong-one" in done.stderr) == (1, True, False)
