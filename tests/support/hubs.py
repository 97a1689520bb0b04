"""Hubs in the test's own process, with real server processes behind them."""

import asyncio
import contextlib

import anyio

from trunkline.config.entries import Rule, ServerConfig
from trunkline.config.model import ContextSettings, Retention
from trunkline.hub.booking import Books
from trunkline.hub.connection import Asker
from trunkline.hub.gate import Gate
from trunkline.hub.hub import Hub, Plan
from trunkline.hub.naming import Naming
from trunkline.hub.pool import Offer, ServerPool
from trunkline.store.store import Store
from trunkline.wire.limits import Limits
from trunkline_mcp.upstream.connection import connect

ALLOW = [[{"tool": "*", "action": "allow"}]]


class Caller:
    """One call. Awaiting it gives its outcome."""

    def __init__(self, hub, name, **arguments):
        self.options = None
        self.progress = []
        self._outcome = asyncio.get_running_loop().create_future()
        self.call = hub.new_call("id", {"name": name, "arguments": arguments}, Asker(hub))
        self.call.start(self)

    def ask_permission(self, options):
        self.options = {option.option_id: option for option in options}

    def progressed(self, progress):
        self.progress.append(progress)

    def finished(self, ending):
        self._outcome.set_result(ending)

    def __await__(self):
        return self._outcome.__await__()


def verdict(outcome):
    return outcome.failure.kind, outcome.failure.delivered, outcome.failure.safe_to_retry


@contextlib.asynccontextmanager
async def hubs(world, **limits):
    """Yields a function that opens a hub. They all share one pool."""
    opened, store = [], Store(world.state, Retention())
    async with anyio.create_task_group() as group:
        pool = ServerPool(group, connect, Limits(**limits))

        async def open_hub(servers, rules=ALLOW, project=world.project):
            entries = {name: ServerConfig(**entry) for name, entry in servers.items()}
            plan = Plan(
                entries, [[Rule(**it) for it in file] for file in rules], Naming(64, ()), ContextSettings()
            )
            gate, offer = Gate(store.grants, project, asks=True), Offer.rooted_at(project)
            opened.append(hub := Hub("test", plan, offer, pool, gate, Books(store.ledger)))
            await hub.take_baseline()
            return hub

        try:
            yield open_hub
        finally:
            for hub in opened:
                hub.close()
            store.close()


@contextlib.asynccontextmanager
async def one_hub(world, entry, rules=ALLOW, **limits):
    """A hub with one server, whose tools have no prefix."""
    async with hubs(world, **limits) as open_hub:
        yield await open_hub({"files": {"prefix": "", **entry}}, rules)
