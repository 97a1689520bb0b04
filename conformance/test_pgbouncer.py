"""The shared store behind a real PgBouncer, which gives each transaction another server connection."""

import asyncio
import contextlib

import psycopg

from conformance.team import FAILURE, FILES, KEY, readiness, replicas
from tests.support.mcp_clients import MODERN
from tests.support.postgres import sql
from tests.support.world import until
from trunkline.config.model import Retention
from trunkline.store.store import Store

LEFT_BEHIND = """SELECT current_setting('statement_timeout'), current_setting('lock_timeout'),
    (SELECT count(*) FROM pg_prepared_statements),
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')"""


async def test_no_call_fails_and_nothing_is_left_on_a_server_connection(world, postgres):
    with postgres.pooled(direct := postgres.new_database(), servers=3) as url:
        async with replicas(world, url, FILES, count=2) as gateways:
            clients = [await it.connect(MODERN) for it in gateways]
            results = []
            for start in range(0, 100, 10):
                results += await asyncio.gather(
                    *(
                        clients[n % 2].call("files__echo", {KEY: str(n)} if n % 3 else {}, n=n)
                        for n in range(start, start + 10)
                    )
                )
            assert [it.get("structuredContent") for it in results] == [{"n": n} for n in range(100)]
            assert "trunkline/replay" in (await clients[0].call("files__echo", {KEY: "1"}, n=1))["_meta"]
            await until(lambda: not sql(direct, "SELECT 1 FROM trunkline_calls WHERE standing IS NULL"))
        listed = world.listed("calls", *world.config({"store": url}, "reader.json"))
        assert ({it["status"] for it in listed}, len(world.ran())) == ({"ok"}, 100)
        assert {sql(url, LEFT_BEHIND)[0] for _ in range(6)} == {("0", "0", 0, 0)}


async def test_a_statement_has_its_deadline_on_whichever_server_connection_it_gets(world, postgres, serve):
    with postgres.pooled(direct := postgres.new_database(), servers=2) as url:
        gateway = await serve("http", FILES, store=url)
        client = await gateway.connect(MODERN)
        await readiness(gateway, "ok")
        with psycopg.connect(direct) as obstacle:
            obstacle.execute("LOCK trunkline_keys")
            failure = (await client.call("files__echo", {KEY: "k"}))["_meta"][FAILURE]
        assert (failure["kind"], "statement timeout" in failure["detail"]) == ("store_unavailable", True)
        await readiness(gateway, "ok")
        assert not (await client.call("files__echo", {KEY: "k"})).get("isError")
        await gateway.close()


async def test_a_repeat_just_after_a_replicas_death_is_held_and_one_approval_is_one_run(world, postgres):
    with postgres.pooled(direct := postgres.new_database(), servers=3) as url:
        async with replicas(world, url, FILES) as gateways:
            doomed, *others = [await it.connect(MODERN) for it in gateways]
            lost = asyncio.ensure_future(doomed.call("files__hold", until="go"))
            await until(world.ran)
            await gateways[0].kill()
            await asyncio.gather(lost, return_exceptions=True)
            held = (await others[0].call("files__hold", until="go"))["_meta"]
            assert held["trunkline/repeats"]["kind"] == "gateway_died"
            with contextlib.closing(Store(world.state, Retention(), direct)) as store:
                assert store.ledger.approve(held["trunkline/held"]["callId"])
            racers = [asyncio.ensure_future(it.call("files__hold", until="go")) for it in others * 3]
            await until(lambda: sum(it.done() for it in racers) == 5 and len(world.ran()) == 2)
            assert all("trunkline/held" in it.result()["_meta"] for it in racers if it.done())
            world.release()
            assert [bool(it.get("isError")) for it in await asyncio.gather(*racers)].count(False) == 1
            assert not (await others[1].call("files__hold", until="go")).get("isError")
