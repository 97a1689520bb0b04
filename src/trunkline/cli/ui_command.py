"""`trunkline ui` and its flags."""

import sys
from pathlib import Path

import click

from trunkline.cli.flags import config_option


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="PORT", help="By default a free one."
)
@click.option("--no-browser", is_flag=True, help="Only print the address, as it does in a pipe.")
@config_option
def ui(port: int, no_browser: bool, config_files: tuple[Path, ...]) -> None:
    """Show servers, calls and sessions on a local page.

    \b
    Example:
      trunkline ui --port 8801 --no-browser
    """
    from trunkline.cli.hosting import serve_until_stopped
    from trunkline.ui.server import serve

    opens_browser = sys.stdout.isatty() and not no_browser
    serve_until_stopped(
        lambda gateway: serve(gateway.store, port, opens_browser=opens_browser),
        {"config_files": config_files},
    )
