"""`trunkline sessions`: the stored sessions."""

import sys
from pathlib import Path
from typing import Any

import click

from trunkline.app import Gateway, stored_events
from trunkline.cli.export import as_markdown
from trunkline.cli.hosting import host
from trunkline.cli.listing import local_time, print_json, print_table
from trunkline.cli.transcript import Transcript
from trunkline.config.model import ConfigError
from trunkline.store.journal import Heading
from trunkline.text import inert


def list_sessions(as_json: bool, options: dict[str, Any]) -> None:
    async def show(gateway: Gateway) -> None:
        shelf = gateway.store.shelf
        headings = await gateway.catalogue.headings(Path.cwd()) if options["engine"] else shelf.headings()
        if as_json:
            print_json(it.to_wire() | {"open": shelf.is_open(it.id)} for it in headings)
        else:
            rows = ([it.id, local_time(it.updated), it.engine, it.cwd, it.title or "-"] for it in headings)
            print_table(("SESSION", "UPDATED", "ENGINE", "FOLDER", "TITLE"), rows, "There are no sessions.")

    host(options, show)


def show_session(wanted: str, form: str, options: dict[str, Any]) -> None:
    async def show(gateway: Gateway) -> None:
        heading = _find(gateway, wanted)
        events = stored_events(gateway.store, heading.id)
        if form == "events":
            print_json(event.to_wire() for event in events)
        elif form == "markdown":
            sys.stdout.writelines(map(inert, as_markdown(heading, events)))
        else:
            transcript = Transcript(is_record=True)
            for event in events:
                transcript.show(event)

    host(options, show)


def delete_sessions(wanted: tuple[str, ...], options: dict[str, Any]) -> None:
    async def delete(gateway: Gateway) -> None:
        for heading in [_find(gateway, it) for it in wanted]:
            await gateway.store.shelf.delete(heading.id)
            click.echo(inert(f"Deleted {heading.id}"))

    host(options, delete)


def _find(gateway: Gateway, wanted: str) -> Heading:
    shelf = gateway.store.shelf
    if heading := shelf.find(shelf.whole_id(wanted)):
        return heading
    raise ConfigError(
        f"There is no session {wanted[:100]!r} in the store. `trunkline sessions` lists them. One that an "
        "engine made by itself is stored once it has been opened."
    )
