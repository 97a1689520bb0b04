"""`trunkline tools accept`. It asks on a terminal, so that a model's shell does not accept its own tools."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from trunkline.app import Gateway
from trunkline.cli.flags import json_option, own_or_outer, with_outer
from trunkline.cli.hosting import complain, run_gateway
from trunkline.cli.listing import local_time, print_json, print_table
from trunkline.cli.store.confirming import NotConfirmed, confirm
from trunkline.config.errors import ConfigError
from trunkline.interfaces.command_line import config_option
from trunkline.store.definitions import Definitions, HeldTool
from trunkline.store.rows import plain
from trunkline.text import visible
from trunkline.ui.diffs import held_lines

_COLOURS = {"-": "red", "+": "green"}
_WHERE = "A change shows here once a gateway or `trunkline tools` has seen it. For a team, give its --config."


@click.command()
@click.argument("server", required=False)
@click.argument("names", metavar="[TOOL]...", nargs=-1)
@json_option
@config_option
def accept(server: str | None, names: tuple[str, ...], as_json: bool, config_files: tuple[Path, ...]) -> None:
    """List the tools that hold_changes holds, or accept a server's.

    It shows each change, and asks on the terminal. With TOOL, the server's other changes stay held.

    \b
    Examples:
      trunkline tools accept
      trunkline tools accept tracker
      trunkline tools accept tracker create_issue
    """
    as_json = own_or_outer("as_json")

    async def work(gateway: Gateway) -> None:
        definitions = gateway.store.definitions
        if server is None:
            _list(await definitions.held(), as_json)
        else:
            await _accept(definitions, server, names, as_json)

    try:
        run_gateway(with_outer(config_files), work)
    except NotConfirmed as refusal:
        complain(refusal)
        sys.exit(1)


def _list(held: list[HeldTool], as_json: bool) -> None:
    if as_json:
        print_json(it.to_wire() for it in held)
        return
    rows = ([it.server, visible(it.tool), it.change, it.client or "-", local_time(it.seen)] for it in held)
    print_table(("SERVER", "TOOL", "CHANGE", "CLIENT", "SEEN"), rows, f"No tools are held. {_WHERE}")


async def _accept(definitions: Definitions, server: str, names: tuple[str, ...], as_json: bool) -> None:
    if not await definitions.states(server):
        raise ConfigError(f"The store has no server {server[:100]!r} with hold_changes. {_WHERE}")
    held = [it for it in await definitions.held() if it.server == plain(server)]
    if unknown := set(names) - {it.tool for it in held}:
        raise ConfigError(f"No tool {min(unknown)[:100]!r} is held. `trunkline tools accept` lists them.")
    if not (shown := [it for it in held if it.tool in names or not names]):
        click.echo(visible(f"No tool of {server} is held. {_WHERE}"), err=True)
        return
    changes = "this change" if len(shown) == 1 else f"these {len(shown)} changes"
    text = "\n\n".join("\n".join(_described(it)) for it in shown)
    await confirm(text, f"Accept {changes} to the tools of {server}?")
    accepted = await definitions.accept(server, [it.digest for it in shown])
    if as_json:
        print_json(it.to_wire() for it in shown if it.digest in accepted)
    elif accepted:
        click.echo(f"Accepted {len(accepted)}. Running gateways tell their clients within a second or two.")
    if missed := [it.tool for it in shown if it.digest not in accepted]:
        raise NotConfirmed(visible(f"The server has changed {', '.join(missed)} meanwhile. Run this again."))


def _described(held: HeldTool) -> Iterator[str]:
    whose = f", for the client {held.client}" if held.client else ""
    yield click.style(visible(f"{held.tool}: {held.change} {local_time(held.seen)}{whose}"), bold=True)
    if not (lines := held_lines(held.before, held.after)):
        yield "  The difference lies in a secret, which is not stored."
    for line in lines:
        if line["sign"] == "@":
            yield "  ..."
            continue
        for sign in "-+" if line["sign"] == "~" else line["sign"]:
            pieces = [(mark, text) for mark, text in line["pieces"] if mark in (" ", sign)]
            yield f"{sign} " + "".join(
                click.style(text, fg=_COLOURS.get(sign), reverse=mark != " ") for mark, text in pieces
            )
