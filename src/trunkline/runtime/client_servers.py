"""Turns the servers that a client brings into entries like those of the config."""

from pathlib import Path

from trunkline.config.entries import BrokenServer, ServerConfig, ServerEntry, outer_hub
from trunkline.config.secrets import secrets_written_in
from trunkline.config.variables import Variables
from trunkline.interfaces import front
from trunkline.redaction import REDACTOR


def entries_for(servers: front.ClientServers | None, project: Path) -> dict[str, ServerEntry]:
    entries = {name: _entry(server, project) for name, server in (servers or {}).items()}
    return {name: entry for name, entry in entries.items() if entry}


def _entry(server: front.ClientServer, project: Path) -> ServerEntry | None:
    match server:
        case front.LocalServer(command, args, env):
            return ServerConfig(command=command, args=args, env=env)
        case front.RemoteServer(url, transport, headers):
            return ServerConfig(url=url, type=transport, headers=headers)
        case front.OuterHub(command, args):
            return outer_hub(command, args)
        case front.WrittenServer(written, where):
            from trunkline.config.servers.reading import read_server  # With all that is known of hosts.

            REDACTOR.add(secrets_written_in([written]))
            return read_server(written, Variables(project), where)
        case front.UnusableServer(reason):
            return BrokenServer(reason)
    return server
