"""All the hubs of one gateway: opens them by the config, and keeps them in step with it."""

import asyncio
import logging
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeGuard
from weakref import WeakKeyDictionary

from msgspec import Struct, field

from trunkline.config.entries import NamedClient, Rule, ServerConfig, ServerEntry, with_editors
from trunkline.config.errors import ConfigError
from trunkline.config.model import Config, ContextSettings
from trunkline.config.oidc import holder_as_client
from trunkline.config.servers.of_clients import servers_of
from trunkline.config.servers.wrap import Wrap
from trunkline.hub.calls.admission import Admission
from trunkline.hub.calls.gate import Gate
from trunkline.hub.calls.ledger_scope import LedgerScope
from trunkline.hub.context import own_tools
from trunkline.hub.holds import Holds
from trunkline.hub.hub import Hub
from trunkline.hub.naming import Naming
from trunkline.hub.roster import Roster
from trunkline.hub.routing import HubConfig
from trunkline.hub.servers.pool import ServerPool
from trunkline.hub.wrapping import origin_of, wrapped_entry
from trunkline.interfaces.connection import Remote
from trunkline.interfaces.hub import ClientProfile
from trunkline.store.store import Store
from trunkline.wire.tasks import Tasks

log = logging.getLogger(__name__)

_NOTHING = [
    Rule(tool="*", action="deny"),
    Rule(command="*", action="deny"),
    Rule(edit="/", action="deny"),
    Rule(read="/", action="deny"),
]


class ForEngine(Struct, frozen=True):
    """What makes a hub a session's."""

    ledger_scope: LedgerScope
    editors_servers: dict[str, ServerEntry] = field(default_factory=dict)
    longest_name: int = 64
    reserved: tuple[str, ...] = ()


