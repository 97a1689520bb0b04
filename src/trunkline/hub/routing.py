"""Makes a roster of servers' tools, once for all the hubs that would make the same one."""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from msgspec import Struct

from trunkline.config.entries import ServerEntry
from trunkline.config.model import ContextSettings
from trunkline.hub import rules
from trunkline.hub.apps import Apps
from trunkline.hub.holds import Holds
from trunkline.hub.naming import Naming, ToolKey, assign_names
from trunkline.hub.roster import Member, Roster, Route
from trunkline.interfaces.apps import is_visible_to, page_of

log = logging.getLogger(__name__)

_MOST_LOGGED = 20


class HubConfig(Struct, frozen=True, dict=True):
    """What the config says of a hub."""

    entries: Mapping[str, ServerEntry]
    rules_by_file: rules.RulesByFile
    naming: Naming
    context: ContextSettings
    files: tuple[Path, ...] = ()
    """Those that it was read from."""

    @cached_property
    def has_argument_rules(self) -> bool:
        return any(it.args for file in self.rules_by_file for it in file)

    @cached_property
    def rules_key(self) -> str:
        return rules.key_of(self.rules_by_file)


class View(NamedTuple):
    """What a roster depends on, apart from the config and the servers."""

    longest_name: int | None
    shows_apps: bool
    ambiguous: frozenset[str]
    """The names that the apps of several servers have used."""
    unlisted: Callable[[str], Route | None] | None
    """Only a wrap has this. Its tools keep their own names."""


def offers_of(members: Sequence[Member], holds: Holds) -> list[object]:
    """The members offer the same tools for as long as these are the same objects."""
    return [*[it.server.listing for it in members], *map(holds.accepted, members)]


def routing_for(members: Sequence[Member], hub_config: HubConfig, view: View, holds: Holds) -> "Routing":
    sources = [*offers_of(members, holds), *[it.server for it in members], *[it.config for it in members]]
    key = (*map(id, sources), *[it.name for it in members], hub_config.rules_key, hub_config.naming, view)
    if (routing := _in_use.get(key)) is None:
        routing = Routing(members, hub_config, view, holds, sources)
        if not view.unlisted:  # A wrap is alone, leaves out no tool, and most rules are for other servers.
            _in_use[key] = routing
            routing.log_doubts()
    return routing


class Routing:
    """It never changes, since hubs share it."""

    def __init__(
        self, members: Sequence[Member], hub_config: HubConfig, view: View, holds: Holds, sources: object
    ) -> None:
        """It keeps `sources`, so that no other object gets one of their ids while it is found by those."""
        self._members = list(members)
        self._hub_config = hub_config
        self._view = view
        self._sources = sources
        self.apps = Apps(view.ambiguous)
        self.holdable_names: dict[ToolKey, str] = {}
        """What the tools of servers with `hold_changes` are listed as."""
        routes = list(self._routes(holds))
        if not view.unlisted:
            routes = self.apps.arrange(routes, hub_config.naming.reserved)
        self.roster = Roster(routes, view.unlisted)

    def log_doubts(self) -> None:
        self._note_repairs()
        self._note_unmatched_rules()

    def _routes(self, holds: Holds) -> Iterator[Route]:
        offered = [(member, tool) for member in self._members for tool in member.enabled_tools()]
        offered = [(member, tool) for member, tool in offered if not holds.is_held(member, tool)]
        if not (self._view.shows_apps or self._view.unlisted):
            offered = [
                (it, tool) for it, tool in offered if is_visible_to("model", it.server.listing.tools[tool])
            ]
        wanted = {(it.name, tool): rules.configured_name(it.name, it.config, tool) for it, tool in offered}
        longest = self._hub_config.naming.max_length
        if self._view.longest_name:
            longest = min(longest, self._view.longest_name)
        names = wanted if self._view.unlisted else assign_names(wanted, longest, self._reserve(wanted))
        for member, tool in offered:
            key = member.name, tool
            if member.config.hold_changes:
                self.holdable_names[key] = names[key]
            definition = member.server.listing.tools[tool] | {"name": names[key]}
            if (override := member.config.overrides.get(tool)) and override.description is not None:
                definition["description"] = override.description
            if member.config.check_schemas and (rewrite := member.server.listing.rewrites.get(tool)):
                definition = rewrite.applied_to(definition)
            rule = rules.rule_for(self._hub_config.rules_by_file, key, (names[key], wanted[key]))
            yield Route(names[key], member, tool, definition, rule)

    def _reserve(self, wanted: Mapping[ToolKey, str]) -> list[str]:
        """The names that no tool gets for the asking: the gateway's own, and those that apps call."""

        def opens_page(member: Member, tool: str) -> bool:
            key, rules_by_file = (member.name, tool), self._hub_config.rules_by_file
            has_page = key in wanted and page_of(member.server.listing.tools[tool]) is not None
            return has_page and rules.rule_for(rules_by_file, key, (wanted[key],)) != "deny"

        if not self._view.shows_apps:
            return list(self._hub_config.naming.reserved)
        self.apps.note_names(
            it for it in self._members if any(opens_page(it, tool) for tool in it.server.listing.tools)
        )
        return [*self._hub_config.naming.reserved, *self.apps.contested(wanted)]

    def _note_repairs(self) -> None:
        """Only for the log, since the tools work."""
        for member in self._members:
            for line in member.server.listing.repairs(with_rewrites=member.config.check_schemas)[
                :_MOST_LOGGED
            ]:
                _warn_once(f"server {member.name}: {line}")

    def _note_unmatched_rules(self) -> None:
        """Only for the log, since a user's own rules are often meant for another project's servers."""
        if not any(self._hub_config.rules_by_file):
            return
        listed = {it.name: it for it in self._members if it.server.starts}
        tools = {
            (name, tool): [rules.configured_name(name, member.config, tool)]
            for name, member in listed.items()
            for tool in member.server.listing.tools
        }
        for route in self.roster.routes.values():
            tools.setdefault(route.key, []).append(route.alias_of or route.name)
        unlisted = {name: entry for name, entry in self._hub_config.entries.items() if name not in listed}
        for line in rules.unmatched(self._hub_config.rules_by_file, tools, unlisted):
            _warn_once(line)


_in_use = WeakValueDictionary[Hashable, Routing]()


@lru_cache(maxsize=1024)
def _warn_once(text: str) -> None:
    """Many hubs find the same, and a quiet one may be the only one with a client's rules."""
    log.warning("%s", text)
