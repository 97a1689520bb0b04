"""`trunkline events` and its flags."""

import json
from functools import partial
from typing import Any

import click

from trunkline.interfaces.command_line import (
    FrontRunner,
    engine_options,
    logging_options,
    record_option,
    session_option,
)


@click.command("events")
@session_option
@click.option("--schema", "wants_schema", is_flag=True, help="Print the JSON Schema of both, and exit.")
@engine_options()
@record_option
@logging_options
@click.pass_obj
def command(runner: FrontRunner, /, session: str | None, wants_schema: bool, **options: Any) -> None:
    """Take commands on stdin and print events, as JSON lines.

    \b
    Example:
      echo '{"type":"prompt","text":"hi"}' | trunkline events --engine symphony
    """
    if wants_schema:
        from trunkline.events.schema import stream_schema

        click.echo(json.dumps(stream_schema(), indent=1))
        return
    from trunkline_events.front import serve

    runner.serve("events", partial(serve, session_id=session), options)
