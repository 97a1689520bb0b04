"""A hub whose servers are objects in the test's own process, and answer only when the test says."""

import asyncio
import contextlib
from collections import defaultdict

import anyio

from tests.support.world import tool
from trunkline.config.entries import Rule, ServerConfig
from trunkline.config.model import ContextSettings, Retention
from trunkline.events.verdict import Reach
from trunkline.hub.calls.admission import Admission
from trunkline.hub.calls.gate import Gate
from trunkline.hub.calls.ledger_scope import LedgerScope
from trunkline.hub.holds import Holds
from trunkline.hub.hub import Hub
from trunkline.hub.naming import Naming
from trunkline.hub.routing import HubConfig
from trunkline.hub.servers.pool import ServerPool
from trunkline.interfaces.connection import AttemptFailure
from trunkline.interfaces.hub import ClientProfile
from trunkline.store.store import Store
from trunkline.wire.limits import Limits

TOOLS = [tool("drop"), tool("peek", annotations={"readOnlyHint": True})]


class Request:
    def __init__(self, params, listener):
        self.params = params
        self.listener = listener
        self._reach = Reach.SENT

    def report(self, **progress):
        self._reach = Reach.HEARD
        self.listener.progressed(progress)

    def answer(self, **result):
        self.listener.answered(result or {"content": []})

    def fail(self, reach=Reach.SENT):
        self.listener.failed(AttemptFailure("connection_closed", reach, "it exited"))

    def withdraw(self, reason):
        return self._reach


class MemoryServer:
    instructions = tasks = None
    tools_expire = float("inf")

    def __init__(self):
        self.capabilities = {"tools": {}}
        self.tools = TOOLS
        self.requests = []
        self.is_open = False
        self.may_start = asyncio.Event()
        self.may_start.set()

    def go_down(self):
        """Until `may_start` is set."""
        self.is_open = False
        self.may_start.clear()
        self._lost.set()

    async def greet(self):
        await self.may_start.wait()
        self.is_open, self._lost = True, asyncio.Event()

    async def list_page(self, cursor):
        return self.tools, None

    def request(self, method, params, requester, listener):
        self.requests.append(request := Request(params, listener))
        return request

    async def watch(self, uris, log_level):
        pass

    async def lost(self):
        await self._lost.wait()
        return "it exited"

    def diagnostics(self):
        return ""


def plan(servers, *rules):
    """`servers` has each one's settings, and `rules` are pairs of a pattern and an action."""
    entries = {name: ServerConfig.parse({"command": name, **settings}) for name, settings in servers.items()}
    file = [Rule(tool=pattern, action=action) for pattern, action in rules]
    return HubConfig(entries, [file], Naming(64, ()), ContextSettings())


@contextlib.asynccontextmanager
async def memory_hub(world, first_plan, *, session=None, client=None, per_minute=None):
    """Yields the hub, and its servers by name. A call that no rule covers is allowed."""
    servers, store = defaultdict(MemoryServer), Store(world.state, Retention())

    def connect(target, notified):
        return contextlib.nullcontext(servers[target.address.argv[0]])

    async with anyio.create_task_group() as group:
        pool = ServerPool(group, connect, Limits(server_wait_sec=60))
        ledger_scope = LedgerScope(
            store.ledger, session, client, Admission(store.coordination, lambda _: per_minute)
        )
        gate = Gate(store.grants, world.project, asks=False)
        hub = Hub(
            "test",
            first_plan,
            ClientProfile(world.project),
            pool,
            gate,
            ledger_scope,
            Holds(store.definitions),
        )
        try:
            await hub.take_baseline()
            yield hub, servers
        finally:
            hub.close()
            await store.ledger.settle()
            store.close()
            group.cancel_scope.cancel()
