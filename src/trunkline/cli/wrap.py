"""`trunkline wrap`."""

from typing import Any

import click

from trunkline import plugins
from trunkline.cli.flags import lazy_option
from trunkline.cli.hosting import ProcessRunner
from trunkline.config.servers.wrap import Wrap
from trunkline.interfaces.channel import ClientChannel
from trunkline.interfaces.command_line import config_option, logging_options
from trunkline.interfaces.front import Gateway
from trunkline.wire.posix.environment import given_environment


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", required=True, metavar="NAME", help="The server's name in rules, calls and status.")
@click.option("--apps", is_flag=True, help="The host shows MCP Apps, though it does not declare them.")
@lazy_option
@config_option
@logging_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def wrap(name: str, apps: bool, command: tuple[str, ...], **options: Any) -> None:
    """Serve one MCP server on stdio, looking like itself.

    It gains verdicts, restarts, the ledger, rules and the repeat guard.

    \b
    Example:
      trunkline wrap --name git -- uvx mcp-server-git
    """
    if not name.strip() or not name.isprintable():
        raise click.BadParameter("give it the server's name, such as git.", param_hint="--name")
    if not command[0]:
        raise click.BadParameter("its first word is empty.", param_hint="COMMAND")
    options["wrap"] = Wrap(name, command, given_environment(), shows_apps=apps)
    ProcessRunner().serve("wrap", _serve, options)


async def _serve(gateway: Gateway, channel: ClientChannel) -> None:
    await plugins.load("fronts", "mcp")(gateway, channel)  # It loads while the server is starting.
