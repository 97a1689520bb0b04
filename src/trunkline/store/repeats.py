"""Which earlier calls stand in the way of a repeat, in either database. No I/O.

A call's row has a `guard`, made of its digest and its scope, for as long as a repeat of it would matter:
while it is open, and then while it is in doubt. Only such rows are indexed, so the index stays small.
A long call that was repeated in flight keeps its guard after its answer, since its host had given up on it.
"""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from trunkline.store.ledger import (
    GUARD_SEC,
    IN_FLIGHT_SEC,
    Entry,
    Finding,
    Precedents,
    Recorded,
    StoredOutcome,
)
from trunkline.store.rows import plain
from trunkline.wire.codec import timestamp

ANSWERS = ("ok", "error")
"""The statuses of a tool's own answer. As text, this is a list in SQL too."""


class Candidate(NamedTuple):
    """A call with the guard that was looked up."""

    call: Recorded
    guard: str
    is_repeat: bool


def guard_of(entry: Entry) -> str | None:
    return entry.scope and f"{entry.digest} {_short(entry.scope)}"


def former_guard_of(entry: Entry) -> str | None:
    """A migration gave this to a session's calls in doubt. A permitted repeat gives them its own."""
    return entry.session and f"session {entry.session}"


def is_permitted(entry: Entry) -> bool:
    """Whether it runs on a permission that only one call can have."""
    return bool(entry.resolves) or entry.uses_approval


def is_answer(ending: StoredOutcome) -> bool:
    return ending.status in ANSWERS


def returns_permission(ending: StoredOutcome) -> bool:
    return ending.releases_key and ending.standing != "in_doubt"


def doubts(
    entry: Entry, candidates: Iterable[Candidate], now: float, aged_now: float
) -> tuple[Recorded, ...]:
    """`candidates` come newest first. `aged_now` is the time without the clock's jumps."""
    found = []
    for call, guard, is_repeat in candidates:
        if guard == former_guard_of(entry) and not (entry.is_same and entry.is_same(call.entry)):
            continue
        if call.ending is None:
            is_doubt = is_repeat or call.started < now - IN_FLIGHT_SEC
        else:
            is_recent = bool(entry.session) or (call.ended or call.started) > aged_now - GUARD_SEC
            if is_answer(call.ending) and call.ended and call.ended - call.started > IN_FLIGHT_SEC:
                moment, result = timestamp(call.ended), call.ending.result
                finding = Finding(ran=True, note="", recorded_at=moment, by="server", result=result)
                call = replace(call, finding=finding)
            is_doubt = is_recent and (call.standing == "in_doubt" or call.ran is True)
        if is_doubt:
            call.entry.digest = call.entry.digest or entry.digest
            found.append(call)
            if is_repeat:  # Whatever permitted it has dealt with the calls before it.
                break
    return tuple(found)


def stops(entry: Entry, precedents: Precedents) -> bool:
    if entry.uses_approval and not precedents.is_approved:
        return True
    weighed = {(call.entry.id, call.ran) for call in entry.resolves}
    return entry.is_guarded and any((call.entry.id, call.ran) not in weighed for call in precedents.doubts)


@lru_cache(maxsize=1024)
def _short(scope: str) -> str:
    return hashlib.sha256(plain(scope).encode()).hexdigest()[:16]
