"""Verdicts, judged against a server's own log of what it ran."""

import json
import os
import shlex
import sys
from collections import Counter
from functools import partial

from conformance.nginx import proxy
from tests.support.fault_run import WIDTH, blind_run, fault_run, flaky_server
from tests.support.linux import HAS_EVIDENCE
from tests.support.remotes import SUPPORT
from tests.support.world import ALLOW_ALL

CALLS = 10_000
BLIND_CALLS = int(os.environ.get("BLIND_CALLS", 1000))


async def test_no_verdict_is_wrong_and_no_call_runs_twice_while_the_server_dies_at_random(world, launch):
    engine = shlex.join([sys.executable, str(SUPPORT / "load_engine.py")])
    editor = await launch(
        "--engine-command", engine, *world.config({**ALLOW_ALL, "mcpServers": {"flaky": flaky_server()}})
    )
    thread = await editor.open()
    await thread.prompt(f"{CALLS} {WIDTH}")

    runs = Counter(map(int, (world.project / "ran.log").read_text().split()))
    told = {
        int(number): result
        for number, result in json.loads((world.project / "told.json").read_text()).items()
    }
    numbers = {start["toolCallId"]: start["args"]["n"] for start in thread.events("tool_start")}
    cards = {numbers[card["toolCallId"]]: card for card in thread.cards()}
    assert sorted(told) == sorted(cards) == list(range(CALLS))
    assert max(runs.values()) == 1

    tally = Counter()
    for number, result in told.items():
        failure = result.get("_meta", {}).get("trunkline/failure")
        meta = cards[number].get("_meta", {})
        assert meta.get("trunkline/failure") == failure
        verdict = failure["delivered"] if failure else "answered"
        assert runs[number] in {"answered": (1,), "yes": (1,), "no": (0,), "unknown": (0, 1)}[verdict]
        if failure:
            assert failure["safeToRetry"] == (verdict == "no")
        else:
            assert result["content"][0]["text"] == str(number)
        tally[verdict] += 1
        tally["resends"] += len(meta.get("trunkline/resent", ()))
    print(dict(tally), "starts:", (world.project / "starts").stat().st_size)
    proofs = ("no", "resends") if HAS_EVIDENCE else ()
    assert all(tally[kind] for kind in ("answered", "yes", "unknown", *proofs)), tally


async def test_nor_over_http_behind_a_proxy_that_rewrites_statuses(world):
    # A crash, a reset or a 500 becomes the 404 of the missing error page, and a 503 becomes a 429.
    rewriting = "proxy_intercept_errors on; error_page 503 =429 /busy; location = /busy { return 200 busy; }"
    tally = await fault_run(world, CALLS, partial(proxy, world, rewriting))
    assert tally["resent after connection_closed"], tally


async def test_no_call_runs_twice_although_the_client_repeats_each_failed_call(world, serve):
    tally = await blind_run(world, serve, BLIND_CALLS)
    assert tally["ran twice"] == 0
    assert all(tally[it] for it in ("failed", "cut off", "repeat held", "repeat answered")), tally


async def test_the_same_client_does_run_calls_twice_where_repeats_are_allowed(world, serve):
    tally = await blind_run(world, serve, BLIND_CALLS // 4, repeats="allow")
    assert tally["ran twice"] > 0
    assert tally["repeat held"] == 0
