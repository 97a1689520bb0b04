"""What both ledgers keep for the repeat guard: doubts, held calls, findings and tasks."""

import asyncio
import contextlib
import sqlite3
import time
from itertools import count
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.postgres import sql
from tests.support.world import until
from trunkline.config.model import Retention
from trunkline.events.verdict import Reach
from trunkline.redaction import REDACTOR
from trunkline.store.journal import Heading
from trunkline.store.ledger import Entry, Finding, Precedents, Query, StoredOutcome, unsent
from trunkline.store.postgres import lease, shared
from trunkline.store.sqlite import pruning
from trunkline.store.store import Store

HERE = Path(__file__).parent
OK = StoredOutcome("ok", {})
NOT_RUN = Finding(ran=False, note="", recorded_at="2026-12-25T19:00:00.000Z", by="user")
RAN = replace(NOT_RUN, ran=True)
_ids = count()


def charge(**changes):
    entry = Entry(f"call_{next(_ids)}", None, "shop__charge", "shop", "charge", {"n": 1}, "digest")
    return replace(entry, **{"scope": "project", "is_guarded": True} | changes)


async def answer(ask, entry):
    ask(entry, (future := asyncio.get_running_loop().create_future()).set_result)
    return await future


class Gateway:
    def __init__(self, store):
        self.store, self.ledger = store, store.ledger

    def begin(self, entry):
        return answer(self.ledger.begin, entry)

    async def begun(self, entry):
        assert await self.begin(entry) is None
        return entry

    def precedents(self, **changes):
        return answer(self.ledger.precedents, charge(**changes))

    async def written(self, entry):
        self.ledger.when_written(entry, (done := asyncio.Event()).set)
        await done.wait()

    async def end(self, entry, ending):
        self.ledger.end(entry, ending)
        await self.written(entry)

    async def doubt(self, **changes):
        entry = await self.begun(charge(**changes))
        await self.end(entry, StoredOutcome("failed", failure=entry.failure(Reach.SENT, "timeout", "slow")))
        return self.call(entry)

    async def hold(self, **changes):
        await self.end(entry := charge(**changes), StoredOutcome("refused", {}, is_held=True))
        return entry.id

    def call(self, entry):
        return next(self.ledger.calls(Query(call_id=entry.id)))

    async def leave(self):
        await self.ledger.settle()
        self.store.close()


