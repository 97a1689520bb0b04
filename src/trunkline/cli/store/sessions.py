"""`trunkline sessions`: the stored sessions."""

import sys
from pathlib import Path
from typing import Any

import click

from trunkline.app import Gateway
from trunkline.cli.flags import json_option, own_or_outer, with_outer
from trunkline.cli.hosting import run_gateway
from trunkline.cli.listing import local_time, print_json, print_table
from trunkline.cli.run.transcript import Transcript
from trunkline.cli.store.export import as_markdown
from trunkline.cli.store.search import excerpt
from trunkline.config.errors import ConfigError
from trunkline.events.union import with_updates
from trunkline.interfaces.command_line import config_option, engine_options
from trunkline.runtime.sessions import stored_events
from trunkline.store.journal import Heading
from trunkline.text import inert

_ENGINES_OWN = "Lists only its sessions in this folder, with those that it made without Trunkline."
_search_option = click.option(
    "--search", metavar="WORDS", help="Only those with all these words in their prompts, answers or calls."
)


@click.group(invoke_without_command=True)
@_search_option
@json_option
@engine_options(_ENGINES_OWN)
@click.pass_context
def sessions(context: click.Context, /, as_json: bool, **options: Any) -> None:
    """List, show, export, move or delete stored sessions. The start of an id is enough.

    \b
    Examples:
      trunkline sessions
      trunkline sessions --search "login timeout"
      trunkline sessions export 3f2a > thread.md
    """
    if context.invoked_subcommand is None:
        _list_sessions(as_json, options)


@sessions.command("list")
@_search_option
@json_option
@engine_options(_ENGINES_OWN)
def sessions_list(as_json: bool, config_files: tuple[Path, ...], **options: Any) -> None:
    """List the sessions, newest first.

    \b
    Example:
      trunkline sessions list --engine symphony
    """
    _list_sessions(
        own_or_outer("as_json"), {it: own_or_outer(it) for it in options} | with_outer(config_files)
    )


@sessions.command()
@click.argument("session")
@json_option
@config_option
def show(session: str, as_json: bool, config_files: tuple[Path, ...]) -> None:
    """Print a session as `trunkline run` would have.

    \b
    Example:
      trunkline sessions show 3f2a
    """
    _show_session(session, "events" if own_or_outer("as_json") else "terminal", with_outer(config_files))


@sessions.command()
@click.argument("session")
@click.option(
    "--format", "form", type=click.Choice(["markdown", "events"]), default="markdown", show_default=True
)
@config_option
def export(session: str, form: str, config_files: tuple[Path, ...]) -> None:
    """Print a session as Markdown, or as one event a line.

    \b
    Example:
      trunkline sessions export 3f2a > thread.md
    """
    _show_session(session, form, with_outer(config_files))


@sessions.command()
@click.argument("wanted", metavar="[SESSION]...", nargs=-1)
@click.option(
    "--from", "entry", metavar="ENGINE", help="All that `trunkline sessions` shows with this engine."
)
@engine_options("The one to move them to.")
def move(wanted: tuple[str, ...], entry: str | None, config_files: tuple[Path, ...], **options: Any) -> None:
    """Give sessions to the same agent under its new command or name.

    \b
    Example:
      trunkline sessions move 3f2a --engine acp --engine-command "opencode acp"
    """

    async def work(gateway: Gateway) -> None:
        headings = [_find(gateway, it) for it in wanted]
        if entry:
            headings += [it for it in gateway.store.sessions.headings() if it.entry == entry]
        if not headings:
            raise ConfigError(
                "No session is named. Give an id, or --from an ENGINE that `trunkline sessions` shows."
            )
        for heading in headings:
            await gateway.session_manager.index.take_over(heading)
            click.echo(inert(f"Moved {heading.id} to {gateway.session_manager.engine.entry}"))

    run_gateway({it: own_or_outer(it) for it in options} | with_outer(config_files), work)


@sessions.command()
@click.argument("wanted", metavar="SESSION...", nargs=-1, required=True)
@config_option
def delete(wanted: tuple[str, ...], config_files: tuple[Path, ...]) -> None:
    """Delete sessions. Their calls stay in the ledger, and the engine keeps its own copy.

    \b
    Example:
      trunkline sessions delete 3f2a 91c0
    """

    async def work(gateway: Gateway) -> None:
        for heading in [_find(gateway, it) for it in wanted]:
            await gateway.store.sessions.delete(heading.id)
            click.echo(inert(f"Deleted {heading.id}"))

    run_gateway(with_outer(config_files), work)


def _list_sessions(as_json: bool, options: dict[str, Any]) -> None:
    words = (options["search"] or "").split()
    if options["search"] is not None and not words:
        raise click.UsageError("--search needs a word.")

    async def work(gateway: Gateway) -> None:
        session_store = gateway.store.sessions
        is_for_one = gateway.options.names_engine
        headings = (
            await gateway.session_manager.index.headings(Path.cwd())
            if is_for_one
            else session_store.headings()
        )
        matches = {
            it.id: match
            for it in headings
            if words and (match := excerpt(words, it.title or "", session_store.unparsed_events(it.id)))
        }
        found = [(it, matches.get(it.id)) for it in headings if it.id in matches or not words]
        if as_json:
            print_json(_line(it, match) | {"open": session_store.is_open(it.id)} for it, match in found)
        else:
            header = ["SESSION", "UPDATED", "ENGINE", "FOLDER", "TITLE", *(["MATCH"] if words else [])]
            if_empty = "No session has all of those words." if words else "There are no sessions."
            print_table(header, (_row(*it) for it in found), if_empty)

    run_gateway(options, work)


def _line(heading: Heading, match: str | None) -> dict[str, object]:
    more = {"handedTo": heading.handed_to, "match": match}
    return heading.to_wire() | {key: it for key, it in more.items() if it}


def _row(heading: Heading, match: str | None) -> list[str]:
    engine = (heading.entry or heading.engine) + (f", now {heading.handed_to}" if heading.handed_to else "")
    row = [heading.id, local_time(heading.updated), engine, heading.cwd, heading.title or "-"]
    return [*row, match] if match else row


def _show_session(wanted: str, form: str, options: dict[str, Any]) -> None:
    async def work(gateway: Gateway) -> None:
        heading = _find(gateway, wanted)
        events = stored_events(gateway.store, heading.id)
        if form == "events":
            print_json(event.to_wire() for event in events)
        elif form == "markdown":
            sys.stdout.writelines(map(inert, as_markdown(heading, events)))
        else:
            transcript = Transcript(is_record=True)
            for event in with_updates(events):
                transcript.show(event)

    run_gateway(options, work)


def _find(gateway: Gateway, wanted: str) -> Heading:
    session_store = gateway.store.sessions
    if heading := session_store.find(session_store.whole_id(wanted)):
        return heading
    raise ConfigError(
        f"There is no session {wanted[:100]!r} in the store. `trunkline sessions` lists them. One that an "
        "engine made by itself is stored once it has been opened."
    )
