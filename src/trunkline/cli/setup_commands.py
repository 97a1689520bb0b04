"""The commands that set Trunkline up and check it, and their flags."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trunkline.cli.flags import engine_options, json_option, max_name_length_option

if TYPE_CHECKING:
    from trunkline.cli.setup.hosts import Host


def _find_host(context: click.Context, parameter: click.Parameter, typed: str | None) -> "Host | None":
    from trunkline.cli.setup.hosts import find_host

    if typed is None or (host := find_host(typed)):
        return None if typed is None else host
    names = _host_names(context, parameter, typed) or _host_names(context, parameter, "")
    raise click.BadParameter(f"{typed!r} names no one host. Give one of: {', '.join(names)}.")


def _host_names(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from trunkline.cli.setup.hosts import HOSTS

    return [host.name for host in HOSTS if host.name.startswith(start.lower())]


_file_option = click.option(
    "--file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The host's settings, if not the user-wide ones: a project's, say.",
)


@click.command()
@click.argument("host", callback=_find_host, shell_complete=_host_names)
@click.option("--write", "writes", is_flag=True, help="Put the entry in the host's file, and keep a backup.")
@_file_option
@engine_options("For an MCP host, it adds the tool `agent`.")
@max_name_length_option
def setup(host: "Host", file: Path | None, writes: bool, **options: Any) -> None:
    """Print Trunkline's entry for a host's settings, or write it there.

    HOST is zed or jetbrains, which get an ACP agent, or claude-desktop, claude-code, cursor, vscode or codex,
    which get an MCP server.

    \b
    Examples:
      trunkline setup zed --engine symphony --write
      trunkline setup cursor --config servers.json
      trunkline setup claude-code --file .mcp.json --write
    """
    from trunkline.app import Options
    from trunkline.cli.setup.command import set_up

    set_up(host, file, writes, Options(**options))


@click.command()
@click.argument("host", required=False, callback=_find_host, shell_complete=_host_names)
@_file_option
@click.option(
    "--timeout",
    type=click.IntRange(1, 10**6),
    default=20,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for each engine and server.",
)
@json_option
@engine_options("By default, all that the config names.")
def doctor(host: "Host | None", file: Path | None, timeout: int, as_json: bool, **options: Any) -> None:
    """Check the config, engines, servers and store, and say how to mend them.

    With HOST, it uses the flags and variables of that host's entry. It exits with 1 if a check fails.

    \b
    Examples:
      trunkline doctor zed
      trunkline doctor --config servers.json --timeout 60
    """
    if file and not host:
        raise click.UsageError(
            "--file is a host's file, so name the HOST too. For a config file, use --config."
        )
    from trunkline.app import Options
    from trunkline.cli.doctor.command import examine

    sys.exit(examine(host, file, timeout, as_json, Options(**options)))


@click.command()
def schema() -> None:
    """Print the JSON Schema of a config file.

    \b
    Example:
      trunkline schema > config.schema.json
    """
    from trunkline.config.schema import config_schema

    click.echo(json.dumps(config_schema(), indent=1))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, /, shell: str) -> None:
    """Print the script that completes commands and flags in a shell.

    \b
    Examples:
      eval "$(trunkline completion bash)"
      trunkline completion fish > ~/.config/fish/completions/trunkline.fish
    """
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "trunkline", "_TRUNKLINE_COMPLETE", f"{shell}_source")
