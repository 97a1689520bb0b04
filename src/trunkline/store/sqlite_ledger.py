"""The ledger in SQLite.

Each gateway holds a lock for as long as it lives. Nobody has to mend the open calls of one that died:
every reader sees that its lock is free.
"""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from trunkline.store import rows
from trunkline.store.database import RETRY_SEC, Database
from trunkline.store.errors import StoreError
from trunkline.store.ledger import Ending, Entry, Finding, Holder, Query, Recorded, Timing
from trunkline.store.locks import Lock
from trunkline.store.redaction import REDACTOR
from trunkline.store.schema import APPLICATION_ID

log = logging.getLogger(__name__)

_PAGE = 64
_COLUMNS = ", ".join(rows.COLUMNS)
# sqlite3 searches for an adapter for each None and each bytes, which would be a third of what a call costs
# here. So these two take "" for null, and a bytearray.
_INSERT = """INSERT INTO calls (gateway, id, client, session, name, server, tool, digest, started, arguments)
    VALUES (?, ?, nullif(?, ''), nullif(?, ''), ?, ?, ?, nullif(?, ''), ?, nullif(?, x''))"""
# A row's number can be used again once it is pruned, so the id is checked too.
_END = """UPDATE calls SET ended = ?, delivered = nullif(?, ''), standing = ?, ending = ?
    WHERE seq = ? AND id = ?"""


