"""The commands and their flags. Each imports its own code when it runs, so that start-up stays short."""

import gc
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from trunkline import __version__

_Command = TypeVar("_Command", bound=Callable[..., None])


_config_option = click.option(
    "--config",
    "config_files",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A config file. Repeatable; later files win.",
)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


def _gateway_options(command: _Command) -> _Command:
    options = [
        click.option(
            "--engine",
            default="openseek",
            show_default=True,
            metavar="NAME",
            help="openseek, symphony, or a name from the config's engines.",
        ),
        click.option(
            "--engine-command",
            metavar="CMD",
            help="Replaces the engine's executable. Split as a shell would, and never run through one.",
        ),
        _config_option,
        click.option(
            "--record",
            type=click.Path(path_type=Path),
            metavar="DIR",
            help="Write each session's events, unredacted, to DIR/SESSION.jsonl.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="trunkline")
def main() -> None:
    """A protocol gateway for coding agents. To see it work, run: trunkline demo"""
    # By default, the collector goes over the growing heap hundreds of times during start-up, and again for
    # each burst of events.
    gc.set_threshold(50_000)


@main.command()
@_gateway_options
def acp(**options: Any) -> None:
    """Serve an editor as an ACP agent on stdio.

    \b
    Example:
      trunkline acp --engine symphony
    """
    from trunkline.cli.hosting import serve_front

    serve_front("acp", options)


@main.command()
@click.option("--http", metavar="[HOST:]PORT", help="Serve /mcp over HTTP instead. Port 0 picks a free one.")
@_config_option
def mcp(**options: Any) -> None:
    """Serve all your MCP servers as one, on stdio.

    \b
    Examples:
      trunkline mcp --config ~/.cursor/mcp.json
      trunkline mcp --http 8800
    """
    from trunkline.cli.hosting import serve_front

    serve_front("mcp" if options["http"] is None else "mcp-http", options)


@main.group(invoke_without_command=True)
@_json_option
@_config_option
@click.pass_context
def tools(context: click.Context, /, as_json: bool, **options: Any) -> None:
    """List each server's state and its tools.

    \b
    Example:
      trunkline tools --config servers.json
    """
    if context.invoked_subcommand is None:
        from trunkline.cli.tools import list_tools

        list_tools(as_json, options)


@tools.command()
@click.argument("name")
@click.argument("arguments", metavar="[JSON]", default="{}")
@_json_option
@_config_option
@click.pass_context
def call(
    context: click.Context, name: str, arguments: str, as_json: bool, config_files: tuple[Path, ...]
) -> None:
    """Call one tool.

    \b
    Example:
      trunkline tools call files__read_file '{"path": "a.txt"}'
    """
    from trunkline.cli.tools import call_tool

    outer = context.parent.params if context.parent else {}
    options = {"config_files": (*outer["config_files"], *config_files)}
    sys.exit(call_tool(name, arguments, as_json or outer["as_json"], options))


@main.command()
@click.argument("server")
@_config_option
def login(server: str, **options: Any) -> None:
    """Log in to a remote server, given by name or URL, in your browser.

    \b
    Example:
      trunkline login docs --config servers.json
    """
    from trunkline.cli.login import log_in

    sys.exit(log_in(server, options))


@main.command()
@click.argument("prompt")
@click.option("--json", "as_json", is_flag=True, help="Print the events, one JSON object a line.")
@_gateway_options
def run(prompt: str, as_json: bool, **options: Any) -> None:
    """Run one prompt in this folder.

    Permission is asked on the terminal. Without one, a call that needs it is refused.

    \b
    Example:
      trunkline run --engine symphony --config servers.json "What changed today?"
    """
    from trunkline.cli.run import run_prompt

    sys.exit(run_prompt(prompt, as_json, options))


@main.command()
def demo() -> None:
    """Show the whole path offline, with a simulated engine."""
    from trunkline.demo.tour import show

    sys.exit(show())
