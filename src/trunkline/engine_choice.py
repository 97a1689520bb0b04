"""Settles how the named engine is run: its adapter, its command line and what it inherits."""

import os

from trunkline import plugins, tokens
from trunkline.config.engines import NamedEngine
from trunkline.config.entries import EngineConfig
from trunkline.config.keys import saved_keys
from trunkline.config.model import Config, ConfigError
from trunkline.config.secrets import secrets_in, secrets_in_arguments, secrets_in_urls
from trunkline.sessions.engine import Engine, EngineChoice
from trunkline.store.redaction import REDACTOR

_DEPTH_VARIABLE = "TRUNKLINE_DEPTH"
_LONGEST_CHAIN = 8


def choose_engine(named: NamedEngine, config: Config) -> EngineChoice:
    """Raises ConfigError. From here on, the engine's secrets are redacted."""
    settings = named.settings or EngineConfig()
    adapter: type[Engine] = plugins.load("engines", named.kind)
    depth = os.environ.get(_DEPTH_VARIABLE, "")
    if len(depth) >= _LONGEST_CHAIN:
        raise ConfigError(f"{_LONGEST_CHAIN} gateways have each started the next. Is the engine Trunkline?")
    if not (named.command or settings.command or adapter.has_default_command):
        raise ConfigError(f"The {named.kind} engine has no program of its own. {adapter.how_to_install}")
    argv = [*(named.command or [settings.command or adapter.program]), *settings.args]
    env = _inherited(config) | settings.env | {_DEPTH_VARIABLE: depth + "+"}
    keys = [env.get(name, "") for name in adapter.key_variables]
    REDACTOR.add([*keys, *saved_keys().values(), *secrets_in(settings.env), *secrets_in_arguments(argv)])
    return EngineChoice(
        kind=named.kind,
        adapter=adapter,
        argv=argv,
        env=env,
        call_limit_sec=settings.call_limit_sec or adapter.call_limit_sec,
        max_tools=settings.max_tools or adapter.max_tools,
        startup_timeout_sec=settings.startup_timeout_sec,
    )


def _inherited(config: Config) -> dict[str, str]:
    """Our environment, less what would let an engine into the gateway or its store."""
    withheld = {client.token for client in config.clients.values()}
    if store := config.store:
        withheld |= {store, *secrets_in_urls([store]), os.environ.get("PGPASSWORD")}
    return {
        name: value
        for name, value in os.environ.items()
        if name not in (tokens.CLIENT_VARIABLE, tokens.OPERATOR_VARIABLE) and value not in withheld
    }
