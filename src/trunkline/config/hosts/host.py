"""The kinds of fact that are kept of a host."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

Keys = tuple[str, ...]


class Environment(Struct, frozen=True):
    """Which of its own variables a host gives a server, besides those in the entry."""

    only: tuple[str, ...] | None = None
    """None for all."""
    withheld: str | None = None
    """A pattern that is searched for in each name."""
    names_key: str | None = None
    """The entry's key that lists further variables to pass on."""

    def passes(self, name: str) -> bool:
        is_withheld = self.withheld is not None and re.search(self.withheld, name, re.IGNORECASE)
        return not is_withheld and (self.only is None or name in self.only)

    def given(self, own: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in own.items() if self.passes(name)}


class Wait(Struct, frozen=True):
    """How long a host waits, and the settings that change it."""

    seconds: float | None = None
    """None if it has no limit, or none is known."""
    key: str | None = None
    """In the entry."""
    per_second: int = 1
    """Of the unit of `key`: 1000 for milliseconds."""


class Handshake(Struct, frozen=True):
    """How a host greets a server."""

    name: str | None = None
    """In its `clientInfo`."""
    capabilities: Mapping[str, Any] = {}
    revision: str = "2025-11-25"
    probes: bool = False
    """It tries `server/discover` before `initialize`."""


class RemoteEntry(Struct, frozen=True):
    """How a host's file names a server on HTTP, beside its `url`."""

    fixed_keys: Mapping[str, str] = {}
    token_key: str | None = None
    """The key that names a bearer token's variable. Without one, a header refers to it."""
    login: str = "start the host, which asks you to"
    """How its user signs in to the server NAME."""


class Host(Struct, frozen=True, eq=False):
    name: str
    title: str
    front: Literal["acp", "mcp"]
    default_file: Callable[[], Path]
    table: str
    """Where Trunkline's own entry goes."""
    spellings: str = ""
    fixed_keys: Mapping[str, str] = {}
    max_name_length: int | None = None
    """None for an editor, which never shows the tools to a model itself."""

    project_files: tuple[str, ...] = ()
    """From the project's folder."""
    servers_key: str | None = None
    """Where its MCP servers are, if not in `table`."""
    merges_by_key: bool = False
    """Otherwise a project's entry replaces the user's of that name."""

    command_is_list: bool = False
    """The program and its arguments are one list, and there is no `args`."""
    env_key: str = "env"
    reference: str | None = None
    """How a value names the variable NAME. None if the host expands nothing."""
    off_switch: tuple[str, bool] | None = None
    """The key and the value that switch an entry off. None if an entry has no such key."""
    tool_name: str | None = None
    """What the host's rules call the tool TOOL of the server SERVER."""
    agent_folders: tuple[Callable[[], Path], str] | None = None
    """The user's and a project's, which hold the Markdown files of its subagents and skills."""

    remote: RemoteEntry | None = None
    """None if a team's gateway is reached through Trunkline's own entry."""

    environment: Environment = Environment()
    handshake: Handshake = Handshake()
    lists_again: bool = True
    """When it is told that the tools have changed."""
    first_list: Wait = Wait()
    """For its servers, before the first request to the model."""
    awaited: Mapping[str, Any] = {}
    """The keys of an entry that make the host wait for that server beyond `first_list`."""
    start: Wait = Wait()
    """Before it gives a server up."""
    call: Wait = Wait()

    entry_name: str | None = None
    """Of the entry that a command is about, if that is not the usual one."""

    def __eq__(self, other: object) -> bool:
        """It is the same host whichever entry is meant."""
        return isinstance(other, Host) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def uses_toml(self) -> bool:
        return self.default_file().suffix == ".toml"

    def place_in(self, file: Path) -> Keys:
        """The keys that lead to our entry."""
        usual = "Trunkline" if self.front == "acp" else "trunkline"
        return (*self._outer(file), self.table, self.entry_name or usual)

    def servers_in(self, file: Path) -> Keys:
        """The keys that lead to its table of MCP servers."""
        return (*self._outer(file), self.servers_key or self.table)

    def refer_to(self, variable: str) -> str | None:
        return self.reference and self.reference.replace("NAME", variable)

    def name_of(self, server: str, tool: str) -> str | None:
        parts = {"SERVER": server, "TOOL": tool}
        return self.tool_name and re.sub("SERVER|TOOL", lambda it: parts[it[0]], self.tool_name)

    def _outer(self, file: Path) -> Keys:
        return ("mcp",) if self.name == "vscode" and file.name == "settings.json" else ()
