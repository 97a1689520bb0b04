"""The section `changes`: what a change of tools costs a gateway that has many idle HTTP sessions."""

import socket
import time
from collections import deque
from contextlib import ExitStack, closing
from functools import partial
from itertools import pairwise
from pathlib import Path

import orjson

from conformance.bench.caller import calling
from conformance.bench.gateways import config
from conformance.bench.plan import scratch_world
from conformance.bench.processes import allow_many_sockets, resident_mb
from conformance.bench.tables import at_most, below, judged, spread, table
from tests.support.postgres import free_port
from tests.support.world import TRUNKLINE

SESSIONS, SERVERS, TOOLS_A_SERVER, CHANGES, READS_A_PING = 1000, 10, 30, 3, 50
IDLE_SEC = 1.5
ROSTER = "trunkline/roster"
MEASURES = {
    "stall_ms": ("The longest wait for a ping, ms", at_most(100)),
    "stall_cpu_ms": ("The most CPU time during a ping, ms", at_most(100)),
    "told_ms": ("Until every session has its delta, ms", None),
    "cpu_ms": ("CPU time for one change, ms", None),
    "sessions_mb": ("The sessions' memory, MB", below(40)),
}


class IdleSession:
    """It has listed its tools, and keeps its stream open, as hosts do."""

    def __init__(self, caller, port):
        caller.greet()
        self.digest = caller.ask("tools/list")["_meta"][ROSTER]["digest"]
        self._stream, self._unread = socket.create_connection(("127.0.0.1", port)), b""
        headers = {"host": "127.0.0.1", "accept": "text/event-stream", **caller.channel.headers}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._stream.sendall(f"GET /mcp HTTP/1.1\r\n{head}\r\n".encode())
        assert self._stream.recv(4096).startswith(b"HTTP/1.1 200")
        self._stream.setblocking(False)

    def close(self):
        self._stream.close()

    def take_delta(self):
        """None if it has not come yet."""
        try:
            self._unread += self._stream.recv(65536)
        except BlockingIOError:
            return None
        event, end, rest = self._unread.partition(b"data: ")[2].partition(b"\n")
        if not end:
            return None
        delta, self._unread = orjson.loads(event)["params"]["_meta"][ROSTER], rest
        assert delta["fromDigest"] == self.digest
        self.digest = delta["toDigest"]
        return delta["added"], delta["removed"], delta["changed"]


def add_tool(caller, configure, number):
    caller.call(["s0__echo0"], add_tool=f"new{number}")
    return [f"s0__new{number}"], [], []


def deny_tool(caller, configure, number):
    configure(rules=[{"tool": f"s0__echo{it}", "action": "deny"} for it in range(number + 1)])
    return [], [f"s0__echo{number}"], []


CAUSES = {"A server adds a tool": add_tool, "An edit to the config denies a tool": deny_tool}


def measure(plan):
    return plan.take_turns({name: partial(_turn, it, plan.sized(SESSIONS)) for name, it in CAUSES.items()})


def report(rounds):
    rows = []
    for cause in rounds[0]:
        for measure, (heading, target) in MEASURES.items():
            values = [it[cause][measure] for it in rounds]
            rows.append([cause, heading, *(judged(values, target) if target else [spread(values), "", ""])])
    return [table(["", "Measure", "Figure", "Target", "Verdict"], rows)]


def _turn(cause, size):
    """Each figure is that of the worst change. The memory is taken after the last."""
    allow_many_sockets()
    with scratch_world() as world, ExitStack() as stack:
        port, configure = free_port(), partial(config, world, SERVERS, TOOLS_A_SERVER)
        command = [TRUNKLINE, "mcp", "--http", str(port), *configure()]
        process, caller = stack.enter_context(calling(command, world, port))
        while len(caller.tools) < SERVERS * TOOLS_A_SERVER:  # A list does not wait for the slowest servers.
            caller.list_tools()
        caller.call(caller.tools[:1])
        without = resident_mb(process)
        sessions = [stack.enter_context(closing(IdleSession(caller, port))) for _ in range(size)]
        time.sleep(IDLE_SEC)
        changes = [
            _watch(partial(cause, caller, configure, it), sessions, caller, process) for it in range(CHANGES)
        ]
        worst = {measure: max(it[measure] for it in changes) for measure in changes[0]}
        return worst | {"sessions_mb": resident_mb(process) - without}


def _watch(change, sessions, caller, process):
    """Keeps pinging, from before the change until the last session has exactly its delta."""
    moments, waiting = [_moment(process)], deque(sessions)
    expected = change()
    while waiting:
        caller.ask("ping")
        moments.append(_moment(process))
        for _ in range(READS_A_PING):
            if not (waiting and (delta := waiting[0].take_delta())):
                time.sleep(0.005)  # Or the pings would be most of the CPU time.
                break
            assert delta == expected, delta
            waiting.popleft()
    times, cpu_times = zip(*moments, strict=True)
    return {
        "stall_ms": _longest_step(times),
        "stall_cpu_ms": _longest_step(cpu_times),
        "told_ms": times[-1] - times[0],
        "cpu_ms": cpu_times[-1] - cpu_times[0],
    }


def _moment(process):
    """The time, and the CPU time of the gateway's main thread, in ms."""
    return time.perf_counter() * 1000, int(
        Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]
    ) / 1e6


def _longest_step(values):
    return max(after - before for before, after in pairwise(values))
