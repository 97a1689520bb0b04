"""The servers of one gateway, shared between its hubs."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from anyio.abc import TaskGroup

from trunkline.config.entries import ServerConfig
from trunkline.events.record import Json
from trunkline.hub.connection import Connect, Connection, Launch, Remote, Respond, Roots, Target
from trunkline.hub.environment import server_environment
from trunkline.hub.server import Server
from trunkline.store.redaction import REDACTOR
from trunkline.wire import codec
from trunkline.wire.limits import Limits


@dataclass(frozen=True)
class _FolderAsRoot:
    folder: Path

    def list(self, respond: Respond) -> None:
        respond({"result": {"roots": [{"uri": self.folder.as_uri(), "name": self.folder.name}]}})


@dataclass(frozen=True)
class Offer:
    """What a hub's client gives its servers."""

    project: Path
    roots: Roots | None = None
    capabilities: Json = field(default_factory=dict)
    client: str | None = None
    """Its name in the config's `clients`."""

    @classmethod
    def rooted_at(cls, project: Path, capabilities: Json | None = None) -> "Offer":
        """For a client that cannot be asked for its roots."""
        return cls(project, _FolderAsRoot(project), capabilities or {})


def remote_of(name: str, config: ServerConfig, limits: Limits) -> Remote | None:
    if not config.url or (config.command and config.type in (None, "stdio")):
        return None
    return Remote(
        name, config.url, frozenset(config.headers.items()), config.type == "sse", config.oauth, limits
    )


class ServerPool:
    def __init__(self, group: TaskGroup, connect: Connect, limits: Limits) -> None:
        self._group = group
        self._connect = connect
        self.limits = limits
        self._running: set[Server] = set()
        self._shared: dict[Target, Server] = {}

    def target_for(self, name: str, config: ServerConfig, offer: Offer) -> Target:
        address = remote_of(name, config, self.limits) or Launch(
            argv=(config.command or "", *config.args),
            env=frozenset(server_environment(config).items()),
            cwd=offer.project / os.path.expanduser(config.cwd or "."),
            limits=self.limits,
        )
        capabilities = codec.encode(offer.capabilities, sort_keys=True)
        return Target(address, capabilities, offer.roots if config.roots else None)

    def acquire(self, target: Target, config: ServerConfig, watcher: Callable[[], None]) -> Server:
        """A running server. `watcher` is called whenever its state or its tools change."""
        REDACTOR.add(config.secrets())
        server = self._shared.get(target) if config.shared else None
        if server is None:
            server = self._start(Server(target, config, self._connect))
            if config.shared:
                self._shared[target] = server
        server.watchers.append(watcher)
        return server

    def adopt(self, config: ServerConfig, connection: Connection, watcher: Callable[[], None]) -> Server:
        """A server that needs no starting. Its `command` only says what it stands for."""
        target = Target(Launch((config.command or "",), frozenset(), Path(), self.limits), b"{}", None)
        server = self._start(Server(target, config, lambda *_: nullcontext(connection)))
        server.watchers.append(watcher)
        return server

    def stop_all(self) -> None:
        for server in self._running:
            server.stop()

    def release(
        self, server: Server, watcher: Callable[[], None], *, lets_calls_finish: bool = False
    ) -> None:
        server.watchers.remove(watcher)
        if not server.watchers:
            server.retire() if lets_calls_finish else server.stop()
            if self._shared.get(server.target) is server:
                del self._shared[server.target]

    def _start(self, server: Server) -> Server:
        async def run() -> None:
            await server.run()
            self._running.discard(server)

        self._running.add(server)
        self._group.start_soon(run)
        return server
