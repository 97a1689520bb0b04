"""A call as a row, in either database. No I/O."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from trunkline.events.failure import Failure, GateOutcome
from trunkline.events.record import Json
from trunkline.store.database import storable
from trunkline.store.ledger import Ending, Entry, Finding, Query, Recorded, died
from trunkline.store.redaction import REDACTOR
from trunkline.wire import codec

COLUMNS = (
    *("seq", "gateway", "id", "client", "session", "name", "server", "tool", "digest"),
    *("started", "ended", "arguments", "finding"),
)

_MOST_KEPT_BYTES = 64 * 1024
_DEEPEST = 500


class Damaged(Exception):
    pass


def plain(text: str) -> str:
    """PostgreSQL takes no NUL either."""
    return storable(text).replace("\0", "\\x00")


def key_of(entry: Entry) -> str | None:
    """Each named client has keys of its own."""
    if entry.key is None:
        return None
    return hashlib.sha256(codec.encode([entry.client, entry.key] if entry.client else entry.key)).hexdigest()


def encode_arguments(entry: Entry) -> bytes | None:
    """None if they are too large to keep."""
    arguments = REDACTOR.encode(entry.arguments)
    return arguments if len(arguments) <= _MOST_KEPT_BYTES else None


def filters(query: Query, own: Mapping[str, object]) -> dict[str, object]:
    """Each test that applies, with the value for its `?`. `own` has those that differ by database."""
    tests = {
        "client = ?": query.client,
        "session = ?": query.session,
        "server = ?": query.server,
        "started >= ?": query.since,
        "started <= ?": query.until,
        "id = ?": query.call_id,
        "(finding IS NOT NULL) = ?": query.has_finding,
        **own,
    }
    return {test: plain(it) if isinstance(it, str) else it for test, it in tests.items() if it is not None}


def encode_ending(ending: Ending) -> tuple[bytes, bytes]:
    """The whole of it, for a key, and what the ledger keeps."""
    whole = _encode(ending)
    if len(whole) <= _MOST_KEPT_BYTES:
        return whole, whole
    return whole, _encode(Ending(ending.status, failure=ending.failure, gate=ending.gate))


def recorded(row: Sequence[Any], *, has_died: bool) -> Recorded:
    """`row` is `COLUMNS` and an ending. Without an ending, the call is running unless it `has_died`."""
    seq, _, call_id, client, session, name, server, tool, digest, started, ended, arguments, found, stored = (
        row
    )
    try:
        entry = Entry(
            call_id, session, name, server, tool, arguments and codec.decode(arguments, _DEEPEST), digest
        )
        entry.client = client
        finding = found and Finding.from_wire(codec.decode(found, _DEEPEST))
        ending = _decode(stored) if stored else died(entry) if has_died else None
    except (KeyError, TypeError, ValueError):
        raise Damaged from None
    return Recorded(entry, started, ended and max(ended, started), ending, seq, finding)


def _decode(stored: bytes) -> Ending:
    wire = codec.decode(stored, _DEEPEST)
    failure = Failure.from_wire(wire["failure"]) if "failure" in wire else None
    gate = GateOutcome.from_wire(wire["gate"]) if "gate" in wire else None
    return Ending(wire["status"], wire.get("result"), wire.get("error"), failure, gate, "redacted" in wire)


def _encode(ending: Ending) -> bytes:
    wire: Json = {"status": ending.status}
    if gate := ending.gate:
        wire["gate"] = {"disposition": gate.disposition, "origin": gate.origin, "settlement": gate.settlement}
    if ending.failure:
        wire["failure"] = REDACTOR.value(ending.failure).to_wire()
    if ending.result is not None:
        wire["result"] = ending.result
    if ending.error is not None:
        wire["error"] = ending.error
    if REDACTOR.may_be_in(encoded := codec.encode(wire)):
        clean = wire | {key: REDACTOR.value(wire[key]) for key in ("result", "error") if key in wire}
        if clean != wire:
            return codec.encode(clean | {"redacted": True})
    return encoded
