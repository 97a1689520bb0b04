"""Verdicts on calls to an HTTP server, through the hub, judged against the server's own logs."""

import asyncio
import os
import random
import time
from collections import Counter

from tests.support import transports
from tests.support.hubs import Caller, one_hub, verdict
from tests.support.remotes import fault_server
from tests.support.world import until

server = transports.server
CALLS, WIDTH, SEED = int(os.environ.get("FAULT_CALLS", 2000)), 32, "1"


def text(outcome):
    return outcome.result["content"][0]["text"]


def resends(outcome):
    return [(failure.kind, failure.delivered) for failure in outcome.resent]


async def test_an_expired_session_means_a_new_handshake_and_one_execution(world, server):
    async with one_hub(world, {"url": server.url()}) as hub:
        await Caller(hub, "work", n=0, do=[["expire"], ["answer"]])
        outcome = await Caller(hub, "work", n=1)
    assert (text(outcome), resends(outcome)) == ("1", [("connection_closed", "yes")])
    assert (len(server.requests(method="initialize")), server.runs()) == (2, [1])


async def test_a_400_for_a_forgotten_session_is_not_resent_but_the_next_call_gets_a_new_one(world, server):
    async with one_hub(world, {"url": server.url(expired=400, get=405)}) as hub:
        await Caller(hub, "work", n=0, do=[["expire"], ["answer"]])
        assert verdict(await Caller(hub, "work", n=1)) == ("http_error", "unknown", False)
        assert text(await Caller(hub, "work", n=2)) == "2"
    assert server.runs() == [2]


async def test_a_refused_resumption_is_not_a_refusal_of_the_call(world, server):
    steps = [["run"], ["stream"], ["bookmark", [["status", 404]]], ["progress"], ["hang_up"]]
    async with one_hub(world, {"url": server.url()}) as hub:
        assert verdict(await Caller(hub, "work", n=1, do=steps)) == ("connection_closed", "yes", False)
    assert server.runs() == [1]


async def test_a_rate_limited_call_is_resent_when_the_server_said(world, server):
    async with one_hub(world, {"url": server.url()}) as hub:
        started = time.monotonic()
        outcome = await Caller(hub, "work", n=1, first=[["status", 429, {"Retry-After": "0.5"}]])
        assert time.monotonic() - started >= 0.5
    assert (text(outcome), resends(outcome), server.runs()) == ("1", [("rate_limited", "yes")], [1])


async def test_a_refused_connection_is_no_and_the_next_call_reaches_the_server_once_it_is_back(world, server):
    async with one_hub(world, {"url": server.url()}) as hub:
        await server.stop()
        assert verdict(await Caller(hub, "work", n=1)) == ("connect_failed", "no", True)
        await server.start()
        assert text(await Caller(hub, "work", n=2)) == "2"
    assert server.runs() == [2]


async def test_a_call_that_may_have_run_is_unknown_and_is_not_resent(world, server):
    endings = {"connection_closed": ["reset"], "http_error": ["status", 502], "timeout": ["wait"]}
    async with one_hub(world, {"url": server.url(), "tool_timeout_sec": 0.5}) as hub:
        for n, (kind, ending) in enumerate(endings.items()):
            assert verdict(await Caller(hub, "work", n=n, do=[["run"], ending])) == (kind, "unknown", False)
    assert server.runs() == [0, 1, 2]
    assert len(server.requests(method="notifications/cancelled")) == 1


async def test_no_verdict_is_wrong_and_no_call_runs_twice_while_the_server_fails_at_random(world, tmp_path):
    outcomes, numbers, chance = {}, iter(range(CALLS)), random.Random(SEED)
    patience = {n: chance.random() * 0.05 for n in range(CALLS) if chance.random() < 0.03}

    async def revive(server):
        while True:
            await server.process.wait()
            await asyncio.sleep(0.05)  # Meanwhile, connections are refused.
            await asyncio.shield(server.start())

    async def work(hub):
        for n in numbers:
            caller = Caller(hub, "work", n=n)
            if n in patience:
                asyncio.get_running_loop().call_later(patience[n], caller.call.cancel, "no longer wanted")
            outcomes[n] = await caller

    async with fault_server(tmp_path / "server", SEED) as server:
        reviving = asyncio.create_task(revive(server))
        async with one_hub(world, {"url": server.url()}) as hub:
            await until(lambda: hub.roster.routes)
            await asyncio.gather(*(work(hub) for _ in range(WIDTH)))
        reviving.cancel()

    runs, tally = Counter(server.runs()), Counter()
    read = {each["params"]["arguments"]["n"] for each in server.requests(method="tools/call")}
    assert len(outcomes) == CALLS and max(runs.values()) == 1
    for n, outcome in outcomes.items():
        said = verdict(outcome)[1:] if outcome.failure else "answered"
        is_true = {
            "answered": runs[n] == 1 and text(outcome) == str(n),
            ("no", True): n not in read,
            ("yes", True): n in read and runs[n] == 0,
            ("yes", False): runs[n] == 1,
            ("unknown", False): True,
        }
        assert is_true[said], (n, outcome)
        tally[said] += 1
        tally.update(f"resent after {failure.kind}" for failure in outcome.resent)
    print(dict(tally), "starts:", (server.folder / "starts").stat().st_size)
    assert all(tally[said] for said in is_true), tally
    assert all(tally[f"resent after {kind}"] for kind in ("rate_limited", "connection_closed")), tally
