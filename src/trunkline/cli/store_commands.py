"""The commands that read and tidy the store, and their flags."""

from pathlib import Path
from typing import Any

import click

from trunkline.cli.flags import config_option, engine_options, json_option, own_or_outer, with_outer

_Files = tuple[Path, ...]
_ENGINES_OWN = "Lists only its sessions in this folder, with those that it made without Trunkline."


@click.command()
@click.option("--session", metavar="ID")
@click.option("--client", metavar="NAME")
@click.option("--server", metavar="NAME")
@click.option("--tool", metavar="NAME", help="The exposed name, or the server's own.")
@click.option(
    "--verdict",
    type=click.Choice(["yes", "no", "unknown"]),
    help="Failed calls, by whether they were delivered.",
)
@click.option("--since", metavar="WHEN", help="An age such as 30m, 2h or 7d, or an ISO date or time.")
@click.option("--until", metavar="WHEN")
@click.option(
    "--limit", type=click.IntRange(1, 10**12), metavar="N", help="Only the last N. A table has 50 by default."
)
@json_option
@config_option
def calls(limit: int | None, as_json: bool, config_files: _Files, **filters: Any) -> None:
    """List the MCP calls in the ledger, oldest first.

    \b
    Example:
      trunkline calls --verdict unknown --since 1d
    """
    from trunkline.cli.calls import list_calls

    list_calls(filters, limit, as_json, {"config_files": config_files})


@click.group(invoke_without_command=True)
@json_option
@config_option
@click.pass_context
def grants(context: click.Context, /, as_json: bool, **options: Any) -> None:
    """List or revoke what is always allowed.

    \b
    Examples:
      trunkline grants
      trunkline grants revoke files__write_file
    """
    if context.invoked_subcommand is None:
        from trunkline.cli.grants import list_grants

        list_grants(as_json, options)


@grants.command("list")
@json_option
@config_option
def grants_list(as_json: bool, config_files: _Files) -> None:
    """List the grants.

    \b
    Example:
      trunkline grants list --json
    """
    from trunkline.cli.grants import list_grants

    list_grants(own_or_outer("as_json"), with_outer(config_files))


@grants.command()
@click.argument("names", metavar="[ID|SERVER__TOOL]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Revoke every grant.")
@config_option
def revoke(names: tuple[str, ...], everything: bool, config_files: _Files) -> None:
    """Ask again before these tools, in running gateways too.

    \b
    Example:
      trunkline grants revoke files__write_file
    """
    from trunkline.cli.grants import revoke_grants

    revoke_grants(names, everything, with_outer(config_files))


@click.group(invoke_without_command=True)
@json_option
@engine_options(_ENGINES_OWN)
@click.pass_context
def sessions(context: click.Context, /, as_json: bool, **options: Any) -> None:
    """List, show, export or delete stored sessions. The start of an id is enough.

    \b
    Examples:
      trunkline sessions
      trunkline sessions export 3f2a > thread.md
    """
    if context.invoked_subcommand is None:
        from trunkline.cli.sessions import list_sessions

        list_sessions(as_json, options)


@sessions.command("list")
@json_option
@engine_options(_ENGINES_OWN)
def sessions_list(as_json: bool, config_files: _Files, **options: Any) -> None:
    """List the sessions, newest first.

    \b
    Example:
      trunkline sessions list --engine symphony
    """
    from trunkline.cli.sessions import list_sessions

    list_sessions(
        own_or_outer("as_json"), {it: own_or_outer(it) for it in options} | with_outer(config_files)
    )


@sessions.command()
@click.argument("session")
@json_option
@config_option
def show(session: str, as_json: bool, config_files: _Files) -> None:
    """Print a session as `trunkline run` would have.

    \b
    Example:
      trunkline sessions show 3f2a
    """
    from trunkline.cli.sessions import show_session

    show_session(session, "events" if own_or_outer("as_json") else "terminal", with_outer(config_files))


@sessions.command()
@click.argument("session")
@click.option(
    "--format", "form", type=click.Choice(["markdown", "events"]), default="markdown", show_default=True
)
@config_option
def export(session: str, form: str, config_files: _Files) -> None:
    """Print a session as Markdown, or as one event a line.

    \b
    Example:
      trunkline sessions export 3f2a > thread.md
    """
    from trunkline.cli.sessions import show_session

    show_session(session, form, with_outer(config_files))


@sessions.command()
@click.argument("wanted", metavar="SESSION...", nargs=-1, required=True)
@config_option
def delete(wanted: tuple[str, ...], config_files: _Files) -> None:
    """Delete sessions. Their calls stay in the ledger, and the engine keeps its own copy.

    \b
    Example:
      trunkline sessions delete 3f2a 91c0
    """
    from trunkline.cli.sessions import delete_sessions

    delete_sessions(wanted, with_outer(config_files))
