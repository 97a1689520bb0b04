"""What the config forbids holds from the moment it is read, wherever a call is waiting."""

import asyncio

import pytest

from tests.support.hubs import CallListener, verdict
from tests.support.memory_hubs import memory_hub, plan
from tests.support.world import until
from trunkline.events.verdict import Reach
from trunkline.sessions.tools.unrecorded_calls import OuterCall
from trunkline.store.ledger import Query

DB = {"db": {"trust_annotations": True}}
QUESTION = {"resultType": "input_required", "inputRequests": {"q": {"method": "elicitation/create"}}}
each_ban = pytest.mark.parametrize(
    ("servers", "rules"),
    [
        (DB, [("db__*", "deny")]),
        ({"db": {"prefix": "new"}}, [("new__*", "deny")]),
        ({"db": {"disabled_tools": ["*"]}}, []),
        ({"db": {"enabled_tools": []}}, []),
        ({}, []),
    ],
    ids=["denied", "denied by its new name", "disabled", "not enabled", "removed"],
)


async def edit_with_slow_server(hub, running, servers, *rules):
    running["slow"].may_start.clear()
    edit = asyncio.ensure_future(hub.reconfigure(plan(servers | {"slow": {}}, *rules)))
    await asyncio.sleep(0)
    assert not edit.done()
    return edit


def standings(hub):
    return [call.standing for call in hub.ledger_scope.ledger.calls(Query())]


async def recorded(hub, name):
    """A keyed call that the ledger has written, so that it has been sent or waits for its server."""
    caller = CallListener(hub, name, "key")
    await until(lambda: hub.members[0].server.calls)
    return caller


@each_ban
async def test_a_ban_does_not_wait_for_the_slow_server_of_the_same_edit(world, servers, rules):
    async with memory_hub(world, plan(DB)) as (hub, running):
        in_flight = await recorded(hub, "db__drop")
        edit = await edit_with_slow_server(hub, running, servers, *rules)
        assert (await CallListener(hub, "db__drop")).status == "refused"
        (request,) = running["db"].requests
        request.answer()
        assert (await in_flight).status == "ok"
        assert [it.name for it in hub.visible_members()] == list(servers)
        running["slow"].may_start.set()
        await edit


async def test_an_allow_waits_for_its_edit_and_a_second_edits_deny_does_not(world):
    async with memory_hub(world, plan(DB, ("db__drop", "deny"))) as (hub, running):
        first = await edit_with_slow_server(hub, running, DB)
        assert (await CallListener(hub, "db__drop")).status == "refused"
        second = await edit_with_slow_server(hub, running, DB, ("db__peek", "deny"))
        assert (await CallListener(hub, "db__peek")).status == "refused"
        running["slow"].may_start.set()
        await asyncio.gather(first, second)
        assert list(hub.roster.usable) == ["db__drop", "slow__drop", "slow__peek"]


@each_ban
async def test_a_ban_ends_a_call_that_waits_for_a_restart_and_frees_its_key(world, servers, rules):
    async with memory_hub(world, plan(DB)) as (hub, running):
        running["db"].go_down()
        waiting = await recorded(hub, "db__drop")
        await hub.reconfigure(plan(servers, *rules))
        assert ((await waiting).status, standings(hub)) == ("refused", ["refused"])
        running["db"].may_start.set()
        await hub.reconfigure(plan(DB))
        again = CallListener(hub, "db__drop", "key")
        (request,) = await until(lambda: running["db"].requests)
        request.answer()
        assert ((await again).status, (await again).replay) == ("ok", None)


@pytest.mark.parametrize(("session", "key"), [(None, None), (None, "key"), ("an engine's", None)])
async def test_a_ban_stops_a_call_that_the_ledger_is_writing(world, session, key):
    async with memory_hub(world, plan(DB), session=session) as (hub, running):
        writing = CallListener(hub, "db__drop", key)
        await hub.reconfigure(plan(DB, ("*", "deny")))
        assert writing.call.outcome is None
        assert ((await writing).status, running["db"].requests) == ("refused", [])


@each_ban
async def test_a_ban_outweighs_a_yes_to_an_earlier_question(world, servers, rules):
    async with memory_hub(world, plan(DB, ("*", "ask"))) as (hub, running):
        asked = CallListener(hub, "db__drop")
        await hub.reconfigure(plan(servers, *rules))
        asked.call.settle(asked.options["allow_once"])
        assert ((await asked).may_have_run, running["db"].requests) == (False, [])


@each_ban
async def test_a_call_that_is_not_resent_keeps_its_verdict_and_its_key(world, servers, rules):
    async with memory_hub(world, plan(DB)) as (hub, running):
        sent = await recorded(hub, "db__peek")
        running["db"].requests[0].fail()
        await hub.reconfigure(plan(servers, *rules))
        assert verdict(ending := await sent) == ("connection_closed", "unknown", False)
        assert "it exited. It was not sent again." in ending.failure.detail
        assert (ending.resent, len(running["db"].requests), standings(hub)) == ([], 1, ["in_doubt"])
        await hub.reconfigure(plan(DB))
        assert (await CallListener(hub, "db__peek", "key")).replay


