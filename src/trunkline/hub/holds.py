"""`hold_changes`: which of a server's tools are accepted, for all the hubs of one gateway.

A tool is held unless the store has said that its very definition is accepted. Nothing takes an acceptance
back, so what is known stays true while the store is away, and the store is asked only while a tool is held.
"""

import asyncio
import logging
import shlex
from collections.abc import Callable, Hashable, Iterable
from weakref import WeakValueDictionary

import anyio
from msgspec import Struct, field

from trunkline.hub import rules
from trunkline.hub.roster import Member
from trunkline.hub.servers.tool_list import Listing, digest_of_tool
from trunkline.interfaces import audit
from trunkline.interfaces.errors import StoreError
from trunkline.store.definitions import Definition, Definitions
from trunkline.wire.tasks import Tasks

log = logging.getLogger(__name__)

_LOOK_SEC = 1


class _Copy(Struct, eq=False, weakref=True):
    """What one copy of a server lists. Hubs share it."""

    member: Member
    listing: Listing
    definitions: list[Definition]
    digests: frozenset[str]
    """Of the definitions behind its enabled tools."""
    is_news: bool = True


class _Known(Struct):
    """Of the servers with one name."""

    if_first: frozenset[str]
    """What to accept if the store has not seen the server: this gateway's first roster of it."""
    accepted: frozenset[str] = frozenset()
    held: frozenset[str] = frozenset()
    outage: str | None = None
    logged: set[str] = field(default_factory=set)


