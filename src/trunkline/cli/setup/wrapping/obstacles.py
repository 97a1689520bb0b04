"""The entries that would break, or slip a restriction, if their command changed."""

import os
from pathlib import Path
from typing import Any

from trunkline.cli.setup.wrapping.places import namesakes
from trunkline.config.hosts.confinement import confinement
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.launch import our_words, words_of
from trunkline.config.hosts.tables import Table, items, merged, table
from trunkline.config.servers.reading import SETUP_MARK

_ADDRESSES = ("url", "httpUrl", "serverUrl", "tcp")


def why_left_alone(host: Host, name: str, entry: Any, layers: list[Table]) -> str | None:
    """`layers` are all of the host's settings."""
    if not isinstance(entry, dict):
        return "it is not a table of settings"
    words, kind = words_of(entry), entry.get("type")
    if kind not in ("stdio", "local") and any(entry.get(key) for key in _ADDRESSES):
        return "it is a remote server"
    if not words:
        return "its command is not text" if entry.get("command") else "it has no command of its own"
    if our_words(words) or SETUP_MARK in table(entry, host.env_key):
        return "it is Trunkline itself"
    if not name.strip() or not name.isprintable():
        return "its name is empty or has a control character"
    return (
        confinement(entry)
        or _runs_specially(entry, words[0], merged(layers))
        or _moves_our_folders(table(entry, host.env_key))
        or _judged_by_command(layers)
        or _split_between_files(host, name)
    )


def _runs_specially(entry: Table, program: str, settings: Table) -> str | None:
    sandbox = table(settings, "tools").get("sandbox")
    if table(sandbox).get("enabled", sandbox):
        return "its host runs in a sandbox (tools.sandbox), where Trunkline may not be installed"
    if entry.get("remote") is True:
        return "its host may start it on another machine (remote)"
    if table(entry, "dev").get("debug"):
        return "its host attaches a debugger to its command (dev.debug)"
    first, *rest = program.split() or [""]
    is_path = os.sep in first and not os.path.isfile(os.path.expanduser(first))
    if rest and not is_path:
        return "its command is a whole command line. Move all but the first word to args"
    return None


def _moves_our_folders(env: Table) -> str | None:
    if "TRUNKLINE_HOME" in env or os.environ.get("TRUNKLINE_HOME"):
        return None
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        if name in env and env[name] != os.environ.get(name):
            return f"its {name} would hide your rules and calls from Trunkline. Give it TRUNKLINE_HOME too"
    return None


def _judged_by_command(layers: list[Table]) -> str | None:
    for key in ("allowedMcpServers", "deniedMcpServers"):
        if any("serverCommand" in it for settings in layers for it in items(settings, key, dict)):
            return f"its host allows or denies servers by their command ({key})"
    return None


def _split_between_files(host: Host, name: str) -> str | None:
    """One file's `command` would meet the other's `args`."""
    if not host.merges_by_key or host.command_is_list:
        return None
    found: dict[Path, Any] = dict(namesakes(host, name))
    users = found.pop(host.default_file(), None)
    for path, entry in found.items() if users or len(found) > 1 else ():
        if ("command" in entry) != ("args" in entry):
            return f"{path} sets only one of its command and args. Set both there"
    return None