@each_ban
async def test_a_ban_between_rounds_says_that_the_server_had_begun(world, servers, rules):
    async with memory_hub(world, plan(DB)) as (hub, running):
        ours = await recorded(hub, "db__drop")
        running["db"].requests[0].answer(**QUESTION)
        await hub.reconfigure(plan(servers, *rules))
        ours.questions[0]({"result": {}})
        clients = CallListener(hub, "db__drop", None, Reach.HEARD, True)
        assert [verdict(await it)[1:] for it in (ours, clients)] == [("yes", False)] * 2
        assert len(running["db"].requests) == 1


@pytest.mark.parametrize(("choice", "status", "runs"), [("allow_once", "ok", 1), ("reject", "refused", 0)])
async def test_a_new_ask_is_put_to_a_call_that_waits_for_a_restart(world, choice, status, runs):
    async with memory_hub(world, plan(DB)) as (hub, running):
        running["db"].go_down()
        waiting = await recorded(hub, "db__drop")
        await hub.reconfigure(plan(DB, ("db__drop", "ask")))
        assert waiting.call.awaits_user and not waiting.call.is_portable  # It holds its key here.
        running["db"].may_start.set()
        waiting.call.settle(waiting.options[choice])
        if runs:
            (await until(lambda: running["db"].requests))[0].answer()
        assert ((await waiting).status, (await waiting).gate.settlement) == (status, "user")
        assert (len(running["db"].requests), standings(hub)) == (runs, [status])


async def test_a_new_ask_between_rounds_is_put_once_and_the_round_goes_on(world):
    async with memory_hub(world, plan(DB)) as (hub, running):
        caller, requests = await recorded(hub, "db__drop"), running["db"].requests
        requests[0].answer(**QUESTION, requestState="first")
        await hub.reconfigure(plan(DB, ("db__drop", "ask")))
        caller.questions[0]({"result": {"n": 1}})
        caller.call.settle((await until(lambda: caller.options))["allow_once"])
        assert requests[1].params["inputResponses"] == {"q": {"n": 1}}
        requests[1].answer(resultType="input_required", requestState="second")
        await until(lambda: requests[2:])
        assert requests[2].params == {"name": "drop", "arguments": {}, "requestState": "second"}
        caller.call.cancel("enough")
        assert verdict(caller.call.outcome) == ("cancelled", "yes", False)


async def test_a_new_ask_before_a_resend_says_that_the_call_may_have_run(world):
    async with memory_hub(world, plan(DB)) as (hub, running):
        caller = await recorded(hub, "db__peek")
        running["db"].requests[0].fail()
        await hub.reconfigure(plan(DB, ("db__peek", "ask")))
        options = await until(lambda: caller.options)
        assert caller.call.repeats.delivered == "unknown"
        caller.call.settle(options["allow_once"])
        running["db"].requests[1].answer()
        assert [it.delivered for it in (await caller).resent] == ["unknown"]


async def test_an_edit_that_restricts_nothing_lets_a_waiting_call_go_on(world):
    async with memory_hub(world, plan(DB)) as (hub, running):
        running["db"].go_down()
        waiting = await recorded(hub, "db__drop")
        await hub.reconfigure(plan({"db": {"prefix": "new"}}, ("db__drop", "allow"), ("*", "deny")))
        running["db"].may_start.set()
        (request,) = await until(lambda: running["db"].requests)
        request.answer()
        assert (await waiting).status == "ok"


async def test_a_denied_tools_key_neither_replays_nor_says_that_it_did_not_run(world):
    async with memory_hub(world, plan(DB)) as (hub, running):
        _, waiting = await recorded(hub, "db__drop"), CallListener(hub, "db__drop", "key")
        await hub.reconfigure(plan(DB, ("db__drop", "deny")))
        running["db"].requests[0].answer()
        for caller in (waiting, CallListener(hub, "db__drop", "key")):
            assert (verdict(await caller), (await caller).replay) == (("cancelled", "unknown", False), None)
        assert (await CallListener(hub, "db__drop", "new key")).status == "refused"


async def test_a_call_to_an_outer_gateway_is_checked_just_before_it_is_sent(world):
    async with memory_hub(world, plan(DB)) as (hub, running):
        endings = []
        OuterCall(hub, hub.roster.routes["db__drop"], {}, endings.append)
        await hub.reconfigure(plan(DB, ("db__drop", "deny")))
        (ending,) = await until(lambda: endings)
        assert (verdict(ending), running["db"].requests) == (("cancelled", "no", True), [])


async def test_a_cancel_while_the_ledger_writes_is_told_at_once_and_closes_the_entry(world):
    async with memory_hub(world, plan(DB)) as (hub, running):
        caller = CallListener(hub, "db__drop")
        caller.call.cancel("enough")
        assert verdict(caller.call.outcome) == ("cancelled", "no", True)
        await until(lambda: standings(hub) == ["failed"])
        assert running["db"].requests == []
