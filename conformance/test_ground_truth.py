"""Verdicts, judged against a server's own log of what it ran."""

import json
import shlex
import sys
from collections import Counter
from pathlib import Path

from tests.support.world import ALLOW_ALL, SERVER

CALLS, WIDTH, SEED = 10_000, 32, "1"


async def test_no_verdict_is_wrong_and_no_call_runs_twice_while_the_server_dies_at_random(world, launch):
    support = Path(SERVER).parent
    engine = shlex.join([sys.executable, str(support / "load_engine.py")])
    flaky = {"command": sys.executable, "args": ["-IS", str(support / "flaky_server.py"), SEED]}
    editor = await launch(
        "--engine-command", engine, *world.config({**ALLOW_ALL, "mcpServers": {"flaky": flaky}})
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
    proofs = ("no", "resends") if sys.platform == "linux" else ()
    assert all(tally[kind] for kind in ("answered", "yes", "unknown", *proofs)), tally
