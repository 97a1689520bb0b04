"""The ledger in SQLite.

Each gateway holds a lock for as long as it lives. Nobody has to mend the open calls of one that died:
every reader sees that its lock is free.

The calls that begin in one turn of the loop share a commit, and its sync if any needs one. So do those that
end.
"""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from operator import itemgetter
from typing import Any

from trunkline.events.record import Json
from trunkline.interfaces.errors import StoreError
from trunkline.store import repeats, rows
from trunkline.store.ledger import (
    APPROVAL_SEC,
    GUARD_SEC,
    IN_FLIGHT_SEC,
    MOST_LISTED,
    Entry,
    Finding,
    Held,
    Ledger,
    OnBegun,
    OnKeyHolder,
    Precedents,
    Query,
    Recorded,
    Result,
    StoredOutcome,
    Timing,
)
from trunkline.store.sqlite.database import APPLICATION_ID, RETRY_SEC, Database
from trunkline.store.sqlite.statements import (
    BY_ID,
    CANDIDATES,
    COLUMNS,
    END,
    END_GUARD,
    FOUND_BY,
    HOLDER,
    INSERT,
    IS_HELD,
    MAY_BE_IN_DOUBT,
)
from trunkline.wire.posix.locks import Lock

log = logging.getLogger(__name__)

_PAGE = 64


