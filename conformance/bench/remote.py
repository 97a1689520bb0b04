"""The section `remote`: what a call from a client on stdio to a server on HTTP costs through each gateway."""

from contextlib import closing, contextmanager

from conformance.bench.calls import measure_each, tables_of
from conformance.bench.channels import Http
from conformance.bench.gateways import FLOOR, OURS, PYPI_PROXY
from conformance.bench.plan import scratch_world
from conformance.bench.processes import HERE, program, running
from conformance.bench.tables import above, at_most, below
from tests.support.postgres import free_port
from tests.support.world import TRUNKLINE

MCP_REMOTE = "mcp-remote"
EVENTS = ", event streams"
TOKEN = "Bearer bench-0123456789abcdef"


@contextmanager
def remote_server(world, rounds=1):
    """Yields its origin, once it listens."""
    port = free_port()
    with running(program("http_echo_server", port), world, rounds) as process, closing(Http(process, port)):
        yield f"http://127.0.0.1:{port}"


def trunkline_to(world, url, config="config.json"):
    servers = {"s0": {"url": url, "headers": {"Authorization": TOKEN}}}
    rules = [{"tool": "*__echo*", "action": "allow"}]
    return [TRUNKLINE, "mcp", *world.config({"mcpServers": servers, "rules": rules}, config)]


def measure(plan):
    with scratch_world() as world, remote_server(world, plan.rounds) as origin:
        return measure_each(plan, world, _commands(world, origin), None)


def report(results):
    targets = [
        *(
            (OURS + form, FLOOR + form, measure, at_most(limit))
            for form in ("", EVENTS)
            for measure, limit in (("p50_us", 1.5), ("loaded_us", 2))
        ),
        *(
            (OURS, rival, *target)
            for rival in (MCP_REMOTE, PYPI_PROXY)
            for target in (("p50_us", below(1)), ("calls_a_second", above(1)))
        ),
    ]
    return tables_of(results, targets)


def _commands(world, origin):
    json, events = f"{origin}/json", f"{origin}/events"
    return {
        FLOOR: program("remote_floor", json),
        OURS: trunkline_to(world, json),
        FLOOR + EVENTS: program("remote_floor", events),
        OURS + EVENTS: trunkline_to(world, events, "events.json"),
        MCP_REMOTE: [
            *(str(HERE / "node_modules/.bin/mcp-remote"), json),
            *("--transport", "http-only", "--silent", "--header", f"Authorization:{TOKEN}"),
        ],
        PYPI_PROXY: [
            *(str(HERE / ".venv/mcp-proxy/bin/mcp-proxy"), json),
            *("--transport", "streamablehttp", "--log-level", "ERROR", "--headers", "Authorization", TOKEN),
        ],
    }
