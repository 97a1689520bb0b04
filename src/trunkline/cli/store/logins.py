"""`trunkline logins`: the logins that named clients have handed to a team's gateway."""

from pathlib import Path

import click

from trunkline.app import Gateway
from trunkline.cli.flags import json_option
from trunkline.cli.hosting import run_gateway
from trunkline.cli.listing import print_json, print_table
from trunkline.config.errors import ConfigError
from trunkline.interfaces import audit as trail
from trunkline.interfaces.command_line import audit_option, config_option
from trunkline.text import visible


@click.command()
@click.option("--forget", "client", metavar="CLIENT", help="Delete all of this client's logins.")
@json_option
@config_option
@audit_option
def logins(client: str | None, as_json: bool, config_files: tuple[Path, ...], audit: Path | None) -> None:
    """List the logins that a gateway keeps for its clients, or delete a client's.

    It needs no key, shows no token, and contacts no server.

    \b
    Examples:
      trunkline logins --config team.json
      trunkline logins --forget oidc:ann --config team.json
    """

    async def work(gateway: Gateway) -> None:
        found = await gateway.store.logins.owners()
        if client is not None:
            if not (found := [it for it in found if it.client == client]):
                raise ConfigError(f"{client[:300]!r} has no stored login. `trunkline logins` lists them.")
            await gateway.store.logins.forget(client)
            for it in found:
                trail.note("logout", client=client, server=it.server, by="operator")
        if as_json:
            print_json(it._asdict() for it in found)
        elif client is None:
            print_table(("CLIENT", "SERVER"), found, "No logins are stored. For a team, give its --config.")
        else:
            servers = ", ".join(it.server for it in found)
            click.echo(visible(f"Deleted the logins of {client} to {servers}. The tokens were not revoked."))

    run_gateway({"config_files": config_files, "audit": audit}, work)
