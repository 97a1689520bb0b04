"""Prints a listing: aligned for a person, or one JSON object a line."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

import click

from trunkline.text import inert
from trunkline.wire import codec


def print_json(lines: Iterable[object]) -> None:
    for line in lines:
        sys.stdout.buffer.write(codec.encode(line) + b"\n")
    sys.stdout.flush()


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], if_empty: str) -> None:
    table = [[inert(cell).replace("\n", " ") for cell in row] for row in rows]
    if not table:
        click.echo(if_empty, err=True)
        return
    widths = [max(map(len, column)) for column in zip(header, *table, strict=True)]
    for row in (header, *table):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        click.secho(line, bold=row is header)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def state_in_colour(state: str) -> str:
    return click.style(state, fg={"ready": "green", "failed": "red"}.get(state, "yellow"))


def local_time(seconds: float | None) -> str:
    return "-" if seconds is None else f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
