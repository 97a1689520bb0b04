"""The stored sessions. One process at a time owns each."""

import contextlib
from collections.abc import Iterator

import anyio
from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.store.database import Database, storable
from trunkline.store.errors import AmbiguousSession, NoSuchSession, SessionBusy, StoreError
from trunkline.store.journal import Heading, Journal, SessionState
from trunkline.store.locks import Lock

_HEADING = "id, engine, cwd, title, updated"
_HIDE = "REPLACE INTO deleted_sessions VALUES (?)"
_PAGE = 100
_OWNER_WAIT_SEC = 1  # An editor may reopen a thread as its last gateway closes it.
_ENGINE_WAIT_SEC = 4  # By then a dead gateway's watcher has killed its engine.


class Shelf:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, heading: Heading, history: list[ev.Event], client: str | None = None) -> Journal:
        if (ownership := self._try(f"session:{heading.id}")) is None:
            raise SessionBusy(heading.id)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(ownership.release)
            if self.find(heading.id):
                raise SessionBusy(heading.id)
            journal = Journal(self._database, ownership, heading, SessionState(client=client))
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

    def hide(self, session_id: str) -> None:
        """Never offer the engine's own session of this id. If that is not stored, it is merely listed."""
        with contextlib.suppress(StoreError):
            self._database.write(_HIDE, (storable(session_id),))

    def prune(self, session_id: str) -> bool:
        """False if it is open."""
        if (ownership := self._try(f"session:{session_id}")) is None:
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

    def client_of(self, session_id: str) -> str | None:
        rows = self._database.read("SELECT state FROM sessions WHERE id = ?", (storable(session_id),))
        with self._validating():
            return SessionState.from_wire(self._database.decode(rows[0][0])).client if rows else None

    def whole_id(self, start: str) -> str:
        """The id of the one session that begins so, or else `start`."""
        sql = "SELECT id FROM sessions WHERE substr(id, 1, length(?1)) = ?1 ORDER BY id LIMIT 2"
        found = [session_id for (session_id,) in self._database.read(sql, (storable(start),))]
        if len(found) > 1 and start not in found:
            raise AmbiguousSession(start)
        return found[0] if start and found else start

    def headings(self) -> list[Heading]:
        """Newest first. One that never had a prompt counts only while it is open."""
        rows = self._database.read(f"SELECT {_HEADING} FROM sessions ORDER BY updated DESC, id")
        return [it for it in (Heading(*row) for row in rows) if it.title is not None or self.is_open(it.id)]

    def deleted(self) -> set[str]:
        return {session_id for (session_id,) in self._database.read("SELECT id FROM deleted_sessions")}

    def is_open(self, session_id: str) -> bool:
        with self._database.explaining():
            return self._database.locks.is_held(f"session:{session_id}")

    def events(self, session_id: str) -> Iterator[ev.Event]:
        """All that is stored at the time of this call, read as it is consumed."""
        ((last,),) = self._database.read("SELECT max(seq) FROM journal WHERE session = ?", (session_id,))
        return self._events_up_to(session_id, last or 0)

    def _events_up_to(self, session_id: str, last: int) -> Iterator[ev.Event]:
        sql = (
            "SELECT seq, events FROM journal WHERE session = ? AND seq > ? AND seq <= ? ORDER BY seq LIMIT ?"
        )
        after = 0
        while rows := self._database.read(sql, (session_id, after, last, _PAGE)):
            after = rows[-1][0]
            for _, stored in rows:
                with self._validating():
                    events = [ev.parse_event(wire) for wire in self._database.decode(stored)]
                yield from filter(None, events)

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
        if lock := await self._wait_for(f"session:{session_id}", _OWNER_WAIT_SEC):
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
