"""What a repeat of a call in doubt gets, row by row, and the calls that are held for the user."""

import asyncio
import time

import pytest

from tests.support.hubs import CallListener
from tests.support.memory_hubs import memory_hub, plan
from tests.support.world import until
from trunkline.events.failure import CLIENT_CANCELLED, HELD_KEY, REPEATS_KEY
from trunkline.events.verdict import Reach
from trunkline.store.ledger import Finding, Query

DB = {"db": {}}
LATE = {"content": [{"type": "text", "text": "dropped"}], "structuredContent": {"rows": 3}}


class Client:
    """Makes the same call again and again. Its user cannot be asked, unless the test gives their choice."""

    def __init__(self, hub, running, tool="db__drop"):
        self.hub, self.requests, self.tool = hub, running["db"].requests, tool
        self.ledger = hub.ledger_scope.ledger
        self.questions = []

    async def start(self, *how, choice=None, **arguments):
        """Returns once the call has been sent, or is over."""
        sent, caller = len(self.requests), CallListener(self.hub, self.tool, *how, **arguments)
        while len(self.requests) == sent and caller.call.outcome is None:
            if caller.call.awaits_user:
                self.questions.append(caller.call.repeats)
                caller.call.settle(caller.options.get(choice))
            await asyncio.sleep(0)
        return caller

    async def call(self, *how, ending="answer", **options):
        caller = await self.start(*how, **options)
        if caller.call.outcome is None:
            getattr(self.requests[-1], ending)()
        return await caller

    async def runs(self, *how, **options):
        sent = len(self.requests)
        await self.call(*how, **options)
        return len(self.requests) > sent

    async def doubt(self, *how, **options):
        outcome = await self.call(*how, ending="fail", **options)
        return self.recorded(outcome.failure.call_id)

    def recorded(self, call_id):
        return next(self.ledger.calls(Query(call_id=call_id)))

    def settle(self, doubt, *, ran, by="user"):
        self.ledger.set_finding(doubt, Finding(ran=ran, note="I looked", recorded_at="now", by=by))


@pytest.fixture
async def client(world):
    """The hub has a task of its own, since a fixture is not torn down in the task that set it up."""
    made, is_over = asyncio.Queue(), asyncio.Event()

    async def serve():
        async with memory_hub(world, plan(DB)) as opened:
            made.put_nowait(Client(*opened))
            await is_over.wait()

    serving = asyncio.create_task(serve())
    yield await made.get()
    is_over.set()
    await serving


@pytest.fixture
def pass_time(monkeypatch):
    def advance(seconds):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + seconds)

    return advance


def text_of(outcome):
    return outcome.result["content"][0]["text"]


def held_id(outcome):
    return outcome.result["_meta"][HELD_KEY]["callId"]


async def test_a_repeat_that_nobody_can_be_asked_about_is_held_and_says_how_to_release_it(client):
    doubt = await client.doubt(n=10)
    for _ in range(3):
        held = await client.call(n=10.0)
        assert (held.is_error, held.may_have_run, held.gate.settlement) == (True, False, "unreachable")
    assert held.result["_meta"][REPEATS_KEY] == doubt.ending.failure.to_wire()
    assert f"`trunkline approve {held_id(held)}`" in text_of(held)
    assert f"`trunkline settle {doubt.entry.id} --not-run`" in text_of(held)
    assert [it.call.entry.id for it in client.ledger.held()] == [held_id(held)]
    assert len(client.requests) == 1
    assert await client.runs(n=11)


async def test_only_a_doubt_stops_a_repeat(client):
    assert [await client.runs() for _ in range(2)] == [True, True]
    under_way = [await client.start() for _ in range(2)]
    assert len(client.requests) == 4
    client.requests[2].answer(content=[], isError=True)
    client.requests[3].answer()
    under_way[1].call.cancel(CLIENT_CANCELLED)  # As opencode does after every call.
    assert await client.runs()
    assert client.questions == []


async def test_a_known_key_replays_and_a_new_one_runs(client):
    await client.doubt("first")
    assert (await client.call("first")).replay
    assert not await client.runs()
    assert await client.runs("second")


