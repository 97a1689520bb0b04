"""How much of a model's window the gateway may fill, and so which tools are listed and which searched for."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

from msgspec import Struct

from trunkline.config.model import ContextSettings, DisclosurePolicy
from trunkline.events.hub_parts import Budget
from trunkline.events.record import Json
from trunkline.hub.context import own_tools
from trunkline.hub.roster import Roster, Route, digest_of
from trunkline.interfaces.apps import only_for, page_of
from trunkline.wire import codec

_CHARS_A_TOKEN = 4
_USUAL_WINDOW_TOKENS = 200_000


@lru_cache(maxsize=64)
def budget_for(settings: ContextSettings, reported_window: int | None) -> Budget:
    window = settings.window_tokens or reported_window
    chars = (window or _USUAL_WINDOW_TOKENS) * _CHARS_A_TOKEN

    def share(percent: int, most: int) -> int:
        return min(max(chars * percent // 100, 4000), most)

    return Budget(
        window_tokens=window,
        schema_chars=settings.schema_chars or share(4, 40_000),
        instruction_chars=settings.instruction_chars or share(5, 60_000),
        result_chars=settings.result_chars or share(20, 24_000),
    )


class Disclosure(Struct, frozen=True, dict=True):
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
    *,
    shows_apps: bool = False,
) -> Disclosure:
    """`always` are the gateway's own tools. They come first, where no cap can drop them.

    A host that `shows_apps` renders a page only for a tool that it has listed, so none of those is deferred.
    """

    def stays_listed(route: Route) -> bool:
        return _is_pinned(route) or (shows_apps and page_of(route.definition) is not None)

    routes, own = list(roster.usable.values()), list(always)
    is_past_cap = most_tools is not None and len(own) + len(routes) > most_tools
    deferred: list[Route] = []
    if policy == "always" or (policy == "auto" and (is_past_cap or _passes(schema_chars, routes, shown))):
        room = None if most_tools is None else max(most_tools - len(own) - len(own_tools.finders(())), 0)
        pinned = {route.name: route for route in list(filter(stays_listed, routes))[:room]}
        deferred, routes = [it for it in routes if it.name not in pinned], list(pinned.values())
        own += own_tools.finders(sorted({route.member.name for route in deferred}))
    if shows_apps and any(page_of(it.definition) for it in roster.listed.values()):
        own = [only_for("model", it) for it in own]  # Through `call_tool`, a page could reach any server.
    routes += [route for route in roster.listed.values() if route.is_app_only]  # They cost a model nothing.
    names = frozenset(tool["name"] for tool in own)
    return Disclosure([*own, *map(shown, routes)], [route.name for route in deferred], names)


def _is_pinned(route: Route) -> bool:
    return any(fnmatchcase(route.tool, pattern) for pattern in route.member.config.pinned_tools)


def _passes(limit: int, routes: list[Route], shown: Callable[[Route], Json]) -> bool:
    total = 0
    return any((total := total + len(codec.to_text(shown(route)))) > limit for route in routes)
