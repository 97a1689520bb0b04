"""The command line and the environment that the user's settings give an engine. It imports no adapter."""

import os

from trunkline.config.entries import EngineConfig
from trunkline.config.errors import ConfigError
from trunkline.config.model import Config, NamedEngine
from trunkline.config.secrets import secrets_in_urls
from trunkline.interfaces.front import CLIENT_VARIABLE, OPERATOR_VARIABLE
from trunkline.interfaces.logins import KEY_VARIABLE

_DEPTH_VARIABLE = "TRUNKLINE_DEPTH"
_LONGEST_CHAIN = 8


def command_line(named: NamedEngine, adapters_program: str | None) -> list[str] | None:
    """None if neither the user nor the adapter names a program."""
    settings = named.settings or EngineConfig()
    program = settings.command or (named.ready.program if named.ready else adapters_program)
    if not (launcher := named.command or ([program] if program else [])):
        return None
    argv = [*launcher, *settings.args]
    if named.ready:  # Last, since the words so far may be a launcher's.
        argv += [it for it in named.ready.args if it not in argv[1:]]
    return argv


def environment(named: NamedEngine, config: Config) -> dict[str, str]:
    """Raises ConfigError."""
    depth = os.environ.get(_DEPTH_VARIABLE, "")
    if len(depth) >= _LONGEST_CHAIN:
        raise ConfigError(f"{_LONGEST_CHAIN} gateways have each started the next. Is the engine Trunkline?")
    configured = named.settings.env if named.settings else {}
    return _inherited(config) | configured | {_DEPTH_VARIABLE: depth + "+"}


def _inherited(config: Config) -> dict[str, str]:
    """Our environment, less what would let an engine into the gateway or its store."""
    withheld = {client.token for client in config.clients.values()}
    for client in config.clients.values():
        withheld.update(secret for it in client.servers.values() for secret in it.secrets())
    if store := config.store:
        withheld |= {store, *secrets_in_urls([store]), os.environ.get("PGPASSWORD")}
    return {
        name: value
        for name, value in os.environ.items()
        if name not in (CLIENT_VARIABLE, OPERATOR_VARIABLE, KEY_VARIABLE) and value not in withheld
    }
