"""`trunkline login`: gets a remote server's OAuth token."""

from typing import Any

import click

from trunkline.app import Gateway
from trunkline.cli.hosting import complain, host
from trunkline.config.model import ConfigError
from trunkline.text import inert


def log_in(server: str, options: dict[str, Any]) -> int:
    async def work(gateway: Gateway) -> int:
        login = gateway.login_to(server)
        try:
            await login(lambda text: click.echo(inert(text), err=True))
        except ConfigError as error:
            complain(error)
            return 1
        return 0

    return host(options, work)
