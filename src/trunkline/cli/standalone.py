"""The commands that open no gateway in this process: `check`, `schema` and `demo`."""

import json
import sys
from collections.abc import Iterator
from typing import TextIO

import click

from trunkline.config.schema import config_schema
from trunkline.demo import tour
from trunkline.events.laws import LawBroken, check_laws
from trunkline.events.record import Json
from trunkline.text import inert
from trunkline.wire import codec

_DEEPEST = 500


class _NotAnEvent(Exception):
    pass


@click.command()
@click.argument("file", type=click.File(encoding="utf-8-sig", errors="replace"))
def check(file: TextIO) -> None:
    """Check that a recorded stream of events obeys the laws.

    \b
    Example:
      trunkline run --json "hi" | trunkline check -
    """
    line_number = count = 0

    def events() -> Iterator[Json]:
        nonlocal line_number, count
        for number, line in enumerate(file, 1):
            if line.strip():
                line_number, count = number, count + 1
                yield _event_in(line)

    try:
        check_laws(events())
    except LawBroken as broken:
        problem = f"line {line_number} breaks law {broken.law}: {broken.reason}"
    except (_NotAnEvent, codec.Malformed) as error:
        problem = f"line {line_number} is not an event: {error}"
    else:
        problem = "" if count else "it has no events"
    click.echo(inert(f"{file.name}: {problem or f'{count} events obey the laws'}"))
    sys.exit(int(bool(problem)))


def _event_in(line: str) -> Json:
    wire = codec.decode(line.encode(), _DEEPEST)
    if not isinstance(wire, dict) or not isinstance(wire.get("type"), str):
        raise _NotAnEvent('an event is an object with a "type"')
    return wire


@click.command()
def schema() -> None:
    """Print the JSON Schema of a config file.

    \b
    Example:
      trunkline schema > config.schema.json
    """
    click.echo(json.dumps(config_schema(), indent=1))


@click.command()
def demo() -> None:
    """Show the whole path offline, with a simulated engine.

    \b
    Example:
      trunkline demo
    """
    sys.exit(tour.show())
