"""`trunkline calls`: the ledger."""

import re
import time
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import click

from trunkline.app import Gateway
from trunkline.cli.flags import json_option
from trunkline.cli.hosting import run_gateway
from trunkline.cli.listing import print_json
from trunkline.cli.store.call_text import describe, print_calls
from trunkline.config.errors import ConfigError
from trunkline.interfaces.command_line import config_option
from trunkline.store import decisions
from trunkline.store.ledger import Ledger, Query

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_TABLE_ROWS = 50


@click.command()
@click.argument("call_id", metavar="[CALL]", required=False)
@click.option("--session", metavar="ID")
@click.option("--client", metavar="NAME")
@click.option("--server", metavar="NAME")
@click.option("--tool", metavar="NAME", help="The exposed name, or the server's own.")
@click.option(
    "--verdict",
    type=click.Choice(["yes", "no", "unknown"]),
    help="Failed calls, by whether they were delivered.",
)
@click.option("--in-doubt", is_flag=True, help="Calls that may have run, and that no finding settles.")
@click.option("--ran", is_flag=True, help="Calls that were in doubt, and were found to have run.")
@click.option("--not-run", is_flag=True, help="Calls that were in doubt, and were found not to have run.")
@click.option("--held", is_flag=True, help="Calls that were held, whether or not they still are.")
@click.option("--since", metavar="WHEN", help="An age such as 30m, 2h or 7d, or an ISO date or time.")
@click.option("--until", metavar="WHEN")
@click.option(
    "--limit", type=click.IntRange(1, 10**12), metavar="N", help="Only the last N. A table has 50 by default."
)
@json_option
@config_option
def calls(
    call_id: str | None,
    limit: int | None,
    as_json: bool,
    config_files: tuple[Path, ...],
    **filters: Any,
) -> None:
    """List the MCP calls in the ledger, oldest first.

    With a call's id, it shows that call whole.

    \b
    Examples:
      trunkline calls --verdict unknown --since 1d
      trunkline calls call_3f2a9c41d07be655
    """
    kinds = [kind for kind in get_args(decisions.Kind) if filters.pop(kind)]
    if len(kinds) > 1:
        raise click.UsageError("Give only one of --held, --in-doubt, --ran and --not-run.")

    async def show(gateway: Gateway) -> None:
        if call_id is not None:
            _show_one(gateway.store.ledger, call_id, as_json)
            return
        times: dict[str, Any] = {flag: _moment(flag, filters[flag]) for flag in ("since", "until")}
        filters["session"] = filters["session"] and gateway.store.sessions.whole_id(filters["session"])
        found = decisions.select(gateway.store.ledger, Query(**filters | times), kinds[0] if kinds else None)
        calls = list(islice(found, limit or (None if as_json else _TABLE_ROWS)))[::-1]
        if as_json:
            print_json(call.to_wire() for call in calls)
            return
        print_calls(calls, "No calls were found.")
        if next(found, None):
            click.echo(f"These are the last {len(calls)}. --limit shows more.", err=True)

    run_gateway({"config_files": config_files}, show)


def _show_one(ledger: Ledger, call_id: str, as_json: bool) -> None:
    try:
        call = decisions.find(ledger, call_id)
    except decisions.NoSuchCall as missing:
        raise ConfigError(str(missing)) from None
    if as_json:
        print_json([call.to_wire()])
    else:
        click.echo(describe(call))


def _moment(flag: str, text: str | None) -> float | None:
    if text is None:
        return None
    if span := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text):
        return time.time() - float(span[1]) * _UNITS[span[2]]
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        forms = "an age such as 30m, 2h or 7d, or a time such as 2026-01-31 or 2026-01-31T09:00"
        raise ConfigError(f"--{flag} cannot be {text!r}. Give {forms}.") from None
