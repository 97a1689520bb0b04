import time

import pytest

from tests.support.mcp_clients import LEGACY
from tests.support.world import server, until
from trunkline.config.model import Retention
from trunkline.events import union as ev
from trunkline.store.journal import Heading
from trunkline.store.ledger import Entry, Query, StoredOutcome, died
from trunkline.store.sqlite import clock
from trunkline.store.sqlite.database import Database
from trunkline.store.sqlite.pruning import prune

DAY = 86_400
MB = 1024**2


class Machine:
    """The clocks, as the store sees them."""

    def __init__(self, monkeypatch):
        self.wall, self.uptime = time.time(), 1000.0
        monkeypatch.setattr(time, "time", lambda: self.wall)
        monkeypatch.setattr(clock, "uptime", lambda: self.uptime)

    def run(self, days):
        self.wall += days * DAY
        self.uptime += days * DAY

    def set_clock(self, days):
        self.wall += days * DAY

    def restart(self, days):
        self.set_clock(days)
        self.uptime = 30.0


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


async def add_call(store, name, *, key=None, ends=True, size=0, result=0, in_doubt=False):
    entry = Entry(name, None, name, "s", "t", {"pad": "x" * size}, "digest", key)
    store.ledger.begin(entry, lambda holder: None)
    await store.ledger.settle()
    if ends:
        store.ledger.end(entry, died(entry) if in_doubt else StoredOutcome("ok", {"pad": "x" * result}))
        await store.ledger.settle()


def holder_of(store, key):
    store.ledger.recall(Entry("again", None, "n", "s", "t", {}, "digest", key), (found := []).append)
    return found[0]


def add_session(store, name, size=0):
    return store.sessions.create(
        Heading(name, "e", "/", "title", time.time()), [ev.TextEnd(content="x" * size)]
    )


def left_after_pruning(world, store, **retention):
    database = Database(world.state / "store")
    list(prune(database, store.sessions.prune, Retention(**retention)))
    database.close()
    return {call.entry.id for call in store.ledger.calls(Query())} | {
        it.id for it in store.sessions.headings()
    }


async def test_what_is_old_goes_unless_it_is_open(world, store, machine):
    await add_call(store, "old call", key="lapsed")
    still_open = add_session(store, "open session")
    add_session(store, "old session").close()
    machine.run(10)
    await add_call(store, "new call")
    add_session(store, "new session").close()
    assert len(left_after_pruning(world, store)) == 5
    assert left_after_pruning(world, store, max_age_days=9) == {"open session", "new call", "new session"}
    still_open.close()


async def test_past_its_size_the_oldest_settled_calls_go_but_no_running_call_or_live_key(world, store):
    await add_call(store, "running", ends=False)
    await add_call(store, "keyed", key="live")
    add_session(store, "old session", 2_000_000).close()
    for number in range(600):
        await add_call(store, str(number), size=10_000)
    left = left_after_pruning(world, store, max_bytes=4 * MB)
    assert {"running", "keyed", "old session", "599", "450"} <= left
    assert not {"0", "350"} & left
    store.close()
    assert len(world.stored_bytes()) < 5 * MB


async def test_bulky_results_go_first_and_their_keys_stay_taken(world, store):
    add_session(store, "session").close()
    await add_call(store, "in doubt", in_doubt=True)
    await add_call(store, "settled")
    for key in map(str, range(12)):
        await add_call(store, key, key=key, result=MB)
    assert len(left_after_pruning(world, store, max_bytes=10 * MB)) == 15
    endings = [holder_of(store, str(number)).ending for number in range(12)]
    assert [(it.status, it.result is not None) for it in endings] == [("ok", False)] * 3 + [("ok", True)] * 9


