"""The store and the hubs of one gateway. Each is opened when it is first needed.

`trunkline mcp` needs no more than this, so it imports neither sessions nor the event union.
"""

import os
import secrets
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import anyio
from anyio.abc import TaskGroup

from trunkline import plugins
from trunkline.config.folders import state_folder, working_folder
from trunkline.config.live import LiveConfig
from trunkline.config.model import Config
from trunkline.config.servers.wrap import Wrap
from trunkline.events.record import Json
from trunkline.hub.clients.served_hub import ServedHub
from trunkline.hub.clients.task_records import StoredTasks
from trunkline.hub.clients.wrapped_hub import ServedWrap
from trunkline.hub.context.hub_tools import HubTools
from trunkline.hub.context.results import Results
from trunkline.hub.hub import Hub
from trunkline.hub.registry import HubRegistry
from trunkline.hub.servers.pool import ServerPool
from trunkline.hub.servers.server import Server
from trunkline.interfaces.connection import Connect, Connection, Target
from trunkline.interfaces.hub import ClientHub, ClientProfile, WrappedHub
from trunkline.store.store import Store
from trunkline.wire.limits import Limits
from trunkline.wire.tasks import Tasks


def _connect(
    target: Target, notified: Callable[[str, Json], None]
) -> AbstractAsyncContextManager[Connection]:
    """The MCP client is imported with the first server, since a session may have none."""
    connect: Connect = plugins.load("tools", "connect")
    return connect(target, notified)


class Services:
    def __init__(
        self,
        live: LiveConfig,
        limits: Limits,
        group: TaskGroup,
        front: Callable[[], str | None],
        wrap: Wrap | None = None,
        is_lazy: bool = False,
    ) -> None:
        """The store may be opened before the front is known."""
        self._front = front
        self._wrap = wrap
        self._is_lazy = is_lazy
        self._live = live
        self._group = group
        self._tasks = Tasks()
        self.limits = limits
        self._store: Store | None = None
        self._hubs: HubRegistry | None = None

    @property
    def store(self) -> Store:
        if self._store is None:
            self._store = Store(state_folder(), self._live.config.retention, self._live.config.store)
        return self._store

    @property
    def hubs(self) -> HubRegistry:
        if self._hubs is None:
            # Only a gateway that adds to the store prunes it.
            self._tasks.supervise("pruning the store", self.store.keep_pruned)
            memory = state_folder() / "rosters"
            pool = ServerPool(self._group, _connect, self.limits, memory, self._is_lazy, self.store.logins)
            command = f"trunkline {front}" if (front := self._front()) else "a gateway"
            gateway = f"{command}, process {os.getpid()}, in {working_folder()}"
            self._hubs = HubRegistry(self._live.config, self.store, pool, gateway, self._wrap)
        return self._hubs

    @property
    def open_hubs(self) -> list[Hub]:
        return list(self._hubs.open_ones) if self._hubs else []

    @property
    def servers(self) -> list[Server]:
        return self._hubs.pool.servers if self._hubs else []

    def open_client_hub(
        self, profile: ClientProfile, owner: str | None, is_quiet: bool, is_trial: bool
    ) -> ClientHub:
        parts = self._parts_of_hub(profile, owner, is_quiet)
        return ServedHub(*parts, self.limits, lambda: is_trial and self._live.config.names_clients)

    def open_wrapped_hub(self, profile: ClientProfile) -> WrappedHub:
        hub = ServedWrap(*self._parts_of_hub(profile, None, False), self.limits, lambda: False)
        if self._wrap and self._wrap.shows_apps:
            hub.show_apps()
        return hub

    def _parts_of_hub(
        self, profile: ClientProfile, owner: str | None, is_quiet: bool
    ) -> tuple[HubTools, StoredTasks]:
        hub = self.hubs.open(f"hub:{secrets.token_hex(8)}", profile, is_quiet=is_quiet)
        tools = HubTools(hub, Results(self.store.results, owner or hub.source), for_engine=False)
        tasks_owner = f"client:{profile.client or ''}" if profile.is_on_http else f"folder:{profile.project}"
        tasks_owner += hub.ledger_scope.origin
        return tools, StoredTasks(self.store.results, self.store.ledger, tasks_owner)

    async def reconfigure(self, config: Config) -> None:
        if self._hubs:
            await self._hubs.reconfigure(config)

    async def stop(self) -> None:
        """Stop the servers, and wait until the ledger has every call's ending."""
        if self._hubs:
            self._hubs.pool.stop_all()
        if self._store:
            with anyio.CancelScope(shield=True):
                await self._store.ledger.settle()

    def close(self) -> None:
        self._tasks.cancel()
        if self._store:
            self._store.close()
