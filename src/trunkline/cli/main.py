"""The commands and their flags. Each imports its own code when it runs, so that start-up stays short."""

import os
import sys
from pathlib import Path
from typing import Any, TextIO

import click

from trunkline import __version__
from trunkline.cli import control_commands, setup_commands, store_commands, ui_command
from trunkline.cli.flags import (
    config_option,
    engine_options,
    json_option,
    logging_options,
    max_name_length_option,
    own_or_outer,
    record_option,
    session_option,
    with_outer,
)
from trunkline.cli.garbage import collect_rarely

_INTERRUPTED = 130  # As a shell reports it.


class _Commands(click.Group):
    """Each installed front that has no command here gets one."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        from trunkline import plugins

        return sorted({*self.commands, *plugins.names("fronts")} - {"mcp-http"})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or cmd_name not in self.list_commands(ctx):
            return self.commands.get(cmd_name)
        from trunkline import plugins
        from trunkline.cli.hosting import serve_front

        if isinstance(front := plugins.load("fronts", cmd_name), click.Command):  # It has flags of its own.
            return front

        @click.command(
            cmd_name, help=front.__doc__, epilog=f"Example: trunkline {cmd_name} --engine symphony"
        )
        @engine_options()
        @record_option
        @logging_options
        def serve(**options: Any) -> None:
            serve_front(cmd_name, options)

        return serve

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except* KeyboardInterrupt:  # A task group may have wrapped it.
            raise SystemExit(_INTERRUPTED) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="trunkline")
@click.pass_context
def main(context: click.Context, /) -> None:
    """A protocol gateway for coding agents.

    \b
    Examples:
      trunkline demo
      trunkline setup zed --engine symphony --write
      trunkline doctor zed
    """
    if os.environ.get("NO_COLOR"):
        context.color = False
    collect_rarely()


for _command in (
    *(setup_commands.setup, setup_commands.doctor, setup_commands.schema, setup_commands.completion),
    *(store_commands.sessions, store_commands.calls, store_commands.grants),
    *(control_commands.status, ui_command.ui),
):
    main.add_command(_command)


@main.command()
@engine_options()
@record_option
@max_name_length_option
@logging_options
@click.option("--login", "wants_login", is_flag=True, help="Ask for the engine's API key, save it, and exit.")
def acp(wants_login: bool, **options: Any) -> None:
    """Serve an editor as an ACP agent on stdio.

    \b
    Example:
      trunkline acp --engine symphony
    """
    from trunkline.cli.hosting import serve_front

    if wants_login:
        from trunkline.cli.keys import ask_for_key

        ask_for_key(options)
    else:
        serve_front("acp", options)


@main.command()
@click.option("--http", metavar="[HOST:]PORT", help="Serve /mcp over HTTP instead. Port 0 picks a free one.")
@engine_options("With it, the tool `agent` is offered too.")
@record_option
@max_name_length_option
@logging_options
def mcp(**options: Any) -> None:
    """Serve all your MCP servers as one, on stdio.

    \b
    Examples:
      trunkline mcp --config ~/.cursor/mcp.json
      trunkline mcp --http 8800
      trunkline mcp --engine symphony
    """
    from trunkline.cli.hosting import serve_front

    serve_front("mcp" if options["http"] is None else "mcp-http", options)


@main.group(invoke_without_command=True)
@json_option
@config_option
@logging_options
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
@json_option
@config_option
@logging_options
def call(name: str, arguments: str, as_json: bool, config_files: tuple[Path, ...], **logging: Any) -> None:
    """Call one tool.

    \b
    Example:
      trunkline tools call files__read_file '{"path": "a.txt"}'
    """
    from trunkline.cli.tools import call_tool

    options = with_outer(config_files) | {flag: own_or_outer(flag) for flag in logging}
    sys.exit(call_tool(name, arguments, own_or_outer("as_json"), options))


@main.command()
@click.argument("server")
@config_option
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
@session_option
@click.option("--json", "as_json", is_flag=True, help="Print the events, one JSON object a line.")
@engine_options()
@record_option
@logging_options
def run(prompt: str, session: str | None, as_json: bool, **options: Any) -> None:
    """Run one prompt in this folder.

    Permission is asked on the terminal. Without one, a call that needs it is refused.

    \b
    Example:
      trunkline run --engine symphony --config servers.json "What changed today?"
    """
    from trunkline.cli.run import run_prompt

    sys.exit(run_prompt(prompt, session, as_json, options))


@main.command()
@click.argument("file", type=click.File(encoding="utf-8-sig", errors="replace"))
def check(file: TextIO) -> None:
    """Check that a recorded stream of events obeys the laws.

    \b
    Example:
      trunkline run --json "hi" | trunkline check -
    """
    from trunkline.cli.check import check_stream

    sys.exit(check_stream(file))


@main.command()
def demo() -> None:
    """Show the whole path offline, with a simulated engine.

    \b
    Example:
      trunkline demo
    """
    from trunkline.demo.tour import show

    sys.exit(show())