async def test_each_thing_goes_only_when_all_that_is_cheaper_has(world, store, machine, caplog):
    for number in range(4):
        await add_call(store, f"doubt{number}", size=60_000, in_doubt=True)
    machine.run(2)
    await add_call(store, "fresh doubt", in_doubt=True)
    add_session(store, "session", 240_000).close()
    for number in range(2):
        store.roster_changes.add("hub", {}, {"tool": {"description": "x" * 120_000}})
        await add_call(store, f"keyed{number}", key=f"keyed{number}", size=60_000, result=60_000)
        await add_call(store, f"settled{number}", size=60_000, result=60_000)
    await add_call(store, "bulky", key="bulky", result=240_000)
    store.results.put("me", "ref", {"text": "x" * 240_000})
    reader, order = Database(world.state / "store"), []
    for max_bytes in range(2_000_000, 0, -50_000):
        left = left_after_pruning(world, store, max_bytes=max_bytes)
        whole = {
            "cut result": reader.read("SELECT 1 FROM results"),
            "bulky result": holder_of(store, "bulky").ending.result,
            "settled call": "settled0" in left,
            "small result": holder_of(store, "keyed0").ending.result,
            "roster change": len(store.roster_changes.latest(9)) == 2,
            "session": "session" in left,
            "call in doubt": "doubt0" in left,
        }
        if gone := [name for name, is_there in whole.items() if not is_there and [name] not in order]:
            order.append(gone)
    reader.close()
    assert order == [[name] for name in whole]
    assert left == {"fresh doubt", "keyed0", "keyed1", "bulky"}
    assert "the session session was removed" in caplog.text
    assert "calls in doubt were removed" in caplog.text


@pytest.mark.full
async def test_a_call_whose_result_was_pruned_does_not_run_again(world, serve, store):
    key = {"trunkline/idempotencyKey": "k"}
    client = await (await serve("stdio", {"files": server()})).connect(LEGACY)
    await client.call("files__big", key, size=2 * MB)
    await until(lambda: next(store.ledger.calls(Query())).ending)
    left_after_pruning(world, store, max_bytes=MB)
    again = await client.call("files__big", key, size=2 * MB)
    assert "too large to keep" in again["content"][0]["text"]
    assert ("trunkline/replay" in again["_meta"], world.ran()) == (True, ["big"])


@pytest.mark.parametrize("before", [0, -4000], ids=["forwards", "back and forwards"])
@pytest.mark.parametrize("jump", [Machine.set_clock, Machine.restart])
async def test_a_jump_of_the_clock_ages_nothing(world, store, machine, before, jump):
    await add_call(store, "first")
    machine.set_clock(before)
    await add_call(store, "keyed", key="k")
    add_session(store, "session").close()
    jump(machine, 4000)
    assert holder_of(store, "k")
    machine.run(0.9)
    assert left_after_pruning(world, store) == {"first", "keyed", "session"}
    assert holder_of(store, "k")
    machine.run(0.2)
    assert holder_of(store, "k") is None
    machine.run(88)
    assert len(left_after_pruning(world, store)) == 3
    machine.run(1)
    assert left_after_pruning(world, store) == set()


async def test_calls_that_a_wrong_clock_dated_ahead_do_not_keep_later_ones(world, store, machine):
    machine.set_clock(4000)
    for number in range(200):
        await add_call(store, str(number))
    machine.set_clock(-4000)
    await add_call(store, "later")
    machine.run(91)
    assert "later" not in left_after_pruning(world, store)


async def test_a_damaged_record_of_the_clock_is_begun_again(world, store, machine):
    await add_call(store, "call")
    (world.state / "store/clock").write_text("[1,")
    assert left_after_pruning(world, store) == {"call"}
    machine.set_clock(4000)
    assert left_after_pruning(world, store) == {"call"}


async def test_a_call_that_may_have_run_stays_as_long_as_its_session(world, store):
    journal = add_session(store, "thread")
    for name in ("doubtful", "fine"):
        store.ledger.begin(entry := Entry(name, "thread", name, "s", "t", {}, name), lambda holder: None)
        await store.ledger.settle()
        store.ledger.end(entry, died(entry) if name == "doubtful" else StoredOutcome("ok", {}))
        await store.ledger.settle()
    assert left_after_pruning(world, store, max_age_days=1e-12) == {"thread", "doubtful"}
    journal.close()
    assert left_after_pruning(world, store, max_age_days=1e-12) == set()


async def test_old_roster_changes_go_too(world, store, machine):
    store.roster_changes.add("old", {}, {"tool": {}})
    await add_call(store, "old call")
    machine.run(10)
    store.roster_changes.add("new", {}, {"tool": {}})
    assert left_after_pruning(world, store, max_age_days=9) == set()
    assert [it.source for it in store.roster_changes.latest(9)] == ["new"]
