"""The ledger in PostgreSQL. A call's row is open while its `standing` is null."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine, Iterator
from typing import Any

from trunkline.store import rows
from trunkline.store.errors import StoreError
from trunkline.store.ledger import Ending, Entry, Finding, Holder, Query, Recorded, Timing, unsent
from trunkline.store.postgres.connections import Connections, Values
from trunkline.store.postgres.lease import REAP, Lease
from trunkline.store.redaction import REDACTOR

log = logging.getLogger(__name__)

_PAGE = 200
_RETRY_SEC = 0.25
_LAST_WRITES_SEC = 2

_FACTS = "id, gateway, client, session, name, server, tool, digest, started, arguments"
_FACT_VALUES = ", ".join(f"%({name})s" for name in _FACTS.split(", "))
_EXPIRY = "now() + make_interval(secs => %(lifetime)s)"
_IS_FREE = """keys.standing IS NOT NULL AND (keys.expires < now()
    OR (%(is_next_round)s AND keys.standing = 'input_required' AND keys.digest = %(digest)s))"""
_BEGIN = f"INSERT INTO trunkline_calls ({_FACTS}) VALUES ({_FACT_VALUES}) RETURNING seq"
_BEGIN_WITH_KEY = f"""
    WITH taken AS (
        INSERT INTO trunkline_keys AS keys VALUES (%(key)s, %(id)s, %(digest)s, {_EXPIRY})
        ON CONFLICT (key) DO UPDATE
        SET call = %(id)s, digest = %(digest)s, expires = excluded.expires, standing = NULL, ending = NULL
        WHERE {_IS_FREE} RETURNING 1)
    INSERT INTO trunkline_calls ({_FACTS}) SELECT {_FACT_VALUES} FROM taken RETURNING seq"""
_COLUMNS = ", ".join(f"calls.{name}" for name in rows.COLUMNS)
_HOLDER = f"""SELECT {_COLUMNS}, keys.ending, keys.standing FROM trunkline_keys keys
    JOIN trunkline_calls calls ON calls.id = keys.call WHERE key = %(key)s AND NOT ({_IS_FREE})"""
_ENDING = "ended = %(ended)s, delivered = %(delivered)s, standing = %(standing)s, ending = %(kept)s"
_END = f"UPDATE trunkline_calls SET {_ENDING} WHERE id = %(id)s AND standing IS NULL"
# Its `begin` may yet arrive, on a connection that was given up. This row then stands in its way.
_END_UNBEGUN = f"""INSERT INTO trunkline_calls AS calls ({_FACTS}, ended, delivered, standing, ending)
    VALUES ({_FACT_VALUES}, %(ended)s, %(delivered)s, %(standing)s, %(kept)s)
    ON CONFLICT (id) DO UPDATE SET {_ENDING} WHERE calls.standing IS NULL"""
# A statement of its own, or it could not see a key that was committed while the last one waited.
_RELEASE_UNBEGUN_KEY = "DELETE FROM trunkline_keys WHERE call = %(id)s AND standing IS NULL"
_END_AND_RELEASE_KEY = f"""WITH closed AS ({_END} RETURNING id)
    DELETE FROM trunkline_keys WHERE call IN (SELECT id FROM closed)"""
_END_AND_SETTLE_KEY = f"""WITH closed AS ({_END} RETURNING id)
    UPDATE trunkline_keys SET standing = %(standing)s, ending = %(whole)s, expires = {_EXPIRY}
    WHERE call IN (SELECT id FROM closed)"""


class PostgresLedger:
    def __init__(self, connections: Connections, key_lifetime_sec: float) -> None:
        self._connections = connections
        self._key_lifetime_sec = key_lifetime_sec
        self._lease = Lease(connections)
        self._heartbeat: asyncio.Task[None] | None = None
        self._work: set[asyncio.Task[None]] = set()

    def recall(self, entry: Entry, then: Holder) -> None:
        self._answer(self._recall(entry), then)

    def begin(self, entry: Entry, then: Holder) -> None:
        self._answer(self._begin(entry), then)

    def may_send(self, entry: Entry) -> bool:
        return bool(entry.receipt == self._lease.id and self._lease.is_valid)

    def end(self, entry: Entry, ending: Ending) -> None:
        self._spawn(self._end(entry, ending, is_owed=entry.receipt is not None))

    def is_ready(self) -> bool:
        self._start_heartbeat()
        return self._lease.is_valid and not self._connections.outage

    async def until_ready(self) -> None:
        """Raises StoreError."""
        self._start_heartbeat()
        await self._lease.require()

    def calls(self, query: Query) -> Iterator[Recorded]:
        if self._heartbeat is None:  # There may be no gateway left to do it.
            self._connections.run_now(REAP)
        tests = {
            "? IN (name, tool)": query.tool,
            "delivered = ?": query.verdict,
            "coalesce(standing, 'running') = ?": query.standing,
        }
        used = rows.filters(query, tests)
        values: dict[str, object] = {f"v{place}": value for place, value in enumerate(used.values())}
        where = [test.replace("?", f"%({name})s") for test, name in zip(used, values, strict=True)]
        sql = f"""SELECT {_COLUMNS}, ending, standing FROM trunkline_calls calls
            WHERE {" AND ".join([*where, "seq < %(before)s"])} ORDER BY seq DESC LIMIT {_PAGE}"""
        values["before"] = query.before or 2**63 - 1
        while page := self._connections.run_now(sql, values):
            values["before"] = page[-1][0]
            yield from map(_recorded, page)

    def timings(self, since: float) -> list[Timing]:
        sql = """SELECT server, coalesce(standing, 'running'), started, ended FROM trunkline_calls
            WHERE started >= %(since)s"""
        return [Timing(*row) for row in self._connections.run_now(sql, {"since": since})]

    def set_finding(self, call: Recorded, finding: Finding | None) -> None:
        values = {"finding": finding and REDACTOR.encode(finding.to_wire()), "id": call.entry.id}
        self._connections.run_now(
            "UPDATE trunkline_calls SET finding = %(finding)s WHERE id = %(id)s", values
        )

    async def settle(self) -> None:
        if self._heartbeat is None:
            return
        if self._work:
            await asyncio.wait(self._work, timeout=_LAST_WRITES_SEC)
        if self._work:
            log.warning("%d finished calls will read as gateway_died", len(self._work))
        self._spawn(self._leave())
        await asyncio.wait(self._work, timeout=_RETRY_SEC)
        for task in (self._heartbeat, *self._work):
            task.cancel()

    def close(self) -> None:
        self._connections.close()

    async def _leave(self) -> None:
        assert self._heartbeat
        self._heartbeat.cancel()
        with contextlib.suppress(StoreError):
            await self._lease.end()

    def _start_heartbeat(self) -> None:
        self._heartbeat = self._heartbeat or asyncio.create_task(self._lease.keep())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._start_heartbeat()
        self._work.add(task := asyncio.create_task(work))
        task.add_done_callback(self._work.discard)

    def _answer(self, asking: Coroutine[Any, Any, Recorded | None], then: Holder) -> None:
        async def tell() -> None:
            holder: Recorded | StoreError | None
            try:
                holder = await asking
            except StoreError as error:
                holder = error
            then(holder)

        self._spawn(tell())

    async def _recall(self, entry: Entry) -> Recorded | None:
        found = await self._connections.run(_HOLDER, self._key_values(entry))
        return _recorded(found[0]) if found else None

    async def _begin(self, entry: Entry) -> Recorded | None:
        lease = await self._lease.require()
        sql, values = _BEGIN_WITH_KEY if entry.key else _BEGIN, self._values(entry, lease)
        while True:
            try:
                if await self._connections.run(sql, values):
                    entry.receipt = lease
                    return None
            except StoreError as error:
                if error is not self._connections.outage:  # It may be committed, and would stay open.
                    self._spawn(
                        self._end(entry, unsent(entry, "store_unavailable", str(error)), is_owed=True)
                    )
                raise
            if holder := await self._recall(entry):
                return holder

    async def _end(self, entry: Entry, ending: Ending, *, is_owed: bool) -> None:
        """One that `is_owed` is tried until it is written. The others could pile up without end."""
        whole, kept = rows.encode_ending(ending)
        values = {
            **(self._key_values(entry) if entry.receipt else self._values(entry, self._lease.id)),
            "id": entry.id,
            "ended": time.time(),
            "standing": ending.standing,
            "whole": whole,
            "kept": kept,
            "delivered": ending.failure.delivered if ending.failure else None,
        }
        if not entry.key:
            statements = [_END if entry.receipt else _END_UNBEGUN]
        elif entry.receipt:
            statements = [_END_AND_RELEASE_KEY if ending.releases_key else _END_AND_SETTLE_KEY]
        else:
            statements = [_END_UNBEGUN, _RELEASE_UNBEGUN_KEY]
        while True:
            with contextlib.suppress(StoreError):
                for sql in statements:
                    await self._connections.run(sql, values)
                return
            if not is_owed:
                return
            await asyncio.sleep(_RETRY_SEC)

    def _key_values(self, entry: Entry) -> Values:
        lifetime, is_next_round = self._key_lifetime_sec, entry.is_next_round
        return {
            "key": rows.key_of(entry),
            "digest": entry.digest,
            "is_next_round": is_next_round,
            "lifetime": lifetime,
        }

    def _values(self, entry: Entry, lease: str) -> Values:
        return {
            **self._key_values(entry),
            "id": entry.id,
            "gateway": lease,
            "client": entry.client,
            "session": entry.session,
            "name": entry.name,
            "server": rows.plain(entry.server),
            "tool": rows.plain(entry.tool),
            "started": time.time(),
            "arguments": rows.encode_arguments(entry),
        }


def _recorded(row: Any) -> Recorded:
    *columns, standing = row
    try:
        return rows.recorded(columns, has_died=standing is not None)
    except rows.Damaged:
        raise StoreError("A row of the PostgreSQL store is damaged. Restore it from a backup.") from None
