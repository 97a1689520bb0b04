"""openseek's command line. Each command imports its own code, since `trunkline --help` loads this file."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from trunkline.interfaces.command_line import FrontRunner, engine_options, logging_options, record_option

_Command = Callable[..., None]

_PASSED_ON = "For an openseek engine."
_PLACE_FLAGS = [
    click.option("--dir", metavar="DIR", help="The workspace. By default this folder."),
    click.option("--session-root", metavar="DIR", help="Where logs are kept. By default .openseek in --dir."),
]
_SERVE_FLAGS = [
    logging_options,
    click.option("--session", metavar="ID", help="Create or resume this session, and keep its log."),
    click.option("--no-session", is_flag=True, help="Keep no log."),
    click.option("--mcp-config", metavar="FILE", multiple=True, help="More MCP servers. Repeatable."),
    click.option("--approval", metavar="POLICY", help="ask, always, or never, which refuses (the default)."),
    click.option("--model", metavar="NAME", help="Used if the engine offers it."),
    click.option("--thinking", metavar="LEVEL", help="Used if the engine offers it."),
    click.option("--api-key", metavar="KEY", help=_PASSED_ON),
    click.option("--api-url", metavar="URL", help=_PASSED_ON),
    click.option("--max-steps", metavar="N", help=_PASSED_ON),
    click.option("--system-prompt-file", metavar="FILE", help=_PASSED_ON),
    click.option("--system-prompt-addendum-file", metavar="FILE", help="Instructions for the model."),
    click.option("--global-skills-dir", metavar="DIR", help=_PASSED_ON),
    click.option("--skills-dir", multiple=True, hidden=True),
    click.option("--review-gate", is_flag=True, hidden=True),
    click.option("--review-deadline", hidden=True),
    click.option("--retry-attempts", hidden=True),
    click.option("--retry-backoff-ms", hidden=True),
]


def _takes(*flags: Callable[[_Command], _Command]) -> Callable[[_Command], _Command]:
    def add(command: _Command) -> _Command:
        for flag in reversed([engine_options(), record_option, *_PLACE_FLAGS, *flags]):
            command = flag(command)
        return command

    return add


def _all_flags() -> dict[str, Any]:
    """A flag may come before or after a command's name. The later one wins, and repeatable ones add up."""
    flags: dict[str, Any] = {}
    context: click.Context | None = click.get_current_context()
    while context:
        for name, value in context.params.items():
            if isinstance(value, tuple):
                flags[name] = (*value, *flags.get(name, ()))
            elif flags.get(name) in (None, False):
                flags[name] = value
        context = context.parent
    return flags


@click.group("openseek", context_settings={"help_option_names": ["-h", "--help"]})
@_takes(*_SERVE_FLAGS)
def main(**_: Any) -> None:
    """Stand in for openseek, so that its UIs can drive any engine.

    \b
    Example:
      trunkline openseek serve --engine symphony --session work --approval ask
    """


@main.command()
@_takes(*_SERVE_FLAGS)
@click.pass_obj
def serve(runner: FrontRunner, /, **_: Any) -> None:
    """Read openseek's commands from stdin, and write its events to stdout.

    \b
    Example:
      trunkline openseek serve --engine symphony --approval ask
    """
    from trunkline_openseek.front import connection

    flags = _all_flags()
    runner.serve("openseek", partial(connection.serve, flags=flags), flags)


@main.group()
@_takes()
def sessions(**_: Any) -> None:
    """Read the session logs.

    \b
    Example:
      trunkline openseek sessions list
    """


@sessions.command("list")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text")
@_takes()
@click.pass_obj
def list_sessions(runner: FrontRunner, /, form: str, **_: Any) -> None:
    """List the sessions, newest first.

    \b
    Example:
      trunkline openseek sessions list --format json
    """
    from trunkline_openseek.front.stored import print_list

    print_list(runner, _all_flags(), as_json=form == "json")


@sessions.command()
@click.argument("session_id", metavar="ID")
@_takes()
@click.pass_obj
def show(runner: FrontRunner, /, session_id: str, **_: Any) -> None:
    """Print a session's log as one JSON object.

    \b
    Example:
      trunkline openseek sessions show work
    """
    from trunkline_openseek.front.stored import print_session

    print_session(runner, _all_flags(), session_id)
