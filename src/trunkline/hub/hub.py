"""One session's servers, merged into one roster."""

import asyncio
import logging
from collections.abc import Callable, Container, Coroutine
from functools import lru_cache

import anyio
from msgspec.structs import replace

from trunkline.config.entries import Action, BrokenServer, ServerConfig
from trunkline.events.hub_parts import ServerReport, ServerState
from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.hub import rules
from trunkline.hub.apps import Apps
from trunkline.hub.calls.call import Call
from trunkline.hub.calls.gate import Gate, Need
from trunkline.hub.calls.ledger_scope import LedgerScope
from trunkline.hub.first_list import patience_of
from trunkline.hub.holds import Holds
from trunkline.hub.naming import Naming, ToolKey, wanted_name
from trunkline.hub.roster import Member, Roster, Route
from trunkline.hub.routing import HubConfig, Routing, View, offers_of, routing_for
from trunkline.hub.servers.pool import ServerPool
from trunkline.interfaces.connection import Connection, Requester, StartFailure
from trunkline.interfaces.hub import ClientProfile
from trunkline.interfaces.permissions import Use
from trunkline.wire.pacer import Pacer

log = logging.getLogger(__name__)

_RELIST_WAIT_SEC = 5


class Hub:
    def __init__(
        self,
        source: str,
        hub_config: HubConfig,
        profile: ClientProfile,
        pool: ServerPool,
        gate: Gate,
        ledger_scope: LedgerScope,
        holds: Holds,
        *,
        is_quiet: bool = False,
    ) -> None:
        """A hub that `is_quiet` logs nothing, because another with the same servers does."""
        self._is_quiet = is_quiet
        self._unlisted = self._unlisted_route if profile.host else None
        self.source = source
        self.roster = Roster([], self._unlisted)
        self._routing: Routing | None = None
        """Other hubs find it for as long as one keeps it."""
        self.members: list[Member] = []
        self.apps = Apps()
        self.shows_apps = profile.shows_apps
        """Whether a call may come from an app's page."""
        self.reports: dict[str, ServerReport] = {}
        self.problems: list[str] = []
        """What was wrong with the servers' lists."""
        self.on_change: Callable[[], None] = lambda: None
        self.on_delta: Callable[[Roster, Roster], None] = lambda before, after: None
        self.on_close: Callable[[], object] = lambda: None
        self.gate = gate
        self.ledger_scope = ledger_scope
        self.holds = holds
        self._pool = pool
        self._profile = profile
        self._built_in: list[Member] = []
        self._offers: list[object] | None = None
        self._last_names: dict[ToolKey, str] = {}
        """What the tools of servers with `hold_changes` were listed as, before they left the roster."""
        self.has_baseline = self.is_closed = False
        self.longest_name: int | None = hub_config.naming.after_prefix
        self._reconfiguring = asyncio.Lock()
        self._hub_config = self._newest_config = hub_config
        self._adopt(hub_config, self._members_for(hub_config))

    def reconfigure(self, hub_config: HubConfig) -> Coroutine[None, None, None]:
        """What it restricts holds before it is awaited. The rest waits for new servers and earlier edits."""
        self._newest_config = hub_config
        for server in [it.server for it in self.members if it.server.connection is None]:
            for send in list(server.waiting_calls):
                send()  # One that is still allowed goes on waiting.
        return self._change_over_in_turn(hub_config)

    def rule_now(self, route: Route, arguments: Json | None = None) -> Action | None:
        """The route may be an old one. A tool that the config has hidden or removed counts as denied.

        Without `arguments`, it is the rule for the most lenient call.
        """
        is_current = self._newest_config is self._hub_config and self.roster.routes.get(route.name) is route
        if is_current and not self._hub_config.has_argument_rules:
            return route.rule
        configs = [self._hub_config] if is_current else [self._hub_config, self._newest_config]
        return rules.strictest(self._rule_under(it, route, arguments) for it in configs)

    def why_held(self, name: str) -> str | None:
        """For a name that the roster lacks. A client that may not use the tool does not learn of it."""
        for member in filter(lambda it: it.config.hold_changes, self.members):
            for tool in member.enabled_tools():
                key, wanted = (member.name, tool), rules.configured_name(member.name, member.config, tool)
                is_meant = name in (wanted, self._last_names.get(key)) and self.holds.is_held(member, tool)
                if is_meant and rules.rule_for(self.rules_by_file, key, (name, wanted)) != "deny":
                    return self.holds.refusal(member)
        return None

    def asks_by_arguments(self, route: Route, arguments: Json) -> bool:
        """Whether a rule singles this call out from others to the same tool."""
        exposed = (
            route.alias_of or route.name,
            rules.configured_name(route.member.name, route.member.config, route.tool),
        )
        return rules.asks_by_arguments(self.rules_by_file, route.key, exposed, arguments)

    @property
    def naming(self) -> Naming:
        return self._hub_config.naming

    @property
    def pacer(self) -> Pacer:
        return self._pool.pacer

    @property
    def rules_by_file(self) -> rules.RulesByFile:
        return self._newest_config.rules_by_file

    def needs_of(self, use: Use) -> list[Need]:
        """By the newest config, since an engine's own tools wait for no server."""
        from trunkline.hub.uses.needs import Policy  # Its parsers would slow the launch.

        policy = Policy(self.rules_by_file, self.gate.project.resolve(), self._newest_config.files)
        return list(policy.needs_of(use))

    async def _change_over_in_turn(self, hub_config: HubConfig) -> None:
        async with self._reconfiguring:
            await self.pacer.wait()
            await self._change_over(hub_config)

    async def _change_over(self, hub_config: HubConfig) -> None:
        """New servers start beside the old ones, and take over together, so that clients get one delta."""
        members, old = self._members_for(hub_config), {it.name: it.server for it in self._configured()}
        with anyio.move_on_after(self._pool.limits.start_wait_sec):
            for member in members:
                if member.server is not old.get(member.name):
                    await member.server.started.wait()
        if any(it.config.hold_changes for it in members):
            await self.holds.prepare(members, _RELIST_WAIT_SEC)
        await self.pacer.wait()
        new = {it.name: it.server for it in members}
        for name, server in new.items():
            if server.state == "starting" and name in old and not server.is_remembered:
                # As in a restart, its tools stay listed.
                server.listing, server.is_remembered = old[name].listing, old[name].is_remembered
        leaving, staying = (new, old) if self.is_closed else (old, new)
        if not self.is_closed:
            self._adopt(hub_config, members)
            self.refresh()
        for name, server in leaving.items():
            if server is not staying.get(name):
                self._pool.release(server, self.refresh, lets_calls_finish=True)

    def fit_names(self, longest: int | None) -> None:
        """Leave room for the prefix that the engine puts before our names. With None, it puts none."""
        if longest != self.longest_name:
            self.longest_name, self._offers = longest, None
            self.refresh()

    def add_own_server(self, name: str, config: ServerConfig, connection: Connection) -> None:
        """One that runs inside the gateway. A configured server of the same name keeps that name."""
        name = _unused(name, {*self.reports, *(it.name for it in self.members)})
        self._built_in.append(
            member := Member(name, config, self._pool.adopt(config, connection, self.refresh))
        )
        self.members.append(member)

    def visible_members(self) -> list[Member]:
        """A named client that may use none of a server's tools gets nothing else of it either."""
        members, newest = self.members, self._newest_config
        if newest is not self._hub_config:
            members = [it for it in members if self._config_under(newest, it)]
        if self._profile.client is None:
            return members
        in_use = {it.member.name for it in self.roster.listed.values() if self.rule_now(it) != "deny"}

        def is_closed_off(member: Member) -> bool:
            answers = (
                rules.rule_for(it.rules_by_file, (member.name, "*")) for it in (self._hub_config, newest)
            )
            return bool(member.server.listing.tools) or "deny" in answers

        return [it for it in members if it.name in in_use or not is_closed_off(it)]

    def is_visible(self, member: Member) -> bool:
        return any(it.name == member.name for it in self.visible_members())

    async def take_baseline(self) -> None:
        """Give starting servers some time. What arrives later is a delta."""
        patience = patience_of(self._profile, self._pool.limits)
        await self._wait_for_starts(lambda: patience.for_these([it.server for it in self.members]))
        await self.catch_up()
        self.refresh()
        self.has_baseline = True
        for member in self.members:
            if member.server.state == "starting" and not member.server.is_remembered:
                self._warn(self.reports[member.name].explain())

    def start_servers_for(self, name: str) -> None:
        """A tool that is not remembered may be new in a server that starts on use."""
        if name not in self.roster.routes:
            for member in self.members:
                if member.server.awaits_use and name.startswith(wanted_name(member.prefix, "")):
                    member.server.use()

    def awaiting_login(self, name: str) -> Route | None:
        """For a name that may be a tool of a server which lists none until the client has logged in."""
        for member in sorted(self.members, key=lambda it: -len(it.prefix)):
            if member.server.awaits_login and name.startswith(start := wanted_name(member.prefix, "")):
                route = Route(name, member, name.removeprefix(start), {"name": name}, None)
                return route if self.rule_now(route) != "deny" else None
        return None

    async def wait_for_tool(self, name: str) -> None:
        """The first list may have gone out early, but a call need not be turned away as early."""
        self.start_servers_for(name)
        longest = self._pool.limits.start_wait_sec
        await self._wait_for_starts(lambda: 0 if name in self.roster.routes else longest)

    async def wait_for_starting(self) -> bool:
        """Whether any server was starting, and has now had its time to."""
        was_starting = not all(it.server.started.is_set() for it in self.members)
        await self._wait_for_starts(lambda: self._pool.limits.start_wait_sec)
        return was_starting

    async def _wait_for_starts(self, patience: Callable[[], float]) -> None:
        """`patience` is in seconds from now, and is asked again whenever a server has started."""
        began = anyio.current_time()
        while starting := [it.server.started for it in self.members if not it.server.started.is_set()]:
            if (left := began + patience() - anyio.current_time()) <= 0:
                return
            with anyio.move_on_after(left):
                async with anyio.create_task_group() as group:
                    for started in starting:
                        group.start_soon(_cancel_when, started, group.cancel_scope)

    async def catch_up(self) -> None:
        """Wait briefly for the tool lists that are being read again, since they changed or went stale."""
        for member in self.members:
            member.server.renew_stale_tools()
        with anyio.move_on_after(_RELIST_WAIT_SEC):
            for member in self.members:
                await member.server.relisted.wait()
            await self.settle_holds()

    async def settle_holds(self) -> None:
        if any(it.config.hold_changes for it in self.members):
            self.refresh()
            await self.holds.settle()

    def new_call(
        self,
        call_id: str,
        params: Json,
        requester: Requester,
        key: str | None = None,
        earlier_rounds: Reach = Reach.UNSENT,
        is_approved: bool = False,
    ) -> Call:
        """`params` are those of an MCP `tools/call`, and `key` is its idempotency key.

        `earlier_rounds` is how far it got in rounds that its client made. If its user allowed it in one of
        those, it `is_approved`.
        """
        return Call(self, call_id, params, requester, key, earlier_rounds, is_approved)

    def close(self) -> None:
        self.is_closed = True
        self.on_close()
        self.holds.forget(self)
        while self.members:
            self._pool.release(self.members.pop().server, self.refresh)

    def _configured(self) -> list[Member]:
        return self.members[: len(self.members) - len(self._built_in)]

    def _config_under(self, hub_config: HubConfig, member: Member) -> ServerConfig | None:
        if any(it.server is member.server for it in self._built_in):
            return member.config
        entry = hub_config.entries.get(member.name)
        return entry if isinstance(entry, ServerConfig) and (entry.command or entry.url) else None

    def _rule_under(self, hub_config: HubConfig, route: Route, arguments: Json | None) -> Action | None:
        config = self._config_under(hub_config, route.member)
        if config is None or not rules.is_enabled(config, route.tool):
            return "deny"
        if self.holds.is_held(route.member, route.tool):  # A restart may have changed it under a call.
            return "deny"
        exposed = route.alias_of or route.name, rules.configured_name(route.member.name, config, route.tool)
        return rules.rule_for(hub_config.rules_by_file, route.key, exposed, arguments)

    def _members_for(self, hub_config: HubConfig) -> list[Member]:
        """A server that would be launched in the same way is kept."""
        members, old, watcher = [], {it.name: it for it in self._configured()}, self.refresh
        for name, entry in hub_config.entries.items():
            if isinstance(entry, ServerConfig) and (entry.command or entry.url):
                target, kept = self._pool.target_for(name, entry, self._profile), old.get(name)
                if kept and (kept.server.target, kept.config.shared) == (target, entry.shared):
                    server = kept.server
                    server.config = entry
                    if server.awaits_use and not self._pool.starts_on_use(entry):
                        server.use()
                else:
                    server = self._pool.acquire(target, entry, watcher, self._profile.project)
                members.append(Member(name, entry, server))
        return members

    def _adopt(self, hub_config: HubConfig, members: list[Member]) -> None:
        self._built_in = [replace(it, name=_unused(it.name, hub_config.entries)) for it in self._built_in]
        self.members[:] = [*members, *self._built_in]
        for name in [name for name, report in self.reports.items() if report.kind]:
            if hub_config.entries.get(name) != self._hub_config.entries.get(name):
                del self.reports[name]  # An edited entry may fail in the same way, for another cause.
        self._hub_config, self.context = hub_config, hub_config.context
        self._offers = None
        usable = {member.name for member in self.members}
        for name in self.reports.keys() - usable - hub_config.entries.keys():
            del self.reports[name]
        for name, entry in hub_config.entries.items():
            if name not in usable:
                lack = 'its entry needs a "command" or a "url"'
                reason = entry.reason if isinstance(entry, BrokenServer) else lack
                self._report(name, "failed", StartFailure("spawn_failed", reason))

    def _warn(self, text: str) -> None:
        if not self._is_quiet:
            log.warning("%s", text)

    def _report(self, name: str, state: ServerState, fault: StartFailure | None, starts: int = 0) -> None:
        last = self.reports.get(name)
        if last and last.state == state and last.kind == (fault.kind if fault else None):
            return  # A server that keeps failing in one way is reported once.
        if fault:
            report = ServerReport(server=name, state=state, kind=fault.kind, detail=fault.detail)
            self.reports[name] = report
            self._warn(report.explain())
        else:
            self.reports[name] = _plain_report(name, state, starts)
            if not self._is_quiet:
                log.info("server %s is %s", name, state)

    def refresh(self) -> None:
        """Bring the reports and the roster up to date with the servers."""
        if self.is_closed:
            return
        for member in self.members:
            server = member.server
            self._report(member.name, server.state, server.fault, server.starts)
            if server.tasks:
                server.task_recovery.serve(self.ledger_scope.ledger, member.name, self._profile.client)
        self.holds.follow(self, self.members, self.refresh)
        offers = offers_of(self.members, self.holds)
        if self._offers is None or list(map(id, offers)) != list(map(id, self._offers)):
            self._offers = offers
            self._renew_roster()
        if not self._profile.host:
            self._note_problems()
        self.on_change()

    def _renew_roster(self) -> None:
        view = View(self.longest_name, self.shows_apps, self.apps.ambiguous, self._unlisted)
        routing = routing_for(self.members, self._hub_config, view, self.holds)
        if self._routing:
            names = self._routing.holdable_names
            self._last_names |= {it: names[it] for it in names.keys() - routing.holdable_names.keys()}
        before, self.roster, self.apps, self._routing = self.roster, routing.roster, routing.apps, routing
        if self.has_baseline:
            self.on_delta(before, self.roster)

    def _note_problems(self) -> None:
        known = set(self.problems)
        self.problems = [f"server {it.name}: {line}" for it in self.members for line in it.server.problems]
        for problem in self.problems:
            if problem not in known:
                self._warn(problem)
        for it in self.members:  # These are logged where they are found.
            self.problems += [f"server {it.name}: {line}" for line in self.holds.problems(it)]

    def _unlisted_route(self, name: str) -> Route | None:
        """It is never in a roster, so `rule_now` works out its rule."""
        if not self.members or self.members[0].config.hold_changes:  # Nobody has accepted such a tool.
            return None
        return Route(name, self.members[0], name, {"name": name}, "deny")


@lru_cache(maxsize=1024)
def _plain_report(name: str, state: ServerState, starts: int) -> ServerReport:
    """One for all hubs, and a new one after each start, so that a client that was behind hears of it."""
    return ServerReport(server=name, state=state)


async def _cancel_when(event: asyncio.Event, scope: anyio.CancelScope) -> None:
    await event.wait()
    scope.cancel()


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
