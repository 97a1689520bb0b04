"""Gathers what a host's files say of a server: its entry, whether it is off, and its rules.

Beside the files that were named, the user's own are read as the host reads them. A project's file that was
not named may be anyone's, so it can only restrict.
"""

import glob
import os
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct

from trunkline.config.entries import HostRule
from trunkline.config.folders import working_folder
from trunkline.config.hosts import known
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.recognition import claude_project, host_by_place, plugin_manifest, project_of
from trunkline.config.hosts.restrictions import Layers, Ruling, Subject, approvals, rulings
from trunkline.config.hosts.tables import Table, items, merged, table
from trunkline.config.servers.reading import respell
from trunkline.config.siblings import Siblings

_SYSTEM = Path("/Library/Application Support" if sys.platform == "darwin" else "/etc")
_CLAUDES_ADMIN = _SYSTEM / ("ClaudeCode" if sys.platform == "darwin" else "claude-code")
_GEMINIS_ADMIN = _SYSTEM / ("GeminiCli" if sys.platform == "darwin" else "gemini-cli")
_GEMINIS_LISTS = ("allowed", "excluded")
_AGENT_FILES = ("agent*/**/*.md", "mode*/*.md", "skills/*/SKILL.md", "commands/**/*.md")
_ENABLEMENT = "mcp-server-enablement.json"


class Origin(Struct, frozen=True):
    """Where a server's entry was written."""

    path: Path
    host: Host | None
    entry: Table


class HostSettings:
    def __init__(self, host: Host, path: Path, document: Table, siblings: Siblings | None = None) -> None:
        """Raises ConfigError if one of the host's other files cannot be parsed."""
        self.host = host
        self._siblings = siblings or Siblings()
        self._named: dict[Path, Table] = {}
        self._users: dict[Path, Table] = {}
        self._unnamed: dict[Path, Table] = {}
        self._policies: dict[Path, list[tuple[int, Table]]] = {}
        self._projects: dict[Path, None] = {}
        self._in_project: set[Path] = set()
        self.add(path, document)

    def add(self, path: Path, document: Table) -> None:
        path = Path(os.path.abspath(working_folder() / path))
        self._named[path] = document
        project = project_of(path)
        self._projects[project or working_folder()] = None
        if project:
            self._in_project.add(path)
        if host_by_place(path) is not self.host:  # A copy, which the host does not read.
            return
        is_users = project is None and path.name == self.host.default_file().name
        users_file = path if is_users else self.host.default_file()
        self._users |= {it: self._read(it) for it in _users_files(self.host, users_file)}
        self._unnamed |= {it: self._read(it) for it in _project_files(self.host, project or working_folder())}
        if self.host is known.GEMINI:
            self._read_policies(users_file.with_name("policies"), 0)
            self._read_policies(_GEMINIS_ADMIN / "policies", 1000)
            for written in (it for each in self._trusted() for it in items(each, "policyPaths")):
                self._read_policies(Path.home() / written.removeprefix("~/"), 0)

    def entry(self, server: str) -> Table:
        """As a host that merges by key has it."""
        return merged(self._entry_in(it, server) for it in self._trusted())

    def layers(self) -> list[Table]:
        """All of the host's settings that bear on these servers."""
        return [*self._trusted(), *self._restricting()]

    def policies(self) -> list[tuple[int, Table]]:
        """Gemini CLI's rules, each with what its folder adds to its priority."""
        return [it for each in self._policies.values() for it in each]

    def agent_files(self) -> list[Path]:
        if self.host.agent_folders is None:
            return []
        users, name = self.host.agent_folders
        folders = {users(), *(it for project in self._projects for it in _in_project(project, (name,)))}
        found = (it for folder in folders for pattern in _AGENT_FILES for it in folder.glob(pattern))
        return sorted(it for it in found if os.access(it, os.R_OK) and it.is_file())  # As the host can read.

    def is_off(self, server: str, origin: Origin | None = None) -> bool:
        origin = origin or self._origin(self.entry(server))
        if self.host is known.CLAUDE_CODE:
            return self._is_off_in_claude(server, origin)
        if origin.host is not self.host:
            return False
        if self.host is known.GEMINI:
            return self._is_off_in_gemini(server)
        entries = [self._entry_in(it, server) for it in self._restricting()]
        entries += [self.entry(server)] if self.host.merges_by_key else []
        return any(it.get("enabled") is False for it in entries)

    def rules_for(self, server: str, entry: Table, origin: Origin | None = None) -> list[list[HostRule]]:
        """In each list the first match decides, and the strictest list wins.

        Raises ConfigError for a restriction that no rule can express.
        """
        origin = origin or self._origin(entry)
        layers = [Layers(self._trusted(), self.policies()), *(Layers([it]) for it in self._restricting())]
        subjects = [Subject(it, origin.host is self.host) for it in self._names(server, origin)]
        found = [rulings(self.host, each, subject) for each in layers for subject in subjects]
        if origin.host is self.host:
            found.append(approvals(entry))
            for theirs in (self._entry_in(it, server) for it in self._restricting()):
                found += [approvals(theirs), filter_of(theirs)]
        return [rules for each in found if (rules := as_rules(server, each))]

    def _origin(self, entry: Table) -> Origin:
        return Origin(next(reversed(self._named)), self.host, entry)

    def _read(self, path: Path) -> Table:
        return self._named[path] if path in self._named else self._siblings.read(path)

    def _read_policies(self, place: Path, tier: int) -> None:
        for path in [place] if place.suffix == ".toml" else self._siblings.files_in(place, "*.toml"):
            self._policies[path] = [(tier, it) for it in items(self._siblings.read(path), "rule", dict)]

    def _trusted(self) -> list[Table]:
        """The user's before a project's, whatever order they were named in."""
        documents = self._users | self._named
        paths = [path for path in documents if path.name != _ENABLEMENT]
        return [documents[it] for it in sorted(paths, key=self._in_project.__contains__)]

    def _restricting(self) -> list[Table]:
        return [
            it for path, it in self._unnamed.items() if path not in self._named and path not in self._users
        ]

    def _entry_in(self, document: Table, server: str) -> Table:
        return table(document, self.host.servers_key or self.host.table, server)

    def _plugin(self, origin: Origin) -> str | None:
        if self.host is not known.CLAUDE_CODE or origin.path.name != ".mcp.json":
            return None
        return next(iter(items(self._siblings.read(plugin_manifest(origin.path)), "name")), None)

    def _names(self, server: str, origin: Origin) -> list[str]:
        return [server, f"plugin:{plugin}:{server}"] if (plugin := self._plugin(origin)) else [server]

    def _is_off_in_claude(self, server: str, origin: Origin) -> bool:
        is_its_own = origin.host is self.host
        documents = self.layers() if is_its_own else [*self._named.values()]
        scopes = [*documents, *(claude_project(it, folder) for it in documents for folder in self._projects)]
        keys = ["disabledMcpServers"]
        if origin.path.name != ".claude.json" and "projects" not in self._named.get(origin.path, {}):
            keys.append("disabledMcpjsonServers")
        names = self._names(server, origin)
        if any(name in items(it, key) for it in scopes for key in keys for name in names):
            return True
        if not is_its_own:
            return False
        plugins, plugin = merged(table(it, "enabledPlugins") for it in documents), self._plugin(origin)
        switches = [is_on for name, is_on in plugins.items() if name.partition("@")[0] == plugin]
        if switches and not any(switches):
            return True

        def is_in(key: str) -> bool:
            return any(
                _describes(it, server, origin.entry) for each in documents for it in items(each, key, dict)
            )

        has_list = any(isinstance(it.get("allowedMcpServers"), list) for it in documents)
        return is_in("deniedMcpServers") or (has_list and not is_in("allowedMcpServers"))

    def _is_off_in_gemini(self, server: str) -> bool:
        name = server.strip().lower()
        for settings in (table(it, "mcp") for it in self.layers()):
            allowed, excluded = (
                [it.strip().lower() for it in items(settings, key)] for key in _GEMINIS_LISTS
            )
            if name in excluded or "*" in excluded or (allowed and name not in allowed):
                return True
        switches = (table(it, name) for path, it in self._users.items() if path.name == _ENABLEMENT)
        return any(it.get("enabled") is False for it in switches)


