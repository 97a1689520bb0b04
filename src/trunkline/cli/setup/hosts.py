"""The HOST argument of `setup` and `doctor`."""

from collections.abc import Callable
from pathlib import Path

import click

from trunkline.config.hosts.host import Host
from trunkline.config.hosts.known import HOSTS, find_host


def _parse_host(context: click.Context, parameter: click.Parameter, typed: str | None) -> Host | None:
    if typed is None or (host := find_host(typed)):
        return None if typed is None else host
    names = _host_names(context, parameter, typed) or _host_names(context, parameter, "")
    raise click.BadParameter(f"{typed!r} names no one host. Give one of: {', '.join(names)}.")


def _host_names(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return [host.name for host in HOSTS if host.name.startswith(start.lower())]


def host_argument(*, required: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.argument("host", required=required, callback=_parse_host, shell_complete=_host_names)


entry_name_option = click.option(
    "--name", metavar="NAME", help="The name of an editor's agent, or of a team's entry."
)
host_file_option = click.option(
    "--file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The host's settings, if not the user-wide ones: a project's, say.",
)