class SqliteLedger:
    def __init__(self, database: Database, key_lifetime_sec: float) -> None:
        self._database = database
        self._key_lifetime_sec = key_lifetime_sec
        self._gateway = ""
        self._life: Lock | None = None
        self._generation = database.generation
        self._beginning: list[tuple[Entry, bool, OnBegun]] = []
        """Each with whether it needs a sync."""
        self._awaiting_commit: list[Callable[[], None]] = []
        self._has_refused = False
        self._retry: asyncio.TimerHandle | None = None
        self._unwritten: list[tuple[Entry, StoredOutcome, float]] = []
        """Endings that the store did not take. No call begins until they are written."""
        self._amendments: list[tuple[str, tuple[object, ...]]] = []
        """Likewise, statements that add to what is known of a call."""

    def recall(self, entry: Entry, then: OnKeyHolder) -> None:
        holder: Recorded | StoreError | None
        try:
            if not (self._beginning and self._beginning[-1][0].key):  # Or that call has just done so.
                self._database.verify()
            self._catch_up()
            holder = self._holder(entry)
        except StoreError as error:
            holder = error
        then(holder)

    def precedents(self, entry: Entry, then: Callable[[Precedents | StoreError], None]) -> None:
        found: Precedents | StoreError
        try:
            self._database.verify()
            self._catch_up()
            found = Precedents(self._doubts(entry), self._is_approved(entry))
        except StoreError as error:
            found = error
        then(found)

    def begin(self, entry: Entry, then: OnBegun) -> None:
        needs_sync = entry.key is not None or entry.session is not None or repeats.is_permitted(entry)
        self._beginning.append((entry, needs_sync, then))
        self._write_soon()

    def end(self, entry: Entry, ending: StoredOutcome) -> None:
        self._unwritten.append((entry, ending, time.time()))
        if entry.receipt and not (ending.failure or repeats.is_permitted(entry)):
            self._write_soon()
        elif self._try_to_catch_up() and entry.receipt is None:
            self._unwritten.pop()  # It never ran, and such entries could pile up without end.

    def mark_told(self, call: Recorded) -> None:
        sql = f"""UPDATE calls SET told = 1 WHERE seq = ? AND id = ?
            AND ({FOUND_BY} IS ? AND (finding IS NULL) = ? OR standing IN {repeats.ANSWERS})"""
        self._amend(sql, call.place, call.entry.id, call.finding and call.finding.by, call.finding is None)

    def set_late_result(self, entry: Entry, result: Json) -> None:
        sql = f"""UPDATE calls SET finding = ?, told = NULL, handle = substr(handle, 1, 0)
            WHERE seq = {BY_ID} AND {MAY_BE_IN_DOUBT} AND {FOUND_BY} IS NOT 'server'"""
        self._amend(sql, rows.encode_late_result(result), entry.id)

    def set_handle(self, entry: Entry, handle: str | None) -> None:
        entry.handle = handle or ""
        sql = f"UPDATE calls SET handle = ? WHERE seq = {BY_ID} AND {MAY_BE_IN_DOUBT}"
        self._amend(sql, rows.encode_handle(handle), entry.id)

    def when_written(self, entry: Entry, then: Callable[[], None], *, is_for_others: bool = True) -> None:
        if self._database.is_commit_due and self._unwritten and self._unwritten[-1][0] is entry:
            self._awaiting_commit.append(then)
        else:
            then()

    async def open_tasks(self, server: str, client: str | None, since: float) -> list[Recorded]:
        self._database.verify()
        sql = f"""SELECT {COLUMNS}, ending FROM calls WHERE handle > '' AND server = ? AND client IS ?
            AND started >= ? AND (standing IS NOT NULL OR gateway != ?) ORDER BY seq DESC"""
        found = self._database.read(sql, (rows.plain(server), client, since, self._gateway))
        return list(
            islice((it for it in map(self._recorded, found) if it.standing == "in_doubt"), MOST_LISTED)
        )

    async def read(self, query: Query, most: int) -> list[Recorded]:
        return list(islice(self.calls(query), most))

    async def without_blocking(self, work: Callable[[Ledger], Result]) -> Result:
        return work(self)

    def held(self) -> list[Held]:
        self._database.verify()
        sql = f"""SELECT until, {COLUMNS}, ending FROM calls JOIN (
            SELECT max(call) AS call, max(approved_until) AS until FROM held WHERE {IS_HELD} GROUP BY guard)
            ON seq = call ORDER BY seq DESC LIMIT {MOST_LISTED}"""
        found = self._database.read(sql, (time.time(),))
        return [Held(self._recorded(row), until) for until, *row in found]

    def approve(self, call_id: str) -> Held | None:
        self._database.verify()
        now = time.time()
        sql = f"""SELECT held.guard, {COLUMNS}, ending FROM held JOIN calls ON seq = call
            WHERE {IS_HELD} AND id = ?"""
        with self._database.transaction(durable=True):
            if not (found := self._database.read(sql, (now, rows.plain(call_id)))):
                return None
            guard, *row = found[0]
            sql = "UPDATE held SET approved_until = ? WHERE guard = ? AND used_by IS NULL"
            self._database.write(sql, (now + APPROVAL_SEC, guard))
        return Held(self._recorded(row), now + APPROVAL_SEC)

    def may_send(self, entry: Entry) -> bool:
        return True  # Only the end of this process frees its lock.

    def is_ready(self) -> bool:
        try:
            self._database.verify()
            self._catch_up()
            self._database.open()
        except StoreError:
            return False
        return not self._has_refused or self._takes_writes()

    def calls(self, query: Query) -> Iterator[Recorded]:
        self._database.verify()
        tests = {
            "? IN (name, tool)": query.tool,
            "(delivered = ? OR ended IS NULL)": query.verdict,
            "(standing = ? OR ended IS NULL)": query.standing,
            "((delivered IS NOT NULL) = ? OR ended IS NULL)": query.has_failure,
        }
        used = rows.filters(query, tests)
        sql = (
            f"SELECT {COLUMNS}, ending FROM calls WHERE {' AND '.join([*used, 'seq < ?'])} ORDER BY seq DESC"
        )
        before = query.before or 2**63 - 1
        size = 1 if query.call_id else _PAGE
        while page := self._database.read(f"{sql} LIMIT {size}", [*used.values(), before]):
            before = page[-1][0]
            for call in map(self._recorded, page):
                failure = call.ending and call.ending.failure
                verdict = failure.delivered if failure else None
                if (
                    query.verdict in (None, verdict)
                    and query.standing in (None, call.standing)
                    and query.has_failure in (None, bool(failure))
                ):
                    yield call

    def timings(self, since: float) -> list[Timing]:
        self._database.verify()
        is_alive = cache(self._is_alive)
        sql = "SELECT server, standing, gateway, started, ended FROM calls WHERE started >= ?"
        return [
            Timing(server, standing or ("running" if is_alive(gateway) else "in_doubt"), started, ended)
            for server, standing, gateway, started, ended in self._database.read(sql, (since,))
        ]

    def names(self) -> list[tuple[str, str, str]]:
        self._database.verify()
        return self._database.read(rows.NAMES.format("calls"))

    def set_finding(self, call: Recorded, finding: Finding | None) -> bool:
        sql = f"""UPDATE calls SET finding = ?, told = NULL
            WHERE seq = ? AND id = ? AND {FOUND_BY} IS NOT 'server'"""
        with self._database.transaction(durable=True):
            self._database.write(sql, (rows.encode_finding(finding), call.place, call.entry.id))
            return bool(self._database.read("SELECT changes()")[0][0])

    async def settle(self) -> None:
        self._write_together()

    def close(self) -> None:
        if self._retry:
            self._retry.cancel()
        try:
            self._catch_up()
        except StoreError as error:
            log.warning("%d finished calls will read as gateway_died: %s", len(self._unwritten), error)
        if self._life:
            self._life.release()

    def _amend(self, sql: str, *values: object) -> None:
        self._amendments.append((sql, values))
        self._try_to_catch_up()

    def _takes_writes(self) -> bool:
        with contextlib.suppress(StoreError):
            self._database.write(f"PRAGMA application_id = {APPLICATION_ID}")  # It changes nothing.
            self._has_refused = False
        return not self._has_refused

    def _write_soon(self) -> None:
        if not self._database.is_commit_due:
            self._database.is_commit_due = True
            asyncio.get_running_loop().call_soon(self._write_together)

    def _write_together(self) -> None:
        database = self._database
        try:
            while self._awaiting_commit:
                self._try_to_catch_up()
                awaiting, self._awaiting_commit = self._awaiting_commit, []
                for then in awaiting:
                    then()
        finally:
            database.is_commit_due = False
            while database.put_off:  # Ahead of the answers, and of the sync that is to cover them.
                database.put_off.pop()()
        if self._beginning:
            self._begin_together()
        else:
            self._try_to_catch_up()

    def _begin_together(self) -> None:
        beginning, self._beginning = self._beginning, []
        database, is_synced = self._database, any(map(itemgetter(1), beginning))
        answers: list[int | Recorded | Precedents | StoreError]
        try:
            database.verify()
            self._catch_up()
            with database.transaction(durable=True) if is_synced else database.together(len(beginning)):
                answers = [
                    self._claim(entry) if needs_sync else self._insert_unless_stopped(entry)
                    for entry, needs_sync, _ in beginning
                ]
        except StoreError as error:
            answers, self._has_refused = [error] * len(beginning), True
        for (entry, _, then), answer in zip(beginning, answers, strict=True):
            if isinstance(answer, int):
                entry.receipt = self._generation, answer
                then(None)
            else:
                then(answer)

    def _try_to_catch_up(self) -> StoreError | None:
        try:
            if self._retry:
                self._database.verify()
            self._catch_up()
        except StoreError as error:
            if self._retry:
                self._retry.cancel()
            elif any(entry.receipt for entry, *_ in self._unwritten):
                log.warning("the end of a call is not recorded yet: %s", error)
            self._retry = asyncio.get_running_loop().call_later(RETRY_SEC, self._try_to_catch_up)
            return error
        self._retry = None
        return None

    def _catch_up(self) -> None:
        if self._life and self._generation != self._database.generation:
            self._life.release()  # It went with the old store.
            self._life = None
        if unwritten := self._unwritten:
            first = unwritten[0][0]
            is_one_statement = (
                len(unwritten) == 1 and self._row_of(first) and not (first.key or repeats.is_permitted(first))
            )
            with self._database.together(1 if is_one_statement else 2):
                for ended in unwritten:
                    self._write_ending(*ended)
            unwritten.clear()
        if self._amendments:
            with self._database.transaction(durable=True):
                for sql, values in self._amendments:
                    self._database.write(sql, values)
            self._amendments.clear()

    def _row_of(self, entry: Entry) -> int | None:
        return entry.receipt[1] if entry.receipt and entry.receipt[0] == self._database.generation else None

    def _insert_unless_stopped(self, entry: Entry) -> int | Precedents:
        return self._insert(entry, is_wary=entry.is_guarded) or self._obstacle(entry) or self._insert(entry)

    def _claim(self, entry: Entry) -> int | Recorded | Precedents:
        """Inserts it, and takes its key and its permission."""
        if entry.key is not None and (holder := self._holder(entry)):
            return holder
        if obstacle := self._obstacle(entry):
            return obstacle
        seq = self._insert(entry)
        if repeats.is_permitted(entry):
            self._use_permission(entry, seq)
        if entry.key is not None:
            values = (rows.key_of(entry), seq, time.time() + self._key_lifetime_sec)
            self._database.write("REPLACE INTO keys VALUES (?, ?, ?, NULL)", values)
        return seq

    def _obstacle(self, entry: Entry) -> Precedents | None:
        doubts = self._doubts(entry) if entry.is_guarded or entry.uses_approval else ()
        if not (doubts or entry.uses_approval):
            return None
        found = Precedents(doubts, self._is_approved(entry))
        return found if repeats.stops(entry, found) else None

    def _doubts(self, entry: Entry) -> tuple[Recorded, ...]:
        now, read = time.time(), self._database.read
        found = read(CANDIDATES, (repeats.guard_of(entry), self._gateway, now - IN_FLIGHT_SEC))
        if entry.session:
            found += read(CANDIDATES, (repeats.former_guard_of(entry), self._gateway, now))
        if not found:
            return ()
        found.sort(key=lambda row: -row[2])
        candidates = (repeats.Candidate(self._recorded(row), guard, bool(it)) for guard, it, *row in found)
        return repeats.doubts(entry, candidates, now, self._database.clock.now_for(GUARD_SEC))

    def _is_approved(self, entry: Entry) -> bool:
        sql = "SELECT 1 FROM held WHERE guard = ? AND used_by IS NULL AND approved_until > ? LIMIT 1"
        return bool(self._database.read(sql, (repeats.guard_of(entry), time.time())))

    def _insert(self, entry: Entry, *, is_wary: bool = False) -> int:
        """Returns its row, or 0 if it `is_wary` and an earlier call may stop it."""
        while self._life is None:
            self._database.open()
            self._gateway, self._generation = secrets.token_hex(8), self._database.generation
            with self._database.explaining():
                self._life = self._database.locks.take(f"gateway:{self._gateway}")
        now = time.time()
        facts = (
            repeats.guard_of(entry) or "",
            self._gateway,
            now - IN_FLIGHT_SEC,
            int(is_wary),
            entry.id,
            entry.client or "",
            entry.session or "",
            entry.name,
            rows.plain(entry.server),
            rows.plain(entry.tool),
            rows.kept_digest(entry) or "",
            now,
            bytearray(rows.encode_arguments(entry) or b""),
        )
        return self._database.write(INSERT, facts) or 0

    def _write_ending(self, entry: Entry, ending: StoredOutcome, moment: float) -> None:
        whole, kept = rows.encode_ending(ending)
        delivered = ending.failure.delivered if ending.failure else ""
        seq = self._row_of(entry) or self._insert(entry)
        self._database.write(END, (moment, delivered, ending.standing, bytearray(kept), seq, entry.id))
        if ending.is_held and entry.scope:
            values: tuple[object, ...] = (seq, repeats.guard_of(entry), moment)
            self._database.write("REPLACE INTO held VALUES (?, ?, ?, NULL, NULL)", values)
        if repeats.is_permitted(entry):
            self._end_permission(entry, ending, seq)
        if entry.key and ending.releases_key:
            self._database.write("DELETE FROM keys WHERE call = ?", (seq,))
        elif entry.key:
            self._database.clock.watch()
            values = (whole, moment + self._key_lifetime_sec, seq)
            self._database.write("UPDATE keys SET ending = ?, expires = ? WHERE call = ?", values)

    def _use_permission(self, entry: Entry, seq: int) -> None:
        write, guard = self._database.write, repeats.guard_of(entry)
        write("UPDATE held SET used_by = ? WHERE guard = ? AND used_by IS NULL", (entry.id, guard))
        if entry.resolves:
            write("UPDATE calls SET is_repeat = 1 WHERE seq = ?", (seq,))
        for call in entry.resolves:
            values = (guard, call.place, repeats.former_guard_of(entry))
            write("UPDATE calls SET guard = ? WHERE seq = ? AND guard = ?", values)

    def _end_permission(self, entry: Entry, ending: StoredOutcome, seq: int) -> None:
        write, guard = self._database.write, repeats.guard_of(entry)
        verb = "UPDATE held SET used_by = NULL" if repeats.returns_permission(ending) else "DELETE FROM held"
        write(f"{verb} WHERE guard = ? AND used_by = ?", (guard, entry.id))
        if entry.resolves and repeats.is_answer(ending):
            write(END_GUARD, (guard, seq))

    def _holder(self, entry: Entry) -> Recorded | None:
        key = (rows.key_of(entry),)
        if not (found := self._database.read(HOLDER, key)):
            return None
        expires, *row = found[0]
        holder = self._recorded(row)
        if row[-1] is None and holder.ending and self._database.read(HOLDER, key) != found:
            return self._holder(entry)  # It ended just now, and the key has its whole outcome.
        if holder.ending is None:
            return holder
        is_our_turn = (
            entry.is_next_round
            and holder.ending.status == "input_required"
            and holder.entry.digest == entry.digest
        )
        has_lapsed = expires < time.time() and expires < self._database.clock.now_for(self._key_lifetime_sec)
        return None if is_our_turn or has_lapsed or holder.ran is False else holder

    def _is_alive(self, gateway: str) -> bool:
        with self._database.explaining():
            return gateway == self._gateway or self._database.locks.is_held(f"gateway:{gateway}")

    def _recorded(self, row: Any) -> Recorded:
        seq, gateway, call_id, *_, stored = row
        if has_died := stored is None and not self._is_alive(gateway):
            # It may have ended, and its gateway left, since the row was read.
            sql = f"SELECT {COLUMNS}, ending FROM calls WHERE seq = ? AND id = ?"
            row = next(iter(self._database.read(sql, (seq, call_id))), row)
        try:
            return rows.recorded(row, has_died=has_died)
        except rows.Damaged:
            raise self._database.damaged() from None
