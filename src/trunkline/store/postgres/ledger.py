"""The ledger in PostgreSQL."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from trunkline.events.record import Json
from trunkline.interfaces.errors import StoreError
from trunkline.store import repeats, rows
from trunkline.store.ledger import (
    IN_FLIGHT_SEC,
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
    unsent,
)
from trunkline.store.postgres import statements
from trunkline.store.postgres.database import Connections, Values
from trunkline.store.postgres.lease import REAP, Lease
from trunkline.wire.tasks import Tasks

log = logging.getLogger(__name__)

_PAGE = 200
_RETRY_SEC = 0.25
_LAST_WRITES_SEC = 2
_EARLIER_WRITES_SEC = 10
_FIRST_POLL_SEC = 0.005
_SIGN_OF_LIFE_SEC = 30


class PostgresLedger:
    def __init__(self, connections: Connections, key_lifetime_sec: float) -> None:
        self._connections = connections
        self._key_lifetime_sec = key_lifetime_sec
        self._lease = Lease(connections)
        self._heartbeat = Tasks()
        self._has_begun = False
        self._work = Tasks()
        self._one_thread = asyncio.Lock()
        self._last_writes: dict[str, asyncio.Task[None]] = {}
        """By digest, the latest of the writes that a repeat has to see. They are made in order."""
        self._ending: set[str] = set()
        """Calls that have ended with no doubt, and whose rows are still open."""

    def recall(self, entry: Entry, then: OnKeyHolder) -> None:
        self._answer(self._recall(entry), then)

    def precedents(self, entry: Entry, then: Callable[[Precedents | StoreError], None]) -> None:
        async def look() -> Precedents:
            await self._earlier_writes(entry)
            return (await self._precedents(entry))[0]

        self._answer(look(), then)

    def begin(self, entry: Entry, then: OnBegun) -> None:
        self._answer(self._begin(entry), then)

    def may_send(self, entry: Entry) -> bool:
        return bool(entry.receipt == self._lease.id and self._lease.is_valid)

    def end(self, entry: Entry, ending: StoredOutcome) -> None:
        self._end(entry, ending, is_owed=entry.receipt is not None)

    def mark_told(self, call: Recorded) -> None:
        values = {"id": call.entry.id, "by": call.finding and call.finding.by}
        self._write_in_order(call.entry, [statements.MARK_TOLD], values, is_owed=False)

    def set_late_result(self, entry: Entry, result: Json) -> None:
        found = rows.encode_late_result(result)
        values = {"id": entry.id, "finding": found, "by": "server", "key_standing": "in_doubt"}
        self._write_in_order(entry, [statements.SET_FINDING], values, is_owed=True)

    def set_handle(self, entry: Entry, handle: str | None) -> None:
        entry.handle = handle or ""
        values = {"id": entry.id, "handle": rows.encode_handle(handle)}
        self._write_in_order(entry, [statements.SET_HANDLE], values, is_owed=True)

    def when_written(self, entry: Entry, then: Callable[[], None], *, is_for_others: bool = True) -> None:
        if is_for_others and _subject(entry) in self._last_writes:
            self._answer(self._earlier_writes(entry), lambda _: then())
        else:
            then()

    async def open_tasks(self, server: str, client: str | None, since: float) -> list[Recorded]:
        self._start_heartbeat()  # It finds the replicas that have died.
        values = {"server": rows.plain(server), "client": client, "since": since}
        return list(map(_recorded, await self._connections.run(statements.OPEN_TASKS, values)))

    async def read(self, query: Query, most: int) -> list[Recorded]:
        return list(map(_recorded, await self._connections.run(*_select(query, most))))

    async def without_blocking(self, work: Callable[[Ledger], Result]) -> Result:
        async with self._one_thread:  # Each takes a connection.
            return await asyncio.to_thread(work, self)

    def held(self) -> list[Held]:
        return [Held(_recorded(row), until) for until, *row in self._connections.run_now(statements.HELD)]

    def approve(self, call_id: str) -> Held | None:
        found = self._connections.run_now(statements.APPROVE, {"id": rows.plain(call_id)})
        return next((Held(_recorded(row), until) for until, *row in found), None)

    def is_ready(self) -> bool:
        self._start_heartbeat()
        return self._lease.is_valid and not self._connections.outage

    async def until_ready(self) -> None:
        """Raises StoreError."""
        self._start_heartbeat()
        await self._lease.require()

    def calls(self, query: Query) -> Iterator[Recorded]:
        if not self._has_begun:  # There may be no gateway left to do it.
            self._connections.run_now(REAP)
        sql, values = _select(query, _PAGE)
        while page := self._connections.run_now(sql, values):
            values["before"] = page[-1][0]
            yield from map(_recorded, page)

    def timings(self, since: float) -> list[Timing]:
        sql = """SELECT server, coalesce(standing, 'running'), started, ended FROM trunkline_calls
            WHERE started >= %(since)s"""
        return [Timing(*row) for row in self._connections.run_now(sql, {"since": since})]

    def names(self) -> list[tuple[str, str, str]]:
        return self._connections.run_now(rows.NAMES.format("trunkline_calls"))

    def set_finding(self, call: Recorded, finding: Finding | None) -> bool:
        values = {
            "id": call.entry.id,
            "finding": rows.encode_finding(finding),
            "by": finding and finding.by,
            "key_standing": "not_run" if finding and finding.by and not finding.ran else "in_doubt",
        }
        return bool(self._connections.run_now(statements.SET_FINDING, values))

    async def settle(self) -> None:
        if not self._has_begun:
            return
        if self._work:
            await asyncio.wait(list(self._work), timeout=_LAST_WRITES_SEC)
        if self._work:
            log.warning("%d finished calls will read as gateway_died", len(self._work))
        self._heartbeat.cancel()
        self._work.start(self._leave())
        await asyncio.wait(list(self._work), timeout=_RETRY_SEC)
        self._work.cancel()

    def close(self) -> None:
        self._connections.close()

    async def _leave(self) -> None:
        with contextlib.suppress(StoreError):
            await self._lease.end()

    def _start_heartbeat(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._heartbeat.supervise("the PostgreSQL heartbeat", self._lease.keep)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._start_heartbeat()
        return self._work.start(work)

    def _answer(
        self, asking: Coroutine[Any, Any, Result], then: Callable[[Result | StoreError], None]
    ) -> None:
        async def tell() -> None:
            answer: Result | StoreError
            try:
                answer = await asking
            except StoreError as error:
                answer = error
            then(answer)

        self._spawn(tell())

    async def _recall(self, entry: Entry) -> Recorded | None:
        found = await self._connections.run(statements.HOLDER, self._key_values(entry))
        return _recorded(found[0]) if found else None

    async def _begin(self, entry: Entry) -> Recorded | Precedents | None:
        await self._earlier_writes(entry)
        sql = statements.begin(
            has_key=bool(entry.key), is_guarded=entry.is_guarded, is_permitted=repeats.is_permitted(entry)
        )
        weighed: list[str] | None = None
        while True:
            lease = await self._lease.require()
            values = {
                **self._values(entry, lease),
                **_guard_values(entry),
                "is_repeat": bool(entry.resolves),
                "resolved": [call.entry.id for call in entry.resolves],
                "uses_approval": entry.uses_approval,
                "weighed": weighed or [],
                # What other replicas have begun since the first look is no cause of this call.
                "trusted": lease if weighed is None else None,
            }
            try:
                if await self._connections.run(sql, values):
                    entry.receipt = lease
                    return None
            except StoreError as error:
                if error is not self._connections.outage:  # It may be committed, and would stay open.
                    self._end(entry, unsent(entry, "store_unavailable", str(error)), is_owed=True)
                raise
            if entry.key and (holder := await self._recall(entry)):
                return holder
            if entry.is_guarded or entry.uses_approval:
                precedents, weighed = await self._precedents(entry)
                if repeats.stops(entry, precedents):
                    return precedents

    async def _precedents(self, entry: Entry) -> tuple[Precedents, list[str]]:
        """Also returns a stamp for each row that it weighed.

        If another replica has the same call open, its death may be why the call is made again. So this
        waits until that call ends, or that replica renews its lease or loses it.
        """
        values = {**_guard_values(entry), "trusted": self._lease.id}
        unproven: set[tuple[str, object]] | None = None
        pause, waited = _FIRST_POLL_SEC, 0.0
        while True:
            ending = set(self._ending)
            found = await self._connections.run(statements.PRECEDENTS, values)
            is_approved, aged_now = found[0][:2]
            candidates, still_open = {}, set()
            for _, _, stamp, alive_until, guard, is_repeat, *row in found:
                if stamp:
                    candidates[stamp] = repeats.Candidate(call := _recorded(row), guard, bool(is_repeat))
                    if call.ending is None and (row[1] != self._lease.id or call.entry.id in ending):
                        still_open.add((stamp, alive_until))
            if unproven is None:
                unproven = still_open
            else:  # A replica that has left has no lease, and its calls are about to be marked.
                left = {stamp for stamp, _ in unproven}
                unproven = {it for it in still_open if it in unproven or (it[0] in left and not it[1])}
            if not unproven:
                doubts = repeats.doubts(entry, candidates.values(), time.time(), aged_now)
                return Precedents(doubts, is_approved), list(candidates)
            if waited > _SIGN_OF_LIFE_SEC:
                raise StoreError("Another replica has the same call open, and gives no sign of life.")
            await asyncio.sleep(pause)
            pause, waited = min(pause * 2, _RETRY_SEC), waited + pause

    def _end(self, entry: Entry, ending: StoredOutcome, *, is_owed: bool) -> None:
        whole, kept = rows.encode_ending(ending)
        values = {
            **(self._key_values(entry) if entry.receipt else self._values(entry, self._lease.id)),
            **_guard_values(entry),
            "id": entry.id,
            "ended": time.time(),
            "standing": ending.standing,
            "whole": whole,
            "kept": kept,
            "delivered": ending.failure.delivered if ending.failure else None,
        }
        if not entry.key:
            steps = [statements.END if entry.receipt else statements.END_UNBEGUN]
        elif entry.receipt:
            steps = [statements.END_AND_RELEASE_KEY if ending.releases_key else statements.END_AND_SETTLE_KEY]
        else:
            steps = [statements.END_UNBEGUN, statements.RELEASE_UNBEGUN_KEY]
        more = [statements.HOLD] if ending.is_held and entry.scope else []
        if repeats.is_permitted(entry):
            is_returned = repeats.returns_permission(ending)
            more.append(statements.RETURN_APPROVAL if is_returned else statements.DROP_APPROVAL)
            more += [statements.END_GUARD] if entry.resolves and repeats.is_answer(ending) else []
        if more:
            steps = ["; ".join([statements.TAKE_TURN, *steps, *more])]
        if more or ending.standing == "in_doubt":
            self._write_in_order(entry, steps, values, is_owed=is_owed)
        else:
            self._ending.add(entry.id)
            writing = self._spawn(self._write(steps, values, is_owed=is_owed))
            writing.add_done_callback(lambda _: self._ending.discard(entry.id))

    def _write_in_order(self, entry: Entry, steps: list[str], values: Values, *, is_owed: bool) -> None:
        subject = _subject(entry)
        earlier = self._last_writes.get(subject)
        if earlier and self._connections.outage and not is_owed:
            return

        async def write() -> None:
            try:
                if earlier:
                    await asyncio.wait([earlier])
                await self._write(steps, values, is_owed=is_owed)
            finally:
                if self._last_writes[subject] is task:
                    del self._last_writes[subject]

        self._last_writes[subject] = task = self._spawn(write())

    async def _write(self, steps: list[str], values: Values, *, is_owed: bool) -> None:
        """One that `is_owed` is tried until it is written. The others could pile up without end."""
        while True:
            with contextlib.suppress(StoreError):
                for sql in steps:
                    await self._connections.run(sql, values)
                return
            if not is_owed:
                return
            await asyncio.sleep(_RETRY_SEC)

    async def _earlier_writes(self, entry: Entry) -> None:
        """Raises StoreError."""
        last, waited = self._last_writes.get(_subject(entry)), 0.0
        while last and not last.done():
            if self._connections.outage or waited > _EARLIER_WRITES_SEC:
                raise self._connections.outage or StoreError("The PostgreSQL store is too slow.")
            await asyncio.wait([last], timeout=_RETRY_SEC)
            waited += _RETRY_SEC

    def _key_values(self, entry: Entry) -> Values:
        lifetime, is_next_round = self._key_lifetime_sec, entry.is_next_round
        return {
            "key": rows.key_of(entry),
            "digest": rows.kept_digest(entry),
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


def _subject(entry: Entry) -> str:
    return entry.digest or entry.id


def _guard_values(entry: Entry) -> Values:
    return {
        "guard": repeats.guard_of(entry),
        "former_guard": repeats.former_guard_of(entry),
        "long_ago": time.time() - IN_FLIGHT_SEC,
    }


def _select(query: Query, most: int) -> tuple[str, dict[str, object]]:
    tests = {
        "? IN (name, tool)": query.tool,
        "delivered = ?": query.verdict,
        "coalesce(standing, 'running') = ?": query.standing,
        "(delivered IS NOT NULL) = ?": query.has_failure,
    }
    used = rows.filters(query, tests)
    values: dict[str, object] = {f"v{place}": value for place, value in enumerate(used.values())}
    where = [test.replace("?", f"%({name})s") for test, name in zip(used, values, strict=True)]
    sql = f"""SELECT {statements.CALL} FROM trunkline_calls calls
        WHERE {" AND ".join([*where, "seq < %(before)s"])} ORDER BY seq DESC LIMIT {most}"""
    return sql, values | {"before": query.before or 2**63 - 1}


def _recorded(row: Any) -> Recorded:
    *columns, standing = row
    try:
        return rows.recorded(columns, has_died=standing is not None)
    except rows.Damaged:
        raise StoreError("A row of the PostgreSQL store is damaged. Restore it from a backup.") from None