@pytest.mark.parametrize("session", [None, "s"])
async def test_a_server_can_allow_repeats(world, session):
    async with memory_hub(world, plan({"db": {"repeats": "allow"}}), session=session) as opened:
        await (client := Client(*opened)).doubt()
        assert await client.runs()


@pytest.mark.parametrize(("session", "runs"), [(None, True), ("s", False)])
async def test_a_read_only_tool_is_guarded_only_for_an_engine(world, session, runs):
    async with memory_hub(world, plan(DB), session=session) as opened:
        await (client := Client(*opened, "db__peek")).doubt()
        assert await client.runs() == runs


async def test_a_finding_that_it_did_not_run_lets_one_repeat_run(client):
    client.settle(await client.doubt(), ran=False)
    await client.start()
    assert (len(client.requests), client.questions) == (2, [])
    assert not await client.runs()
    client.requests[1].fail()
    assert not await client.runs()


async def test_a_finding_from_an_earlier_release_is_a_mere_note(client):
    client.settle(await client.doubt(), ran=False, by=None)
    assert held_id(await client.call())


async def test_the_first_repeat_after_a_finding_that_it_ran_gets_that_finding(client):
    client.settle(doubt := await client.doubt(), ran=True)
    told = await client.call(choice="allow_once")
    assert (told.is_error, told.replay["callId"], client.questions) == (True, doubt.entry.id, [])
    assert "did run" in text_of(told)
    assert "I looked" in text_of(told)
    assert "has run already" in text_of(await client.call())
    assert len(client.requests) == 1
    assert await client.runs(choice="allow_once")


async def test_a_late_result_answers_the_repeat_even_after_a_persons_cancel(client):
    (first := await client.start()).call.cancel(CLIENT_CANCELLED)
    client.ledger.set_late_result(client.recorded(first.call.id).entry, LATE)
    told = await client.call()
    assert (told.is_error, told.result["structuredContent"]) == (False, {"rows": 3})
    assert told.result["content"][1:] == LATE["content"]
    assert [await client.runs() for _ in range(2)] == [False, False]


async def test_the_user_is_asked_until_a_repeat_that_they_allow_is_answered(client):
    doubt = await client.doubt()
    rejected = await client.call(choice="reject")
    assert (rejected.gate.settlement, client.ledger.held()) == ("user", [])
    again = await client.doubt(choice="allow_once")
    assert await client.runs(choice="allow_once")
    assert await client.runs()
    assert client.questions == [doubt.ending.failure, doubt.ending.failure, again.ending.failure]


async def test_a_yes_does_not_cover_what_was_found_while_the_user_thought(client):
    doubt = await client.doubt()
    repeat = CallListener(client.hub, "db__drop")
    options = await until(lambda: repeat.options)
    client.ledger.set_late_result(doubt.entry, LATE)
    repeat.call.settle(options["allow_once"])
    assert ("did run" in text_of(await repeat), len(client.requests)) == (True, 1)


async def test_an_allowed_repeat_that_takes_rounds_ends_the_guard_with_its_last(client):
    await client.doubt()
    assert await client.runs(None, Reach.HEARD, True)
    assert await client.runs()
    assert client.questions == []


async def test_after_a_persons_cancel_one_repeat_gets_the_verdict_and_the_next_runs(client):
    (first := await client.start()).call.cancel(CLIENT_CANCELLED)
    told = await client.call()
    assert (told.failure, len(client.requests)) == ((await first).failure, 1)
    assert "may have run" in text_of(told)
    assert await client.runs()


@pytest.mark.parametrize(("seconds", "reason"), [(21, CLIENT_CANCELLED), (0, "the client left")])
async def test_after_any_other_cancel_every_repeat_is_held(client, pass_time, seconds, reason):
    first = await client.start()
    pass_time(seconds)
    first.call.cancel(reason)
    assert all([held_id(await client.call()) for _ in range(3)])


