"""The commands that serve a front: `acp`, `mcp`, and one for each other front that is installed."""

import os
from functools import partial
from typing import Any

import click

from trunkline import plugins, telemetry
from trunkline.app import Gateway
from trunkline.cli.flags import lazy_option, max_name_length_option
from trunkline.cli.hosting import ProcessRunner, serve_until_stopped
from trunkline.control.socket import answer_control
from trunkline.interfaces.command_line import engine_options, logging_options, record_option
from trunkline.interfaces.front import OPERATOR_VARIABLE


@click.command()
@engine_options()
@record_option
@max_name_length_option
@logging_options
@click.option(
    "--login", "wants_login", is_flag=True, help="Log in to the engine, or save its API key, and exit."
)
@click.option("--login-method", metavar="ID", help="As --login, with this one of an ACP agent's methods.")
def acp(wants_login: bool, login_method: str | None, **options: Any) -> None:
    """Serve an editor as an ACP agent on stdio.

    \b
    Example:
      trunkline acp --engine symphony
    """
    if wants_login or login_method is not None:
        from trunkline.cli.login import log_in_to_engine  # The handshake must not wait for it.

        log_in_to_engine(options, login_method)
    else:
        ProcessRunner().serve("acp", plugins.load("fronts", "acp"), options)


@click.command()
@click.option("--http", metavar="[HOST:]PORT", help="Serve /mcp over HTTP instead. Port 0 picks a free one.")
@engine_options("With it, the tool `agent` is offered too.")
@lazy_option
@record_option
@max_name_length_option
@logging_options
def mcp(http: str | None, **options: Any) -> None:
    """Serve all your MCP servers as one, on stdio.

    \b
    Examples:
      trunkline mcp --config ~/.cursor/mcp.json
      trunkline mcp --http 8800
      trunkline mcp --engine symphony
    """

    async def serve_on_http(gateway: Gateway) -> None:
        if os.environ.get(OPERATOR_VARIABLE):  # Without it, nobody can read /metrics.
            telemetry.start_counting()
        await plugins.load("fronts", "mcp-http")(gateway, http, partial(answer_control, gateway))

    if http is None:
        ProcessRunner().serve("mcp", plugins.load("fronts", "mcp"), options)
    else:
        serve_until_stopped("mcp-http", serve_on_http, options)


def installed_front(name: str) -> click.Command:
    if isinstance(front := plugins.load("fronts", name), click.Command):  # It has flags of its own.
        return front

    @click.command(name, help=front.__doc__, epilog=f"Example: trunkline {name} --engine symphony")
    @engine_options()
    @record_option
    @logging_options
    def serve(**options: Any) -> None:
        serve_until_stopped(name, front, options)  # It keeps stdin and stdout, to use as it likes.

    return serve
