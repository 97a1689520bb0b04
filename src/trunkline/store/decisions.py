"""What a person decides about a recorded call: to approve a held one, or to settle one in doubt.

The commands, the control API, the page and the Python API all come here. Each function may raise StoreError.
"""

import logging
import time
from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from trunkline.events.failure import REPEATS_KEY
from trunkline.interfaces import audit
from trunkline.store.ledger import Finding, Held, Ledger, Query, Recorded
from trunkline.text import one_line
from trunkline.wire.codec import timestamp

log = logging.getLogger(__name__)

Kind = Literal["held", "in_doubt", "ran", "not_run"]
"""The last two are by a finding that counts."""
MOST_NOTE_CHARS = 2000
_NO_LONGER_HELD = "That call is no longer held: it has run since, or its time has passed."
_SERVER_KNOWS = "That call ran: the server's own result came late. A person's finding cannot replace that."


class DecisionRefused(Exception):
    """Nothing was changed."""


class NoSuchCall(DecisionRefused):
    pass


def find(ledger: Ledger, call_id: str) -> Recorded:
    if call := next(ledger.calls(Query(call_id=call_id)), None):
        return call
    raise NoSuchCall(f"There is no call {one_line(call_id, 100)!r} in the ledger. It may have been pruned.")


def unsettled(ledger: Ledger, query: Query) -> Iterator[Recorded]:
    """The calls in doubt that have no finding that counts, newest first."""
    return (it for it in ledger.calls(replace(query, standing="in_doubt")) if it.ran is None)


def select(ledger: Ledger, query: Query, only: Kind | None) -> Iterator[Recorded]:
    match only:
        case None:
            return ledger.calls(query)
        case "in_doubt":
            return unsettled(ledger, query)
        case "held":
            return filter(_was_held, ledger.calls(replace(query, standing="refused")))
    return (it for it in ledger.calls(replace(query, has_finding=True)) if it.ran == (only == "ran"))


def repeated_id(call: Recorded) -> str | None:
    """Of the call in doubt for whose sake this one was held."""
    result = call.ending.result if call.ending and call.ending.is_held else None
    call_id: str | None = (result or {}).get("_meta", {}).get(REPEATS_KEY, {}).get("callId")
    return call_id


def find_held(ledger: Ledger, call_id: str) -> Recorded:
    """Spares a person a useless question. Only `approve` is exact about whether the call is still held."""
    call = find(ledger, call_id)
    if not _was_held(call):
        hint = " Settle it, or approve its repeat once that is held." if call.standing == "in_doubt" else ""
        raise DecisionRefused(f"That call is not held. Its outcome is: {call.fate()}.{hint}")
    if _request(call) not in (_request(it.call) for it in ledger.held()):
        raise DecisionRefused(_NO_LONGER_HELD)
    return call


def approve(ledger: Ledger, call_id: str) -> Held:
    """Let the same call run once, if it comes soon. Nothing is sent now."""
    if held := ledger.approve(call_id):
        log.info("call %s is approved", call_id)
        _note("approval", held.call, decision="allowed", by="operator")
        return held
    find_held(ledger, call_id)
    raise DecisionRefused(_NO_LONGER_HELD)


def find_doubt(ledger: Ledger, call_id: str) -> Recorded:
    """One that a person may settle."""
    call = find(ledger, call_id)
    if call.standing != "in_doubt":
        raise DecisionRefused(f"That call is not in doubt. Its outcome is: {call.fate()}.")
    if call.finding and call.finding.by == "server":
        raise DecisionRefused(_SERVER_KNOWS)
    return call


def check_note(ran: bool | None, note: str) -> None:
    if len(note) > MOST_NOTE_CHARS:
        raise DecisionRefused(f"A note can have {MOST_NOTE_CHARS} characters, and this has {len(note)}.")
    if note and ran is None:
        raise DecisionRefused("A note belongs to a finding, so none is kept when that is taken back.")


def settle(ledger: Ledger, call_id: str, ran: bool | None, note: str = "") -> Recorded:
    """Record a person's finding or, with None, take it back. Returns the call as it then is."""
    check_note(ran, note)
    now = timestamp(time.time())
    finding = None if ran is None else Finding(ran=ran, note=note, recorded_at=now, by="user")
    return replace_finding(ledger, call_id, finding)


def replace_finding(ledger: Ledger, call_id: str, finding: Finding | None) -> Recorded:
    """As `settle`, but it can also put back an earlier release's mere note."""
    if not ledger.set_finding(find_doubt(ledger, call_id), finding):
        raise DecisionRefused(_SERVER_KNOWS)
    ran = finding.ran if finding and finding.by else None
    log.info("call %s is settled (ran: %s)", call_id, ran)
    call = find(ledger, call_id)
    _note("finding", call, finding={True: "ran", False: "not_run", None: "withdrawn"}[ran])
    return call


def _note(event: str, call: Recorded, **facts: object) -> None:
    it = call.entry
    audit.note(event, client=it.client, name=it.name, server=it.server, tool=it.tool, call=it.id, **facts)


def _was_held(call: Recorded) -> bool:
    return call.ending is not None and call.ending.is_held


def _request(call: Recorded) -> object:
    return call.entry.server, call.entry.tool, call.entry.arguments
