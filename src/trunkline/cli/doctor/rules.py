"""Finds the rules that match none of the tools that the servers list, or that cannot do as they read."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable, Iterator

from trunkline.cli.doctor.diagnosis import Diagnosis
from trunkline.config.entries import Rule, ServerConfig
from trunkline.config.folders import working_folder
from trunkline.config.model import Config
from trunkline.hub import rules
from trunkline.hub.naming import assign_names

_OPERATORS = {"&&", "||", "|", ";", "&", ">", ">>", "<"}
_CURE = "Write it as SERVER__TOOL, unless it is meant for a server that an editor or another project adds."


class RulesCheck:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._rules = [*config.rules_by_file, *(it.rules for it in config.clients.values())]
        self._rules += [it.rules for it in config.groups.values()]
        self.count = sum(map(len, self._rules))
        self._checked = {name: asyncio.Event() for name in config.servers}
        self._tools: dict[str, list[str]] = {}

    async def note_tools(self, server: str, check: Callable[[], Awaitable[Diagnosis]]) -> Diagnosis:
        try:
            diagnosis = await check()
            if diagnosis.tools is not None:
                self._tools[server] = diagnosis.tools
            return diagnosis
        finally:
            self._checked[server].set()

    async def run(self) -> Diagnosis:
        for checked in self._checked.values():
            await checked.wait()
        servers = self._config.servers
        wanted = {
            (name, tool): rules.configured_name(name, entry, tool)
            for name, entry in servers.items()
            if isinstance(entry, ServerConfig)
            for tool in self._tools.get(name, ())
        }
        names = assign_names(wanted, self._config.max_name_length, ())
        tools = {key: (wanted[key], names[key]) for key in wanted}
        unlisted = {name: entry for name, entry in servers.items() if name not in self._tools}
        unmatched = list(dict.fromkeys(rules.unmatched(self._rules, tools, unlisted)))
        if lines := [*unmatched, *dict.fromkeys(it for file in self._rules for it in _flaws(file))]:
            return Diagnosis("warning", "\n".join(lines), _CURE if unmatched else "Rewrite or remove it.")
        if not any(it.tool for file in self._rules for it in file):
            return Diagnosis("ok", "each can match a command or a path")
        unchecked = ", or may be for a server that listed none" if unlisted else ""
        return Diagnosis("ok", f"each matches a tool{unchecked}")


def _flaws(file: list[Rule]) -> Iterator[str]:
    """Of one file's rules for an engine's own tools."""
    if all(it.tool for it in file):
        return
    from trunkline.hub.uses import commands, shell
    from trunkline.hub.uses.paths import PathPattern, place_of
    from trunkline.hub.uses.words import Command

    project = working_folder().resolve()
    for at, rule in enumerate(file):
        name = f"the rule {rules.describe(rule)}"
        if rule.command:
            words = tuple(shlex.split(rule.command))
            line = shell.parse(rule.command)
            if not _OPERATORS.isdisjoint(words) or "=" in words[0]:
                yield f"{name} is matched against one simple command, with no assignment or redirection"
            elif rule.action == "allow" and line.hides and not rules.GLOB.search(words[0]):
                yield f"{name} may allow nothing, since such a line hides what it runs"
            for earlier in (it for it in file[:at] if it.command and it.action == "allow" != rule.action):
                fixed = next((at for at, it in enumerate(words) if rules.GLOB.search(it)), len(words))
                if commands.surely_matches(earlier.command, Command(words, fixed), restricts=False):
                    yield f"{name} comes after {rules.describe(earlier)}, which decides first"
        elif path := rule.edit or rule.read:
            start = PathPattern(path, project).start
            if rule.action == "allow" and (place := place_of(start, project)) and start not in place.real:
                yield f"{name} allows nothing, since {start} leads by a link to {min(place.real)}"
            for earlier in (it for it in file[:at] if it.action == "allow" != rule.action):
                wide = earlier.edit if rule.edit else earlier.read
                if wide and PathPattern(wide, project).holds_all_of(start):
                    yield f"{name} comes after {rules.describe(earlier)}, which decides first"
