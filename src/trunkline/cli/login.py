"""The two logins: to the engine, and an OAuth token for a remote server."""

import sys
from pathlib import Path
from typing import Any

import click

from trunkline import plugins
from trunkline.app import Gateway
from trunkline.cli.hosting import complain, exit_with, run_gateway
from trunkline.config.api_keys import keys_file, save_key
from trunkline.config.entries import BrokenServer, ServerConfig
from trunkline.config.errors import ConfigError
from trunkline.config.model import Config
from trunkline.hub.servers.pool import remote_of
from trunkline.interfaces.command_line import (
    config_option,
)
from trunkline.interfaces.connection import Remote
from trunkline.interfaces.engine import EngineError
from trunkline.interfaces.front import CLIENT_VARIABLE
from trunkline.sessions.engines.choice import EngineChoice
from trunkline.text import inert
from trunkline.wire.limits import Limits
from trunkline.wire.posix.process import SpawnError, find_program


@click.command()
@click.argument("server")
@click.option(
    "--forget", is_flag=True, help="Log out: delete the stored tokens, and revoke them if possible."
)
@click.option(
    "--gateway",
    "team",
    metavar="URL",
    help=f"Log in to a server of this team's gateway, which keeps the login as yours. You sign in to the "
    f"gateway in your browser too, unless {CLIENT_VARIABLE} holds your token.",
)
@config_option
def login(server: str, forget: bool, team: str | None, **options: Any) -> None:
    """Log in to a remote server, given by name or URL, in your browser.

    \b
    Examples:
      trunkline login docs --config servers.json
      trunkline login tracker --gateway https://tools.example.com/mcp
    """

    async def work(gateway: Gateway) -> int:
        remote = _remote(server if team is None else team, gateway.config, gateway.limits)
        say, login = (lambda text: click.echo(inert(text), err=True)), plugins.load("tools", "login")
        try:
            await login(remote, say, forget, None if team is None else server)
        except ConfigError as error:
            complain(error)
            return 1
        return 0

    sys.exit(run_gateway(options, work))


def log_in_to_engine(options: dict[str, Any], method_id: str | None) -> None:
    async def find_engine(gateway: Gateway) -> EngineChoice:
        return gateway.session_manager.engine

    engine = run_gateway(options, find_engine)
    if not engine.adapter.has_own_login and method_id is None:
        _ask_for_key(engine)
        return
    try:
        find_program(engine.argv[0], Path.cwd(), engine.env)
        engine.adapter.log_in(engine.launch(), method_id)
    except SpawnError as error:
        exit_with(ConfigError(f"The engine's {error}. {engine.how_to_install}"))
    except EngineError as error:
        exit_with(ConfigError(str(error)))


def _ask_for_key(engine: EngineChoice) -> None:
    if not (variables := engine.adapter.key_variables):
        exit_with(
            ConfigError(
                f"Trunkline knows of no key for the {engine.kind} engine. Log in with its own command."
            )
        )
    click.echo(f"Which key does {engine.kind}'s model need?")
    for number, name in enumerate(variables, 1):
        click.echo(f"  {number}) {name}")
    variable = variables[click.prompt("Number", default=1, type=click.IntRange(1, len(variables))) - 1]
    try:
        key = click.prompt(f"{variable} (not shown)", hide_input=True).strip()
        save_key(variable, key, replaces=engine.env.get(variable))
    except ConfigError as error:
        exit_with(error)
    click.echo(f"Saved in {keys_file()}, which only you can read. Your next prompt will use it.")
    if engine.env.get(variable):
        click.echo(f"It replaces the value that {variable} now has in the environment. Any other value wins.")


def _remote(server: str, config: Config, limits: Limits) -> Remote:
    """`server` is a configured name or a URL."""
    by_url = (it for it in config.servers.values() if isinstance(it, ServerConfig) and it.url == server)
    is_url = server.startswith(("http://", "https://"))
    entry = config.servers.get(server) or next(by_url, ServerConfig(url=server if is_url else None))
    if isinstance(entry, BrokenServer):
        raise ConfigError(entry.reason)
    if (remote := remote_of(server, entry, limits)) is None:
        raise ConfigError(f"{server!r} is not a remote server. Give its URL, or its name and --config.")
    return remote
