"""Finds the variables that a config needs, and has the host pass them to the gateway."""

import os
import re
from collections.abc import Iterator
from typing import Any

from trunkline.config.entries import ServerConfig
from trunkline.config.errors import ConfigError
from trunkline.config.hosts import known
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.permissions import Origin
from trunkline.config.hosts.tables import Table, items, table
from trunkline.config.model import Config, Documents
from trunkline.config.secrets import secrets_in
from trunkline.config.servers.reading import respell
from trunkline.hub.servers.pool import server_environment

_REFERENCE = re.compile(r"\$\{(?:env:)?([A-Z_a-z]\w*)(?=\}|:-)|\{env:(\w+)\}", re.ASCII)
_BARE_REFERENCE = re.compile(r"\$([A-Z_a-z]\w*)", re.ASCII)
_NOT_VARIABLES = re.compile(r"workspace(Folder|Root)\w*|userHome|cwd|pathSeparator|CLAUDE_P\w+_(DIR|ROOT)")
# Without these, the gateway would not find the user's rules, the store or the host's other files.
_FOLDERS = ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "CODEX_HOME")


def withheld_variables(host: Host, config: Config, documents: Documents, entry: Table) -> list[str]:
    """Those that are needed, and that `entry` would not get. Raises ConfigError if one would leak."""
    needed = {it for it in _FOLDERS if it in os.environ}
    literal: dict[str, str] = {}
    for name, server in config.servers.items():
        origin = config.origins[name]
        needed.update(_named_by(origin.entry), server.env_vars if isinstance(server, ServerConfig) else ())
        if origin.host is host and host.reference is None:  # To that host, a reference is only text.
            literal |= dict.fromkeys(_referred_to(origin), name)
        else:
            needed.update(_referred_to(origin))
    for document in documents.values():
        needed.update(_references([document.get(key) for key in ("clients", "engines", "store")], _REFERENCE))
    names = sorted(it for it in needed - table(entry, host.env_key).keys() if not host.environment.passes(it))
    given_to_all = server_environment(ServerConfig())
    for variable in names:
        reader = config.servers.get(other := literal.get(variable, ""))
        if isinstance(reader, ServerConfig) and variable not in reader.env_vars:
            raise ConfigError(
                f"The server {other!r} would get the value of {variable}, which {host.title} keeps from it. "
                "Remove that reference from its entry, or name the variable in its env_vars."
            )
        if len(config.servers) > 1 and any(secrets_in({variable: given_to_all.get(variable, "")})):
            raise ConfigError(
                f"Every server would get {variable}, which holds a secret that {host.title} keeps from them. "
                "Pass it under another name, or use --wrap."
            )
    return names


def forwarding(host: Host, names: list[str], earlier: Table) -> Table | None:
    """The keys to add to the entry. They name each variable, and hold no value. None if the host has none."""
    if not names:
        return {}
    if key := host.environment.names_key:
        listed = items(respell(earlier), key)
        return {
            key: [*items(earlier, key), *items(earlier, key, dict), *(it for it in names if it not in listed)]
        }
    return {host.env_key: {it: host.refer_to(it) for it in names}} if host.reference else None


def _named_by(entry: Table) -> list[str]:
    headers = [it for it in table(entry, "env_http_headers").values() if isinstance(it, str)]
    return [*items(respell(entry), "env_vars"), *items(entry, "bearer_token_env_var"), *headers]


def _referred_to(origin: Origin) -> Iterator[str]:
    yield from _references(origin.entry, _REFERENCE)
    if origin.host is known.GEMINI:
        yield from _references(origin.entry, _BARE_REFERENCE)


def _references(value: Any, pattern: re.Pattern[str]) -> Iterator[str]:
    if isinstance(value, str):
        names = (found[found.lastindex or 0] for found in pattern.finditer(value))
        yield from (it for it in names if not _NOT_VARIABLES.fullmatch(it))
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _references(inner, pattern)
