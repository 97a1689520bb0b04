"""`trunkline grants`: what is always allowed."""

from pathlib import Path
from typing import Any

import click

from trunkline.app import Gateway
from trunkline.cli.flags import json_option, own_or_outer, with_outer
from trunkline.cli.hosting import run_gateway
from trunkline.cli.listing import local_time, print_json, print_table
from trunkline.config.errors import ConfigError
from trunkline.interfaces.command_line import config_option
from trunkline.store.grants import Grant
from trunkline.text import inert

_SHORT_ID = 8


@click.group(invoke_without_command=True)
@json_option
@config_option
@click.pass_context
def grants(context: click.Context, /, as_json: bool, **options: Any) -> None:
    """List or revoke what is always allowed.

    \b
    Examples:
      trunkline grants
      trunkline grants revoke files__write_file
    """
    if context.invoked_subcommand is None:
        _list_grants(as_json, options)


@grants.command("list")
@json_option
@config_option
def grants_list(as_json: bool, config_files: tuple[Path, ...]) -> None:
    """List the grants.

    \b
    Example:
      trunkline grants list --json
    """
    _list_grants(own_or_outer("as_json"), with_outer(config_files))


def _list_grants(as_json: bool, options: dict[str, Any]) -> None:
    async def show(gateway: Gateway) -> None:
        grants = gateway.store.grants.all()
        if as_json:
            print_json(grant.to_wire() for grant in grants)
        else:
            rows = ([it.id[:_SHORT_ID], _name(it), local_time(it.granted), it.project] for it in grants)
            print_table(("ID", "TOOL", "GRANTED", "PROJECT"), rows, "Nothing is always allowed.")

    run_gateway(options, show)


@grants.command()
@click.argument("names", metavar="[ID|SERVER__TOOL]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Revoke every grant.")
@config_option
def revoke(names: tuple[str, ...], everything: bool, config_files: tuple[Path, ...]) -> None:
    """Ask again before these tools, in running gateways too.

    \b
    Example:
      trunkline grants revoke files__write_file
    """

    async def work(gateway: Gateway) -> None:
        if everything == bool(names):
            raise ConfigError("Give the ids or tools that `trunkline grants` lists, or else --all.")
        grants = gateway.store.grants.all()
        for name in names:
            if not any(_is_named(grant, name) for grant in grants):
                raise ConfigError(f"There is no grant {name!r}. `trunkline grants` lists them.")
        chosen = [it for it in grants if everything or any(_is_named(it, name) for name in names)]
        gateway.store.grants.revoke(grant.id for grant in chosen)
        for grant in chosen:
            click.echo(inert(f"Revoked {_name(grant)} in {grant.project}"))

    run_gateway(with_outer(config_files), work)


def _name(grant: Grant) -> str:
    """One for an engine's own tools has no server, and is named by its scope."""
    return f"{grant.server}__{grant.tool}" if grant.server else grant.tool


def _is_named(grant: Grant, name: str) -> bool:
    return name in (grant.id, grant.id[:_SHORT_ID], _name(grant))
