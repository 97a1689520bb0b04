"""Tells clients of changes: a legacy client on its standing stream, a modern one on each of its listens."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from trunkline.events.record import Json
from trunkline.events.roster import ROSTER_KEY
from trunkline.hub.hub import Hub
from trunkline.hub.roster import Member, Roster
from trunkline.hub.server import Server
from trunkline.wire import rpc
from trunkline_mcp import protocol

_RETRY_SEC = 0.25
_FOR_LEGACY_CLIENTS = ("notifications/message", "notifications/elicitation/complete")


@dataclass(eq=False)
class Feed:
    peer: rpc.Peer
    lists: tuple[str, ...]
    listen_id: rpc.RequestId | None = None
    log_level: str | None = None
    resources: dict[str, Server] = field(default_factory=dict)
    roster: Roster | None = None
    """The last one that it was told of."""
    owed: dict[tuple[str, object], Json] = field(default_factory=dict)
    """Changes that wait for a client that is not reading. Each kind waits once."""

    def takes_aside(self, params: Json) -> bool:
        is_listening = self.listen_id is None and not self.peer.writer.is_full
        return is_listening and protocol.is_loud(params, self.log_level)

    def send(self, method: str, params: Json) -> None:
        if self.listen_id is not None:
            params = params | {
                "_meta": protocol.meta_of(params) | {protocol.SUBSCRIPTION_KEY: self.listen_id}
            }
        self.peer.notify(method, params)


class Feeds:
    def __init__(self, hub: Hub) -> None:
        """Made at the baseline."""
        self._hub = hub
        self._feeds: set[Feed] = set()
        self._starts: dict[Server, int] = {}
        self._names: dict[Server, str] = {}
        self._listeners: dict[Server, Callable[[str, Json], None]] = {}
        self._retry: asyncio.TimerHandle | None = None
        self._renewals: set[asyncio.Task[None]] = set()
        for member in hub.members:
            self._listen_to(member, member.server.starts)

    def add(self, feed: Feed) -> None:
        feed.roster = self._hub.roster
        self._feeds.add(feed)

    def remove(self, feed: Feed) -> None:
        self._feeds.discard(feed)
        for uri in list(feed.resources):
            self.unsubscribe(feed, uri)

    def close(self) -> None:
        for feed in list(self._feeds):
            self.remove(feed)
        for server, listener in self._listeners.items():
            server.listeners.remove(listener)

    async def subscribe(self, feed: Feed, uri: str, server: Server) -> None:
        if uri not in feed.resources:
            feed.resources[uri] = server
            server.subscriptions[uri] += 1
            await server.renew_watch()

    def unsubscribe(self, feed: Feed, uri: str) -> None:
        if server := feed.resources.pop(uri, None):
            server.subscriptions[uri] -= 1
            if not server.subscriptions[uri]:
                del server.subscriptions[uri]
                self._renew(server)

    def servers_below(self, level: str) -> list[Server]:
        """Those that have not been asked for messages as fine as `level`."""
        return [
            it
            for it in self._starts
            if not it.log_level or not protocol.is_loud({"level": level}, it.log_level)
        ]

    def listing_changed(self) -> None:
        """For a change in how the same tools are listed."""
        self._notified(None, "notifications/tools/list_changed", {})

    def hub_changed(self) -> None:
        self._follow_members()
        for server, starts in self._starts.items():
            if server.starts != starts:
                self._starts[server] = server.starts
                self._announce_lists(server)
        self._flush()

    def _follow_members(self) -> None:
        """A server that takes another's place takes over its subscriptions."""
        current = {member.name: member.server for member in self._hub.members}
        for member in self._hub.members:
            self._listen_to(member, 0)
        for server in self._starts.keys() - current.values():
            server.listeners.remove(self._listeners.pop(server))
            del self._starts[server]
            heir = current.get(self._names.pop(server))
            for feed in self._feeds:
                for uri in [uri for uri, owner in feed.resources.items() if owner is server]:
                    self.unsubscribe(feed, uri)
                    if heir:
                        feed.resources[uri] = heir
                        heir.subscriptions[uri] += 1
            if heir:
                heir.log_level = heir.log_level or server.log_level
                self._renew(heir)
            self._announce_lists(server)

    def _listen_to(self, member: Member, known_starts: int) -> None:
        server = member.server
        if server not in self._starts:
            self._starts[server], self._names[server] = known_starts, member.name
            server.listeners.append(self._listeners.setdefault(server, partial(self._notified, server)))

    def _announce_lists(self, server: Server) -> None:
        for name in server.capabilities.keys() & {"prompts", "resources"}:
            self._notified(server, f"notifications/{name}/list_changed", {})

    def _renew(self, server: Server) -> None:
        self._renewals.add(renewal := asyncio.create_task(server.renew_watch()))
        renewal.add_done_callback(self._renewals.discard)

    def _notified(self, server: Server | None, method: str, params: Json) -> None:
        if method in _FOR_LEGACY_CLIENTS and not any(
            it.server is server for it in self._hub.visible_members()
        ):
            return
        uri = params.get("uri") if method == "notifications/resources/updated" else None
        for feed in self._feeds:
            watched = (it for it, owner in feed.resources.items() if owner is server)
            if isinstance(uri, str) and any(
                uri == it or uri.startswith(it.rstrip("/") + "/") for it in watched
            ):
                feed.owed[method, uri] = params
            elif any(method == f"notifications/{name}/list_changed" for name in feed.lists):
                feed.owed[method, None] = params
            elif method in _FOR_LEGACY_CLIENTS and feed.takes_aside(params):
                feed.send(method, params)
        self._flush()

    def _flush(self) -> None:
        if self._retry:
            self._retry.cancel()
        roster, is_behind = self._hub.roster, False
        for feed in self._feeds:
            if feed.peer.writer.is_full:
                is_behind = True
                continue
            if (
                "tools" in feed.lists
                and feed.roster
                and (delta := roster.delta_from(feed.roster.fingerprints))
            ):
                feed.send("notifications/tools/list_changed", {"_meta": {ROSTER_KEY: delta.summary()}})
            for (method, _), params in feed.owed.items():
                feed.send(method, params)
            feed.roster, feed.owed = roster, {}
        self._retry = asyncio.get_running_loop().call_later(_RETRY_SEC, self._flush) if is_behind else None
