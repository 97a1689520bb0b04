"""`trunkline acp --login`: saves an API key for the engine."""

from typing import Any

import click

from trunkline.app import Gateway
from trunkline.cli.hosting import exit_with, host
from trunkline.config.keys import keys_file, save_key
from trunkline.config.model import ConfigError
from trunkline.sessions.engine import EngineChoice


def ask_for_key(options: dict[str, Any]) -> None:
    async def find_engine(gateway: Gateway) -> EngineChoice:
        return gateway.engine

    engine = host(options, find_engine)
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
        save_key(variable, click.prompt(f"{variable} (not shown)", hide_input=True).strip())
    except ConfigError as error:
        exit_with(error)
    click.echo(f"Saved in {keys_file()}, which only you can read. Send your prompt again.")
    if engine.env.get(variable):
        click.echo(f"{variable} is also set in the environment, and that value wins.")
