"""Removes what is past the store's age or size, oldest first, in steps short enough not to hold up calls."""

import math
import time
from collections.abc import Callable, Iterator

from trunkline.config.model import Retention
from trunkline.store.database import Database

_STEP = 200
_DAY_SEC = 86_400
# A call stays while it may still be running, while a key needs it, and while its session could repeat it.
_PRUNABLE = """(ended IS NOT NULL OR started < ?)
    AND NOT EXISTS (SELECT 1 FROM keys WHERE call = seq)
    AND NOT EXISTS (
        SELECT 1 FROM sessions WHERE sessions.id = session AND (ended IS NULL OR delivered != 'no'))"""


def prune(database: Database, prune_session: Callable[[str], bool], retention: Retention) -> Iterator[None]:
    """Yields after each step."""
    now = time.time()
    expired = f"SELECT key FROM keys WHERE expires < ? AND (ending IS NOT NULL OR expires < ?) LIMIT {_STEP}"
    while database.read(expired, (now, now - _DAY_SEC)):
        database.write(f"DELETE FROM keys WHERE key IN ({expired})", (now, now - _DAY_SEC))
        yield
    oldest = "SELECT ref, expires FROM results ORDER BY expires LIMIT 1"
    while (rows := database.read(oldest)) and (rows[0][1] < now or _size(database) > retention.max_bytes):
        database.write("DELETE FROM results WHERE ref = ?", (rows[0][0],))
        yield
    horizon = now - retention.max_age_days * _DAY_SEC
    passed_over: set[str] = set()
    after = 0
    while True:
        calls = database.read(
            f"SELECT seq, started FROM calls WHERE seq > ? AND {_PRUNABLE} ORDER BY seq LIMIT {_STEP}",
            (after, now - _DAY_SEC),
        )
        sessions = database.read(
            "SELECT id, updated FROM sessions ORDER BY updated LIMIT ?", (len(passed_over) + 1,)
        )
        session, updated = next((row for row in sessions if row[0] not in passed_over), (None, math.inf))
        changes = database.read("SELECT seq, moment FROM roster_changes ORDER BY seq LIMIT 1")
        change, changed = changes[0] if changes else (None, math.inf)
        limit = now if _size(database) > retention.max_bytes else horizon
        if old := [seq for seq, started in calls if started < min(limit, updated, changed)]:
            database.write(f"DELETE FROM calls WHERE seq IN ({', '.join('?' * len(old))})", old)
            after = old[-1]
        elif changed < min(limit, updated):
            database.write("DELETE FROM roster_changes WHERE seq = ?", (change,))
        elif session is not None and updated < limit:
            if prune_session(session):
                after = 0
            else:
                passed_over.add(session)
        else:
            break
        yield
    while database.read("PRAGMA freelist_count")[0][0] > _STEP:
        with database.explaining():
            database.open().executescript(f"PRAGMA incremental_vacuum({_STEP})")
        yield
    database.locks.sweep()


def _size(database: Database) -> int:
    pages, free, size = (
        database.read(f"PRAGMA {it}")[0][0] for it in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)
