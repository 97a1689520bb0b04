"""Holds the gateway behind a host's merged entry to what that host did for each server.

A server's original is the host's entry of the same name, or one that is launched alike.
"""

import glob
import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trunkline.config.entries import HostRule, ServerConfig
from trunkline.config.errors import ConfigError
from trunkline.config.folders import working_folder
from trunkline.config.hosts.confinement import confinement
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.known import find_host
from trunkline.config.hosts.launch import wrap_in
from trunkline.config.hosts.moved import MOVED_SERVERS, is_on, with_moved
from trunkline.config.hosts.permissions import HostSettings, Origin, as_rules, filter_of
from trunkline.config.hosts.recognition import claude_project
from trunkline.config.hosts.tables import Table, items, table
from trunkline.config.servers.reading import SETUP_MARK, respell
from trunkline.config.siblings import Siblings

HOST_FILE = "TRUNKLINE_HOST_FILE"
"""In the merged entry. It names the file that holds that entry."""
_OUR_FOLDERS = ("TRUNKLINE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME")


def is_same_file(one: Path, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def are_launched_alike(one: Table, other: Table) -> bool:
    first, second = _launch(one), _launch(other)
    return first == second and any(first[:2])


def _launch(entry: Table) -> list[Any]:
    """A wrap is no part of it, and neither are the variables that `setup` adds for one."""
    entry = respell(entry)
    if wrap := wrap_in(entry):
        entry = entry | {"command": wrap.server[0], "args": wrap.server[1:]}
    entry = entry | {
        "env": {name: it for name, it in table(entry, "env").items() if name not in _OUR_FOLDERS}
    }
    return [entry.get(key) or None for key in ("command", "url", "args", "env", "headers", "cwd")]


def entries_in(host: Host, path: Path, document: Table) -> dict[str, Table]:
    """Those that the host has in this folder, without our merged entry."""
    local = table(claude_project(document, working_folder()), "mcpServers")
    entries = table(document, *host.servers_in(path)) | local
    return {name: it for name, it in entries.items() if isinstance(it, dict) and name != "trunkline"}


class Originals:
    def __init__(self, host: Host, path: Path, siblings: Siblings) -> None:
        """Raises ConfigError."""
        self.host, self.path = host, path
        self._written = siblings.read(path)
        self.document = with_moved(path, self._written, siblings)
        self.settings = HostSettings(host, path, self.document, siblings)
        self._entries = entries_in(host, path, self.document)

    @classmethod
    def of_our_host(cls, siblings: Siblings) -> "Originals | None":
        """None unless a merged entry started this process."""
        host, file = find_host(os.environ.get(SETUP_MARK, "")), os.environ.get(HOST_FILE)
        return cls(host, Path(file), siblings) if host and file else None

    def find(self, name: str, origin: Origin) -> dict[str, Table]:
        """The originals of a configured server, by name."""
        if is_same_file(origin.path, self.path):
            return {name: origin.entry}
        found = {
            theirs: entry
            for theirs, entry in self._entries.items()
            # One that is off may be a spare, with nothing to say about another name.
            if theirs == name or (is_on(entry) and are_launched_alike(entry, origin.entry))
        }
        return found or ({name: users} if (users := self.settings.entry(name)) else {})

    def is_off(self, name: str, origin: Origin) -> bool:
        """Or left to the host, having been added to its file since `setup` ran."""
        if MOVED_SERVERS in os.environ and is_same_file(origin.path, self.path):
            written = entries_in(self.host, self.path, self._written).get(name)
            if written is not None and is_on(written):
                return True
        found = self.find(name, origin)
        switches = [not is_on(it) or self.settings.is_off(key, self._origin(it)) for key, it in found.items()]
        return bool(found) and all(switches)

    def rules_for(self, name: str, origin: Origin) -> list[list[HostRule]]:
        """Raises ConfigError for a restriction that no rule can express."""
        found = self.find(name, origin)
        lists = [] if found else self.settings.rules_for(name, {}, Origin(origin.path, None, {}))
        for theirs, entry in found.items():
            if reason := confinement(entry):
                raise ConfigError(reason)
            lists += [as_rules(name, filter_of(entry))]
            for rules in self.settings.rules_for(theirs, entry, self._origin(entry)):
                skipped = len(glob.escape(theirs) + "__")
                lists.append(as_rules(name, [(it.tool[skipped:], it.action) for it in rules]))
        return lists

    def as_started_by_host(self, name: str, origin: Origin, server: ServerConfig) -> ServerConfig:
        """With the variables that its original got, and as much time for a call."""
        names, seconds = dict.fromkeys(server.env_vars), server.tool_timeout_sec
        environment, call = self.host.environment, self.host.call
        ours = table(self._written, *self.host.place_in(self.path), self.host.env_key)
        for entry in self.find(name, origin).values():
            names |= dict.fromkeys(it for it in environment.given(os.environ) if it not in ours)
            names |= dict.fromkeys(items(respell(entry), environment.names_key or ""))
            written = [
                it / call.per_second for kind in (int, float) for it in items(entry, call.key or "", kind)
            ]
            if "tool_timeout_sec" not in origin.entry:
                seconds = max(seconds, *written or [call.seconds or server.max_call_sec])
        return replace(server, env_vars=[*names], tool_timeout_sec=seconds)

    def _origin(self, entry: Table) -> Origin:
        return Origin(self.path, self.host, entry)
