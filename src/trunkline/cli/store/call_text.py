"""Recorded calls for a person to read: many in a table, or one whole."""

import json
from collections.abc import Iterable

from trunkline.cli.listing import local_time, print_table
from trunkline.store.decisions import repeated_id
from trunkline.store.ledger import Recorded
from trunkline.text import one_line, visible
from trunkline.wire import codec

_NOT_KEPT = "(too large to keep)"


def print_calls(calls: Iterable[Recorded], if_empty: str) -> None:
    print_table(("CALL", "STARTED", "TOOL", "TOOK", "OUTCOME", "ARGUMENTS"), map(_row, calls), if_empty)


def short_arguments(call: Recorded) -> str:
    arguments = call.entry.arguments
    return _NOT_KEPT if arguments is None else visible(one_line(codec.to_text(arguments), 60))


def describe(call: Recorded) -> str:
    """Nothing is cut, and no text of a model or a server can begin a line or hide a character."""
    entry, finding = call.entry, call.finding
    failure = call.ending and call.ending.failure
    facts = {
        "Call": entry.id,
        "Tool": f"{entry.tool} on server {entry.server}",
        "Client": entry.client,
        "Session": entry.session,
        "Started": local_time(call.started),
        "Outcome": _outcome(call),
        "Cause": failure and failure.detail,
        "Repeats": repeated_id(call),
        "Note": finding and finding.note,
    }
    lines = [f"{label:<11}{visible(text)}" for label, text in facts.items() if text]
    values = {"Arguments": entry.arguments} | (
        {"Result": finding.result} if finding and finding.result else {}
    )
    for label, value in values.items():
        text = _NOT_KEPT if value is None else json.dumps(value, indent=2, ensure_ascii=False)
        lines.append(f"{label:<11}" + f"\n{'':11}".join(map(visible, text.split("\n"))))
    return "\n".join(lines)


def _row(call: Recorded) -> list[str]:
    took = "-" if call.ended is None else f"{(call.ended - call.started) * 1000:.0f} ms"
    return [
        call.entry.id,
        local_time(call.started),
        call.entry.name,
        took,
        _outcome(call),
        short_arguments(call),
    ]


def _outcome(call: Recorded) -> str:
    if (finding := call.finding) is None:
        return call.fate()
    source = {"user": "found", "server": "answered late", None: "noted"}[finding.by]
    return f"{call.fate()}, {source}: {'ran' if finding.ran else 'did not run'}"
