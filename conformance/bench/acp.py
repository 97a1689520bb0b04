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

from tests.support.world import TRUNKLINE, World

ROUNDS, UPDATES = 7, 20_000
MOST_LAUNCH_RATIO, LEAST_RATE_RATIO = 1 / 3, 3


def exchange(agent, method, params):
    """Returns the result, and the updates that came before it."""
    agent.stdin.write(
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
    )
    agent.stdin.flush()
    updates = []
    while b'"session/update"' in (line := agent.stdout.readline()):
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


def spread(figures):
    return f"{median(figures):,.0f} ({min(figures):,.0f} to {max(figures):,.0f})"


def main():
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder))
        rivals = {
            "Trunkline": [
                TRUNKLINE,
                "acp",
                *world.simulator({"flood": [{"text": "word ", "repeat": UPDATES}]}),
            ],
            "empty SDK agent": [
                sys.executable,
                "-P",
                str(Path(__file__).with_name("sdk_agent.py")),
                str(UPDATES),
            ],
        }
        # The first round only warms the caches.
        rounds = [[measure(command, world) for command in rivals.values()] for _ in range(ROUNDS + 1)][1:]
    print(f"{'':18}{'launch to initialize, ms':30}text updates a second")
    medians = []
    for name, results in zip(rivals, zip(*rounds, strict=True), strict=True):
        launches, rates = zip(*results, strict=True)
        medians.append((median(launches), median(rates)))
        print(f"{name:18}{spread(launches):30}{spread(rates)}")
    launch_ratio, rate_ratio = (ours / theirs for ours, theirs in zip(*medians, strict=True))
    print(
        f"{'ratio':18}{f'{launch_ratio:.2f} (target: at most 0.33)':30}{rate_ratio:.1f} (target: at least 3)"
    )
    return launch_ratio > MOST_LAUNCH_RATIO or rate_ratio < LEAST_RATE_RATIO


if __name__ == "__main__":
    sys.exit(main())
