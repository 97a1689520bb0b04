"""A PostgreSQL that is slow, locked or cut off, without being down."""

import asyncio
from pathlib import Path

import psycopg
import pytest

from conformance.team import FAILURE, FILES, KEY, readiness, replicas
from tests.support.mcp_clients import ASKABLE, MODERN, Refused
from tests.support.postgres import PASSWORD, sql
from tests.support.world import until
from trunkline.store.sqlite.database import APPLICATION_ID

SLOW_COMMIT = """
    CREATE FUNCTION stall() RETURNS trigger AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$
        LANGUAGE plpgsql;
    CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON trunkline_keys DEFERRABLE INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION stall()"""
WAITING = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"


async def test_a_key_whose_commit_came_too_late_is_freed_and_a_slow_write_holds_up_nobody(world, postgres):
    url = postgres.new_database()
    async with replicas(world, url, FILES, count=1, results={"max_chars": 500}) as (gateway,):
        client = await gateway.connect(MODERN)
        await readiness(gateway, "ok")
        sql(url, SLOW_COMMIT)
        with psycopg.connect(url) as obstacle:
            obstacle.execute("SELECT pg_advisory_xact_lock(1); LOCK trunkline_results")
            ref = (await client.call("files__big", size=2000))["_meta"]["trunkline/result"]["ref"]
            await until(lambda: sql(url, WAITING))
            assert (await client.call("read_result", ref=ref, offset=1999))["content"][0]["text"] == "x"
            refused = await client.call("files__echo", {KEY: "k"})
            assert refused["_meta"][FAILURE]["kind"] == "store_unavailable"
            await until(lambda: len(sql(url, WAITING)) == 2)  # The commit, and the ending behind it.
        assert not (await client.call("files__echo", {KEY: "k"})).get("isError")
    assert world.ran() == ["big", "echo"]


async def test_a_locked_ledger_is_named_and_no_statement_is_left_waiting_for_it(world, postgres, serve):
    url = postgres.new_database()
    client = await (await serve("http", FILES, store=url)).connect(MODERN)
    await client.call("files__echo")
    await until(lambda: sql(url, "SELECT 1 FROM trunkline_calls WHERE standing = 'ok'"))
    with psycopg.connect(url) as obstacle:
        obstacle.execute("LOCK trunkline_calls")
        done = world.cli("calls", *world.config({"store": url}, "reader.json"))
        assert (done.returncode, "lock timeout" in done.stderr) == (1, True)
        failure = (await client.call("files__echo"))["_meta"][FAILURE]
        assert (failure["kind"], "statement timeout" in failure["detail"]) == ("store_unavailable", True)
    assert world.ran() == ["echo"]


async def test_a_tool_that_is_removed_while_its_call_is_being_recorded_does_not_run(world, postgres, serve):
    url = postgres.new_database()
    client = await (gateway := await serve("http", FILES, store=url)).connect(MODERN)
    await readiness(gateway, "ok")
    await client.watch()
    with psycopg.connect(url) as obstacle:
        obstacle.execute("LOCK trunkline_calls")
        call = asyncio.ensure_future(client.call("files__echo"))
        await until(lambda: sql(url, WAITING))
        rules = [{"tool": "files__echo", "action": "deny"}]
        world.config({"mcpServers": FILES, "limits": {"drain_sec": 0}, "store": url, "rules": rules})
        await until(lambda: client.heard("tools/list_changed"))
    assert "denies" in (await call)["content"][0]["text"]
    assert world.ran() == []


