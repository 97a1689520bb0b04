"""The section `oidc`: a known OIDC token beside a static one, and the memory that idle holders take."""

import socket
from collections import defaultdict
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median

from cryptography.hazmat.primitives.asymmetric import rsa

from conformance.bench.caller import LEGACY, MODERN, CallListener, calling
from conformance.bench.channels import Http
from conformance.bench.gateways import trunkline
from conformance.bench.plan import scratch_world
from conformance.bench.processes import running
from conformance.bench.tables import at_most, figure_table, figures, judged, table, target_table
from tests.support.issuer import Issuer
from tests.support.postgres import free_port
from tests.support.world import TRUNKLINE

STATIC, OIDC = "Static token", "OIDC token"
SHARED, OWN = "One shared local server", "Each with its own session at a remote server"
BATCHES, BATCH, IDLE_CLIENTS = 20, 100, 200
RULES = [{"tool": "billing__*", "action": "deny"}]
CLAIMED = ["eng", *(f"another-group-{it}" for it in range(10))]


def measure(plan):
    with Issuer("RS256", rsa.generate_private_key(65537, 2048)) as issuer:
        team = {"oidc": issuer.settings, "groups": {"eng": {"rules": RULES}}}
        idle = partial(_idle_holders, issuer, team, plan.sized(IDLE_CLIENTS))
        return plan.take_turns(
            {
                "calls": partial(_calls, issuer, team, plan.sized(BATCH)),
                SHARED: partial(idle, is_shared=True),
                OWN: partial(idle, is_shared=False),
            }
        )


def report(rounds):
    calls = [it["calls"] for it in rounds]
    rows = ([it, *judged(figures(rounds, it, "added_mb"), at_most(50))] for it in (SHARED, OWN))
    return [
        figure_table(calls),
        target_table(calls, [(OIDC, STATIC, it, at_most(1.1)) for it in ("cpu_us", "p50_us")]),
        table(
            [f"{rounds[0][SHARED]['clients']} idle clients", "Added memory, MB", "Target", "Verdict"], rows
        ),
    ]


def _calls(issuer, team, batch):
    """Both call one gateway, in short alternate batches, so that other load falls on them alike."""
    tokens = {STATIC: "a-static-token", OIDC: issuer.token(groups=CLAIMED)}
    clients, port = {"ci": {"token": tokens[STATIC], "rules": RULES}}, free_port()
    with scratch_world() as world, ExitStack() as stack:
        process = stack.enter_context(running(trunkline(world, port, clients=clients, **team), world))
        callers = {}
        for name, token in tokens.items():
            callers[name] = caller = CallListener(stack.enter_context(closing(Http(process, port))), MODERN)
            caller.greet(token)
            caller.list_tools()
            caller.call(caller.tools * batch)
        cpu, times = defaultdict(float), defaultdict(list)
        for name in (STATIC, OIDC, OIDC, STATIC) * (BATCHES // 2):
            began = _cpu_sec(process)
            times[name] += callers[name].call(callers[name].tools * batch)
            cpu[name] += _cpu_sec(process) - began
    return {
        it: {"cpu_us": cpu[it] / len(times[it]) * 1e6, "p50_us": median(times[it]) * 1e6} for it in tokens
    }


def _idle_holders(issuer, team, count, *, is_shared):
    """Each has a session, has listed and called a tool, and holds its stream open."""
    port, remote_port = free_port(), free_port()
    with scratch_world() as world, scratch_world() as elsewhere, ExitStack() as stack:
        if is_shared:
            command = trunkline(world, port, entry={"shared": True}, **team)
        else:
            stack.enter_context(calling(trunkline(elsewhere, remote_port), elsewhere, remote_port))
            servers = {"remote": {"url": f"http://127.0.0.1:{remote_port}/mcp"}}
            command = [TRUNKLINE, "mcp", "--http", str(port), *world.config({"mcpServers": servers, **team})]
        process = stack.enter_context(running(command, world))

        def join(name):
            caller = CallListener(channel := stack.enter_context(closing(Http(process, port))), LEGACY)
            caller.greet(issuer.token(name, CLAIMED))
            caller.list_tools()
            caller.call(caller.tools)
            stream = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            headers = "".join(f"{key}: {value}\r\n" for key, value in channel.headers.items())
            stream.sendall(f"GET /mcp HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n".encode())
            assert stream.recv(12) == b"HTTP/1.1 200"

        join("warm-up")
        before = process.memory_info().rss
        for number in range(count):
            join(f"person-{number}")
        return {"clients": count, "added_mb": (process.memory_info().rss - before) / 1e6}


def _cpu_sec(process):
    """Of its event loop's thread. The scheduler counts nanoseconds, where `cpu_times` counts ticks."""
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9
