"""The servers that `trunkline setup` took from a host, so that only the gateway starts them.

They are in a file that our entry names. It has the shape of the host's file, with each whole entry, or with
only the switch if the host has one. For any gateway they are still servers of the host's file.
"""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

from trunkline.config.hosts.host import Host, Keys
from trunkline.config.hosts.known import CLAUDE_CODE, HOSTS
from trunkline.config.hosts.tables import Table, items, table
from trunkline.config.servers.reading import SETUP_MARK
from trunkline.config.siblings import Siblings

MOVED_SERVERS = "TRUNKLINE_MOVED_SERVERS"


def server_tables(host: Host, path: Path, document: Table) -> Iterator[Keys]:
    """Claude Code keeps each project's private servers in the user's file."""
    yield host.servers_in(path)
    for folder in table(document, "projects") if host is CLAUDE_CODE else ():
        yield "projects", folder, host.table


def moved_file(host: Host, path: Path, document: Table) -> Path | None:
    env = table(document, *host.place_in(path), host.env_key)
    return next(map(Path, items(env, MOVED_SERVERS)), None) if env.get(SETUP_MARK) == host.name else None


def with_moved(path: Path, document: Table, siblings: Siblings) -> Table:
    """The document as it would be without the move. Raises ConfigError."""
    for host in HOSTS:
        if file := moved_file(host, path, document):
            return put_back(host, path, document, siblings.read(file))
    return document


def put_back(host: Host, path: Path, document: Table, moved: Table) -> Table:
    document = deepcopy(document)
    for place in server_tables(host, path, moved) if moved else ():
        entries = document
        for key in place:
            entries[key] = table(entries, key)
            entries = entries[key]
        for name in table(moved, *place):
            if not host.off_switch:
                entries.setdefault(name, table(moved, *place, name))
            elif isinstance(entries.get(name), dict):
                entries[name] |= table(moved, *place, name)
    return document


def is_on(entry: Table) -> bool:
    """As far as the entry itself says."""
    return entry.get("enabled") is not False and entry.get("disabled") is not True
