"""Removes what is past its age, and then, past the store's size, what is cheapest to lose.

It works in steps short enough not to hold up calls.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence

from trunkline.config.model import Retention
from trunkline.store.ledger import GUARD_SEC, MOST_HELD
from trunkline.store.sqlite.database import Database
from trunkline.store.sqlite.statements import guarded

log = logging.getLogger(__name__)

_STEP = 200
_STEP_BYTES = 8 * 1024**2
_HOUR_SEC = 3600
_DAY_SEC = 86_400
_SMALL_BYTES = 1024

# A call stays while a key needs it, while it is held, and while its client or its session could repeat it.
_UNNEEDED = """NOT EXISTS (SELECT 1 FROM keys WHERE call = seq)
    AND NOT EXISTS (SELECT 1 FROM held WHERE call = seq)
    AND (guard IS NULL OR session IS NOT NULL) AND NOT EXISTS (
    SELECT 1 FROM sessions WHERE sessions.id = session AND (ended IS NULL OR delivered != 'no'))"""
_SETTLED = "standing != 'in_doubt'"
_CALL_BYTES = "200 + ifnull(length(arguments), 0) + ifnull(length(ending), 0) + ifnull(length(finding), 0)"
_DELETE_CALLS = "DELETE FROM calls WHERE seq IN ({})"
# The ledger's own copy of an ending has no result that is bulky.
_SHORTEN_KEYS = "UPDATE keys SET ending = (SELECT ending FROM calls WHERE seq = call) WHERE call IN ({})"
_STRIP_CALLS = """UPDATE calls SET arguments = NULL,
    ending = CAST(json_remove(CAST(ending AS TEXT), '$.result', '$.error') AS BLOB) WHERE seq IN ({})"""
# In order: a query for each row's number and size, and the statements that give up some of those rows.
_CHEAP_TO_LOSE = (
    ("SELECT rowid AS seq, length(parts) FROM results WHERE true", "DELETE FROM results WHERE rowid IN ({})"),
    (
        """SELECT seq, length(keys.ending) FROM keys JOIN calls ON seq = call
        WHERE length(keys.ending) > length(calls.ending)""",
        _SHORTEN_KEYS,
    ),
    (f"SELECT seq, {_CALL_BYTES} FROM calls WHERE {_SETTLED} AND {_UNNEEDED}", _DELETE_CALLS),
    (
        f"""SELECT seq, {_CALL_BYTES} FROM calls WHERE {_SETTLED} AND standing != 'input_required'
        AND NOT EXISTS (SELECT 1 FROM held WHERE call = seq)
        AND {_CALL_BYTES} > {_SMALL_BYTES} AND json_valid(CAST(ending AS TEXT))""",
        _STRIP_CALLS,
        _SHORTEN_KEYS,
    ),
    (
        "SELECT seq, length(difference) FROM roster_changes WHERE true",
        "DELETE FROM roster_changes WHERE seq IN ({})",
    ),
)


def prune(database: Database, prune_session: Callable[[str], bool], retention: Retention) -> Iterator[None]:
    """Yields after each step. `prune_session` returns False for one that is open."""
    database.verify()
    database.open()
    pruning = _Pruning(database, prune_session, retention)
    yield from pruning.by_age()
    yield from pruning.by_size()
    while database.read("PRAGMA freelist_count")[0][0] > _STEP:
        with database.explaining():
            database.open().executescript(f"PRAGMA incremental_vacuum({_STEP})")
        yield
    database.locks.sweep()


class _Pruning:
    def __init__(
        self, database: Database, prune_session: Callable[[str], bool], retention: Retention
    ) -> None:
        self._database = database
        self._prune_session = prune_session
        self._retention = retention
        self._yesterday = self._ago(_DAY_SEC)

    def by_age(self) -> Iterator[None]:
        retention, now_for = self._retention, self._database.clock.now_for
        key_sec = retention.key_hours * _HOUR_SEC
        lapsed = "expires < ? AND (ending IS NOT NULL OR expires < ?)"  # Or its call may still be running.
        yield from self._delete("keys", lapsed, now_for(key_sec), now_for(key_sec + _DAY_SEC) - _DAY_SEC)
        yield from self._delete("results", "expires < ?", now_for(retention.result_hours * _HOUR_SEC), step=1)
        yield from self._delete("held", "ifnull(approved_until, moment) < ?", self._ago(GUARD_SEC))
        surplus = (
            "approved_until IS NULL AND call <= (SELECT call FROM held ORDER BY 1 DESC LIMIT 1 OFFSET ?)"
        )
        yield from self._delete("held", surplus, MOST_HELD)
        yield from self._end_guards()
        horizon = self._ago(retention.max_age_days * _DAY_SEC)
        yield from self._delete("roster_changes", "moment < ?", horizon)
        old = self._database.read("SELECT id FROM sessions WHERE updated < ? ORDER BY updated", (horizon,))
        for (session,) in old:
            # It may have been used since the list was read.
            if self._database.read("SELECT 1 FROM sessions WHERE id = ? AND updated < ?", (session, horizon)):
                self._prune_session(session)
            yield
        yield from self._old_calls(horizon)

    def by_size(self) -> Iterator[None]:
        for query, *statements in _CHEAP_TO_LOSE:
            yield from self._shed(query, statements)
        if self._excess() <= 0:
            return
        for (session,) in self._database.read("SELECT id FROM sessions ORDER BY updated"):
            if self._excess() > 0 and self._prune_session(session):
                log.warning("the session %s was removed, to keep within retention.max_bytes", session)
                yield
        # A newer one may still be running, or be waiting for someone to look into it.
        rest = f"SELECT seq, {_CALL_BYTES} FROM calls WHERE started < {self._yesterday} AND {_UNNEEDED}"
        for step, _ in enumerate(self._shed(rest, [_DELETE_CALLS])):
            if step == 0:
                log.warning("the oldest calls in doubt were removed, to keep within retention.max_bytes")
            yield

    def _end_guards(self) -> Iterator[None]:
        """An open call may still be running."""
        has_lapsed = "session IS NULL AND (ended < ?1 OR ended IS NULL AND started < ?2)"
        sql = f"{guarded('seq', has_lapsed)} LIMIT {_STEP}"
        while page := self._database.read(sql, (self._ago(GUARD_SEC), self._yesterday)):
            self._apply(["UPDATE calls SET guard = NULL WHERE seq IN ({})"], [seq for (seq,) in page])
            yield

    def _old_calls(self, horizon: float) -> Iterator[None]:
        """Their times have no index, so it reads from the first call until it meets only recent ones."""
        sql = f"""SELECT seq, started FROM calls WHERE seq > ? AND (ended IS NOT NULL OR started < ?)
            AND {_UNNEEDED} ORDER BY seq LIMIT {_STEP}"""
        after = 0
        while page := self._database.read(sql, (after, self._yesterday)):
            after = page[-1][0]
            if old := [seq for seq, started in page if started < horizon]:
                self._apply([_DELETE_CALLS], old)
            elif page[-1][1] <= time.time():  # Or else a clock that was ahead dated them.
                return
            yield

    def _shed(self, query: str, statements: Sequence[str]) -> Iterator[None]:
        """Gives up the first rows, and no more of them than the size calls for."""
        sql, after = f"{query} AND seq > ? ORDER BY seq LIMIT {_STEP}", 0
        while (excess := min(self._excess(), _STEP_BYTES)) > 0 and (
            page := self._database.read(sql, (after,))
        ):
            chosen = []
            for after, size in page:
                chosen.append(after)
                if (excess := excess - size) <= 0:
                    break
            self._apply(statements, chosen)
            yield

    def _apply(self, statements: Sequence[str], numbers: list[int]) -> None:
        with self._database.together(len(statements)):
            for sql in statements:
                self._database.write(sql.format(", ".join("?" * len(numbers))), numbers)

    def _delete(self, table: str, test: str, *values: float, step: int = _STEP) -> Iterator[None]:
        some = f"SELECT rowid FROM {table} WHERE {test} LIMIT {step}"
        while self._database.read(some, values):
            self._database.write(f"DELETE FROM {table} WHERE rowid IN ({some})", values)
            yield

    def _ago(self, seconds: float) -> float:
        return self._database.clock.now_for(seconds) - seconds

    def _excess(self) -> int:
        pages, free, size = (
            self._database.read(f"PRAGMA {it}")[0][0] for it in ("page_count", "freelist_count", "page_size")
        )
        return int((pages - free) * size) - self._retention.max_bytes