def as_rules(server: str, found: list[Ruling]) -> list[HostRule]:
    """Without the exceptions at the end, which are exceptions to nothing."""
    last = max((place for place, (_, action) in enumerate(found, 1) if action != "allow"), default=0)
    return [
        HostRule(server=server, tool=f"{glob.escape(server)}__{tool}", action=action)
        for tool, action in found[:last]
    ]


def filter_of(entry: Table) -> list[Ruling]:
    entry = respell(entry)
    found: list[Ruling] = [(tool, "deny") for tool in items(entry, "disabled_tools")]
    if "enabled_tools" in entry:
        found += [(tool, "allow") for tool in items(entry, "enabled_tools")]
        found.append(("*", "deny"))
    return found


def _describes(item: Table, server: str, entry: Table) -> bool:
    """An item of Claude Code's lists of allowed and denied servers."""
    url: Any = entry.get("url")
    return (
        item.get("serverName") == server
        or item.get("serverCommand") == [entry.get("command"), *items(entry, "args")]
        or (isinstance(url, str) and any(fnmatchcase(url, it) for it in items(item, "serverUrl")))
    )


def server_files(host: Host, project: Path) -> list[Path]:
    """Where the host looks for servers when it works in that folder, the user's files first."""
    main = host.default_file()
    users = [*_users_files(host, main)] if host is known.OPENCODE else [main]
    return users + _in_project(project, host.project_files)


def _users_files(host: Host, main: Path) -> Iterator[Path]:
    if host is known.OPENCODE:
        yield from (main.with_name(it) for it in ("config.json", "opencode.json", "opencode.jsonc"))
    elif host in (known.CLAUDE_CODE, known.CODEX, known.GEMINI, known.ZED):
        yield main
    if host is known.CLAUDE_CODE:
        folder = known.claude_folder() if main == host.default_file() else main.with_name(".claude")
        yield from (folder / "settings.json", _CLAUDES_ADMIN / "managed-settings.json")
    if host is known.GEMINI:
        yield from (main.with_name(_ENABLEMENT), _GEMINIS_ADMIN / "settings.json")


def _project_files(host: Host, project: Path) -> list[Path]:
    if host is known.CLAUDE_CODE:
        names: tuple[str, ...] = (".claude/settings.json", ".claude/settings.local.json")
    else:
        names = host.project_files if host in (known.CODEX, known.GEMINI, known.OPENCODE, known.ZED) else ()
    return _in_project(project, names)


def _in_project(project: Path, names: tuple[str, ...]) -> list[Path]:
    repository = next((it for it in (project, *project.parents) if (it / ".git").exists()), project)
    return [folder / name for folder in dict.fromkeys([repository, project]) for name in names]
