"""`trunkline ui`: serves the local page."""

import sys
from pathlib import Path

import click

from trunkline.app import Gateway
from trunkline.cli.hosting import run_gateway, until_stopped
from trunkline.interfaces.command_line import audit_option, config_option
from trunkline.ui.server import serve


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="PORT", help="By default a free one."
)
@click.option("--no-browser", is_flag=True, help="Only print the address, as it does in a pipe.")
@config_option
@audit_option
def ui(port: int, no_browser: bool, config_files: tuple[Path, ...], audit: Path | None) -> None:
    """Show servers, calls and sessions on a local page.

    \b
    Example:
      trunkline ui --port 8801 --no-browser
    """

    async def show(gateway: Gateway) -> None:
        with until_stopped():
            await serve(gateway.store, port, opens_browser=sys.stdout.isatty() and not no_browser)

    run_gateway({"config_files": config_files, "audit": audit}, show)
