"""Which of a roster's tools a client is shown, and which it has to search for. No I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from trunkline.config.model import DisclosurePolicy
from trunkline.events.record import Json
from trunkline.hub.context import own_tools
from trunkline.hub.roster import Roster, Route, digest_of
from trunkline.wire import codec


@dataclass(frozen=True)
class Disclosure:
    definitions: list[Json]
    deferred: list[str]
    own_names: frozenset[str]

    @cached_property
    def digest(self) -> str:
        return digest_of(self.definitions)


def disclose(
    roster: Roster,
    policy: DisclosurePolicy,
    schema_chars: int,
    most_tools: int | None,
    shown: Callable[[Route], Json],
    always: Sequence[Json],
) -> Disclosure:
    """`always` are the gateway's own tools. They come first, where no cap can drop them."""
    routes, own = list(roster.usable.values()), list(always)
    is_past_cap = most_tools is not None and len(own) + len(routes) > most_tools
    deferred: list[Route] = []
    if policy == "always" or (policy == "auto" and (is_past_cap or _passes(schema_chars, routes, shown))):
        room = None if most_tools is None else max(most_tools - len(own) - len(own_tools.finders(())), 0)
        pinned = {route.name: route for route in list(filter(_is_pinned, routes))[:room]}
        deferred, routes = [it for it in routes if it.name not in pinned], list(pinned.values())
        own += own_tools.finders(sorted({route.member.name for route in deferred}))
    names = frozenset(tool["name"] for tool in own)
    return Disclosure([*own, *map(shown, routes)], [route.name for route in deferred], names)


def _is_pinned(route: Route) -> bool:
    return any(fnmatchcase(route.tool, pattern) for pattern in route.member.config.pinned_tools)


def _passes(limit: int, routes: list[Route], shown: Callable[[Route], Json]) -> bool:
    total = 0
    return any((total := total + len(codec.to_text(shown(route)))) > limit for route in routes)
