"""The servers of one gateway, shared between its sessions."""

import os
from collections.abc import Callable
from pathlib import Path

from anyio.abc import TaskGroup

from trunkline.config.entries import ServerConfig
from trunkline.hub.connection import Connect, Launch
from trunkline.hub.environment import server_environment
from trunkline.hub.server import Server
from trunkline.wire.limits import Limits


class ServerPool:
    def __init__(self, group: TaskGroup, connect: Connect, limits: Limits) -> None:
        self._group = group
        self._connect = connect
        self._limits = limits
        self._shared: dict[Launch, Server] = {}

    def acquire(self, config: ServerConfig, project: Path, watcher: Callable[[], None]) -> Server:
        """A running server for `config`. `watcher` is called whenever its state or its tools change."""
        launch = Launch(
            argv=(config.command or "", *config.args),
            env=frozenset(server_environment(config).items()),
            cwd=project / os.path.expanduser(config.cwd or "."),
            root=project if config.roots else None,
            limits=self._limits,
        )
        server = self._shared.get(launch) if config.shared else None
        if server is None:
            server = Server(launch, config, self._connect)
            self._group.start_soon(server.run)
            if config.shared:
                self._shared[launch] = server
        server.watchers.append(watcher)
        return server

    def release(self, server: Server, watcher: Callable[[], None]) -> None:
        server.watchers.remove(watcher)
        if not server.watchers:
            server.stop()
            if self._shared.get(server.launch) is server:
                del self._shared[server.launch]
