"""Asks a person on the terminal. A model's shell has none, so it cannot answer for them."""

import asyncio
import os

import click

from trunkline.text import visible
from trunkline.wire.posix import stdio

_LOOK_SEC = 0.02
_LONGEST_LINE_BYTES = 4096


class NotConfirmed(Exception):
    pass


async def confirm(shown: str, question: str) -> None:
    """`shown` must be safe for a terminal."""
    if not os.isatty(0):
        raise NotConfirmed(
            "Only a person may decide this, and there is no terminal to ask on. Nothing was changed. "
            "The user can run this command in a terminal of their own, or use `trunkline ui`."
        )
    click.echo(shown, err=True)
    stdio.discard_typed()  # What was typed before the question is no answer to it.
    click.secho(f"\n{visible(question)} [y/N] ", bold=True, err=True, nl=False)
    while (line := stdio.read_typed(_LONGEST_LINE_BYTES)) is None:
        await asyncio.sleep(_LOOK_SEC)
    if line.strip().lower() not in (b"y", b"yes"):
        raise NotConfirmed("Nothing was changed.")