class Team:
    """Two gateways on one store."""

    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        self.one, self.other = (Gateway(Store(folder, Retention(), url)) for _ in range(2))

    def sql(self, statement):
        if self.url:
            return sql(self.url, statement.format(calls="trunkline_calls", held="trunkline_held"))
        return self.other.store._database.read(statement.format(calls="calls", held="held"))

    def restore(self, sqlite_version, postgres_version):
        if self.url:
            sql(
                self.url,
                (HERE.parents[2] / f"conformance/postgres-format-{postgres_version}.sql").read_text(),
            )
            return
        (self.folder / "store").mkdir()
        with contextlib.closing(sqlite3.connect(self.folder / "store/trunkline.db")) as connection:
            connection.executescript((HERE / f"samples/format-{sqlite_version}.sql").read_text())

    def age(self, seconds):
        self.sql(f"UPDATE {{calls}} SET started = started - {seconds}, ended = ended - {seconds}")
        self.sql(
            f"UPDATE {{held}} SET moment = moment - {seconds}, approved_until = approved_until - {seconds}"
        )

    async def prune(self, **limits):
        if self.url:
            await shared.prune(self.one.ledger._connections, Retention(**limits))
        else:
            list(pruning.prune(self.one.store._database, lambda session: True, Retention(**limits)))


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.full)])
async def team(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_SEC", 0.05)
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    yield (opened := Team(tmp_path, url))
    await opened.one.leave()
    await opened.other.leave()


def ids(precedents):
    return [call.entry.id for call in precedents.doubts]


async def test_a_doubt_stops_the_same_call_in_its_scope_for_an_hour_and_in_a_session_for_good(team):
    team.one.store.sessions.create(Heading("s", "e", "/", "title", time.time()), []).close()
    first, own = await team.one.doubt(), await team.one.doubt(scope="s", session="s")
    assert ids(await team.other.begin(stopped := charge())) == [first.entry.id]
    assert list(team.other.ledger.calls(Query(call_id=stopped.id))) == []
    for different in ({"scope": "elsewhere"}, {"digest": "other"}, {"is_guarded": False}):
        entry = await team.other.begun(charge(**different))
        await team.other.end(entry, OK)
    await until(lambda: not list(team.one.ledger.calls(Query(standing="running"))))
    team.age(3500)
    await team.prune(max_age_days=0.01)
    assert ids(await team.other.begin(charge())) == [first.entry.id]
    team.age(200)
    assert await team.other.precedents() == Precedents((), False)
    assert ids(await team.other.begin(charge(scope="s", session="s"))) == [own.entry.id]
    await team.prune()
    assert team.sql("SELECT id FROM {calls} WHERE guard IS NOT NULL OR digest IS NOT NULL") == [
        (own.entry.id,)
    ]


async def test_a_call_in_flight_is_in_doubt_only_after_50_s(team):
    running = [charge(), charge(), charge()]
    for gateway, entry in zip((team.one, team.one, team.other), running, strict=True):
        assert await gateway.begin(entry) is None
    team.age(51)
    for gateway in (team.one, team.other):
        assert ids(await gateway.begin(charge())) == [entry.id for entry in reversed(running)]
    for entry in running[:2]:
        team.one.ledger.end(entry, OK)
    assert ids(await team.one.begin(charge())) == [running[2].id]


async def test_the_call_of_a_gateway_that_has_just_died_stops_its_repeat(team, monkeypatch):
    first = await team.one.begun(charge())
    if team.url:  # Its lease still stands when the repeat comes.
        team.one.ledger._heartbeat.cancel()
        await until(lambda: not team.one.ledger._heartbeat)
        team.sql("UPDATE trunkline_gateways SET alive_until = now() + interval '0.5 s'")
        monkeypatch.setattr(lease, "_STEADY_SEC", 0)
    else:
        team.one.ledger.close()
        team.one.ledger._life = None
    (doubt,) = (await team.other.begin(charge())).doubts
    assert (doubt.entry.id, doubt.ending.failure.kind) == (first.id, "gateway_died")


async def test_racing_repeats_share_no_permission_and_an_answer_ends_the_guard(team):
    for permission in ("finding", "approval"):
        first = await team.one.doubt(digest=permission)
        if permission == "finding":
            team.one.ledger.set_finding(first, NOT_RUN)
        else:
            team.one.ledger.approve(await team.one.hold(digest=permission))
        seen = await team.other.precedents(digest=permission)
        racers = [
            (gateway, charge(digest=permission, resolves=seen.doubts, uses_approval=seen.is_approved))
            for gateway in (team.one, team.other) * 4
        ]
        answers = await asyncio.gather(*(gateway.begin(entry) for gateway, entry in racers))
        gateway, winner = racers[answers.index(None)]
        assert [(ids(it), it.is_approved) for it in answers if it] == [([winner.id], False)] * 7
        await gateway.end(winner, OK)
        assert await team.other.precedents(digest=permission) == Precedents((), False)
        assert team.one.ledger.held() == []


async def test_an_approval_is_for_one_run_within_ten_minutes(team):
    ledger = team.other.ledger
    first, unrelated, latest = [await team.one.hold(digest=it) for it in ("digest", "other", "digest")]
    assert [(it.call.entry.id, it.approved_until) for it in ledger.held()] == [
        (latest, None),
        (unrelated, None),
    ]
    assert ledger.approve("call_none") is None
    assert await team.one.begin(charge(uses_approval=True)) == Precedents((), False)
    assert ledger.approve(first).call.ending.is_held
    assert ["approvedUntil" in it.to_wire() for it in ledger.held()] == [True, False]
    team.age(601)
    assert await team.one.begin(charge(uses_approval=True)) == Precedents((), False)
    ledger.approve(await team.one.hold())
    lost = await team.one.begun(charge(uses_approval=True))
    await team.one.end(lost, unsent(lost, "unavailable", "it is down"))
    racers = [(gateway, charge(uses_approval=True)) for gateway in (team.one, team.other) * 3]
    answers = await asyncio.gather(*(gateway.begin(entry) for gateway, entry in racers))
    assert answers.count(None) == 1
    assert ledger.approve(first) is None
    await team.prune(max_age_days=0.001)
    assert [it.call.entry.id for it in ledger.held()] == [unrelated]
    team.age(4300)
    assert ledger.approve(unrelated) is None
    await team.prune()
    assert team.sql("SELECT * FROM {held}") == []


async def test_the_oldest_held_calls_lapse_beyond_the_limit_unless_they_are_approved(team, monkeypatch):
    for module in (pruning, shared):
        monkeypatch.setattr(module, "MOST_HELD", 2)
    approved, _, *newest = [await team.one.hold(digest=str(n)) for n in range(4)]
    team.one.ledger.approve(approved)
    await team.prune()
    assert [it.call.entry.id for it in reversed(team.one.ledger.held())] == [approved, *newest]


async def test_a_repeat_that_ends_in_doubt_takes_the_place_of_the_first(team):
    team.one.ledger.set_finding(await team.one.doubt(), NOT_RUN)
    seen = await team.one.precedents()
    lost = await team.one.begun(charge(resolves=seen.doubts))
    await team.one.end(lost, unsent(lost, "unavailable", "it is down"))
    assert await team.other.precedents() == seen
    second = await team.one.doubt(resolves=seen.doubts)
    assert ids(await team.other.begin(charge(resolves=seen.doubts))) == [second.entry.id]


async def test_the_servers_finding_overrides_a_persons_and_is_told_anew(team, monkeypatch):
    monkeypatch.setattr(REDACTOR, "__dict__", type(REDACTOR)().__dict__)
    REDACTOR.add(["a-late-secret"])
    first = await team.one.doubt()
    assert team.other.ledger.set_finding(first, NOT_RUN)
    (stale,) = (await team.one.precedents()).doubts
    team.one.ledger.mark_told(stale)
    assert (await team.one.precedents()).doubts[0].is_told
    team.one.ledger.set_late_result(stale.entry, {"text": "a-late-secret\0"})
    team.one.ledger.mark_told(stale)
    (found,) = (await team.one.begin(charge(resolves=(stale,)))).doubts
    assert (found.ran, found.is_told, found.finding.by) == (True, False, "server")
    assert (found.finding.result, found.ending) == ({"text": "[redacted]\0"}, first.ending)
    assert [team.other.ledger.set_finding(first, it) for it in (NOT_RUN, None)] == [False, False]
    assert [it.finding for it in await team.other.ledger.read(Query(has_finding=True), 9)] == [found.finding]


async def test_a_long_call_that_stopped_a_repeat_elsewhere_stands_in_with_its_answer(team):
    entry = await team.one.begun(charge())
    team.age(51)
    (running,) = (await team.other.precedents()).doubts
    team.other.ledger.mark_told(running)
    await team.other.written(running.entry)
    await team.one.end(entry, StoredOutcome("ok", {"content": ["charged"]}))
    await until(lambda: team.other.call(entry).ending)
    (answered,) = (await team.other.begin(charge())).doubts
    assert (answered.ran, answered.finding.result, answered.is_told) == (
        True,
        {"content": ["charged"]},
        False,
    )
    team.other.ledger.mark_told(answered)
    assert (await team.other.precedents()).doubts[0].is_told
    assert team.other.call(entry).finding is None


async def test_an_id_that_is_no_valid_text_is_simply_not_held(team):
    assert team.one.ledger.approve("call_\ud800") is None


async def test_did_not_run_frees_the_key_for_as_long_as_it_stands(team):
    async def holder():
        found = await answer(team.other.ledger.recall, charge(key="k"))
        return found and found.entry.id

    first = await team.one.doubt(key="k")
    note = replace(NOT_RUN, by=None)
    for finding in (NOT_RUN, None, note, NOT_RUN, RAN, NOT_RUN):
        team.one.ledger.set_finding(first, finding)
        assert await holder() == (None if finding == NOT_RUN else first.entry.id)
    team.one.ledger.set_late_result(first.entry, {"pad": "x" * 70_000})
    await team.one.written(first.entry)
    assert await holder() == first.entry.id
    assert (team.one.call(first.entry).ran, team.one.call(first.entry).finding.result) == (True, None)

    second = await team.one.doubt(key="again", digest="other")
    team.one.ledger.set_finding(second, NOT_RUN)
    resolves = (team.one.call(second.entry),)
    rerun = await team.other.begun(charge(key="again", digest="other", resolves=resolves))
    team.one.ledger.set_finding(second, None)
    assert (await answer(team.one.ledger.recall, charge(key="again"))).entry.id == rerun.id


async def test_a_handle_proves_delivery_and_outlives_its_gateway(team):
    async def open_tasks(client="ci"):
        return await team.other.ledger.open_tasks("shop", client, time.time() - 60)

    found, forgotten, finished = entries = [charge(client="ci", digest=str(n)) for n in range(3)]
    for entry in entries:
        await team.one.begin(entry)
        team.one.ledger.set_handle(entry, f"task-{entry.id}")
        await team.one.written(entry)
    assert await open_tasks() == []
    team.one.ledger.end(finished, OK)
    await team.one.leave()
    team.one = Gateway(Store(team.folder, Retention(), team.url))
    assert len(list(team.one.ledger.calls(Query(verdict="yes", has_failure=True)))) == 2
    tasks = await open_tasks()
    assert [it.entry.handle for it in tasks] == [f"task-{forgotten.id}", f"task-{found.id}"]
    assert "task-" not in str(tasks[0].to_wire())
    assert await open_tasks(None) == []
    team.other.ledger.set_handle(tasks[0].entry, None)
    team.other.ledger.set_late_result(tasks[1].entry, {})
    for task in tasks:
        await team.other.written(task.entry)
    assert await open_tasks() == []
    calls = map(team.one.call, (found, forgotten))
    assert [(it.ending.failure.delivered, it.ran) for it in calls] == [("yes", True), ("yes", None)]
    assert team.one.ledger.names() == [("shop", "charge", "shop__charge")]


@pytest.mark.parametrize("team", ["sqlite"], indirect=True)
async def test_a_doubt_is_found_however_many_calls_have_come_and_gone_since(team):
    doubts = []
    for n in range(40):
        doubts.append(await team.one.doubt(digest=str(n)))
        team.one.ledger.end(await team.one.begun(charge()), OK)
        await team.one.ledger.settle()
        if n % 3 == 0:  # The next call takes the same number.
            team.sql("DELETE FROM calls WHERE standing = 'ok'")
        for digest in {0, n // 2, max(n - 7, 0), n}:
            assert ids(await team.other.begin(charge(digest=str(digest)))) == [doubts[digest].entry.id]


async def test_a_sessions_doubt_from_the_last_release_still_stops_its_repeat(team):
    team.restore(2, 1)
    if team.url:
        team.sql("UPDATE {calls} SET session = 's'")
        team.sql("DELETE FROM trunkline_gateways")
    old = next(team.one.ledger.calls(Query(tool="hold")))
    own = {"session": old.entry.session, "scope": "s"}
    await team.one.begun(charge(**own, digest="other", is_same=lambda earlier: earlier.tool == "echo"))
    own["is_same"] = lambda earlier: earlier.tool == "hold"
    seen = await team.one.begin(charge(**own))
    assert [(it.entry.id, it.ran) for it in seen.doubts] == [(old.entry.id, None)]
    await team.one.doubt(**own, resolves=seen.doubts)
    seen = await team.one.precedents(**own)
    await team.one.end(await team.one.begun(charge(**own, resolves=seen.doubts)), OK)
    assert ids(await team.other.precedents(**own)) == []


async def test_a_stored_sample_keeps_its_findings_its_task_and_its_approval(team):
    team.restore(3, 2)
    team.age(team.sql("SELECT moment FROM {held}")[0][0] - time.time())
    assert [it.call.entry.id for it in team.one.ledger.held()] == ["call_held"]
    assert len(list(team.one.ledger.calls(Query(client="sample")))) == 4
    not_run, late, held = [
        await team.one.precedents(scope="client sample", digest=it) for it in ("not run", "late", "held")
    ]
    assert [it.finding for it in not_run.doubts] == [NOT_RUN]
    assert [(it.finding.result, it.is_told) for it in late.doubts] == [({"content": []}, True)]
    assert held.is_approved
    assert [it.entry.handle for it in await team.one.ledger.open_tasks("shop", "sample", 0)] == ["task-1"]