class Holds:
    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._known: dict[str, _Known] = {}
        self._copies: dict[object, tuple[Callable[[], None], list[_Copy]]] = {}
        self._by_source = WeakValueDictionary[Hashable, _Copy]()
        self._has_news = asyncio.Event()
        self._settled = asyncio.Event()
        self._settled.set()
        self._tasks = Tasks()
        self._task: asyncio.Task[None] | None = None

    def follow(self, owner: object, members: Iterable[Member], on_change: Callable[[], None]) -> None:
        """These replace the members that `owner` gave before."""
        old = self._copies.pop(owner, (on_change, []))[1]
        if copies := [
            self._followed(it, old) for it in members if it.config.hold_changes and _has_listed(it)
        ]:
            self._copies[owner] = on_change, copies
            if self._task is None or self._task.done():
                self._task = self._tasks.supervise("looking for accepted tools", self._keep_current)
        elif not self._copies:
            self._has_news.set()

    def forget(self, owner: object) -> None:
        self.follow(owner, (), lambda: None)

    async def settle(self) -> None:
        """Wait until the store has been asked about all that is followed, whether or not it answered."""
        await self._settled.wait()

    async def prepare(self, members: Iterable[Member], longest_sec: float) -> None:
        """For members that a hub is about to take on, so that their tools do not go and come back."""
        self.follow(owner := object(), members, lambda: None)
        try:
            with anyio.move_on_after(longest_sec):
                await self.settle()
        finally:
            self.forget(owner)

    def accepted(self, member: Member) -> frozenset[str] | None:
        """The digests. It is the same object until they change."""
        known = self._known.get(member.name) if member.config.hold_changes else None
        return known.accepted if known else None

    def is_held(self, member: Member, tool: str) -> bool:
        """As its server defines it now."""
        if not member.config.hold_changes:
            return False
        return member.server.listing.digests.get(tool) not in (self.accepted(member) or ())

    def may_list(self, member: Member, as_sent: object) -> bool:
        return not member.config.hold_changes or digest_of_tool(as_sent) in (self.accepted(member) or ())

    def problems(self, member: Member) -> list[str]:
        """For the user. It has none of the server's own text, not even a tool's name."""
        if not (member.config.hold_changes and (known := self._known.get(member.name))):
            return []
        held = self._current_copy(member).digests - known.accepted
        if not (count := len(held if known.outage else held & known.held)):
            return []
        are = "tool is" if count == 1 else "tools are"
        if known.outage:
            return [f"{count} {are} held until the store says what is accepted. {known.outage}"]
        return [f"{count} new or changed {are} held. `{accept_command(member.name)}` shows the change"]

    def refusal(self, member: Member) -> str:
        """For the model that calls a held tool."""
        if (known := self._known.get(member.name)) and known.outage:
            return "This tool is held, since the gateway cannot reach its store to see if it is accepted."
        return (
            "This tool is new or has changed, and is held until a person accepts it. Tell the user, who can "
            f"have `{accept_command(member.name)}` run in a terminal where the gateway is."
        )

    def _followed(self, member: Member, old: list[_Copy]) -> _Copy:
        if (copy := self._current_copy(member)) not in old:
            if member.name not in self._known:
                self._known[member.name] = _Known(frozenset(it.digest for it in copy.definitions))
            copy.is_news = True
            self._settled.clear()
            self._has_news.set()
        return copy

    def _current_copy(self, member: Member) -> _Copy:
        """A copy keeps the objects whose ids it is found by."""
        listing, config = member.server.listing, member.config
        source = member.name, id(member.server), id(config), id(listing)
        if (copy := self._by_source.get(source)) is None:
            listed = [it for it in listing.definitions if rules.is_enabled(config, it.tool)]
            digests = frozenset(listing.digests[it] for it in member.enabled_tools())
            copy = self._by_source[source] = _Copy(member, listing, listed, digests)
        return copy

    def _copies_of(self, name: str) -> list[_Copy]:
        return list({it: None for _, own in self._copies.values() for it in own if it.member.name == name})

    async def _keep_current(self) -> None:
        while self._copies:
            self._has_news.clear()
            for name, known in list(self._known.items()):
                if self._is_open(name, known):
                    await self._update(name, known)
            if not self._has_news.is_set():
                self._settled.set()
            is_waiting = any(self._is_open(*it) for it in self._known.items())
            with anyio.move_on_after(_LOOK_SEC if is_waiting else None):
                await self._has_news.wait()
        self._settled.set()

    def _is_open(self, name: str, known: _Known) -> bool:
        return any(
            copy.is_news or any(it.digest not in known.accepted for it in copy.definitions)
            for copy in self._copies_of(name)
        )

    async def _update(self, name: str, known: _Known) -> None:
        before = known.accepted, known.held, known.outage
        try:
            states = await self._store(name, known)
        except StoreError as error:
            known.outage = str(error)
        else:
            self._note_changes(name, known.held, states)
            known.outage, known.held = None, frozenset(it for it in states if not states[it])
            if news := states.keys() - known.held - known.accepted:
                # A store that is replaced from now on must not take a change for a first roster.
                known.if_first = known.accepted = known.accepted | news
        lines = {line for it in self._copies_of(name) for line in self.problems(it.member)}
        for line in lines - known.logged:
            log.warning("server %s: %s", name, line)
        known.logged = lines
        if before != (known.accepted, known.held, known.outage):
            for on_change, _ in list(self._copies.values()):
                on_change()

    def _note_changes(self, name: str, was_held: frozenset[str], states: dict[str, bool]) -> None:
        """Tools are accepted in other processes, so this is where a gateway's audit trail learns of it."""
        tools = {it.digest: it.tool for copy in self._copies_of(name) for it in copy.definitions}
        for digest, tool in tools.items():
            if (is_accepted := states.get(digest)) == (digest in was_held):
                event = "tool_accepted" if is_accepted else "tool_held"
                audit.note(event, server=name, tool=tool, digest=digest)

    async def _store(self, name: str, known: _Known) -> dict[str, bool]:
        """Add what is listed, and drop what no longer is. If another gateway lists that, it adds it again."""
        states, copies = await self._definitions.states(name), self._copies_of(name)
        listed = {it.digest for copy in copies for it in copy.definitions}
        for copy in copies:
            client = copy.member.server.target.client
            missing = [it for it in copy.definitions if it.digest not in states]
            # Memory may be older than what another gateway has seen.
            is_live = copy.is_news and not copy.member.server.is_remembered
            gone = [it for it in states if not states[it] and it not in listed] if is_live else []
            if missing or not states:
                await self._definitions.add(name, client, missing, known.if_first)
            if gone:
                await self._definitions.drop(name, client, gone)
            if missing or gone or not states:
                states = await self._definitions.states(name)
            copy.is_news = False
        return states


def accept_command(server: str) -> str:
    return f"trunkline tools accept {shlex.quote(server)}"


def _has_listed(member: Member) -> bool:
    """A server that has never started has no first roster, not an empty one."""
    return bool(member.server.starts or member.server.listing.tools)
