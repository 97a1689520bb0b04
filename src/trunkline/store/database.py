"""The SQLite file: opening, migrating, transactions, and putting its failures into words."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from trunkline.store.errors import StoreError
from trunkline.store.locks import Locks
from trunkline.store.schema import APPLICATION_ID, MIGRATIONS
from trunkline.wire import codec

RETRY_SEC = 1
"""How soon a write that failed is tried again."""

_ALONE = contextlib.nullcontext()
_BUSY_MS = 5000
_BUSY_AGAIN_MS = 20  # A wait stalls every session, so a lock that outlasted one is not waited for again.
_DAMAGED = "is damaged. Move its folder aside to start afresh; nothing in it has been replaced"
_STATES = {
    sqlite3.SQLITE_FULL: "cannot be written, because the disk is full. Free some space",
    sqlite3.SQLITE_IOERR: "met an I/O error. Check that its disk is neither full nor failing",
    sqlite3.SQLITE_READONLY: "is read-only. Make it writable, or set TRUNKLINE_HOME",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Make its folder writable, or set TRUNKLINE_HOME",
    sqlite3.SQLITE_BUSY: "is locked by another program. Close that program",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
}


class Database:
    """Opens on first use, and tries again on the next if it could not. Raises only StoreError."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "trunkline.db"
        self._name = os.fspath(self.path)
        self.locks = Locks(folder / "locks")
        self.generation = 0
        """Grows each time that the file turns out to have been moved or removed."""
        self._connection: sqlite3.Connection | None = None
        self._cursor: sqlite3.Cursor
        self._file: os.stat_result
        self._is_impatient = False

    def read(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        try:
            return (self._connection or self.open()).execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise self.explain(error) from None

    def write(self, sql: str, values: Sequence[object] = ()) -> int | None:
        """Outside a transaction, it survives a killed process on return. Returns an inserted row's number."""
        try:
            if self._connection is None:
                self.open()
            row = self._cursor.execute(sql, values).lastrowid
        except sqlite3.Error as error:
            raise self.explain(error) from None
        if self._is_impatient:
            self._set_patience(_BUSY_MS)
        return row

    def verify(self) -> None:
        """The user may have moved the store aside, or a newer release migrated it, since it was opened."""
        if self._connection is None:
            return
        try:
            is_there = os.path.samestat(self._file, os.stat(self._name))
        except OSError:
            is_there = False
        if not is_there:
            self.close()
            self.generation += 1
        elif (version := self.read("PRAGMA user_version")[0][0]) > len(MIGRATIONS):
            raise self._too_new(version)

    @contextlib.contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """One that is `durable` survives a power cut too, and so does everything written before it."""
        connection = self._connection or self.open()
        if durable:
            self.read("PRAGMA synchronous = FULL")
        try:
            self.write("BEGIN IMMEDIATE")
            yield
            self.write("COMMIT")
        finally:
            with contextlib.suppress(sqlite3.Error):
                connection.rollback()
                if durable:
                    connection.execute("PRAGMA synchronous = NORMAL")

    def together(self, statements: int) -> contextlib.AbstractContextManager[None]:
        """One statement is a transaction by itself, and a cheaper one."""
        return self.transaction() if statements > 1 else _ALONE

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise self.explain(error) from None

    def open(self) -> sqlite3.Connection:
        if self._connection is None:
            with self.explaining(), contextlib.ExitStack() as on_failure:
                for folder in (self.path.parent, self.locks.folder):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if self.path.parent.stat().st_mode & 0o077:
                    self.path.parent.chmod(0o700)
                with contextlib.suppress(FileExistsError):  # SQLite gives its side files this one's mode.
                    os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
                connection = sqlite3.connect(self.path, timeout=_BUSY_MS / 1000, isolation_level=None)
                on_failure.callback(connection.close)
                if self._version(connection) < len(MIGRATIONS):
                    self._migrate(connection)
                connection.execute("PRAGMA synchronous = NORMAL")
                connection.execute("PRAGMA secure_delete = FAST")
                connection.execute("PRAGMA journal_size_limit = 8388608")
                self._file = self.path.stat()
                on_failure.pop_all()
            self._connection, self._cursor = connection, connection.cursor()
        return self._connection

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def decode(self, stored: bytes) -> Any:
        try:
            return codec.decode(stored, 500)
        except codec.Malformed:
            raise self.damaged() from None

    def damaged(self) -> StoreError:
        return StoreError(f"The store {self.path} {_DAMAGED}.")

    def explain(self, error: OSError | sqlite3.Error) -> StoreError:
        if isinstance(error, OSError):
            cure = "Make its folder writable, or set TRUNKLINE_HOME"
            return StoreError(f"The store {self.path} cannot be used: {error.strerror}. {cure}.")
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            self._set_patience(_BUSY_AGAIN_MS)
        return StoreError(f"The store {self.path} {_STATES.get(code, f'failed: {error}')}.")

    def _set_patience(self, milliseconds: int) -> None:
        if self._connection:
            self._is_impatient = milliseconds < _BUSY_MS
            self._connection.execute(f"PRAGMA busy_timeout = {milliseconds}")

    def _version(self, connection: sqlite3.Connection) -> int:
        owner, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if owner != APPLICATION_ID and (owner or tables):
            raise StoreError(f"{self.path} is another program's database. Move it, or set TRUNKLINE_HOME.")
        if version > len(MIGRATIONS):
            raise self._too_new(version)
        return int(version)

    def _too_new(self, version: int) -> StoreError:
        return StoreError(
            f"The store {self.path} has format {version}, from a newer Trunkline; this one reads up to "
            f"{len(MIGRATIONS)}. Upgrade Trunkline, or set TRUNKLINE_HOME."
        )

    def _migrate(self, connection: sqlite3.Connection) -> None:
        # SQLite does not wait for a lock when it changes the journal mode, so gateways take turns.
        deadline = time.monotonic() + _BUSY_MS / 1000
        while (turn := self.locks.take("migration")) is None:
            if time.monotonic() > deadline:
                raise StoreError(f"The store {self.path} is being set up by another process. Try again.")
            time.sleep(0.01)
        try:
            if self._version(connection) == 0:
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("BEGIN IMMEDIATE")
            for migration in MIGRATIONS[self._version(connection) :]:
                for statement in migration:
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
            connection.execute("COMMIT")
        finally:
            turn.release()


def storable(text: str) -> str:
    """SQLite takes no lone surrogate."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