class HubRegistry:
    def __init__(
        self, config: Config, store: Store, pool: ServerPool, gateway: str, wrap: Wrap | None = None
    ) -> None:
        """`gateway` names this process to the operator."""
        self._wrap = wrap
        self.open_ones: dict[Hub, Callable[[], HubConfig]] = {}
        self.pool = pool
        self.admission = Admission(store.coordination, self._rate_of)
        self._config = config
        self._store = store
        self._holds = Holds(store.definitions)
        self._gateway = gateway
        self._last_change: tuple[str, str] | None = None
        self._reached_from = WeakKeyDictionary[Roster, set[str]]()
        self._claimed: dict[str, Collection[str]] = {}
        """The groups that each holder's token claims."""
        self._holders: dict[str, NamedClient] = {}
        self._is_key_checked = False
        self._clients_configs: dict[tuple[str | None, bool], HubConfig] = {}
        """So that a client's sessions have the same entries, and can share a roster."""
        self._tasks = Tasks()
        pool.reconfigure(config)

    def open(
        self, source: str, profile: ClientProfile, engine: ForEngine | None = None, *, is_quiet: bool = False
    ) -> Hub:
        """A client that calls tools itself needs permission only where a rule says so."""

        def hub_config() -> HubConfig:
            if engine:
                return self._hub_config(engine, profile)
            if (key := (profile.client, profile.is_on_http)) not in self._clients_configs:
                self._clients_configs[key] = self._hub_config(None, profile)
            return self._clients_configs[key]

        gate = Gate(self._store.grants, profile.project, asks=engine is not None, client=profile.client)
        ledger_scope = (
            engine.ledger_scope
            if engine
            else LedgerScope(self._store.ledger, None, profile.client, self.admission, profile.project)
        )
        if self._wrap:
            ledger_scope.origin = origin_of(self._wrap, profile.project)
        hub = Hub(
            source, hub_config(), profile, self.pool, gate, ledger_scope, self._holds, is_quiet=is_quiet
        )
        hub.on_close, hub.on_delta = lambda: self.open_ones.pop(hub, None), partial(self._record, source)
        self.open_ones[hub] = hub_config
        return hub

    async def reconfigure(self, config: Config) -> None:
        self._config, self._clients_configs = config, {}
        for name in self._claimed:
            self._read_groups_of(name)
        self.pool.reconfigure(config, self._holders)
        await asyncio.gather(*(hub.reconfigure(hub_config()) for hub, hub_config in self.open_ones.items()))

    def set_holder(self, name: str, claimed: Collection[str] | None) -> None:
        """Makes a named client of a token's holder, or changes its groups. None forgets it."""
        self._clients_configs.pop((name, True), None)
        self._clients_configs.pop((name, False), None)
        if claimed is None:
            self._claimed.pop(name, None)
            self._holders.pop(name, None)
        else:
            self._claimed[name] = claimed
            self._read_groups_of(name)
        self.pool.reconfigure(self._config, self._holders)
        for hub, hub_config in self.open_ones.items():
            if hub.ledger_scope.client == name:
                self._tasks.start(hub.reconfigure(hub_config()))

    def named_client(self, name: str) -> NamedClient | None:
        return self._config.clients.get(name) or self._holders.get(name)

    def _read_groups_of(self, name: str) -> None:
        if groups := sorted(self._config.groups_among(self._claimed[name])):
            self._holders[name] = holder_as_client(name, [self._config.groups[it] for it in groups])
        else:
            self._holders.pop(name, None)

    def server_to_log_in_to(self, client: str | None, server: str) -> Remote:
        if not (named := self.named_client(client or "")):
            raise ConfigError("Only a named client can have its own logins, and this one has no name")
        entry = servers_of(self._config, named).get(server)
        if not (entry and _is_per_client(entry)):
            raise ConfigError(
                f"It has no server {server[:100]!r} that takes your own login (oauth.per_client)"
            )
        return self.pool.with_own_login(server, entry, client)

    def _hub_config(self, engine: ForEngine | None, profile: ClientProfile) -> HubConfig:
        config, rules, client = self._config, self._config.rules_by_file, profile.client
        if wrap := self._wrap:
            entries = {wrap.name: wrapped_entry(wrap, config)}
            return HubConfig(entries, rules, Naming(config.max_name_length, ()), ContextSettings())
        named = self.named_client(client) if client else None
        if client and not named:  # One that was removed may still have a session.
            return HubConfig({}, [_NOTHING], Naming(config.max_name_length, ()), config.context)
        if named:
            rules = [*rules, named.rules]
        servers = servers_of(config, named)
        if profile.is_on_http and config.names_clients and not named:  # It can have no login of its own.
            servers = {name: it for name, it in servers.items() if not _is_per_client(it)}
            if len(servers) < len(config.servers):
                self._check_key()
        if engine:
            servers = with_editors(servers, engine.editors_servers)
            return HubConfig(
                servers,
                rules,
                Naming(config.max_name_length, (*engine.reserved, *own_tools.NAMES), engine.longest_name),
                config.context,
                (*config.files, *config.env_files, *config.siblings.read_at),
            )
        # Without our own tools, a server keeps such a name. It may be a gateway, whose own tool that is.
        servers_cut = any(isinstance(it, ServerConfig) and it.sets_results for it in config.servers.values())
        has_own = (
            servers_cut or config.context.cuts_results or config.context.disclosure in ("always", "auto")
        )
        naming = Naming(config.max_name_length, own_tools.NAMES if has_own else ())
        return HubConfig(servers, rules, naming, config.context)

    def _check_key(self) -> None:
        """Once, so that the operator hears of a missing key before any member does."""
        if not self._is_key_checked:
            self._is_key_checked = True
            try:
                _ = self._store.logins.keys
            except ConfigError as error:
                log.warning("%s.", error)

    def _rate_of(self, client: str) -> int | None:
        return named.calls_per_minute if (named := self.named_client(client)) else None

    def _record(self, source: str, before: Roster, after: Roster) -> None:
        """Hubs that share their servers all report the same change, as do those with copies of one server."""
        change, reached_from = (before.digest, after.digest), self._reached_from.setdefault(after, set())
        is_known = change == self._last_change or before.digest in reached_from
        reached_from.add(before.digest)
        if before.digest != after.digest and not is_known:
            self._last_change = change
            old, new = (
                {name: it.definition for name, it in roster.listed.items()} for roster in (before, after)
            )
            self._store.roster_changes.add(source, old, new, self._gateway)


def _is_per_client(entry: ServerEntry) -> TypeGuard[ServerConfig]:
    return isinstance(entry, ServerConfig) and entry.has_login_per_client
