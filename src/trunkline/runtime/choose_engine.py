"""Settles how the named engine is run: its adapter, its command line and what it inherits."""

import os
import re

from trunkline import plugins
from trunkline.config.api_keys import saved_keys
from trunkline.config.entries import EngineConfig
from trunkline.config.errors import ConfigError
from trunkline.config.model import Config, NamedEngine
from trunkline.config.secrets import secrets_in, secrets_in_arguments
from trunkline.interfaces.engine import Engine
from trunkline.redaction import REDACTOR
from trunkline.runtime.engine_command import command_line, environment
from trunkline.runtime.handshakes import RememberedHandshake, digest_of_command
from trunkline.sessions.engines.choice import EngineChoice


def choose_engine(named: NamedEngine, config: Config) -> EngineChoice:
    """Raises ConfigError. From here on, the engine's secrets are redacted."""
    settings = named.settings or EngineConfig()
    adapter: type[Engine] = plugins.load("engines", named.kind)
    env, known = environment(named, config), named.ready or adapter
    if (argv := command_line(named, adapter.program if adapter.has_default_command else None)) is None:
        raise ConfigError(f"The {named.kind} engine has no program of its own. {adapter.how_to_install}")
    keys = [env.get(name, "") for name in known.key_variables]
    REDACTOR.add([*keys, *saved_keys().values(), *secrets_in(settings.env), *secrets_in_arguments(argv)])
    return EngineChoice(
        name=named.name,
        kind=named.kind,
        entry=entry_of(named),
        adapter=adapter,
        how_to_install=known.how_to_install,
        ready=named.ready,
        argv=argv,
        env=env,
        call_limit_sec=settings.call_limit_sec or adapter.call_limit_sec,
        max_tools=settings.max_tools or adapter.max_tools,
        is_users_cap=bool(settings.max_tools),
        startup_timeout_sec=settings.startup_timeout_sec,
        remember_handshake=RememberedHandshake(named).keep,
    )


def entry_of(named: NamedEngine) -> str:
    """Its name, or with --engine-command `NAME:PROGRAM:DIGEST`. Stored sessions depend on this spelling."""
    if not named.command:
        return named.name
    program = re.match(r"[\w.-]{0,40}", os.path.basename(named.command[0]))
    assert program
    return f"{named.name}:{program[0]}:{digest_of_command(named.command)[:8]}"
