"""The sections `stdio` and `http`: what a tool call costs through each gateway."""

import time
from functools import partial

from conformance.bench import gateways
from conformance.bench.caller import LEGACY, MODERN, PHASE_SEC, calling
from conformance.bench.gateways import DIRECT, FASTMCP, FLOOR, OURS, OURS_MODERN, OUTSIDERS, WRAP
from conformance.bench.plan import scratch_world
from conformance.bench.processes import resident_mb
from conformance.bench.tables import above, at_least, at_most, below, figure_table, target_table
from tests.support.postgres import free_port

# The section `launch` has the targets for a launch on stdio.
STDIO_FOOTPRINT = [(OURS, FLOOR, "resident_mb", at_most(2.2)), (WRAP, FLOOR, "resident_mb", at_most(1.7))]
HTTP_FOOTPRINT = [
    (ours, FLOOR, it, at_most(2.5)) for ours in (OURS, OURS_MODERN) for it in ("launch_ms", "resident_mb")
]


def measure_stdio(plan):
    with scratch_world() as world:
        return measure_each(plan, world, gateways.on_stdio(world), None)


def measure_http(plan):
    with scratch_world() as world:
        port = free_port()
        return measure_each(plan, world, gateways.on_http(world, port), port)


def report(results, most_p50, most_loaded, footprint):
    targets = [
        (ours, *target)
        for ours in (OURS, WRAP, OURS_MODERN)
        for target in (
            (FLOOR, "p50_us", at_most(most_p50)),
            (FLOOR, "loaded_us", at_most(most_loaded)),
            *((it, "p50_us", below(1)) for it in OUTSIDERS),
            *((it, "calls_a_second", at_least(10) if it == FASTMCP else above(1)) for it in OUTSIDERS),
        )
    ]
    return tables_of(results, targets + footprint)


def tables_of(results, targets):
    return [
        figure_table(results["rounds"]),
        target_table(results["rounds"], targets),
        *(f"{name} is left out: {reason}." for name, reason in results["left_out"].items()),
    ]


def measure_each(plan, world, commands, port):
    world.env |= gateways.FASTMCP_ENV
    obstacles = {name: gateways.obstacle(name, it) for name, it in commands.items() if plan.wants(name)}
    turns = {
        name: partial(_turn, name, commands[name], world, port, PHASE_SEC * plan.effort)
        for name, obstacle in obstacles.items()
        if not obstacle
    }
    return {"rounds": plan.take_turns(turns), "left_out": {name: it for name, it in obstacles.items() if it}}


def _turn(name, command, world, port, seconds):
    began = time.perf_counter()
    with calling(command, world, port, MODERN if name == OURS_MODERN else LEGACY) as (process, caller):
        caller.list_tools()
        figures = {"launch_ms": (time.perf_counter() - began) * 1000, **caller.time_calls(seconds)}
        return figures if name == DIRECT else figures | {"resident_mb": resident_mb(process)}
