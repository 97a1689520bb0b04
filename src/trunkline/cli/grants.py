"""`trunkline grants`: what is always allowed."""

from typing import Any

import click

from trunkline.app import Gateway
from trunkline.cli.hosting import host
from trunkline.cli.listing import local_time, print_json, print_table
from trunkline.config.model import ConfigError
from trunkline.store.grants import Grant
from trunkline.text import inert

_SHORT_ID = 8


def list_grants(as_json: bool, options: dict[str, Any]) -> None:
    async def show(gateway: Gateway) -> None:
        grants = gateway.store.grants.all()
        if as_json:
            print_json(grant.to_wire() for grant in grants)
        else:
            rows = ([it.id[:_SHORT_ID], _name(it), local_time(it.granted), it.project] for it in grants)
            print_table(("ID", "TOOL", "GRANTED", "PROJECT"), rows, "Nothing is always allowed.")

    host(options, show)


def revoke_grants(names: tuple[str, ...], everything: bool, options: dict[str, Any]) -> None:
    async def revoke(gateway: Gateway) -> None:
        if everything == bool(names):
            raise ConfigError("Give the ids or tools that `trunkline grants` lists, or else --all.")
        grants = gateway.store.grants.all()
        for name in names:
            if not any(_answers_to(grant, name) for grant in grants):
                raise ConfigError(f"There is no grant {name!r}. `trunkline grants` lists them.")
        doomed = [it for it in grants if everything or any(_answers_to(it, name) for name in names)]
        gateway.store.grants.revoke(grant.id for grant in doomed)
        for grant in doomed:
            click.echo(inert(f"Revoked {_name(grant)} in {grant.project}"))

    host(options, revoke)


def _name(grant: Grant) -> str:
    return f"{grant.server}__{grant.tool}"


def _answers_to(grant: Grant, name: str) -> bool:
    return name in (grant.id, grant.id[:_SHORT_ID], _name(grant))
