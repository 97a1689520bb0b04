"""The section `scale`: how time and memory grow with ten times the work.

A dimension is given its two sizes, the smaller first, and yields the figures of each.
"""

import asyncio
import secrets
import time
from contextlib import closing
from functools import partial
from statistics import mean, median

import psutil

from conformance.bench.caller import IN_FLIGHT, LEGACY, CallListener, calling
from conformance.bench.channels import Http
from conformance.bench.editor import editing
from conformance.bench.gateways import trunkline
from conformance.bench.plan import scratch_world
from conformance.bench.processes import allow_many_sockets, peak_mb, running
from conformance.bench.remote import remote_server, trunkline_to
from conformance.bench.search import CARDS, read_catalogue, roster_of
from conformance.bench.stored_sessions import CALLS_A_RUN, EVENTS_A_RUN, store_session
from conformance.bench.tables import at_most, judged, spread, table
from tests.support.postgres import free_port
from tests.support.world import TRUNKLINE
from trunkline.hub.search.index import ToolIndex

GROWTH, TARGET, REPEATS = 10, at_most(12), 3
MEASURES = {"ms": "time, ms", "peak_mb": "peak memory, MB", "build_ms": "indexing, ms"}


def message_size(world, sizes):
    with calling(trunkline(world), world) as (process, caller):
        caller.list_tools()
        for size in sizes:
            padding = (" lorem ipsum" * size)[:size]
            yield _figures(median(caller.call(caller.tools * REPEATS, padding=padding)), process)


def calls_in_flight(world, sizes, command=None):
    with calling(command or trunkline(world), world) as (process, caller):
        caller.list_tools()
        for size in sizes:
            burst = partial(caller.call, caller.tools * size, width=size, hold=size)
            yield _figures(median(_timed(burst) for _ in range(REPEATS)), process)


def remote_calls_in_flight(world, sizes):
    allow_many_sockets()  # Each call takes one.
    with remote_server(world) as origin:
        yield from calls_in_flight(world, sizes, trunkline_to(world, f"{origin}/json"))


def roster(what, world, sizes):
    """From the handshake, through the list, to an answer from every tool."""
    for size in sizes:
        with calling(trunkline(world, **{what: size}), world) as (process, caller):
            began = time.perf_counter()
            while len(caller.tools) < size:  # A list does not wait for the slowest servers.
                caller.list_tools()
            caller.call(caller.tools, IN_FLIGHT)
            yield _figures(time.perf_counter() - began, process)


def http_sessions(world, sizes):
    port = free_port()
    with calling(trunkline(world, port), world, port) as (process, caller):
        yield from _accumulate(partial(_visit, caller), sizes, process)


def named_clients(entry, world, sizes):
    """The config has that many. One more goes first, as a warm-up."""
    for size in sizes:
        port, tokens = free_port(), [secrets.token_urlsafe() for _ in range(size + 1)]
        clients = {f"c{number}": {"token": token} for number, token in enumerate(tokens)}
        command = trunkline(world, port, entry=entry, clients=clients)
        with running(command, world) as process, closing(Http(process, port)) as channel:
            caller = CallListener(channel, LEGACY)
            times = [_timed(partial(_visit, caller, token)) for token in reversed(tokens)]
            yield _figures(sum(times[1:]), process)


def acp_sessions(world, sizes):
    with editing([TRUNKLINE, "acp", *world.events_engine({})], world) as (process, editor):

        def open_one():
            assert editor.prompt(editor.open(), "hello") == ["You said: hello"]

        yield from _accumulate(open_one, sizes, process)


def stored_events(world, sizes):
    runs = {"warm-up": 1} | {str(size): max(1, size // EVENTS_A_RUN) for size in sizes}
    for session, count in runs.items():
        asyncio.run(store_session(world, session, count))
    with editing([TRUNKLINE, "acp", *world.simulator({})], world) as (process, editor):
        for session, count in runs.items():
            editor.load(session)
            assert len(editor.updates("tool_call")) == CALLS_A_RUN * count
            if session != "warm-up":
                yield _figures(editor.seconds, process)
            editor.ask("session/close", sessionId=session)
            psutil.wait_procs(process.children(), timeout=1)  # Its engine must not weigh on the next load.


def searched_tools(_, sizes):
    """The catalogue is repeated under new server names, so ten times the tools is ten times the matches."""
    tools, queries = read_catalogue()
    for size in sizes:
        copies = ((f"{server}-{copy}", tool) for copy in range(size) for server, tool in tools)
        with closing(ToolIndex()) as index:
            build = _timed(partial(index.follow, roster_of(next(copies) for _ in range(size))))
            assert index.search(tools[0][1]["name"], CARDS)
            search = mean(_timed(partial(index.search, query, CARDS)) for query, _ in queries)
        yield {"ms": search * 1000, "build_ms": build * 1000}


DIMENSIONS = {
    "Bytes in a message": (message_size, 500_000),
    "Tools": (partial(roster, "tools"), 500),
    "Servers": (partial(roster, "servers"), 3),
    "HTTP sessions": (http_sessions, 100),
    "Named clients that share a server": (partial(named_clients, {"shared": True}), 100),
    "Named clients with a server each": (partial(named_clients, {}), 10),
    "ACP sessions": (acp_sessions, 2),
    "Calls in flight": (calls_in_flight, 100),
    "Remote calls in flight": (remote_calls_in_flight, 100),
    "Events in a loaded session": (stored_events, 1000),
    "Tools searched": (searched_tools, 1000),
}


def measure(plan):
    turns = {name: partial(_turn, work, plan.sized(size)) for name, (work, size) in DIMENSIONS.items()}
    # No rival runs here, so --only can name dimensions instead.
    return plan.take_turns({name: turn for name, turn in turns.items() if plan.wants(name)} or turns)


def report(rounds):
    rows = []
    for name, (small, large) in rounds[0].items():
        for measure in (it for it in MEASURES if it in small):
            few, many = ([it[name][place][measure] for it in rounds] for place in (0, 1))
            growth = [after / before for before, after in zip(few, many, strict=True)]
            label = f"{name}, {small['size']:,} and {large['size']:,}"
            rows.append([label, MEASURES[measure], spread(few), spread(many), *judged(growth, TARGET)])
    return [table(["", "Measure", "Once", "Ten times", "Ratio", "Target", "Verdict"], rows)]


def _turn(work, size):
    with scratch_world() as world:
        sizes = size, size * GROWTH
        return [{"size": it, **figures} for it, figures in zip(sizes, work(world, sizes), strict=True)]


def _accumulate(open_one, sizes, process):
    """Sessions stay open, so the larger size includes the smaller. One more goes first, as a warm-up."""
    open_one()
    times = []
    for size in sizes:
        times += [_timed(open_one) for _ in range(size - len(times))]
        yield _figures(sum(times), process)


def _visit(caller, token=None):
    caller.greet(token)
    caller.list_tools()
    caller.call(caller.tools)


def _timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _figures(seconds, process):
    return {"ms": seconds * 1000, "peak_mb": peak_mb(process)}
