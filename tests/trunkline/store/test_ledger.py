"""What every ledger must do."""

import asyncio

import pytest
from msgspec.structs import replace

from tests.support.world import until
from trunkline.config.model import Retention
from trunkline.store.ledger import Entry, Finding, Query, StoredOutcome, died, unsent
from trunkline.store.store import Store

OK = StoredOutcome("ok", {"content": [{"type": "text", "text": "\0\ud800"}]})


@pytest.fixture
async def open_store(world, either_store):
    stores = []

    def open_one(**retention):
        stores.append(Store(world.state, Retention(**retention), either_store))
        return stores[-1]

    yield open_one
    for store in stores:
        await store.ledger.settle()
        store.close()


def entry(name, **more):
    return replace(Entry(name, None, name, "s\0", "t", {"n": 2**70}, "digest"), **more)


async def begin(store, call):
    store.ledger.begin(call, (heard := asyncio.Future()).set_result)
    return await heard


async def end(store, call, ending):
    store.ledger.end(call, ending)
    await until(lambda: [it for it in store.ledger.calls(Query(call_id=call.id)) if it.ending])


async def test_calls_are_read_back_filtered_and_annotated_by_any_gateway(open_store):
    writer, reader = open_store(), open_store().ledger
    calls = [entry("ok", client="a"), entry("lost", session="x"), entry("open", tool="u")]
    for call in calls:
        assert await begin(writer, call) is None
        assert writer.ledger.may_send(call)
    await end(writer, calls[0], OK)
    await end(writer, calls[1], died(calls[1]))
    await end(writer, entry("never"), StoredOutcome("refused"))

    def ids(**query):
        return [it.entry.id for it in reader.calls(Query(**query))]

    never, still_open, lost, ok = reader.calls(Query())
    assert (ok.entry.arguments, ok.ending, still_open.ending, never.standing) == (
        {"n": 2**70},
        OK,
        None,
        "refused",
    )
    assert [ids(client="a"), ids(session="x"), ids(tool="u")] == [["ok"], ["lost"], ["open"]]
    assert [ids(verdict="unknown"), ids(standing="running"), ids(before=lost.place)] == [
        ["lost"],
        ["open"],
        ["ok"],
    ]
    assert (len(ids(server="s\0")), ids(since=never.started), ids(until=ok.started)) == (4, ["never"], ["ok"])
    reader.set_finding(lost, finding := Finding(ran=True, note="Seen.", recorded_at="now"))
    assert [it.finding for it in reader.calls(Query(has_finding=True))] == [finding]
    assert sorted(it.standing for it in reader.timings(0)) == ["in_doubt", "ok", "refused", "running"]
    assert writer.ledger.is_ready()


async def test_a_key_is_held_released_handed_to_the_next_round_and_kept_apart_by_client(open_store):
    one, other = open_store(), open_store()
    first, asks, answers = (
        entry("first", key="k"),
        entry("asks", key="k"),
        entry("answers", key="k", is_next_round=True),
    )
    assert await begin(one, first) is None
    assert (await begin(other, entry("waits", key="k"))).ending is None
    assert await begin(other, entry("another's", key="k", client="b")) is None
    await end(one, first, unsent(first, "timeout", ""))
    assert await begin(other, asks) is None
    await end(other, asks, StoredOutcome("input_required", {}))
    assert (await begin(one, entry("repeat", key="k"))).entry.id == "asks"
    assert await begin(one, answers) is None
    await end(one, answers, large := StoredOutcome("ok", {"text": "x" * 100_000}))
    assert (await begin(other, entry("late", key="k"))).ending == large

    brief = open_store(key_hours=1e-12)
    await begin(brief, lapses := entry("lapses", key="brief"))
    await end(brief, lapses, OK)
    assert await begin(one, entry("afresh", key="brief")) is None


async def test_results_signed_state_and_rates(open_store):
    store = open_store()
    store.results.put("me", "r", {"text": "\0é"})
    assert [await open_store().results.get(it, "r") for it in ("me", "you\0")] == [{"text": "\0é"}, None]
    assert [await store.coordination.spend(it, 60) for it in "aab"] == [True, False, True]
    assert [await store.coordination.take_turn(it, 2) for it in "aaab"] == [True, True, False, True]
