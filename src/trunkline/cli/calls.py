"""`trunkline calls`: the ledger."""

import re
import time
from datetime import datetime
from itertools import islice
from typing import Any

import click

from trunkline.app import Gateway
from trunkline.cli.hosting import host
from trunkline.cli.listing import local_time, print_json, print_table
from trunkline.config.model import ConfigError
from trunkline.store.ledger import Query, Recorded
from trunkline.text import one_line
from trunkline.wire import codec

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_TABLE_ROWS = 50


def list_calls(filters: dict[str, Any], limit: int | None, as_json: bool, options: dict[str, Any]) -> None:
    async def show(gateway: Gateway) -> None:
        times: dict[str, Any] = {flag: _moment(flag, filters[flag]) for flag in ("since", "until")}
        filters["session"] = filters["session"] and gateway.store.shelf.whole_id(filters["session"])
        found = gateway.store.ledger.calls(Query(**filters | times))
        calls = list(islice(found, limit or (None if as_json else _TABLE_ROWS)))[::-1]
        if as_json:
            print_json(call.to_wire() for call in calls)
            return
        print_table(
            ("STARTED", "TOOL", "TOOK", "OUTCOME", "ARGUMENTS"), map(_row, calls), "No calls were found."
        )
        if next(found, None):
            click.echo(f"These are the last {len(calls)}. --limit shows more.", err=True)

    host(options, show)


def _row(call: Recorded) -> list[str]:
    took = "-" if call.ended is None else f"{(call.ended - call.started) * 1000:.0f} ms"
    arguments = "(too large to keep)" if call.entry.arguments is None else codec.to_text(call.entry.arguments)
    found = "" if call.finding is None else f", found: {'ran' if call.finding.ran else 'did not run'}"
    return [local_time(call.started), call.entry.name, took, call.fate() + found, one_line(arguments, 60)]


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
