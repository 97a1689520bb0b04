"""Hubs in the test's own process, with server processes behind them, or else their twins in memory."""

import asyncio
import contextlib

import anyio

from tests.support import memory_server
from trunkline.config.entries import Rule, ServerConfig
from trunkline.config.model import ContextSettings, Retention
from trunkline.events.ids import new_id
from trunkline.hub.calls import delivery
from trunkline.hub.calls.gate import Gate
from trunkline.hub.calls.ledger_scope import LedgerScope
from trunkline.hub.holds import Holds
from trunkline.hub.hub import Hub
from trunkline.hub.naming import Naming
from trunkline.hub.routing import HubConfig
from trunkline.hub.servers.pool import ServerPool
from trunkline.interfaces.connection import Requester
from trunkline.interfaces.hub import ClientProfile
from trunkline.store.store import Store
from trunkline.wire.limits import Limits
from trunkline_mcp.upstream.connection import connect

ALLOW = [[{"tool": "*", "action": "allow"}]]


class CallListener:
    """One call. Awaiting it gives its outcome."""

    def __init__(self, hub, name, *how, **arguments):
        """`how` is the key, and what else `new_call` takes after it."""
        self.options = None
        self.questions = []
        self.progress = []
        self._outcome = asyncio.get_running_loop().create_future()
        self.call = hub.new_call(new_id("call"), {"name": name, "arguments": arguments}, Requester(hub), *how)
        self.call.start(self)

    def ask_permission(self, options):
        self.options = {option.option_id: option for option in options}

    def progressed(self, progress):
        self.progress.append(progress)

    def asked(self, question, respond):
        self.questions.append(respond)

    def finished(self, ending):
        self._outcome.set_result(ending)

    def __await__(self):
        return self._outcome.__await__()


def verdict(outcome):
    return outcome.failure.kind, outcome.failure.delivered, outcome.failure.safe_to_retry


def pass_time(monkeypatch, hub, seconds):
    """For the deadlines of calls alone. A test can then give them long limits, and need not be quick."""
    now = delivery.monotonic
    monkeypatch.setattr(delivery, "monotonic", lambda: now() + seconds)
    for call in [it for member in hub.members for it in member.server.calls]:
        call.check_deadline()


@contextlib.asynccontextmanager
async def hubs(world, in_memory=False, **limits):
    """Yields a function that opens a hub. They all share one pool."""
    opened, store = [], Store(world.state, Retention())
    async with anyio.create_task_group() as group:
        pool = ServerPool(
            group, memory_server.connect if in_memory else connect, Limits(**{"server_wait_sec": 30} | limits)
        )

        async def open_hub(servers, rules=ALLOW, project=world.project):
            entries = {name: ServerConfig.parse(entry) for name, entry in servers.items()}
            plan = HubConfig(
                entries,
                [[Rule.parse(it) for it in file] for file in rules],
                Naming(64, ()),
                ContextSettings(),
            )
            gate, profile = Gate(store.grants, project, asks=True), ClientProfile.rooted_at(project)
            opened.append(
                hub := Hub(
                    "test", plan, profile, pool, gate, LedgerScope(store.ledger), Holds(store.definitions)
                )
            )
            await hub.take_baseline()
            return hub

        try:
            yield open_hub
        finally:
            for hub in opened:
                hub.close()
            store.close()


@contextlib.asynccontextmanager
async def one_hub(world, entry, rules=ALLOW, in_memory=False, **limits):
    """A hub with one server, whose tools have no prefix."""
    async with hubs(world, in_memory, **limits) as open_hub:
        yield await open_hub({"files": {"prefix": "", **entry}}, rules)