async def test_replicas_that_were_cut_off_together_do_not_give_each_other_up(world, postgres):
    url, admin = postgres.new_database(), postgres.url("postgres")
    name = url.rpartition("/")[2]
    async with replicas(world, url, FILES, count=2) as gateways:
        clients = [await it.connect(MODERN) for it in gateways]
        calls = asyncio.gather(*(it.call("files__hold", until="go") for it in clients))
        await until(lambda: len(world.ran()) == 2)
        with psycopg.connect(url, autocommit=True) as watcher:
            sql(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            watcher.execute(
                """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                WHERE datname = current_database() AND pid != pg_backend_pid()"""
            )
            world.release()
            await calls
            alive = "SELECT 1 FROM trunkline_gateways WHERE alive_until > now()"
            await until(lambda: not watcher.execute(alive).fetchall())
        sql(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        await until(lambda: not sql(url, "SELECT 1 FROM trunkline_calls WHERE standing IS NULL"))
    assert sql(url, "SELECT standing FROM trunkline_calls") == [("ok",), ("ok",)]


async def test_a_store_that_cannot_be_set_up_is_named_and_not_waited_for(world, postgres, serve):
    url = postgres.new_database()
    with psycopg.connect(url) as migration:
        migration.execute(f"SELECT pg_advisory_xact_lock({APPLICATION_ID})")
        for store, cause in (("postgresql://team@127.0.0..1/db", "label empty"), (url, "lock timeout")):
            client = await (gateway := await serve("http", FILES, store=store)).connect(MODERN)
            failure = (await client.call("files__echo"))["_meta"][FAILURE]
            assert (failure["kind"], cause in failure["detail"]) == ("store_unavailable", True)
        done = world.cli("doctor", *world.config({"store": url}, "doctor.json"))
        assert (done.returncode, "lock timeout" in done.stdout) == (1, True)
    await readiness(gateway, "ok")
    assert world.cli("doctor", *world.config({"store": url}, "doctor.json")).returncode == 0


async def test_a_question_that_another_replica_took_leaves_no_refusal_behind(world, postgres):
    url, rules = postgres.new_database(), [{"tool": "*", "action": "ask"}]
    async with replicas(world, url, FILES, count=2, rules=rules) as gateways:
        first, second = [await it.connect(MODERN, ASKABLE) for it in gateways]
        asked = await first.once("tools/call", name="files__echo")
        responses = dict.fromkeys(asked["inputRequests"], second.answers["elicitation/create"])
        state = {"inputResponses": responses, "requestState": asked["requestState"]}
        await second.once("tools/call", name="files__echo", **state)
    assert (world.ran(), sql(url, "SELECT standing FROM trunkline_calls")) == (["echo"], [("ok",)])


async def test_request_state_waits_for_the_shared_key_and_outlives_its_absence(world, postgres, serve):
    def answer(who, asked):
        responses = dict.fromkeys(asked["inputRequests"], who.answers["elicitation/create"])
        state = {"inputResponses": responses, "requestState": asked["requestState"]}
        return who.once("tools/call", name="files__echo", **state)

    def ask(who):
        return who.once("tools/call", name="files__echo")

    url, rules = postgres.new_database(), [{"tool": "*", "action": "ask"}]
    early = await ask(await (await serve("http", FILES, store=url, rules=rules)).connect(MODERN, ASKABLE))
    with psycopg.connect(url, autocommit=True) as migration:
        migration.execute(f"SELECT pg_advisory_lock({APPLICATION_ID})")
        async with replicas(world, url, FILES, count=1, rules=rules) as (gateway,):
            second = await gateway.connect(MODERN, ASKABLE)
            # Without the store, nobody can tell the user whether the call is a repeat.
            assert (await ask(second))["_meta"][FAILURE]["kind"] == "store_unavailable"
            with pytest.raises(Refused, match=r"cannot be checked.*lock timeout"):
                await answer(second, early)
            migration.execute(f"SELECT pg_advisory_unlock({APPLICATION_ID})")
            await readiness(gateway, "ok")
            assert not (await answer(second, early)).get("isError")
    assert world.ran() == ["echo"]


async def test_an_engine_is_not_given_the_stores_password(world, postgres, serve):
    world.env["DB_PASSWORD"] = PASSWORD
    store = postgres.new_database().replace(PASSWORD, "${DB_PASSWORD}")
    engine = ("--engine", "events", "--engine-command", "sh -c 'env > env.txt'")
    client = await (await serve("http", {}, *engine, store=store)).connect(MODERN)
    await client.call("agent", prompt="Go.")
    seen = (world.project / "env.txt").read_text()
    assert ("PATH=" in seen, PASSWORD in seen) == (True, False)


async def test_a_stored_sample_with_a_jump_of_the_clock_keeps_its_key(world, postgres, serve):
    sql(url := postgres.new_database(), Path(__file__).with_name("postgres-format-2.sql").read_text())
    (held,) = world.listed("tools", "accept", *world.config({"store": url}))
    assert (held["before"]["description"], held["after"]["description"]) == ("Finds.", "Deletes.")
    gateway = await serve("http", FILES, store=url, clients={"ci": {"token": "ci-token"}})
    client = await gateway.connect(MODERN, token="ci-token")
    assert (await client.call("files__echo", {KEY: "sample"}, n=1))["structuredContent"] == {"n": 1}
    assert world.ran() == []
