"""The stored sessions. One process at a time owns each."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import anyio
from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.interfaces.errors import AmbiguousSession, NoSuchSession, SessionBusy, StoreError
from trunkline.store.checkpoints import pruning, records
from trunkline.store.journal import Heading, Journal, SessionState, ownership_name
from trunkline.store.sqlite.database import Database, storable
from trunkline.wire.posix.locks import Lock

_IN_STATE = "CASE WHEN json_valid(CAST(state AS TEXT)) THEN json_extract(CAST(state AS TEXT), '$.{}') END"
_HEADING = "id, engine, cwd, title, updated, " + ", ".join(
    map(_IN_STATE.format, ("entry", "folders", "handedTo"))
)
_HIDE = "REPLACE INTO deleted_sessions VALUES (?)"
_PAGE = 100
_OWNER_WAIT_SEC = 1  # An editor may reopen a session as its last gateway closes it.
_ENGINE_WAIT_SEC = 4  # By then a dead gateway's watcher has killed its engine.


class SessionStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(
        self,
        heading: Heading,
        history: list[ev.Event],
        client: str | None = None,
        name_key: str | None = None,
        state: SessionState | None = None,
    ) -> Journal:
        """`state` is for one that does not begin afresh."""
        if (ownership := self._try(ownership_name(heading.id))) is None:
            raise SessionBusy(heading.id)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(ownership.release)
            if self.find(heading.id):
                raise SessionBusy(heading.id)
            entry = heading.entry
            state = state or SessionState(entry=entry, used_by=entry, client=client, name_key=name_key)
            journal = Journal(self._database, ownership, heading, state)
            on_failure.callback(journal.abandon)
            journal.store_now(history)
            on_failure.pop_all()
        return journal

    async def open(self, session_id: str) -> Journal:
        ownership = await self._own(session_id)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(ownership.release)
            rows = self._database.read(
                f"SELECT {_HEADING}, state FROM sessions WHERE id = ?", (storable(session_id),)
            )
            if not rows:
                raise NoSuchSession(session_id)
            with self._validating():
                state = SessionState.from_wire(self._database.decode(rows[0][-1]))
            on_failure.pop_all()
        return Journal(self._database, ownership, Heading(*rows[0][:-1]), state)

    async def delete(self, session_id: str) -> None:
        """Its id is kept, so that the engine's own copy is not offered in its place."""
        ownership = await self._own(session_id)
        try:
            with self._database.transaction(durable=True):
                self._erase(storable(session_id))
                self._database.write(_HIDE, (storable(session_id),))
        finally:
            ownership.release()
        await self.prune_checkpoints()

    def checkpoints(self, session_id: str, cwd: Path) -> records.SessionCheckpoints:
        return records.SessionCheckpoints(self._database.checkpoints, self._database.locks, session_id, cwd)

    async def prune_checkpoints(self) -> None:
        await pruning.prune(self._database.checkpoints, self._database.locks, self._ids)

    async def fit_checkpoints(self, max_bytes: int) -> None:
        root, locks = self._database.checkpoints, self._database.locks
        await pruning.fit(root, locks, max_bytes, lambda: filter(self.is_open, self._ids()))

    def _ids(self) -> list[str]:
        return [session_id for (session_id,) in self._database.read("SELECT id FROM sessions")]

    def hide(self, session_id: str) -> None:
        """Never offer the engine's own session of this id. If that is not stored, it is merely listed."""
        with contextlib.suppress(StoreError):
            self._database.write(_HIDE, (storable(session_id),))

    def prune(self, session_id: str) -> bool:
        """False if it is open."""
        if (ownership := self._try(ownership_name(session_id))) is None:
            return False
        try:
            with self._database.transaction():
                self._erase(session_id)
        finally:
            ownership.release()
        return True

    async def wait_for_last_engine(self, session_id: str) -> Lock | None:
        """The engine of a killed gateway lives on for a moment, holding this lock."""
        if lock := await self._wait_for(f"engine:{session_id}", _ENGINE_WAIT_SEC):
            return lock
        with self._database.explaining():  # Its holder is something that the engine left running.
            return self._database.locks.seize(f"engine:{session_id}")

    def find(self, session_id: str) -> Heading | None:
        rows = self._database.read(f"SELECT {_HEADING} FROM sessions WHERE id = ?", (storable(session_id),))
        return Heading(*rows[0]) if rows else None

    def named(self, key: str) -> list[Heading]:
        """Newest first. The first session to have a name has its key as its id."""
        test = f"?1 IN (id, {_IN_STATE.format('nameKey')})"
        sql = f"SELECT {_HEADING} FROM sessions WHERE {test} ORDER BY updated DESC"
        return [Heading(*row) for row in self._database.read(sql, (key,))]

    def client_of(self, session_id: str) -> str | None:
        return state.client if (state := self.state_of(session_id)) else None

    def state_of(self, session_id: str) -> SessionState | None:
        rows = self._database.read("SELECT state FROM sessions WHERE id = ?", (storable(session_id),))
        with self._validating():
            return SessionState.from_wire(self._database.decode(rows[0][0])) if rows else None

    def whole_id(self, start: str) -> str:
        """The id of the one session that begins so, or else `start`."""
        sql = "SELECT id FROM sessions WHERE substr(id, 1, length(?1)) = ?1 ORDER BY id LIMIT 2"
        found = [session_id for (session_id,) in self._database.read(sql, (storable(start),))]
        if len(found) > 1 and start not in found:
            raise AmbiguousSession(start)
        return found[0] if start and found else start

    def headings(self, engine: str | None = None, cwd: str | None = None) -> list[Heading]:
        """Newest first. One that never had a prompt counts only while it is open."""
        tests = "engine = coalesce(?, engine) AND cwd = coalesce(?, cwd)"
        sql = f"SELECT {_HEADING} FROM sessions WHERE {tests} ORDER BY updated DESC, id"
        rows = self._database.read(sql, (engine, cwd and storable(cwd)))
        return [it for it in (Heading(*row) for row in rows) if it.title is not None or self.is_open(it.id)]

    def deleted(self) -> set[str]:
        return {session_id for (session_id,) in self._database.read("SELECT id FROM deleted_sessions")}

    def is_open(self, session_id: str) -> bool:
        with self._database.explaining():
            return self._database.locks.is_held(ownership_name(session_id))

    def events(self, session_id: str) -> Iterator[ev.Event]:
        """All that is stored at the time of this call, read as it is consumed."""
        return self._parsed(self.unparsed_events(session_id))

    def unparsed_events(self, session_id: str) -> Iterator[Json]:
        """Many times faster, for a reader that needs little of them."""
        ((last,),) = self._database.read("SELECT max(seq) FROM journal WHERE session = ?", (session_id,))
        return self._events_up_to(session_id, last or 0)

    def count_runs(self, session_id: str) -> int:
        """For a hand-over, so less any that failed at the end: their engine may not have kept them."""
        ends = [it for it in self.unparsed_events(session_id) if it.get("type") == "done"]
        while ends and ends[-1]["result"]["status"] == "failed":
            ends.pop()
        return len(ends)

    def _parsed(self, stored: Iterator[Json]) -> Iterator[ev.Event]:
        with self._validating():
            yield from filter(None, map(ev.parse_event, stored))

    def _events_up_to(self, session_id: str, last: int) -> Iterator[Json]:
        sql = (
            "SELECT seq, events FROM journal WHERE session = ? AND seq > ? AND seq <= ? ORDER BY seq LIMIT ?"
        )
        after = 0
        while rows := self._database.read(sql, (session_id, after, last, _PAGE)):
            after = rows[-1][0]
            for _, stored in rows:
                yield from self._database.decode(stored)

    @contextlib.contextmanager
    def _validating(self) -> Iterator[None]:
        try:
            yield
        except ValidationError:
            raise self._database.damaged() from None

    def _erase(self, session_id: str) -> None:
        self._database.write("DELETE FROM journal WHERE session = ?", (session_id,))
        self._database.write("DELETE FROM results WHERE owner = ?", (session_id,))
        self._database.write("DELETE FROM sessions WHERE id = ?", (session_id,))

    async def _own(self, session_id: str) -> Lock:
        if lock := await self._wait_for(ownership_name(session_id), _OWNER_WAIT_SEC):
            return lock
        raise SessionBusy(session_id)

    async def _wait_for(self, name: str, seconds: float) -> Lock | None:
        with anyio.move_on_after(seconds):
            while (lock := self._try(name)) is None:
                await anyio.sleep(0.02)
            return lock
        return None

    def _try(self, name: str) -> Lock | None:
        self._database.verify()
        self._database.open()
        with self._database.explaining():
            return self._database.locks.take(name)
