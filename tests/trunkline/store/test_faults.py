"""A store that cannot be used refuses calls, says why, and is left as it was."""

import asyncio
import contextlib
import json
import os
import resource
import shutil
import sqlite3
import stat
import subprocess

import psutil
import pytest

from tests.support.editor import NOTICES, Failed, words
from tests.support.mcp_clients import LEGACY
from tests.support.world import ALLOW_ALL, TRUNKLINE, full, mcp, server, until
from trunkline.config.model import Retention
from trunkline.store.grants import Grant
from trunkline.store.journal import Heading
from trunkline.store.ledger import Query
from trunkline.store.sqlite.database import Database
from trunkline.store.store import Store

FILES = {"files": server()}


@pytest.fixture
def database(world, store):
    store.grants.all()
    store.close()
    return world.state / "store/trunkline.db"


def run_sql(database, sql):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.executescript(sql)


def failure_of(result):
    failure = result["_meta"]["trunkline/failure"]
    assert (failure["kind"], failure["delivered"], failure["safeToRetry"]) == (
        "store_unavailable",
        "no",
        True,
    )
    return failure["detail"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        full(lambda path: path.write_bytes(b"not a database" * 500), "is damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:4096] + b"\xff" * (path.stat().st_size - 4096)),
            "is damaged",
        ),
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "format 99, from a newer Trunkline"),
        full(lambda path: run_sql(path, "PRAGMA application_id = 0"), "another program's database"),
    ],
    ids=["garbage", "bad pages", "newer", "foreign"],
)
async def test_a_spoilt_store_is_named_on_every_path_and_never_replaced(
    world, launch, serve, database, spoil, cause
):
    spoil(database)
    before = database.read_bytes()
    client = await (await serve("stdio", FILES)).connect(LEGACY)
    assert cause in failure_of(await client.call("files__echo"))
    editor = await launch(*world.simulator({}))
    with pytest.raises(Failed, match=cause):
        await editor.open()
    listing = world.cli("calls")
    assert (listing.returncode, cause in listing.stderr) == (1, True)
    await editor.close()
    await client.gateway.close()
    assert (world.ran(), database.read_bytes()) == ([], before)


@pytest.mark.full
@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        ('mount -o remount,ro "$TRUNKLINE_HOME"', "Make it"),
        ('cat /dev/zero > "$TRUNKLINE_HOME/filler"', "full"),
    ],
    ids=["read-only", "full"],
)
def test_a_disk_that_takes_no_writes(world, prepare, cause):
    if subprocess.run(["sh", "-c", "unshare -rm true"], capture_output=True).returncode:
        pytest.skip("a small disk needs a mount namespace")
    world.state.mkdir()
    call = f"{TRUNKLINE} tools call files__echo --json {' '.join(world.config({'mcpServers': FILES}))}"
    script = f"""mount -t tmpfs -o size=1m tmpfs "$TRUNKLINE_HOME"; {call}; {prepare}; {call}
        mount -o remount,rw "$TRUNKLINE_HOME"; rm -f "$TRUNKLINE_HOME/filler"; {TRUNKLINE} calls --json"""
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script], env=world.env, cwd=world.project, capture_output=True
    )
    _, refused, kept = map(json.loads, done.stdout.splitlines())
    assert cause in failure_of(refused)
    assert (kept["status"], world.ran()) == ("ok", ["echo"])


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs another process's limits")
async def test_a_session_goes_on_while_writes_fail_and_is_saved_whole_once_they_work(world, launch, store):
    script = {"hold": [mcp("files__hold", until="go"), mcp("files__echo"), {"text": "{result}"}]}
    flags = (*world.simulator(script), *world.config({**ALLOW_ALL, "mcpServers": FILES}))
    editor = await launch(*flags, capabilities=NOTICES, record=False)
    thread = await editor.open()
    answer = thread.begin("hold")
    await until(world.ran)
    gateway = psutil.Process(editor.process.pid)
    gateway.rlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
    world.release()
    assert await answer == "end_turn"
    assert "(store_unavailable, delivered: no)" in thread.text()
    assert "not being saved" in words(thread.notices("store_unavailable")[0])
    cards = thread.cards()
    with pytest.raises(Failed, match="The store"):  # Loading it afresh would lose what is held.
        await editor.load(thread.id)

    gateway.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    await until(lambda: list(store.sessions.events(thread.id))[-1].type == "done")
    await until(lambda: next(store.ledger.calls(Query())).ending)
    await editor.kill()
    assert (await (await launch(*flags)).load(thread.id)).cards() == cards
    assert [(it["tool"], it["status"]) for it in world.listed("calls")] == [("hold", "ok")]


