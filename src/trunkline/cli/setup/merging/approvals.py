"""Carries over the calls that a host makes without asking, under their new names, and no others."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from trunkline.cli.setup.editing.files import SettingsFile
from trunkline.config.entries import ServerConfig
from trunkline.config.errors import ConfigError
from trunkline.config.hosts import known
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.originals import Originals
from trunkline.config.hosts.recognition import host_by_place, project_of
from trunkline.config.hosts.restrictions import Layers, Subject, rulings
from trunkline.config.hosts.tables import Table, items, table
from trunkline.config.model import Config
from trunkline.hub.rules import configured_name

# The key and the value with which an entry approves all its tools.
_TRUSTING = {known.CODEX.name: ("default_tools_approval_mode", "approve"), known.GEMINI.name: ("trust", True)}
_PLAIN_NAME = re.compile(r"[\w-]+", re.ASCII)


class Approvals:
    def __init__(self, originals: Originals, config: Config) -> None:
        self._host, self._originals = originals.host, originals
        self._servers = {name: it for name, it in config.servers.items() if isinstance(it, ServerConfig)}
        self._found = {name: originals.find(name, config.origins[name]) for name in self._servers}

    def check(self, earlier: Table, moving: Mapping[str, Table]) -> None:
        """Raises ConfigError if the host approves all of our entry, but asks about a moving server."""
        asked = [name for name, entry in moving.items() if not self._is_trusted(name, entry)]
        if asked and self._is_trusted("trunkline", earlier):
            raise ConfigError(
                f"{self._host.title} approves every tool of its entry 'trunkline', but asks about those of "
                f"{asked[0]!r}. Take that approval away first, or use --wrap."
            )

    def for_entry(self, earlier: Table, longest_name: int) -> Table:
        """Never an approval of the whole entry, which would cover the servers that are added later."""
        tools: Table = {}
        for name, entries in self._found.items() if self._host is known.CODEX else ():
            for tool in {it for entry in entries.values() for it in table(entry, "tools")}:
                modes = [table(entry, "tools", tool).get("approval_mode") for entry in entries.values()]
                exposed = self._exposed(name, tool)
                if not self._is_only_of(name, exposed) or exposed in table(earlier, "tools"):
                    continue
                if len(exposed) <= longest_name and all(it == "approve" for it in modes):
                    tools[exposed] = {"approval_mode": "approve"}
        return {"tools": dict(sorted(tools.items()))} if tools else {}

    def by_listed_names(self, path: Path, listed: Sequence[str]) -> list[SettingsFile]:
        """Codex and Gemini CLI approve a whole entry or one tool, so a server's approval needs its tools."""
        file = SettingsFile(path)
        entry = table(file.settings, *self._host.place_in(path))
        if self._host.name not in _TRUSTING or self._is_trusted("trunkline", entry):
            return []
        trusted = [it for name in self._trusted() for it in self._matching(name, "*", listed)]
        if self._host is known.GEMINI:
            return [self._geminis_policy(trusted, listed)] if path == self._host.default_file() else []
        own_modes = {
            self._exposed(name, tool)
            for name, entries in self._found.items()
            for original in entries.values()
            for tool, setting in table(original, "tools").items()
            if "approval_mode" in table(setting)
        }
        for exposed in (it for it in trusted if it not in own_modes and it not in table(entry, "tools")):
            file.merge([*self._host.place_in(path), "tools", exposed], {"approval_mode": "approve"})
        return [file]

    def _geminis_policy(self, trusted: list[str], listed: Sequence[str]) -> SettingsFile:
        """A question or a denial that outranked one of these is the gateway's to enforce."""
        file = SettingsFile(self._host.default_file().with_name("policies") / "trunkline.toml")
        allowed: list[tuple[list[str], Table]] = [
            (trusted, {"priority": 0, "modes": ["default", "autoEdit"]})
        ]
        for _, rule in self._originals.settings.policies():
            tools = [
                exposed
                for name, entries in self._found.items()
                for theirs in (entries if len(entries) == 1 else ())
                for tool, action in rulings(
                    self._host, Layers([], [(0, rule)]), Subject(theirs, is_hosts=False)
                )
                for exposed in (self._matching(name, tool, listed) if action == "allow" else ())
            ]
            allowed.append(
                (tools, {key: rule[key] for key in ("priority", "modes", "interactive") if key in rule})
            )
        ours = {"mcpName": "trunkline", "decision": "allow"}
        rules = [ours | {"toolName": tools} | terms for tools, terms in allowed if tools]
        if rules or "rule" in file.settings:
            file.settings["rule"] = rules
        return file

    def _matching(self, server: str, tool: str, listed: Sequence[str]) -> list[str]:
        pattern = self._exposed(server, tool)
        return [it for it in listed if fnmatchcase(it, pattern) and self._is_only_of(server, it)]

    def _exposed(self, server: str, tool: str) -> str:
        """`tool` may have `*`."""
        return re.sub(r"[^\w*-]", "_", configured_name(server, self._servers[server], tool), flags=re.ASCII)

    def claudes_files(self, path: Path) -> Iterator[SettingsFile]:
        """Each allowance gets its counterpart in the same file, so that it holds where it held."""
        if self._host is not known.CLAUDE_CODE or host_by_place(path) is not self._host:
            return
        project = project_of(path)
        names = [(project or Path.cwd()) / ".claude" / it for it in ("settings.json", "settings.local.json")]
        for name in dict.fromkeys(names if project else [known.claude_folder() / "settings.json", *names]):
            file = SettingsFile(name)
            allowed = items(permissions := table(file.settings, "permissions"), "allow")
            added = [it for rule in allowed for it in self._counterparts(rule) if it not in allowed]
            if added and isinstance(permissions["allow"], list):
                permissions["allow"] += dict.fromkeys(added)
                yield file

    def _counterparts(self, rule: str) -> Iterator[str]:
        for name, entries in self._found.items():
            prefix = _prefix(self._host, next(iter(entries))) if len(entries) == 1 else None
            if prefix and (rule + "__").startswith(prefix):
                exposed = self._exposed(name, rule[len(prefix) :] or "*")
                if self._is_only_of(name, exposed.removesuffix("*")):
                    yield _prefix(self._host, "trunkline") + exposed

    def _is_only_of(self, server: str, start: str) -> bool:
        """Whether no tool of another server can have a name that begins so."""
        others = (it for name, it in self._servers.items() if name != server)
        return (
            bool(_PLAIN_NAME.fullmatch(start))
            and start.startswith(f"{server}__")
            and all(it.prefix is None for it in others)
            and not any(name.startswith(f"{server}__") for name in self._servers)
        )

    def _trusted(self) -> list[str]:
        return [
            name
            for name, entries in self._found.items()
            if entries and all(self._is_trusted(*it) for it in entries.items())
        ]

    def _is_trusted(self, name: str, entry: Table) -> bool:
        if trusting := _TRUSTING.get(self._host.name):
            return bool(entry.get(trusting[0]) == trusting[1])
        prefix = _prefix(self._host, name)
        documents = self._originals.settings.layers() if self._host is known.CLAUDE_CODE else []
        allowed = (it for each in documents for it in items(table(each, "permissions"), "allow"))
        return any(it in (prefix + "*", prefix.removesuffix("__")) for it in allowed)


def _prefix(host: Host, server: str) -> str:
    return host.name_of(server, "") or ""
