"""All the hubs of one gateway: opens them by the config, and keeps them in step with it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from trunkline.config.entries import Rule, ServerConfig, ServerEntry, with_editors
from trunkline.config.model import Config
from trunkline.hub.admission import Admission
from trunkline.hub.booking import Books
from trunkline.hub.context import own_tools
from trunkline.hub.gate import Gate
from trunkline.hub.hub import Hub, Plan
from trunkline.hub.naming import Naming
from trunkline.hub.pool import Offer, ServerPool
from trunkline.hub.roster import Roster
from trunkline.store.store import Store

_NOTHING = Rule.model_construct(tool="*", action="deny")


@dataclass(frozen=True)
class ForEngine:
    """What makes a hub a session's."""

    books: Books
    editors_servers: dict[str, ServerEntry] = field(default_factory=dict)
    longest_name: int = 64
    reserved: tuple[str, ...] = ()


class Hubs:
    def __init__(self, config: Config, store: Store, pool: ServerPool) -> None:
        self.open_ones: dict[Hub, Callable[[], Plan]] = {}
        self.pool = pool
        self.admission = Admission(store.coordination, self._rate_of)
        self._config = config
        self._store = store
        self._last_change: tuple[str, str] | None = None

    def open(
        self, source: str, offer: Offer, engine: ForEngine | None = None, *, is_quiet: bool = False
    ) -> Hub:
        """A client that calls tools itself needs permission only where a rule says so."""

        def plan() -> Plan:
            return self._plan(engine, offer.client)

        gate = Gate(self._store.grants, offer.project, asks=engine is not None, client=offer.client)
        books = engine.books if engine else Books(self._store.ledger, None, offer.client, self.admission)
        hub = Hub(source, plan(), offer, self.pool, gate, books, is_quiet=is_quiet)
        hub.on_close, hub.on_delta = lambda: self.open_ones.pop(hub, None), self._record
        self.open_ones[hub] = plan
        return hub

    async def reconfigure(self, config: Config) -> None:
        self._config = config
        await asyncio.gather(*(hub.replan(plan()) for hub, plan in self.open_ones.items()))

    def _plan(self, engine: ForEngine | None, client: str | None) -> Plan:
        config, rules = self._config, self._config.rules_by_file
        if client:  # One that was removed may still have a session.
            rules = [*rules, config.clients[client].rules if client in config.clients else [_NOTHING]]
        if engine:
            servers = with_editors(config.servers, engine.editors_servers)
            longest = min(config.max_name_length, engine.longest_name)
            return Plan(
                servers,
                rules,
                Naming(longest, (*engine.reserved, *own_tools.NAMES)),
                config.context,
            )
        # Without our own tools, a server keeps such a name. It may be a gateway, whose own tool that is.
        servers_cut = any(isinstance(it, ServerConfig) and it.sets_results for it in config.servers.values())
        has_own = (
            servers_cut or config.context.cuts_results or config.context.disclosure in ("always", "auto")
        )
        naming = Naming(config.max_name_length, own_tools.NAMES if has_own else ())
        return Plan(config.servers, rules, naming, config.context)

    def _rate_of(self, client: str) -> int | None:
        return named.calls_per_minute if (named := self._config.clients.get(client)) else None

    def _record(self, before: Roster, after: Roster) -> None:
        """Hubs that share their servers all report the same change."""
        if before.digest != after.digest and (change := (before.digest, after.digest)) != self._last_change:
            self._last_change = change
            old, new = (
                {name: it.definition for name, it in roster.usable.items()} for roster in (before, after)
            )
            self._store.roster_changes.add(after.source, old, new)
