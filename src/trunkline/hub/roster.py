"""One moment's tools, and the exact difference between two moments."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from trunkline.config.entries import Action, ResultsEntry, ServerConfig
from trunkline.events.record import Json
from trunkline.events.roster import RosterDelta, RosterTool
from trunkline.hub.server import Server
from trunkline.wire import codec


@dataclass(frozen=True)
class Member:
    """A server as one hub knows it."""

    name: str
    config: ServerConfig
    server: Server

    @property
    def prefix(self) -> str:
        return self.name if self.config.prefix is None else self.config.prefix


@dataclass(frozen=True)
class Route:
    """Where an exposed name leads."""

    name: str
    member: Member
    tool: str
    definition: Json
    """As clients see it: renamed, and with the user's overrides."""
    rule: Action | None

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

    @property
    def repeatable(self) -> bool:
        hinted = self.hints("readOnlyHint") or self.hints("idempotentHint")
        return hinted and self.member.config.trust_annotations


class Roster:
    def __init__(self, source: str, routes: Iterable[Route]) -> None:
        self.source = source
        self.routes = {route.name: route for route in sorted(routes, key=lambda route: route.name)}
        self.usable = {name: route for name, route in self.routes.items() if route.rule != "deny"}
        self.fingerprints = {name: route.fingerprint for name, route in self.usable.items()}
        self.digest = digest_of(list(self.fingerprints.values()))

    @cached_property
    def own(self) -> "Roster":
        """Without an outer gateway's tools, which that gateway reports."""
        routes = [route for route in self.routes.values() if not route.member.config.outer_hub]
        return self if len(routes) == len(self.routes) else Roster(self.source, routes)

    def tools(self) -> list[RosterTool]:
        return [
            RosterTool(
                name=route.name, server=route.member.name, tool=route.tool, definition=route.definition
            )
            for route in self.usable.values()
        ]

    def delta_from(self, old: dict[str, str]) -> RosterDelta | None:
        """`old` is an earlier roster's `fingerprints`."""
        new = self.fingerprints
        if old is new or old == new:
            return None
        return RosterDelta(
            source=self.source,
            from_digest=digest_of(list(old.values())),
            to_digest=self.digest,
            added=[name for name in new if name not in old],
            removed=[name for name in old if name not in new],
            changed=[name for name in new if name in old and old[name] != new[name]],
            tools=self.tools(),
        )


def digest_of(value: object) -> str:
    return hashlib.sha256(codec.encode(value, sort_keys=True)).hexdigest()[:32]