async def test_a_running_gateway_notices_a_store_that_was_removed_or_upgraded(world, serve, launch):
    key = {"trunkline/idempotencyKey": "k"}
    client = await (await serve("stdio", FILES)).connect(LEGACY)
    thread = await (await launch(*world.simulator({}), capabilities=NOTICES)).open()
    held = asyncio.ensure_future(client.call("files__hold", until="go"))
    await until(world.ran)
    shutil.rmtree(world.state / "store")
    await client.call("files__echo", key)
    world.release()
    await held
    assert [(it["tool"], it["status"]) for it in world.listed("calls")] == [("echo", "ok"), ("hold", "ok")]
    other = await (await serve("stdio", FILES)).connect(LEGACY)
    assert "trunkline/replay" in (await other.call("files__echo", key))["_meta"]
    assert await thread.prompt("hi") == "You said: hi"
    assert thread.notices("store_unavailable") == []
    assert [it["sessionId"] for it in world.listed("sessions")] == [thread.id]

    run_sql(world.state / "store/trunkline.db", "PRAGMA user_version = 99")
    assert "from a newer Trunkline" in failure_of(await client.call("files__echo"))
    assert world.ran() == ["hold", "echo"]


async def test_a_file_that_is_removed_while_another_gateway_idles_is_made_anew(world, serve):
    key = {"trunkline/idempotencyKey": "k"}
    idle, busy = [await (await serve("stdio", FILES)).connect(LEGACY) for _ in range(2)]
    for client in (idle, busy):
        await client.call("files__echo")
    # An answer leaves before its call's end is stored.
    await until(lambda: [it["status"] for it in world.listed("calls")] == ["ok", "ok"])
    (world.state / "store/trunkline.db").unlink()
    assert not (await busy.call("files__echo", key)).get("isError")
    assert "trunkline/replay" in (await idle.call("files__echo", key))["_meta"]
    assert [it["status"] for it in world.listed("calls")] == ["ok"]


def test_the_store_asks_for_a_sync_that_reaches_the_drive(tmp_path):
    with contextlib.closing(Database(tmp_path)) as database:
        assert database.read("PRAGMA fullfsync") == [(1,)]


def others_may_use(folder):
    return [path for path in [folder, *folder.rglob("*")] if stat.S_IMODE(path.stat().st_mode) & 0o077]


async def test_many_gateways_set_up_one_private_store_at_once(world):
    command = ["tools", "call", "files__echo", *world.config({"mcpServers": FILES})]
    gateways = [await world.spawn(*command) for _ in range(5)]
    assert [await gateway.wait() for gateway in gateways] == [0] * 5
    for gateway in gateways:
        gateway.stdin.close()
    assert len(world.listed("calls")) == 5
    assert others_may_use(world.state / "store") == []
    assert os.listdir(world.state / "store/locks") == []


def test_the_store_is_private_whatever_the_umask(world, store):
    usual = os.umask(0)
    try:
        journal = store.sessions.create(Heading("s", "e", "/"), [])
    finally:
        os.umask(usual)
    assert others_may_use(world.state / "store") == []
    journal.close()


def test_grants_are_listed_and_revoked_in_the_store_that_replaced_a_removed_one(world, store):
    for look_first in (False, True):
        assert store.grants.all() == []
        shutil.rmtree(world.state / "store")
        with contextlib.closing(Store(world.state, Retention())) as other:
            other.grants.add([grant := Grant("id", "/", "s", "t", 0)])
            assert not look_first or store.grants.all() == [grant]
            store.grants.revoke(["id"])
            assert other.grants.all() == []
