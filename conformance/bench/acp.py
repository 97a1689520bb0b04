"""Start-up time and text throughput of `trunkline acp`, beside an empty agent on the Python ACP SDK.

The two take turns. Trunkline's text comes from a real engine process; the rival makes up its own.
Exits 1 if a target is missed.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.support.world import ALLOW_ALL, TRUNKLINE, World, server

SDK = "empty SDK agent"
ROUNDS, UPDATES = 11, 20_000
MOST_LAUNCH_RATIO, LEAST_RATE_RATIO = 1 / 3, 3


def exchange(agent, method, params):
    """Returns the result, and the text updates that came before it."""
    agent.stdin.write(
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
    )
    agent.stdin.flush()
    updates = []
    while b'"session/update"' in (line := agent.stdout.readline()):
        if b'"agent_message_chunk"' in line:
            updates.append(line)
    return json.loads(line)["result"], updates


def measure(command, world):
    began = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=world.env) as agent:
        exchange(agent, "initialize", {"protocolVersion": 1})
        launch_ms = (time.perf_counter() - began) * 1000
        session, _ = exchange(agent, "session/new", {"cwd": str(world.project), "mcpServers": []})
        exchange(agent, "session/prompt", {**session, "prompt": [{"type": "text", "text": "warm up"}]})
        began = time.perf_counter()
        result, updates = exchange(
            agent, "session/prompt", {**session, "prompt": [{"type": "text", "text": "flood"}]}
        )
        rate = len(updates) / (time.perf_counter() - began)
    assert result["stopReason"] == "end_turn"
    assert [json.loads(line)["params"]["update"]["content"]["text"] for line in updates] == [
        "word "
    ] * UPDATES
    return launch_ms, rate


def spread(figures, form):
    return f"{median(figures):{form}} ({min(figures):{form}} to {max(figures):{form}})"


def main():
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder))
        trunkline = [TRUNKLINE, "acp", *world.simulator({"flood": [{"text": "word ", "repeat": UPDATES}]})]
        rivals = {
            "Trunkline": trunkline,
            SDK: [sys.executable, "-P", str(Path(__file__).parent / "programs/sdk_agent.py"), str(UPDATES)],
            "Trunkline, --config": [*trunkline, *world.config({**ALLOW_ALL, "mcpServers": {"s": server()}})],
        }
        # The first round only warms the caches.
        rounds = [{name: measure(it, world) for name, it in rivals.items()} for _ in range(ROUNDS + 1)][1:]
    missed = False
    print(f"{'':21}{'launch, ms':26}{'÷ SDK':22}{'updates a second':28}÷ SDK")
    for name in rivals:
        launches, rates = ([results[name][column] for results in rounds] for column in (0, 1))
        # Ratios are taken within a round, since a shared machine's speed drifts.
        launch_ratios, rate_ratios = (
            [it[name][column] / it[SDK][column] for it in rounds] for column in (0, 1)
        )
        print(f"{name:21}{spread(launches, ',.0f'):26}{spread(launch_ratios, '.2f'):22}", end="")
        print(f"{spread(rates, ',.0f'):28}{spread(rate_ratios, '.1f')}")
        if name != SDK:
            missed |= median(launch_ratios) > MOST_LAUNCH_RATIO or median(rate_ratios) < LEAST_RATE_RATIO
    print(
        "Targets: launch at most 0.33 of the SDK's, and at least 3 times its updates:",
        "missed" if missed else "met",
    )
    return missed


if __name__ == "__main__":
    sys.exit(main())
