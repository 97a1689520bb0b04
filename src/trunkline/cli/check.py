"""`trunkline check`: holds a recorded stream to the laws."""

from collections.abc import Iterator
from typing import TextIO

import click

from trunkline.events.laws import LawBroken, check_laws
from trunkline.events.record import Json
from trunkline.text import inert
from trunkline.wire import codec

_DEEPEST = 500


class _NotAnEvent(Exception):
    pass


def check_stream(file: TextIO) -> int:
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
    return int(bool(problem))


def _event_in(line: str) -> Json:
    wire = codec.decode(line.encode(), _DEEPEST)
    if not isinstance(wire, dict) or not isinstance(wire.get("type"), str):
        raise _NotAnEvent('an event is an object with a "type"')
    return wire
