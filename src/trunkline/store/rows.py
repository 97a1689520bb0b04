"""A call as a row, in either database. No I/O."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from trunkline.events.failure import Failure, GateOutcome
from trunkline.events.record import Json
from trunkline.redaction import REDACTOR
from trunkline.store.ledger import Entry, Finding, Query, Recorded, StoredOutcome, died
from trunkline.store.sqlite.database import storable
from trunkline.wire import codec
from trunkline.wire.codec import timestamp

COLUMNS = (
    *("seq", "gateway", "id", "client", "session", "name", "server", "tool", "digest"),
    *("started", "ended", "arguments", "finding", "told", "handle"),
)

NAMES = "SELECT DISTINCT server, tool, name FROM {} ORDER BY 1, 2, 3 LIMIT 2000"

_MOST_KEPT_BYTES = 64 * 1024
_DEEPEST = 500


class Damaged(Exception):
    pass


def plain(text: str) -> str:
    """PostgreSQL takes no NUL either."""
    return text if text.isprintable() else storable(text).replace("\0", "\\x00")


def key_of(entry: Entry) -> str | None:
    """Each named client has keys of its own."""
    if entry.key is None:
        return None
    return hashlib.sha256(codec.encode([entry.client, entry.key] if entry.client else entry.key)).hexdigest()


def kept_digest(entry: Entry) -> str | None:
    """A digest lets a secret among the arguments be guessed, so it is kept only if it has a lasting use."""
    return entry.digest if entry.key or entry.session else None


def encode_finding(finding: Finding | None) -> bytes | None:
    return REDACTOR.encode(finding.to_wire()) if finding else None


def encode_late_result(result: Json) -> bytes:
    wire = Finding(ran=True, note="", recorded_at=timestamp(time.time()), by="server").to_wire()
    whole = REDACTOR.encode(wire | {"result": result})
    return whole if len(whole) <= _MOST_KEPT_BYTES else codec.encode(wire)


def encode_handle(handle: str | None) -> str:
    return plain(REDACTOR.text(handle or ""))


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


def encode_ending(ending: StoredOutcome) -> tuple[bytes, bytes]:
    """The whole of it, for a key, and what the ledger keeps."""
    whole = _encode(ending)
    if len(whole) <= _MOST_KEPT_BYTES:
        return whole, whole
    return whole, _encode(replace(ending, result=None, error=None))


def recorded(row: Sequence[Any], *, has_died: bool) -> Recorded:
    """`row` is `COLUMNS` and an ending. Without an ending, the call is running unless it `has_died`."""
    seq, _, call_id, client, session, name, server, tool, digest, started, ended, *rest = row
    arguments, found, told, handle, stored = rest
    try:
        entry = Entry(
            call_id, session, name, server, tool, arguments and codec.decode(arguments, _DEEPEST), digest
        )
        entry.client, entry.handle = client, handle
        finding = found and Finding.from_wire(codec.decode(found, _DEEPEST))
        ending = _decode(stored) if stored else died(entry) if has_died else None
    except (KeyError, TypeError, ValueError):
        raise Damaged from None
    return Recorded(entry, started, ended and max(ended, started), ending, seq, finding, bool(told))


def _decode(stored: bytes) -> StoredOutcome:
    wire = codec.decode(stored, _DEEPEST)
    failure = Failure.from_wire(wire["failure"]) if "failure" in wire else None
    gate = GateOutcome.from_wire(wire["gate"]) if "gate" in wire else None
    marks = ("redacted" in wire, "held" in wire)
    return StoredOutcome(wire["status"], wire.get("result"), wire.get("error"), failure, gate, *marks)


def _encode(ending: StoredOutcome) -> bytes:
    wire: Json = {"status": ending.status}
    if gate := ending.gate:
        wire["gate"] = {"disposition": gate.disposition, "origin": gate.origin, "settlement": gate.settlement}
    if ending.failure:
        wire["failure"] = REDACTOR.value(ending.failure).to_wire()
    if ending.is_held:
        wire["held"] = True
    if ending.result is not None:
        wire["result"] = ending.result
    if ending.error is not None:
        wire["error"] = ending.error
    if REDACTOR.may_be_in(encoded := codec.encode(wire)):
        clean = wire | {key: REDACTOR.value(wire[key]) for key in ("result", "error") if key in wire}
        if clean != wire:
            return codec.encode(clean | {"redacted": True})
    return encoded