@pytest.mark.parametrize("choice", [None, "reject"])
async def test_a_long_call_that_was_repeated_in_flight_keeps_its_guard_when_it_is_answered(
    client, pass_time, choice
):
    await client.start()
    pass_time(51)
    stopped = text_of(await client.call(choice=choice))
    assert choice or ("still under way" in stopped and "trunkline settle" not in stopped)
    client.requests[0].answer(**LATE)
    told = await client.call()
    assert (len(client.requests), told.result["content"][1:]) == (1, LATE["content"])
    assert "has run already" in text_of(await client.call())
    assert [await client.runs(choice="allow_once"), await client.runs()] == [True, True]


async def test_a_long_call_that_nobody_repeated_in_flight_leaves_no_doubt(client, pass_time):
    await client.start()
    pass_time(51)
    client.requests[0].answer()
    assert await client.runs()


@pytest.mark.parametrize(
    ("text", "ran"), [("Error: the client closed its connection", None), ("No funds", True)]
)
async def test_a_late_error_that_quotes_the_reason_for_the_cancel_is_no_finding(client, text, ran):
    (first := await client.start()).call.cancel("the client closed its connection")
    client.requests[0].listener.answered_late({"content": [{"type": "text", "text": text}], "isError": True})
    assert client.recorded(first.call.id).ran is ran


async def test_an_approval_lets_the_same_call_run_once(client):
    await client.doubt()
    client.ledger.approve(held_id(await client.call()))
    assert (await client.doubt()).ending.gate.settlement == "user"
    assert not await client.runs()


@pytest.mark.parametrize("key", [None, "key"])
@pytest.mark.parametrize("tool", ["db__drop", "db__peek"])
async def test_a_rules_ask_is_held_and_approved_for_ten_minutes(world, pass_time, tool, key):
    async with memory_hub(world, plan(DB, ("*", "ask"))) as opened:
        held = await (client := Client(*opened, tool)).call(key, n=1)
        assert REPEATS_KEY not in held.result["_meta"]
        client.ledger.approve(held_id(held))
        assert [await client.runs(n=2), await client.runs(key, n=1)] == [False, True]
        client.ledger.approve(held_id(await client.call(n=1)))
        pass_time(601)
        assert not await client.runs(n=1)


@pytest.mark.parametrize("name", [None, "ann"])
async def test_only_a_named_client_is_sent_to_the_operator(world, name):
    async with memory_hub(world, plan(DB, ("*", "ask")), client=name) as opened:
        held = await Client(*opened).call()
    assert ("ask its operator" in held.result["content"][0]["text"]) == bool(name)


@pytest.mark.parametrize(("action", "settlement"), [("deny", "rule"), ("ask", "unreachable")])
async def test_rules_apply_to_a_repeat_that_the_guard_lets_run(client, action, settlement):
    client.settle(await client.doubt(), ran=False)
    await client.hub.reconfigure(plan(DB, ("*", action)))
    assert ((await client.call()).gate.settlement, len(client.requests)) == (settlement, 1)


@pytest.mark.parametrize(
    ("first", "second", "runs"),
    [
        ({}, {}, False),
        ({"client": "ann"}, {"client": "ann"}, False),
        ({"session": "s"}, {"session": "s"}, False),
        ({"client": "ann"}, {"client": "bob"}, True),
        ({"session": "s"}, {"session": "t"}, True),
        ({"session": "s"}, {}, True),
    ],
)
async def test_a_doubt_outlives_its_gateway_and_is_its_callers_alone(world, first, second, runs):
    async with memory_hub(world, plan(DB), **first) as opened:
        await Client(*opened).doubt()
    async with memory_hub(world, plan(DB), **second) as opened:
        assert await Client(*opened).runs() == runs


async def test_a_remote_clients_answer_leaves_before_the_ledger_has_it(client):
    caller, standings = await client.start(), []
    caller.call.is_remote = True

    def write():
        client.ledger.is_ready()  # It writes whatever it has been given.
        standings.append(client.recorded(caller.call.id).standing)

    caller.finished = lambda outcome: asyncio.get_running_loop().call_soon(write)
    client.requests[0].answer()
    await until(lambda: client.recorded(caller.call.id).standing == "ok")
    assert standings == ["running"]
