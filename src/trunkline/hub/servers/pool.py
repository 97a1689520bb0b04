"""The servers of one gateway: who shares which, their environment, and when a client's own are replaced."""

import logging
import os
import shlex
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from time import monotonic

from anyio.abc import TaskGroup
from msgspec.structs import replace

from trunkline.config.entries import NamedClient, ServerConfig
from trunkline.config.model import Config
from trunkline.config.oidc import HOLDER_PREFIX
from trunkline.config.secrets import looks_secret
from trunkline.config.servers.of_clients import servers_of
from trunkline.hub.servers.alarm import Alarm
from trunkline.hub.servers.memory import Memory
from trunkline.hub.servers.server import Server
from trunkline.interfaces.connection import (
    Connect,
    Connection,
    Remote,
    ServerLaunch,
    ShellCommand,
    StartFailure,
    Target,
)
from trunkline.interfaces.hub import ClientProfile
from trunkline.redaction import REDACTOR
from trunkline.store.logins import Logins
from trunkline.wire import codec
from trunkline.wire.limits import Limits
from trunkline.wire.pacer import Pacer

log = logging.getLogger(__name__)

_SPARED_SEC = 60  # Or clients at the limit would stop each other's servers in turn.
_BASE = frozenset(
    name
    for group in (
        "PATH HOME USER USERNAME LOGNAME SHELL TERM TZ",
        "DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS",
        "LANG LANGUAGE TMPDIR TMP TEMP",
        "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY",
        "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS",
        "DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY",
        "PIP_CERT PIP_CONFIG_FILE PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS PIP_TRUSTED_HOST",
        "UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_NATIVE_TLS UV_CACHE_DIR",
        "NPM_CONFIG_REGISTRY NPM_CONFIG_CAFILE NPM_CONFIG_CACHE NPM_CONFIG_PREFIX NPM_CONFIG_USERCONFIG",
    )
    for name in group.split()
)
_BASE_PREFIXES = ("XDG_", "LC_")


def server_environment(config: ServerConfig) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.upper() in _BASE or name.startswith(_BASE_PREFIXES) or name in config.env_vars
    }
    return {"PATH": os.defpath, **inherited, **config.env}


def remote_of(name: str, config: ServerConfig, limits: Limits) -> Remote | None:
    if not config.url or (config.command and config.type in (None, "stdio")):
        return None
    headers, is_sse, helper = frozenset(config.headers.items()), config.type == "sse", None
    if config.headers_helper:
        told = {"CLAUDE_CODE_MCP_SERVER_NAME": name, "CLAUDE_CODE_MCP_SERVER_URL": config.url}
        # A project's file may be a stranger's, so its helper gets only the secrets that it asks for by name.
        withheld = set(filter(looks_secret, os.environ) if config.is_projects_helper else ())
        inherited = {key: value for key, value in os.environ.items() if key not in withheld}
        env = frozenset((inherited | server_environment(config) | told).items())
        helper = ShellCommand(config.headers_helper, env, Path(config.cwd or "."))
    return Remote(
        name, config.url, headers, is_sse, config.oauth, limits, config.trust_429, headers_helper=helper
    )


