"""The section `windows`: the memory of three windows of a host, each with ten real servers and two in use."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from conformance.bench.caller import calling
from conformance.bench.gateways import DIRECT
from conformance.bench.launch import remember
from conformance.bench.plan import scratch_world
from conformance.bench.processes import proportional_mb
from conformance.bench.tables import at_most, figure_table, target_table
from conformance.peers.servers import MADE_UP_KEYS, real_servers
from tests.support.world import TRUNKLINE

WRAPPED, MERGED = "Trunkline, wrapped", "Trunkline, merged"
WINDOWS = 3
CALLS = {"filesystem": "list_allowed_directories", "memory": "read_graph"}


def measure(plan):
    with scratch_world() as world:
        world.env |= MADE_UP_KEYS
        servers = real_servers(str(world.project))
        del servers["gitlab"]  # Of the eleven, it is the one with a near twin.
        direct = {name: [it["command"], *it["args"]] for name, it in servers.items()}
        # A window is its processes, each with the tools that are called on it.
        calls = {name: [CALLS[name]] if name in CALLS else [] for name in servers}
        # With the usual wait, the first launch would end before a slow server was remembered.
        config = world.config({"mcpServers": servers, "limits": {"server_wait_sec": 100}})
        merged = [TRUNKLINE, "mcp", "--lazy", *config]
        windows = {
            DIRECT: [(it, calls[name]) for name, it in direct.items()],
            WRAPPED: [
                ([TRUNKLINE, "wrap", "--lazy", "--name", name, "--", *it], calls[name])
                for name, it in direct.items()
            ],
            MERGED: [(merged, [f"{name}__{tool}" for name, tool in CALLS.items()])],
        }
        turns = {name: partial(_turn, it, world) for name, it in windows.items() if plan.wants(name)}
        return replace(plan, rounds=1).take_turns(turns)


def report(rounds):
    targets = [(WRAPPED, DIRECT, "pss_mb", at_most(0.6)), (MERGED, DIRECT, "pss_mb", at_most(0.3))]
    note = "This section takes one round whatever is asked, since it is slow and its figures hardly vary."
    return [figure_table(rounds), target_table(rounds, targets), note]


def _turn(window, world):
    for command, _ in window:
        if "--lazy" in command:
            remember(command, world)
    with ExitStack() as stack:
        processes, listed = [], 0
        for command, tools in window * WINDOWS:
            process, caller = stack.enter_context(calling(command, world))
            processes.append(process)
            listed += len(caller.list_tools())
            for tool in tools:
                result = caller.ask("tools/call", name=tool, arguments={})
                assert result["content"] and not result.get("isError"), result
        return {"tools": listed / WINDOWS, "pss_mb": sum(map(proportional_mb, processes))}
