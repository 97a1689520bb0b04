"""One moment's tools, and the exact difference between two moments."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from msgspec import Struct

from trunkline.config.entries import Action, ResultsEntry, ServerConfig
from trunkline.events.record import Json
from trunkline.events.roster import RosterDelta, RosterTool
from trunkline.hub.naming import ToolKey
from trunkline.hub.rules import is_enabled
from trunkline.hub.servers.server import Server
from trunkline.interfaces.apps import is_visible_to
from trunkline.wire import codec


class Member(Struct, frozen=True):
    """A server as one hub knows it."""

    name: str
    config: ServerConfig
    server: Server

    @property
    def prefix(self) -> str:
        return self.name if self.config.prefix is None else self.config.prefix

    def enabled_tools(self) -> Iterator[str]:
        return (it for it in self.server.listing.tools if is_enabled(self.config, it))


class Route(Struct, frozen=True, dict=True):
    """Where an exposed name leads."""

    name: str
    member: Member
    tool: str
    definition: Json
    """As clients see it: renamed, and with the user's overrides."""
    rule: Action | None
    """What the rules said of this tool when the roster was made. A denied tool is not listed."""
    alias_of: str | None = None
    """The tool's usual exposed name, if this one is what an app's page calls it."""

    @property
    def key(self) -> ToolKey:
        return self.member.name, self.tool

    @cached_property
    def is_app_only(self) -> bool:
        return not is_visible_to("model", self.definition)

    @cached_property
    def fingerprint(self) -> str:
        return digest_of([self.member.name, self.tool, self.definition])

    @cached_property
    def result_settings(self) -> list[ResultsEntry | bool]:
        """Its server's `results`, then its own, where they are set."""
        config = self.member.config
        override = config.overrides.get(self.tool)
        return [it for it in (config.results, override.results if override else None) if it is not None]

    def hints(self, annotation: str) -> bool:
        return (self.definition.get("annotations") or {}).get(annotation) is True

    @cached_property
    def claims_idempotence(self) -> bool:
        return self.hints("readOnlyHint") or self.hints("idempotentHint")

    @property
    def is_idempotent(self) -> bool:
        """Whether running it twice is known to be harmless."""
        return self.claims_idempotence and self.member.config.trust_annotations


class Roster:
    def __init__(
        self, routes: Iterable[Route], unlisted: Callable[[str], Route | None] | None = None
    ) -> None:
        """A wrap's server answers for any name, so `unlisted` makes a route for one that it did not list."""
        self._unlisted = unlisted
        self.routes = {route.name: route for route in sorted(routes, key=lambda route: route.name)}
        self.listed = {name: route for name, route in self.routes.items() if route.rule != "deny"}
        self.usable = {name: route for name, route in self.listed.items() if not route.is_app_only}
        """What a model may find and call. Only a host of MCP Apps has more than these listed."""
        self.fingerprints = {name: route.fingerprint for name, route in self.listed.items()}
        self.digest = digest_of(list(self.fingerprints.values()))

    @cached_property
    def without_outer(self) -> "Roster":
        """Without an outer gateway's tools, which that gateway reports."""
        routes = [route for route in self.routes.values() if not route.member.config.outer_hub]
        return self if len(routes) == len(self.routes) else Roster(routes)

    def find(self, name: str) -> Route | None:
        return self.routes.get(name) or (self._unlisted(name) if self._unlisted else None)

    def current(self, route: Route) -> Route | None:
        """The same tool as that of an earlier roster's route. It may have another name or process by now."""
        if self.routes.get(route.name) is route:
            return route
        return self.find(route.name) if self._unlisted else self._by_key.get(route.key)

    @cached_property
    def _by_key(self) -> dict[ToolKey, Route]:
        return {route.key: route for route in self.routes.values() if route.alias_of is None}

    @cached_property
    def tools(self) -> list[RosterTool]:
        return [
            RosterTool(
                name=route.name, server=route.member.name, tool=route.tool, definition=route.definition
            )
            for route in self.listed.values()
        ]

    def delta_from(self, old: dict[str, str], source: str) -> RosterDelta | None:
        """`old` is an earlier roster's `fingerprints`, and `source` names the hub."""
        new = self.fingerprints
        if old is new or old == new:
            return None
        return RosterDelta(
            source=source,
            from_digest=digest_of(list(old.values())),
            to_digest=self.digest,
            added=[name for name in new if name not in old],
            removed=[name for name in old if name not in new],
            changed=[name for name in new if name in old and old[name] != new[name]],
            tools=self.tools,
        )


def digest_of(value: object) -> str:
    return digest_of_text(codec.encode(value, sort_keys=True))


def digest_of_text(encoded: bytes) -> str:
    return hashlib.sha256(encoded).hexdigest()[:32]
