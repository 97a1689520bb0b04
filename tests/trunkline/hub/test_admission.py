"""What one client can make the gateway hold or store is bounded."""

import asyncio
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.support.hubs import CallListener, verdict
from tests.support.memory_hubs import memory_hub, plan
from tests.support.world import until
from trunkline.store import coordination
from trunkline.store.ledger import Query

DB = {"db": {}}


@pytest.mark.parametrize(
    ("name", "recorded"), [("db__drop", 5), ("x" * 60_000, 0)], ids=["denied", "unknown"]
)
async def test_refusals_count_against_the_rate(world, caplog, name, recorded):
    async with memory_hub(world, plan(DB, ("db__drop", "deny")), client="c", per_minute=5) as (hub, _):
        endings = await asyncio.gather(*(CallListener(hub, name, pad="x" * 60_000) for _ in range(300)))
        assert Counter(it.error_code for it in endings)["rate_limited"] == 295
        assert len(list(hub.ledger_scope.ledger.calls(Query()))) == recorded
    assert max(map(len, caplog.messages)) < 1000


async def test_replays_and_questions_count_against_the_rate(world):
    async with memory_hub(world, plan(DB, ("db__peek", "ask")), client="c", per_minute=3) as (hub, running):
        CallListener(hub, "db__drop", "key")
        (await until(lambda: running["db"].requests))[0].answer()
        assert (await CallListener(hub, "db__drop", "key")).replay
        asked = CallListener(hub, "db__peek")
        await until(lambda: asked.options)
        assert verdict(await CallListener(hub, "db__peek")) == ("rate_limited", "no", True)
        assert verdict(await CallListener(hub, "db__drop", "key")) == ("rate_limited", "unknown", False)


async def test_256_callers_may_wait_on_one_key(world):
    async with memory_hub(world, plan(DB)) as (hub, running):
        _, *callers = [CallListener(hub, "db__drop", "key") for _ in range(2001)]
        await hub.ledger_scope.ledger.settle()
        waiting, rest = callers[:256], callers[256:]
        assert {verdict(it.call.outcome) for it in rest} == {("overloaded", "unknown", False)}
        waiting.pop().call.cancel("enough")
        waiting.append(CallListener(hub, "db__drop", "key"))
        (request,) = running["db"].requests
        request.answer()
        assert (await CallListener(hub, "db__drop", "key")).replay  # It has no need to wait.
        assert all(it.replay for it in await asyncio.gather(*waiting))


async def test_1024_callers_of_one_client_may_wait_on_its_keys(world):
    async with memory_hub(world, plan(DB)) as (hub, _):
        callers = [CallListener(hub, "db__drop", key) for key in "abcde" for _ in range(251)]
        await hub.ledger_scope.ledger.settle()
        assert sum(it.call.outcome is None for it in callers) == 5 + 1024
        for caller in callers:
            caller.call.cancel("enough")


async def test_one_round_may_ask_256_questions(world):
    async with memory_hub(world, plan(DB)) as (hub, running):
        callers = [CallListener(hub, "db__drop", key) for key in "ab"]
        await hub.ledger_scope.ledger.settle()
        for request, count in zip(running["db"].requests, (256, 257), strict=True):
            questions = {str(it): {"method": "elicitation/create"} for it in range(count)}
            request.answer(resultType="input_required", inputRequests=questions)
        assert [len(it.questions) for it in callers] == [256, 0]
        assert verdict(await callers[1]) == ("protocol_error", "yes", False)


async def test_a_rate_is_forgotten_once_it_limits_nothing(monkeypatch):
    rates, now = coordination.LocalCoordination(), time.monotonic()
    assert await rates.take_turn("gone", 60) and await rates.take_turn("limited", 1)
    monkeypatch.setattr(coordination, "time", SimpleNamespace(monotonic=lambda: now + 30))
    assert not await rates.take_turn("limited", 1)
    assert list(rates._paid_until) == ["limited"]
