"""SIGKILL at seeded random points. The variable KILLS sets how many for each engine."""

import asyncio
import os
import random
from collections import Counter

import pytest

from tests.support.world import ALLOW_ALL, builtin, editors_server, living, until
from trunkline.events.laws import check_laws
from trunkline.store.ledger import Query

KILLS = int(os.environ.get("KILLS", 4))
KILLS_A_SESSION = 10
CALLS = 4
DRAWN = ("agent_message_chunk", "tool_call", "tool_call_update")


def steps(run):
    """Each call is slow enough to be cut, and its arguments say which run made it."""
    calls = [
        {
            "text": [f"[{run}.{call}", "]"],
            **builtin("mcp__hub__files__progress", steps=2, pause=0.004, n=f"{run}.{call}"),
        }
        for call in range(CALLS)
    ]
    return [*calls, {"text": f"[{run} done]"}]


def whole_text(run):
    return "".join(f"[{run}.{call}]" for call in range(CALLS)) + f"[{run} done]"


@pytest.mark.timeout(60 + 20 * KILLS)
@pytest.mark.parametrize("engine", ["openseek", "symphony"])
async def test_nothing_is_lost_or_run_twice(world, launch, model, store, engine):
    chance = random.Random(engine)
    model.script = {f"<{run}>": steps(run) for run in range(2 * KILLS)}
    program = ("--engine", "symphony") if engine == "symphony" else world.simulator(model.script)
    finished, orphans, tally = [], [], Counter()

    async def come_back(session_id):
        editor = await launch(*program, *world.config(ALLOW_ALL), record=False)
        if session_id:
            thread = await editor.load(session_id, editors_server())
            assert all(whole_text(run) in thread.text() for run in finished)
            assert all(card["status"] in ("completed", "failed") for card in thread.cards())
            check_laws(event.to_wire() for event in store.sessions.events(session_id))
            return editor, thread
        return editor, await editor.open(editors_server())

    editor, thread = await come_back(None)
    for kill in range(KILLS):
        if kill and kill % KILLS_A_SESSION == 0:
            thread, finished = await editor.open(editors_server()), []
        if chance.random() < 0.5:
            assert await thread.prompt(f"<{2 * kill}>") == whole_text(2 * kill)
            finished.append(2 * kill)
        answer = thread.begin(f"<{2 * kill + 1}>")
        point = chance.randint(0, 4 * CALLS + 1)
        await until(lambda: answer.done() or len(thread.updates(*DRAWN)) >= point)  # noqa: B023
        await asyncio.sleep(chance.random() * 0.01)  # Part of the random point.
        orphans += await editor.kill()
        await asyncio.sleep(0)
        if not answer.cancel():
            finished.append(2 * kill + 1)
        tally["after the run" if finished[-1:] == [2 * kill + 1] else "in a run"] += 1
        editor, thread = await come_back(thread.id)

    await until(lambda: not living(orphans))
    ran = Counter(entry["arguments"]["n"] for entry in world.server_log("ran"))
    ledger = {call.entry.arguments["n"]: call.to_wire() for call in store.ledger.calls(Query())}
    assert max(ran.values()) == 1
    assert set(ran) <= set(ledger)
    for name, call in ledger.items():
        assert call["status"] == "ok" if "kind" not in call else call["kind"] == "gateway_died"
        assert name in ran or call["delivered"] == "unknown"
        tally[call.get("kind", "ok") + (", ran" if name in ran else ", did not run")] += 1
    print(engine, dict(tally))