class ServerPool:
    def __init__(
        self,
        group: TaskGroup,
        connect: Connect,
        limits: Limits,
        memory: Path | None = None,
        is_lazy: bool = False,
        logins: Logins | None = None,
    ) -> None:
        """`memory` is the folder of remembered offers. `is_lazy` is for entries that have no `start`."""
        self._logins = logins
        self._memory = memory
        self._is_lazy = is_lazy
        self._group = group
        self._connect = connect
        self.limits = limits
        self.pacer = Pacer()
        """For what every hub does when a server or the config changes."""
        self._copies: dict[str, dict[str, object]] = {}
        self._running: set[Server] = set()
        self._by_target: dict[tuple[Target, bool | None], Server] = {}
        """And by their `shared`, so that an edit to it starts them afresh."""
        self._config = Config()
        self._clients: Mapping[str, NamedClient] = {}
        self._idle_alarm = Alarm(self._stop_idle)

    @property
    def servers(self) -> list[Server]:
        return list(self._running)

    def reconfigure(self, config: Config, holders: Mapping[str, NamedClient] | None = None) -> None:
        """Hubs release the servers that they hold. This ends those that outlived their sessions."""
        self._config, self._clients = config, {**config.clients, **(holders or {})}
        self._copies = {name: it for name, it in self._copies.items() if name in self._clients}
        for server in [it for it in self._by_target.values() if not (it.watchers or self._is_kept(it))]:
            self._drop(server)

    def target_for(self, name: str, config: ServerConfig, profile: ClientProfile) -> Target:
        capabilities = codec.encode(profile.capabilities, sort_keys=True)
        if profile.host:
            argv, env = (config.command or "", *config.args), frozenset(config.env.items())
            launch = ServerLaunch(argv, env, profile.project, self.limits, shares_stderr=True)
            return Target(launch, capabilities, None, name, host=profile.host)
        if config.has_login_per_client and (profile.client or profile.is_on_http):
            remote: Remote | None = self.with_own_login(name, config, profile.client)
        else:
            remote = remote_of(name, config, self.limits)
        address = remote or ServerLaunch(
            argv=(config.command or "", *config.args),
            env=frozenset(server_environment(config).items()),
            cwd=profile.project / os.path.expanduser(config.cwd or "."),
            limits=self.limits,
        )
        roots = profile.roots if config.roots else None
        is_among_clients = profile.client is not None or (profile.is_on_http and self._config.names_clients)
        if config.shared and is_among_clients and roots is None:
            return Target(address, capabilities, None, name, is_shared=True)
        return Target(address, capabilities, roots, name, profile.client)

    def with_own_login(self, name: str, config: ServerConfig, client: str | None) -> Remote:
        remote, oidc = remote_of(name, config, self.limits), self._config.oidc
        assert remote and self._logins
        # Under another issuer or claim, a holder's name may be another person's.
        is_holder = client is not None and client.startswith(HOLDER_PREFIX)
        named_by = (oidc.issuer, oidc.client_claim) if oidc and is_holder else ()
        login = self._logins.of(client, name, remote.url, *named_by)
        # Behind a proxy, only `oidc` says where clients reach the gateway.
        command = shlex.join(["trunkline", "login", name, "--gateway", oidc.public_url if oidc else "URL"])
        words = f"`{command}`{'' if oidc else ' (with the URL of this gateway)'} on your own machine"
        return replace(remote, login=login, login_command=words)

    def note_login(self, client: str | None) -> None:
        """Its next request would show each server the change. This tells the client of its tools sooner."""
        for server in self._running:
            if server.target.client == client and server.target.login_command:
                server.use() if server.awaits_login else server.note_tools_changed()

    def starts_on_use(self, config: ServerConfig) -> bool:
        return config.start == "on_use" if config.start else self._is_lazy

    def acquire(
        self, target: Target, config: ServerConfig, watcher: Callable[[], None], project: Path | None = None
    ) -> Server:
        """`watcher` is called whenever its state or its tools change."""
        REDACTOR.add(config.secrets())
        server = self._by_target.get((target, config.shared))
        if server is None:
            server = self._start(target, config, self._connect)
            if self._memory and project and not config.outer_hub:
                memory = Memory(self._memory, target, config, project)
                server.recall(memory, starts_on_use=self.starts_on_use(config))
            if target.client:
                if not server.is_remembered:
                    self._lend_listing(server)
                if server.outlives_sessions:
                    server.clients_copies = self._copies.setdefault(target.client, {})
            if config.shared is not False:
                self._by_target[target, config.shared] = server
        server.watchers.append(watcher)
        if not (server.awaits_use and self.starts_on_use(config)):
            server.use()
        return server

    def adopt(self, config: ServerConfig, connection: Connection, watcher: Callable[[], None]) -> Server:
        """A server that needs no starting. Its `command` only says what it stands for."""
        target = Target(ServerLaunch((config.command or "",), frozenset(), Path(), self.limits), b"{}", None)
        server = self._start(target, config, lambda *_: nullcontext(connection))
        server.watchers.append(watcher)
        return server

    def stop_all(self) -> None:
        self._idle_alarm.cancel()
        for server in self._running:
            server.stop()

    def release(
        self, server: Server, watcher: Callable[[], None], *, lets_calls_finish: bool = False
    ) -> None:
        """`lets_calls_finish` is for a server that an edit to the config has replaced or removed."""
        server.watchers.remove(watcher)
        if not server.watchers and (lets_calls_finish or not self._is_kept(server)):
            self._drop(server, lets_calls_finish=lets_calls_finish)

    def _is_kept(self, server: Server) -> bool:
        """Whether it goes on running for its client's next session."""
        client = self._clients.get(server.target.client or "")
        entries = servers_of(self._config, client) if client else {}
        is_current = entries.get(server.target.name) == server.config
        return is_current and server.outlives_sessions and server.state != "stopped"

    def _drop(self, server: Server, *, lets_calls_finish: bool = False) -> None:
        server.retire() if lets_calls_finish else server.stop()
        server.has_room = False
        if self._by_target.get(key := (server.target, server.config.shared)) is server:
            del self._by_target[key]

    def _start(self, target: Target, config: ServerConfig, connect: Connect) -> Server:
        async def run() -> None:
            await server.run()
            self._running.discard(server)

        self._running.add(server := Server(target, config, connect, self._claim_room))
        self._group.start_soon(run)
        return server

    def _lend_listing(self, server: Server) -> None:
        """A slow server's tools are listed from the start, if a copy that nobody called has shown them."""
        entry = server.target.name, server.target.address
        for other in self._by_target.values():
            if other.starts and not other.was_called and (other.target.name, other.target.address) == entry:
                server.listing = other.listing
                return

    def _clients_servers(self) -> list[Server]:
        return [it for it in self._running if it.target.client and it.has_room]

    def _claim_room(self, server: Server) -> None:
        if server.target.client is None:
            return
        others, limit = self._clients_servers(), self.limits.max_client_servers
        if len(others) >= limit:
            horizon = monotonic() - _SPARED_SEC
            spare = [it for it in others if it.last_used < horizon and not (it.calls or it.subscriptions)]
            if not spare:
                raise StartFailure("overloaded", f"{limit} servers are in use (limits.max_client_servers)")
            self._suspend(min(spare, key=lambda it: it.last_called), "to make room for another")
        self._idle_alarm.ring_by(monotonic() + self.limits.session_idle_sec)

    def _stop_idle(self) -> None:
        """A client that uses any of its servers keeps them all, as it would directly."""
        servers, now = self._clients_servers(), monotonic()
        last_used: dict[str | None, float] = {}
        for server in servers:
            moment = now if server.calls else server.last_used
            last_used[server.target.client] = max(moment, last_used.get(server.target.client, moment))
        for server in servers:
            since = now if server.subscriptions else last_used[server.target.client]
            if (due := since + self.limits.session_idle_sec) > now:
                self._idle_alarm.ring_by(due)
            else:
                self._suspend(server, "for want of use")

    def _suspend(self, server: Server, reason: str) -> None:
        log.info("server %s of client %s is stopped %s", server.target.name, server.target.client, reason)
        server.suspend() if server.watchers else self._drop(server)
