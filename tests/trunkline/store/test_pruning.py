import time

from trunkline.config.model import Retention
from trunkline.events import union as ev
from trunkline.store.database import Database
from trunkline.store.journal import Heading
from trunkline.store.ledger import Ending, Entry, Query, died
from trunkline.store.pruning import prune

DAY = 86_400


async def add_call(store, name, *, key=None, ends=True, size=0):
    entry = Entry(name, None, name, "s", "t", {"pad": "x" * size}, "digest", key)
    store.ledger.begin(entry, lambda holder: None)
    await store.ledger.settle()
    if ends:
        store.ledger.end(entry, Ending("ok", {}))
        await store.ledger.settle()


def add_session(store, name, size=0):
    return store.shelf.create(Heading(name, "e", "/", "title"), [ev.TextEnd(content="x" * size)])


def left_after_pruning(world, store, **retention):
    database = Database(world.state / "store")
    list(prune(database, store.shelf.prune, Retention(**retention)))
    database.close()
    return {call.entry.id for call in store.ledger.calls(Query())} | {it.id for it in store.shelf.headings()}


async def test_what_is_old_goes_unless_it_is_open(world, store, monkeypatch):
    with monkeypatch.context() as past:
        then = time.time() - 10 * DAY
        past.setattr(time, "time", lambda: then)
        await add_call(store, "old call", key="lapsed")
        still_open = add_session(store, "open session")
    database = Database(world.state / "store")
    add_session(store, "old session").close()
    database.write("UPDATE sessions SET updated = ?", (then,))
    database.close()
    await add_call(store, "new call")
    add_session(store, "new session").close()
    assert len(left_after_pruning(world, store)) == 5
    assert left_after_pruning(world, store, max_age_days=9) == {"open session", "new call", "new session"}
    still_open.close()


async def test_past_its_size_the_oldest_goes_first_but_no_running_call_or_live_key(world, store):
    await add_call(store, "running", ends=False)
    await add_call(store, "keyed", key="live")
    add_session(store, "old session", 2_000_000).close()
    for number in range(600):
        await add_call(store, str(number), size=10_000)
    add_session(store, "new session").close()
    left = left_after_pruning(world, store, max_bytes=4 * 1024**2)
    assert {"running", "keyed", "new session", "599", "400"} <= left
    assert not {"old session", "0"} & left
    store.close()
    assert len(world.stored_bytes()) < 5 * 1024**2


def test_a_call_that_may_have_run_stays_as_long_as_its_session(world, store):
    journal = add_session(store, "thread")
    for name in ("doubtful", "fine"):
        store.ledger.begin(entry := Entry(name, "thread", name, "s", "t", {}, name), lambda holder: None)
        store.ledger.end(entry, died(entry) if name == "doubtful" else Ending("ok", {}))
    assert left_after_pruning(world, store, max_age_days=1e-12) == {"thread", "doubtful"}
    journal.close()
    assert left_after_pruning(world, store, max_age_days=1e-12) == set()


async def test_old_roster_changes_go_too(world, store, monkeypatch):
    with monkeypatch.context() as past:
        then = time.time() - 10 * DAY
        past.setattr(time, "time", lambda: then)
        store.roster_changes.add("old", {}, {"tool": {}})
        await add_call(store, "old call")
    store.roster_changes.add("new", {}, {"tool": {}})
    assert left_after_pruning(world, store, max_age_days=9) == set()
    assert [it.source for it in store.roster_changes.latest(9)] == ["new"]
