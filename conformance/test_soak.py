"""Three long-lived gateways, while servers and engines die and rosters change.

`SOAK_CALLS` is the calls to `mcp` and `wrap`, to which the engines of `SOAK_SESSIONS` sessions add theirs.
`SOAK_SEED` picks the points of death, though which call meets one varies with timing.
"""

import asyncio
import contextlib
import os
from collections import Counter

from conformance.soak.gateway import Gateway
from conformance.soak.judges import (
    RosterChain,
    growth,
    judge_calls,
    judge_session,
    verdict_in,
    verdict_of_result,
)
from conformance.soak.load import Client, Editor, FollowingClient
from tests.support.world import read_lines, until
from trunkline.config.model import Retention
from trunkline.store.ledger import Query
from trunkline.store.store import Store

CALLS = int(os.environ.get("SOAK_CALLS", 10_000))
SESSIONS = int(os.environ.get("SOAK_SESSIONS", 30))
SEED = os.environ.get("SOAK_SEED", "1")
ROUNDS, WARM_UP_ROUNDS, EDIT_ROUNDS = 10, 3, (1, 4, 6)


async def soak(user, amount):
    gateway = user.gateway
    if isinstance(user, Client):
        await user.be_remembered()
    async with user.running():
        await user.greet()
        for number in range(1, ROUNDS + 1):
            if number in EDIT_ROUNDS:
                gateway.edit_config()
            if number == WARM_UP_ROUNDS:  # A short run may not have seen the first edit, which loads code.
                await gateway.control("reload")
            await user.work(amount // ROUNDS)
            with contextlib.suppress(TimeoutError):  # What is left over then shows as growth.
                await until(user.is_at_rest, seconds=10)
            print(gateway.front, "round", number, footprint := gateway.footprint(), flush=True)
            if number == WARM_UP_ROUNDS:
                early = footprint
        with contextlib.suppress(TimeoutError):
            await until(lambda: not growth(early, gateway.footprint()), seconds=10)
        grown = growth(early, gateway.footprint())
        if isinstance(user, FollowingClient):
            await user.compare_roster()
    return grown


def read_sessions(editor, tally):
    """Judges each session's stream, and returns the verdicts on its cards."""
    deaths = Counter((editor.gateway.folder / "deaths.log").read_text().split())
    tally["engine deaths"] = deaths.total()
    verdicts = {}
    for session, prompts in editor.prompts.items():
        events, numbers = read_lines(editor.records / f"{session}.jsonl"), {}
        judge_session(events, prompts, deaths[session])
        for event in events:
            match event:
                case {"type": "wiring_manifest", "manifest": manifest}:
                    roster = RosterChain(manifest["digest"], manifest["tools"])
                case {"type": "tool_roster_delta", "delta": delta}:
                    roster.apply(delta)
                    roster.compare(delta["toDigest"], delta["tools"])
                    tally["session deltas"] += 1
                case {"type": "tool_start", "toolCallId": card}:
                    numbers[card] = event["args"]["n"]
                case {"type": "tool_end", "toolCallId": card}:
                    verdicts[numbers[card]] = verdict_in(event.get("failure"))
                case {"type": "done", "result": {"status": status}}:
                    tally[f"runs {status}"] += 1
    return verdicts


def read_ledger(gateway):
    """A held call ran nothing, so its number's other entry counts, if there is one."""
    verdicts = {}
    with contextlib.closing(Store(gateway.world.state, Retention())) as store:
        for call in store.ledger.calls(Query()):
            number, failure = call.entry.arguments["n"], call.ending.failure
            assert not failure or failure.kind != "gateway_died", f"call {number} was left open"
            if call.ending.is_held:
                verdicts.setdefault(number, "held")
            else:
                assert verdicts.get(number, "held") == "held", f"call {number} was let through twice"
                verdicts[number] = verdict_in(failure and failure.to_wire())
    return verdicts


async def test_verdicts_stay_true_and_the_footprint_flat_while_servers_and_engines_die(world):
    # Each death costs a pause before the restart, so a long run has them further apart.
    calls_a_death = max(500, CALLS // 250)
    client = FollowingClient(Gateway(world.root, "mcp", SEED, calls_a_death))
    host = Client(Gateway(world.root, "wrap", SEED, calls_a_death))
    editor = Editor(Gateway(world.root, "acp", SEED, calls_a_death=max(60, SESSIONS // 10)), SEED)
    grown = await asyncio.gather(
        soak(client, CALLS * 7 // 10), soak(host, CALLS * 3 // 10), soak(editor, SESSIONS)
    )

    tally = Counter({"client deltas": client.roster.length}) + client.tally + host.tally
    gateways = (client.gateway, host.gateway, editor.gateway)
    ledger = dict(entry for gateway in gateways for entry in read_ledger(gateway).items())
    answers = read_lines(editor.gateway.folder / "told.log")
    judge_calls(
        (number for gateway in gateways for number in gateway.ran()),
        ledger,
        client=client.told,
        wrap=host.told,
        engines={it["id"]: verdict_of_result(it["id"], it["result"]) for it in answers},
        cards=read_sessions(editor, tally),
    )
    tally.update(ledger.values())
    print(dict(tally), "server starts:", sum(gateway.server_starts() for gateway in gateways))
    assert not any(grown), f"the gateways of mcp, wrap and acp grew: {grown}"
    met = ("answered", "unknown", "runs failed", "runs cancelled", "client deltas", "session deltas")
    met += ("tasks", "held by a rule", "held after an approved run", "held repeats")
    assert all(tally[it] for it in met), f"the soak was too gentle: {tally}"
