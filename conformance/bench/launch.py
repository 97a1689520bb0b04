"""The section `launch`: how long a host waits for its first list, and for the answer to its first call."""

import time
from functools import partial

from conformance.bench import gateways
from conformance.bench.caller import calling
from conformance.bench.gateways import DIRECT, FLOOR, OURS, WRAP
from conformance.bench.plan import scratch_world
from conformance.bench.processes import echo_servers_under
from conformance.bench.tables import at_most, figure_table, target_table

LAZY_WRAP, LAZY = f"{WRAP} --lazy", f"{OURS} --lazy"


def measure(plan):
    with scratch_world() as world:
        on_stdio = gateways.on_stdio(world)
        commands = {name: on_stdio[name] for name in (DIRECT, FLOOR, WRAP, OURS)}
        commands |= {LAZY_WRAP: gateways.wrap("--lazy"), LAZY: [*commands[OURS], "--lazy"]}
        commands = {name: it for name, it in commands.items() if plan.wants(name)}
        for command in commands.values():
            remember(command, world)
        return plan.take_turns({name: partial(_turn, it, world) for name, it in commands.items()})


def report(rounds):
    targets = [
        (LAZY_WRAP, FLOOR, "first_list_ms", at_most(1.3)),
        (LAZY, FLOOR, "first_list_ms", at_most(2)),
        (WRAP, FLOOR, "first_call_ms", at_most(2.2)),
        (OURS, FLOOR, "first_call_ms", at_most(2.5)),
    ]
    return [figure_table(rounds), target_table(rounds, targets)]


def remember(command, world):
    """One launch that ends as a host would end it, so that the gateway has stored the roster."""
    with calling(command, world) as (process, caller):
        caller.list_tools()
        process.stdin.close()
        process.wait()


def _turn(command, world):
    began = time.perf_counter()
    with calling(command, world) as (process, caller):
        caller.list_tools()
        first_list_ms = (time.perf_counter() - began) * 1000
        if "--lazy" in command:
            assert not echo_servers_under(process), "The roster was not remembered."
            return {"first_list_ms": first_list_ms}
        caller.call(caller.tools[:1])
        return {"first_list_ms": first_list_ms, "first_call_ms": (time.perf_counter() - began) * 1000}