class SqliteLedger:
    def __init__(self, database: Database, key_lifetime_sec: float) -> None:
        self._database = database
        self._key_lifetime_sec = key_lifetime_sec
        self._gateway = ""
        self._life: Lock | None = None
        self._generation = database.generation
        self._beginning: list[tuple[Entry, Holder]] = []
        self._is_scheduled = self._has_refused = False
        self._retry: asyncio.TimerHandle | None = None
        self._unwritten: list[tuple[Entry, Ending, float]] = []
        """Endings that the store did not take. No call begins until they are written."""

    def recall(self, entry: Entry, then: Holder) -> None:
        holder: Recorded | StoreError | None
        try:
            self._database.verify()
            self._catch_up()
            holder = self._holder(entry)
        except StoreError as error:
            holder = error
        then(holder)

    def begin(self, entry: Entry, then: Holder) -> None:
        if entry.key is None and entry.session is None:
            self._beginning.append((entry, then))
            self._write_soon()
            return
        holder: Recorded | StoreError | None
        try:
            self._database.verify()
            self._catch_up()
            holder = self._begin_durably(entry)
        except StoreError as error:
            holder, self._has_refused = error, True
        then(holder)

    def end(self, entry: Entry, ending: Ending) -> None:
        self._unwritten.append((entry, ending, time.time()))
        if entry.receipt and entry.key is None and entry.session is None:
            self._write_soon()
        elif self._try_to_catch_up() and entry.receipt is None:
            self._unwritten.pop()  # It never ran, and such entries could pile up without end.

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
        tests = {
            "? IN (name, tool)": query.tool,
            "(delivered = ? OR ended IS NULL)": query.verdict,
            "(standing = ? OR ended IS NULL)": query.standing,
        }
        used = rows.filters(query, tests)
        sql = (
            f"SELECT {_COLUMNS}, ending FROM calls WHERE {' AND '.join([*used, 'seq < ?'])} ORDER BY seq DESC"
        )
        before = query.before or 2**63 - 1
        while page := self._database.read(f"{sql} LIMIT {_PAGE}", [*used.values(), before]):
            before = page[-1][0]
            for call in map(self._recorded, page):
                failure = call.ending and call.ending.failure
                verdict = failure.delivered if failure else None
                if query.verdict in (None, verdict) and query.standing in (None, call.standing):
                    yield call

    def timings(self, since: float) -> list[Timing]:
        is_alive = cache(self._is_alive)
        sql = "SELECT server, standing, gateway, started, ended FROM calls WHERE started >= ?"
        return [
            Timing(server, standing or ("running" if is_alive(gateway) else "in_doubt"), started, ended)
            for server, standing, gateway, started, ended in self._database.read(sql, (since,))
        ]

    def set_finding(self, call: Recorded, finding: Finding | None) -> None:
        stored = finding and REDACTOR.encode(finding.to_wire())
        with self._database.transaction(durable=True):
            values = (stored, call.place, call.entry.id)
            self._database.write("UPDATE calls SET finding = ? WHERE seq = ? AND id = ?", values)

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

    def _takes_writes(self) -> bool:
        with contextlib.suppress(StoreError):
            self._database.write(f"PRAGMA application_id = {APPLICATION_ID}")  # It changes nothing.
            self._has_refused = False
        return not self._has_refused

    def _write_soon(self) -> None:
        """Calls of one turn of the loop share a commit, which is ahead of the write of their answers."""
        if not self._is_scheduled:
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self._write_together)

    def _write_together(self) -> None:
        self._is_scheduled = False
        beginning, self._beginning = self._beginning, []
        if not beginning:
            self._try_to_catch_up()
            return
        trouble = None
        try:
            self._database.verify()
            self._catch_up()
            with self._database.together(len(beginning)):
                receipts = [self._insert(entry) for entry, _ in beginning]
            for (entry, _), receipt in zip(beginning, receipts, strict=True):
                entry.receipt = receipt
        except StoreError as error:
            trouble, self._has_refused = error, True
        for _, then in beginning:
            then(trouble)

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
            is_one_statement = (
                len(unwritten) == 1 and self._row_of(entry := unwritten[0][0]) and not entry.key
            )
            with self._database.together(1 if is_one_statement else 2):
                for ended in unwritten:
                    self._write_ending(*ended)
            unwritten.clear()

    def _row_of(self, entry: Entry) -> int | None:
        return entry.receipt[1] if entry.receipt and entry.receipt[0] == self._database.generation else None

    def _begin_durably(self, entry: Entry) -> Recorded | None:
        with self._database.transaction(durable=True):
            if entry.key is not None and (holder := self._holder(entry)):
                return holder
            receipt = self._insert(entry)
            if entry.key is not None:
                values = (rows.key_of(entry), receipt[1], time.time() + self._key_lifetime_sec)
                self._database.write("REPLACE INTO keys VALUES (?, ?, ?, NULL)", values)
        entry.receipt = receipt
        return None

    def _insert(self, entry: Entry) -> tuple[int, int | None]:
        """Returns the receipt: the store's generation, and the row."""
        while self._life is None:
            self._database.open()
            self._gateway, self._generation = secrets.token_hex(8), self._database.generation
            with self._database.explaining():
                self._life = self._database.locks.take(f"gateway:{self._gateway}")
        facts = (
            self._gateway,
            entry.id,
            entry.client or "",
            entry.session or "",
            entry.name,
            rows.plain(entry.server),
            rows.plain(entry.tool),
            entry.digest or "",
            time.time(),
            bytearray(rows.encode_arguments(entry) or b""),
        )
        return self._generation, self._database.write(_INSERT, facts)

    def _write_ending(self, entry: Entry, ending: Ending, moment: float) -> None:
        whole, kept = rows.encode_ending(ending)
        delivered = ending.failure.delivered if ending.failure else ""
        seq = self._row_of(entry) or self._insert(entry)[1]
        self._database.write(_END, (moment, delivered, ending.standing, bytearray(kept), seq, entry.id))
        if entry.key and ending.releases_key:
            self._database.write("DELETE FROM keys WHERE call = ?", (seq,))
        elif entry.key:
            values = (whole, moment + self._key_lifetime_sec, seq)
            self._database.write("UPDATE keys SET ending = ?, expires = ? WHERE call = ?", values)

    def _holder(self, entry: Entry) -> Recorded | None:
        sql = f"SELECT expires, {_COLUMNS}, keys.ending FROM keys JOIN calls ON seq = call WHERE key = ?"
        look = partial(self._database.read, sql, (rows.key_of(entry),))
        if not (found := look()):
            return None
        expires, *row = found[0]
        holder = self._recorded(row)
        if row[-1] is None and holder.ending and look() != found:
            return self._holder(entry)  # It ended just now, and the key has its whole outcome.
        if holder.ending is None:
            return holder
        is_our_turn = (
            entry.is_next_round
            and holder.ending.status == "input_required"
            and holder.entry.digest == entry.digest
        )
        return None if is_our_turn or expires < time.time() else holder

    def _is_alive(self, gateway: str) -> bool:
        with self._database.explaining():
            return gateway == self._gateway or self._database.locks.is_held(f"gateway:{gateway}")

    def _recorded(self, row: Any) -> Recorded:
        seq, gateway, call_id, *_, stored = row
        if has_died := stored is None and not self._is_alive(gateway):
            # It may have ended, and its gateway left, since the row was read.
            sql = f"SELECT {_COLUMNS}, ending FROM calls WHERE seq = ? AND id = ?"
            row = next(iter(self._database.read(sql, (seq, call_id))), row)
        try:
            return rows.recorded(row, has_died=has_died)
        except rows.Damaged:
            raise self._database.damaged() from None
