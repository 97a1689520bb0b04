"""One session's servers, merged into one roster."""

import logging
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import anyio

from trunkline.config.entries import BrokenServer, Override, Rule, ServerConfig, ServerEntry
from trunkline.config.model import ContextSettings
from trunkline.events.parts import ServerReport
from trunkline.events.record import Json
from trunkline.hub.booking import Books
from trunkline.hub.call import Call
from trunkline.hub.connection import Asker, Connection
from trunkline.hub.gate import Gate
from trunkline.hub.naming import Naming, assign_names, wanted_name
from trunkline.hub.pool import Offer, ServerPool
from trunkline.hub.roster import Member, Roster, Route
from trunkline.hub.verdict import Reach

log = logging.getLogger(__name__)

_RELIST_WAIT_SEC = 5


@dataclass(frozen=True)
class Plan:
    """What the config says of a hub."""

    entries: Mapping[str, ServerEntry]
    rules_by_file: Sequence[Sequence[Rule]]
    naming: Naming
    context: ContextSettings


class Hub:
    def __init__(
        self,
        source: str,
        plan: Plan,
        offer: Offer,
        pool: ServerPool,
        gate: Gate,
        books: Books,
        *,
        is_quiet: bool = False,
    ) -> None:
        """A hub that `is_quiet` logs nothing, because another with the same servers does."""
        self._is_quiet = is_quiet
        self.roster = Roster(source, [])
        self.members: list[Member] = []
        self.reports: dict[str, ServerReport] = {}
        self.problems: list[str] = []
        """What was wrong with the tool lists."""
        self.on_change: Callable[[], None] = lambda: None
        self.on_delta: Callable[[Roster, Roster], None] = lambda before, after: None
        self.on_close: Callable[[], object] = lambda: None
        self.gate = gate
        self.books = books
        self._pool = pool
        self._offer = offer
        self._own: list[Member] = []
        self._listings: list[object] | None = None
        self.has_baseline = self._is_closed = False
        self._adopt(plan, self._members_for(plan))

    async def replan(self, plan: Plan) -> None:
        """New servers start beside the old ones, and take over together, so that clients get one delta."""
        members, old = self._members_for(plan), {it.name: it.server for it in self._configured()}
        with anyio.move_on_after(self._pool.limits.server_wait_sec):
            for member in members:
                if member.server is not old.get(member.name):
                    await member.server.started.wait()
        new = {it.name: it.server for it in members}
        for name, server in new.items():
            if server.state == "starting" and name in old:  # As in a restart, its tools stay listed.
                server.listing = old[name].listing
        leaving, staying = (new, old) if self._is_closed else (old, new)
        if not self._is_closed:
            self._adopt(plan, members)
            self.refresh()
        for name, server in leaving.items():
            if server is not staying.get(name):
                self._pool.release(server, self.refresh, lets_calls_finish=True)

    def add_own_server(self, name: str, config: ServerConfig, connection: Connection) -> None:
        """One that runs inside the gateway. A configured server of the same name keeps that name."""
        name = _unused(name, {*self.reports, *(it.name for it in self.members)})
        self._own.append(member := Member(name, config, self._pool.adopt(config, connection, self.refresh)))
        self.members.append(member)

    def visible_members(self) -> list[Member]:
        """A named client that may use none of a server's tools gets nothing else of it either."""
        if self._offer.client is None:
            return self.members
        in_use = {route.member.name for route in self.roster.usable.values()}
        return [
            it
            for it in self.members
            if it.name in in_use
            or not (it.server.listing.tools or self.gate.rule_for(it.name, "*") == "deny")
        ]

    async def take_baseline(self) -> None:
        """Give starting servers some time. What arrives later is a delta."""
        with anyio.move_on_after(self._pool.limits.server_wait_sec):
            for member in self.members:
                await member.server.started.wait()
        await self.catch_up()
        self.refresh()
        self.has_baseline = True
        for report in self.reports.values():
            if report.state == "starting":
                self._warn(report.explain())

    async def catch_up(self) -> None:
        """Wait briefly for changes that servers have announced, and whose lists are still being read."""
        with anyio.move_on_after(_RELIST_WAIT_SEC):
            for member in self.members:
                await member.server.relisted.wait()

    def new_call(
        self,
        call_id: str,
        params: Json,
        asker: Asker,
        key: str | None = None,
        earlier_rounds: Reach = Reach.UNSENT,
    ) -> Call:
        """`params` are those of an MCP `tools/call`, and `key` is its idempotency key.

        `earlier_rounds` is how far it got in rounds that its client made. If HEARD, it has passed the gate.
        """
        return Call(call_id, params, asker, key, earlier_rounds, self.gate, self.books, lambda: self.roster)

    def close(self) -> None:
        self._is_closed = True
        self.on_close()
        while self.members:
            self._pool.release(self.members.pop().server, self.refresh)

    def _configured(self) -> list[Member]:
        return self.members[: len(self.members) - len(self._own)]

    def _members_for(self, plan: Plan) -> list[Member]:
        """A server that would be launched in the same way is kept."""
        members, old = [], {it.name: it for it in self._configured()}
        for name, entry in plan.entries.items():
            if isinstance(entry, ServerConfig) and (entry.command or entry.url):
                target, kept = self._pool.target_for(name, entry, self._offer), old.get(name)
                if kept and (kept.server.target, kept.config.shared) == (target, entry.shared):
                    server = kept.server
                    server.config = entry
                else:
                    server = self._pool.acquire(target, entry, self.refresh)
                members.append(Member(name, entry, server))
        return members

    def _adopt(self, plan: Plan, members: list[Member]) -> None:
        self._own = [replace(it, name=_unused(it.name, plan.entries)) for it in self._own]
        self.members[:] = [*members, *self._own]
        self.naming, self.context, self.gate.rules_by_file = plan.naming, plan.context, plan.rules_by_file
        self._listings = None
        usable = {member.name for member in self.members}
        for name in self.reports.keys() - usable - plan.entries.keys():
            del self.reports[name]
        for name, entry in plan.entries.items():
            if name not in usable:
                lack = 'its entry needs a "command" or a "url"'
                self._report_unusable(name, entry.reason if isinstance(entry, BrokenServer) else lack)

    def _warn(self, text: str) -> None:
        if not self._is_quiet:
            log.warning("%s", text)

    def _report_unusable(self, name: str, reason: str) -> None:
        self._report(ServerReport(server=name, state="failed", kind="spawn_failed", detail=reason))

    def _report(self, report: ServerReport) -> None:
        last = self.reports.get(report.server)
        if last and (last.state, last.kind) == (report.state, report.kind):
            return  # A server that keeps failing in one way is reported once.
        self.reports[report.server] = report
        if report.kind:
            self._warn(report.explain())
        elif not self._is_quiet:
            log.info("server %s is %s", report.server, report.state)

    def refresh(self) -> None:
        """Bring the reports and the roster up to date with the servers."""
        if self._is_closed:
            return
        for member in self.members:
            report = ServerReport(server=member.name, state=member.server.state)
            if fault := member.server.fault:
                report.kind, report.detail = fault.kind, fault.detail
            self._report(report)
        listings: list[object] = [member.server.listing for member in self.members]
        if self._listings is None or list(map(id, listings)) != list(map(id, self._listings)):
            self._listings = listings
            self._note_problems()
            before, self.roster = self.roster, Roster(self.roster.source, self._routes())
            if self.has_baseline:
                self.on_delta(before, self.roster)
        self.on_change()

    def _note_problems(self) -> None:
        known = set(self.problems)
        self.problems = [
            f"server {member.name}: {problem}" for member in self.members for problem in _problems(member)
        ]
        for problem in self.problems:
            if problem not in known:
                self._warn(problem)

    def _routes(self) -> Iterator[Route]:
        offered = [(member, *tool) for member in self.members for tool in _offered_tools(member)]
        wanted = {
            (member.name, tool): wanted_name(member.prefix, override.name or tool)
            for member, tool, override in offered
        }
        names = assign_names(wanted, self.naming.max_length, self.naming.reserved)
        for member, tool, override in offered:
            name = names[member.name, tool]
            definition = member.server.listing.tools[tool] | {"name": name}
            if override.description is not None:
                definition["description"] = override.description
            yield Route(name, member, tool, definition, self.gate.rule_for(member.name, tool))


_NO_OVERRIDE = Override.model_construct()


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _is_enabled(member: Member, tool: str) -> bool:
    wanted, unwanted = member.config.enabled_tools, member.config.disabled_tools
    is_wanted = wanted is None or any(fnmatchcase(tool, pattern) for pattern in wanted)
    return is_wanted and not any(fnmatchcase(tool, pattern) for pattern in unwanted)


def _odd_schemas(member: Member) -> dict[str, str]:
    return member.server.listing.odd_schemas if member.config.check_schemas else {}


def _offered_tools(member: Member) -> Iterator[tuple[str, Override]]:
    for tool in member.server.listing.tools:
        if _is_enabled(member, tool) and tool not in _odd_schemas(member):
            yield tool, member.config.overrides.get(tool, _NO_OVERRIDE)


def _problems(member: Member) -> Iterator[str]:
    yield from member.server.listing.problems
    for tool, flaw in _odd_schemas(member).items():
        if _is_enabled(member, tool):
            yield f"tool {tool[:100]!r} is left out: {flaw} (check_schemas)"
