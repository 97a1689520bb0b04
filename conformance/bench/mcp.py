"""The p50 latency of a tool call through `trunkline mcp`, beside a bare forwarder and the server itself.

They take turns, on stdio, with one call in flight. Trunkline runs on uvloop, so the forwarder is also shown
on that loop. The target is set against plain asyncio. Exits 1 if it is missed.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import orjson

from conformance.bench.acp import spread
from tests.support.world import TRUNKLINE, World

FLOOR = "bare forwarder"
ROUNDS, WARM_UP, CALLS = 11, 300, 2000
MOST_RATIO = 2
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}


def script(name):
    return [sys.executable, "-P", str(Path(__file__).with_name(name))]


def exchange(server, request_id, method, params):
    """Returns the result, and the microseconds that it took to come."""
    line = orjson.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}) + b"\n"
    began = time.perf_counter()
    server.stdin.write(line)
    server.stdin.flush()
    line = server.stdout.readline()
    took = (time.perf_counter() - began) * 1e6
    answer = orjson.loads(line)
    assert answer["id"] == request_id
    return answer["result"], took


def measure(command, world):
    times = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=world.env) as server:
        exchange(server, "hello", "initialize", HELLO)
        server.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        [tool] = exchange(server, "list", "tools/list", {})[0]["tools"]
        for number in range(WARM_UP + CALLS):
            text = f"call {number}"
            params = {"name": tool["name"], "arguments": {"text": text}}
            result, took = exchange(server, number, "tools/call", params)
            assert result["content"] == [{"type": "text", "text": text}]
            times.append(took)
    return median(times[WARM_UP:])


def main():
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder))
        echo = script("echo_server.py")
        config = world.config({"mcpServers": {"s": {"command": echo[0], "args": echo[1:]}}})
        rivals = {
            "direct": echo,
            FLOOR: [*script("forwarder.py"), "asyncio", *echo],
            "the same, on uvloop": [*script("forwarder.py"), "uvloop", *echo],
            "Trunkline": [TRUNKLINE, "mcp", *config],
        }
        rounds = [{name: measure(it, world) for name, it in rivals.items()} for _ in range(ROUNDS)]
    # Ratios are taken within a round, since a shared machine's speed drifts.
    ratios = {name: [it[name] / it[FLOOR] for it in rounds] for name in rivals}
    print(f"{'':21}{'p50, µs':26}÷ forwarder")
    for name in rivals:
        print(f"{name:21}{spread([it[name] for it in rounds], ',.0f'):26}{spread(ratios[name], '.2f')}")
    missed = median(ratios["Trunkline"]) > MOST_RATIO
    print(f"Target: p50 at most {MOST_RATIO} times the forwarder's:", "missed" if missed else "met")
    return missed


if __name__ == "__main__":
    sys.exit(main())
