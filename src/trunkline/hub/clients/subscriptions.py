"""Passes servers' notifications to one hub's subscribers, and tells servers what to send.

A server may have other hubs, so it counts the subscriptions to each URI, and is only ever asked for finer
logs. Whoever subscribes filters the logs.
"""

import asyncio

from trunkline.events.record import Json
from trunkline.hub.hub import Hub
from trunkline.hub.resources import Resources
from trunkline.hub.roster import Member
from trunkline.hub.servers.server import Server
from trunkline.hub.uris import original, updated_under
from trunkline.interfaces.connection import LOG_LEVELS, UNADDRESSED
from trunkline.interfaces.hub import Subscriber, TooManySubscriptions
from trunkline.wire.tasks import Tasks

_MOST_URIS = 10_000


class HubSubscription:
    def __init__(self, subscriptions: "Subscriptions", subscriber: Subscriber) -> None:
        self.subscriber = subscriber
        self.uris: dict[str, Server] = {}
        self._all = subscriptions

    async def add(self, uri: str) -> bool:
        member = await self._all.resources.find_resource(uri)
        if member and uri not in self.uris:
            if len(self.uris) >= _MOST_URIS:
                raise TooManySubscriptions(f"One session or listen may watch {_MOST_URIS} resources.")
            self.add_at(member.server, uri)
            await member.server.renew_watch()
        return member is not None

    def add_at(self, server: Server, uri: str) -> None:
        self.uris[uri] = server
        server.use()
        server.subscriptions[original(uri)] += 1

    def remove(self, uri: str) -> None:
        if server := self.uris.pop(uri, None):
            server.subscriptions[own := original(uri)] -= 1
            if not server.subscriptions[own]:
                del server.subscriptions[own]
                self._all.renew(server)

    def close(self) -> None:
        self._all.open_ones.discard(self)
        for uri in list(self.uris):
            self.remove(uri)


class Subscriptions:
    def __init__(self, hub: Hub, resources: Resources) -> None:
        self.resources = resources
        self.open_ones: set[HubSubscription] = set()
        self._hub = hub
        self._starts: dict[Server, int] = {}
        self._names: dict[Server, str] = {}
        self._listener = self._notified
        self._renewals = Tasks()

    def start(self) -> None:
        """At the baseline. What the servers did before it is no change."""
        for member in self._hub.members:
            self._listen_to(member, member.server.starts)

    def open(self, subscriber: Subscriber) -> HubSubscription:
        self.open_ones.add(subscription := HubSubscription(self, subscriber))
        return subscription

    def close(self) -> None:
        for subscription in list(self.open_ones):
            subscription.close()
        for server in self._starts:
            server.listeners.remove(self._listener)

    def renew(self, server: Server) -> None:
        self._renewals.start(server.renew_watch())

    def servers_above(self, level: str) -> list[Server]:
        """Those that have not been asked for logs as fine as `level`."""
        enough = LOG_LEVELS[: LOG_LEVELS.index(level) + 1]
        return [it for it in self._starts if it.log_level not in enough]

    async def lower_log_level(self, level: str) -> None:
        servers = self.servers_above(level)
        for server in servers:
            server.log_level = level
        await asyncio.gather(*(server.renew_watch() for server in servers))

    def hub_changed(self) -> None:
        self._follow_members()
        for server, starts in self._starts.items():
            if server.starts != starts:
                self._starts[server] = server.starts
                if server.starts > 1 or not server.was_recalled:  # Or it tells of what differs itself.
                    self._announce_lists(server)

    def _follow_members(self) -> None:
        """A server that takes another's place takes over its subscriptions."""
        current = {member.name: member.server for member in self._hub.members}
        for member in self._hub.members:
            if member.server not in self._starts and member.server.was_recalled:
                self._announce_lists(member.server)
            self._listen_to(member, 0)
        for server in self._starts.keys() - current.values():
            server.listeners.remove(self._listener)
            del self._starts[server]
            successor = current.get(self._names.pop(server))
            for subscription in self.open_ones:
                for uri in [uri for uri, owner in subscription.uris.items() if owner is server]:
                    subscription.remove(uri)
                    if successor:
                        subscription.add_at(successor, uri)
            if successor:
                successor.log_level = successor.log_level or server.log_level
                self.renew(successor)
            self._announce_lists(server)

    def _listen_to(self, member: Member, known_starts: int) -> None:
        server = member.server
        if server not in self._starts:
            self._starts[server], self._names[server] = known_starts, member.name
            server.listeners.append(self._listener)

    def _announce_lists(self, server: Server) -> None:
        for name in server.capabilities.keys() & {"prompts", "resources"}:
            self._notified(server, f"notifications/{name}/list_changed", {})

    def _notified(self, server: Server, method: str, params: Json) -> None:
        tells_more = not method.endswith("/list_changed")
        if tells_more and not any(it.server is server for it in self._hub.visible_members()):
            return
        if method in UNADDRESSED and server.target.is_shared:
            return
        uri = params.get("uri") if method == "notifications/resources/updated" else None
        for subscription in list(self.open_ones):
            if not isinstance(uri, str):
                subscription.subscriber.notified(method, params)
                continue
            for watched, owner in list(subscription.uris.items()):
                if owner is server and (updated := updated_under(watched, uri)):
                    subscription.subscriber.resource_updated(watched, updated, params)
