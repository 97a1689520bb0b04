"""A named client's own credentials for the config's servers."""

from msgspec.structs import replace

from trunkline.config.entries import BrokenServer, NamedClient, OwnCredentials, ServerConfig, ServerEntry
from trunkline.config.errors import ConfigError
from trunkline.config.model import Config
from trunkline.config.servers.checks import check_server


def servers_of(config: Config, client: NamedClient | None) -> dict[str, ServerEntry]:
    own, servers = client.servers if client else {}, dict(config.servers)
    # Only an edit gets this far with such a name. It may be meant for any of the others.
    unknown = _unknown(config, own)
    for name, entry in config.servers.items():
        if isinstance(entry, ServerConfig) and name in own:
            servers[name] = _with_own(entry, own[name])
        elif unknown:
            servers[name] = BrokenServer(f"this client's servers: {unknown}")
    return servers


def check_own_servers(config: Config) -> None:
    """Credentials that went unused would leave their client with the entry's, which are another's."""
    for client in config.clients.values():
        if unknown := _unknown(config, client.servers):
            raise ConfigError(f"client {client.name!r}: servers: {unknown}")
        for name, entry in servers_of(config, client).items():
            if isinstance(entry, BrokenServer) and entry is not config.servers[name]:
                raise ConfigError(f"client {client.name!r}: servers: {name!r}: {entry.reason}")


def _unknown(config: Config, own: dict[str, OwnCredentials]) -> str | None:
    for name in own:
        if name not in config.servers and name not in config.origins:
            return f"{name!r}: there is no such server. Correct the name, or remove it."
    return None


def _with_own(entry: ServerConfig, own: OwnCredentials) -> ServerEntry:
    if own.headers and (entry.headers_helper or not entry.url):
        return BrokenServer('"headers" would not reach this server, or its helper\'s would win. Use "env".')
    if own.env and entry.url and not entry.headers_helper:
        return BrokenServer('"env" would not reach a remote server. Use "headers".')
    headers = {
        name.lower(): (name, it.strip()) for name, it in (*entry.headers.items(), *own.headers.items())
    }
    oauth = entry.oauth
    if oauth and "authorization" in headers:
        oauth = None  # The header stands in for any login.
    shared = None if entry.shared else entry.shared
    server = replace(
        entry, env=entry.env | own.env, headers=dict(headers.values()), oauth=oauth, shared=shared
    )
    try:
        check_server(server)
    except ConfigError as error:
        return BrokenServer(str(error))
    return server
