"""The database's clock cannot be set from here, so a jump is played by moving every stored time."""

import asyncio

import pytest

from tests.support.postgres import sql
from tests.support.world import until
from trunkline.config.model import Retention
from trunkline.interfaces.errors import StoreError
from trunkline.store.ledger import Entry, StoredOutcome
from trunkline.store.postgres import clock, shared
from trunkline.store.postgres.database import Connections
from trunkline.store.postgres.lease import Lease
from trunkline.store.postgres.ledger import PostgresLedger
from trunkline.wire.tasks import failing_tasks

pytestmark = pytest.mark.full

DAY = 86_400


class Shared:
    def __init__(self, url):
        self.url, self.connections = url, Connections(url)
        self.ledger = PostgresLedger(self.connections, DAY)

    async def call(self, name, key=None):
        """Returns the call that holds its key, if one does."""
        entry, answer = Entry(name, None, name, "s", "t", {}, "digest", key), asyncio.Queue()
        self.ledger.begin(entry, answer.put_nowait)
        if (holder := await answer.get()) is None:
            self.ledger.end(entry, StoredOutcome("ok", {}))
            await until(lambda: not sql(self.url, "SELECT 1 FROM trunkline_calls WHERE standing IS NULL"))
        return holder

    def move(self, days, *, is_jump):
        seconds = days * DAY
        watched = f"seen = seen - {seconds}" if is_jump else f"passed = passed + {seconds}"
        sql(
            self.url,
            f"""UPDATE trunkline_clock SET {watched};
            UPDATE trunkline_calls SET started = started - {seconds};
            UPDATE trunkline_keys SET expires = expires - make_interval(secs => {seconds});
            UPDATE trunkline_rates SET paid_until = paid_until - {seconds}""",
        )

    async def left(self):
        await shared.prune(self.connections, Retention())
        return {name for (name,) in sql(self.url, "SELECT id FROM trunkline_calls")}


@pytest.fixture
async def team(postgres):
    yield (opened := Shared(postgres.new_database()))
    await opened.ledger.settle()
    opened.ledger.close()


async def test_a_jump_forwards_ages_nothing(team):
    await team.call("plain")
    await team.call("keyed", "k")
    team.move(4000, is_jump=True)
    for _ in ("before the jump is noticed", "after"):
        assert await team.left() == {"plain", "keyed"}
        assert (await team.call("again", "k")).entry.id == "keyed"
        await until(lambda: sql(team.url, "SELECT 1 FROM trunkline_jumps"))
    team.move(1.1, is_jump=False)
    assert await team.call("again", "k") is None
    assert await team.left() == {"plain", "keyed", "again"}
    team.move(89, is_jump=False)
    assert await team.left() == {"again"}
    assert sql(team.url, "SELECT * FROM trunkline_jumps") == []


async def test_a_jump_back_keeps_keys_and_locks_no_client_out(team):
    replicas = shared.Replicas(team.connections, team.ledger.until_ready)
    await team.call("keyed", "k")
    assert [await replicas.take_turn("ci", 1) for _ in range(2)] == [True, False]
    team.move(-4000, is_jump=True)
    await team.connections.run(clock.READ)
    assert [await replicas.take_turn("ci", 1) for _ in range(2)] == [True, False]
    assert await team.left() == {"keyed"}
    assert await team.call("again", "k")


async def test_a_replica_whose_clock_is_behind_does_not_lose_its_calls(team):
    await team.call("first")
    await team.call("second")
    sql(team.url, "UPDATE trunkline_calls SET started = 0 WHERE id = 'second'")
    assert await team.left() == {"first", "second"}


async def test_a_heartbeat_that_fails_is_shown_and_starts_again(team, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(Lease, "_renew", lambda self: 1 / 0)
        with pytest.raises(StoreError, match="ZeroDivisionError"):
            await team.ledger.until_ready()
        assert "ZeroDivisionError" in failing_tasks()["the PostgreSQL heartbeat"]
    await until(team.ledger.is_ready)
    assert await team.call("call") is None


async def test_the_rates_of_clients_that_have_gone_are_removed(team):
    await team.call("first")
    replicas = shared.Replicas(team.connections, None)
    await replicas.take_turn("gone", 1)
    team.move(2, is_jump=False)
    await replicas.take_turn("here", 1)
    await team.left()
    assert sql(team.url, "SELECT client FROM trunkline_rates") == [("here",)]
