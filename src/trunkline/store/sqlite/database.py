"""The SQLite file: its format and migrations, opening it, transactions, and putting failures into words."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from trunkline.interfaces.errors import StoreError
from trunkline.store.sqlite.clock import Clock
from trunkline.wire import codec
from trunkline.wire.posix.disk import open_private
from trunkline.wire.posix.locks import Locks

APPLICATION_ID = 0x54524E4B

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE calls (
            seq INTEGER PRIMARY KEY, id TEXT NOT NULL, gateway TEXT NOT NULL, session TEXT,
            name TEXT NOT NULL, server TEXT NOT NULL, tool TEXT NOT NULL, digest TEXT,
            started REAL NOT NULL, ended REAL, delivered TEXT, arguments BLOB, ending BLOB)""",
        "CREATE INDEX calls_by_session ON calls (session) WHERE session IS NOT NULL",
        """CREATE TABLE keys (
            key TEXT PRIMARY KEY, call INTEGER NOT NULL, expires REAL NOT NULL, ending BLOB)""",
        "CREATE INDEX keys_by_expiry ON keys (expires)",
        "CREATE INDEX keys_by_call ON keys (call)",
        """CREATE TABLE grants (
            id TEXT PRIMARY KEY, project TEXT NOT NULL, server TEXT NOT NULL, tool TEXT NOT NULL,
            granted REAL NOT NULL)""",
        """CREATE TABLE sessions (
            id TEXT PRIMARY KEY, engine TEXT NOT NULL, cwd TEXT NOT NULL, title TEXT,
            updated REAL NOT NULL, state BLOB NOT NULL)""",
        "CREATE INDEX sessions_by_age ON sessions (updated)",
        "CREATE TABLE deleted_sessions (id TEXT PRIMARY KEY)",
        "CREATE TABLE journal (seq INTEGER PRIMARY KEY, session TEXT NOT NULL, events BLOB NOT NULL)",
        "CREATE INDEX journal_by_session ON journal (session)",
    ),
    (
        """CREATE TABLE results (
            ref TEXT PRIMARY KEY, owner TEXT NOT NULL, expires REAL NOT NULL, parts BLOB NOT NULL)""",
        "CREATE INDEX results_by_expiry ON results (expires)",
        "CREATE INDEX results_by_owner ON results (owner)",
        """CREATE TABLE roster_changes (
            seq INTEGER PRIMARY KEY, source TEXT NOT NULL, moment REAL NOT NULL, difference BLOB NOT NULL)""",
        "ALTER TABLE calls ADD COLUMN client TEXT",
        "ALTER TABLE calls ADD COLUMN standing TEXT",
        "ALTER TABLE calls ADD COLUMN finding BLOB",
        """UPDATE calls SET standing = CASE
            WHEN delivered = 'unknown' OR NOT (
                json_extract(CAST(ending AS TEXT), '$.failure.safeToRetry')
                OR json_extract(CAST(ending AS TEXT), '$.failure.kind') = 'server_error') THEN 'in_doubt'
            ELSE json_extract(CAST(ending AS TEXT), '$.status') END
            WHERE json_valid(CAST(ending AS TEXT))""",
    ),
    (
        "ALTER TABLE calls ADD COLUMN guard TEXT",
        "ALTER TABLE calls ADD COLUMN is_indexed INTEGER",
        "ALTER TABLE calls ADD COLUMN is_repeat INTEGER",
        "ALTER TABLE calls ADD COLUMN told INTEGER",
        "ALTER TABLE calls ADD COLUMN handle TEXT",
        """UPDATE calls SET guard = 'session ' || session, is_indexed = 1
            WHERE session IS NOT NULL AND ifnull(standing, 'in_doubt') = 'in_doubt' AND NOT EXISTS (
                SELECT 1 FROM calls later WHERE later.session = calls.session AND later.seq > calls.seq
                AND later.digest = calls.digest AND later.standing IN ('ok', 'error'))""",
        "CREATE INDEX calls_by_guard ON calls (guard) WHERE guard IS NOT NULL AND is_indexed",
        """CREATE TRIGGER index_guards AFTER INSERT ON calls WHEN new.seq % 16 = 0 BEGIN
            UPDATE calls SET is_indexed = 1
            WHERE seq BETWEEN new.seq - 16 AND new.seq - 1 AND guard IS NOT NULL; END""",
        "CREATE INDEX calls_with_tasks ON calls (server) WHERE handle > ''",
        """CREATE TABLE held (
            call INTEGER PRIMARY KEY, guard TEXT NOT NULL, moment REAL NOT NULL, approved_until REAL,
            used_by TEXT)""",
        "CREATE INDEX held_by_guard ON held (guard)",
        """CREATE TABLE logins (
            client TEXT NOT NULL, server TEXT NOT NULL, address TEXT NOT NULL, sealed BLOB, challenges TEXT,
            holder TEXT, held_until REAL, PRIMARY KEY (client, server, address))""",
        """CREATE TABLE definitions (
            server TEXT NOT NULL, digest TEXT NOT NULL, tool TEXT NOT NULL, definition BLOB NOT NULL,
            client TEXT NOT NULL, seen REAL NOT NULL, accepted REAL, PRIMARY KEY (server, digest))""",
    ),
)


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
        self.clock = Clock(folder / "clock")
        self.checkpoints = folder / "checkpoints"
        self.generation = 0
        """Grows each time that the file turns out to have been moved or removed."""
        self.on_replaced: set[Callable[[], None]] = set()
        """Called just before that, while the old file can still be read."""
        self.is_commit_due = False
        """Whether the ledger will commit at the end of this turn of the loop."""
        self.put_off: set[Callable[[], None]] = set()
        """Others' writes that wait for that. They are made before any of its calls is sent or answered."""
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
            row = self._cursor.lastrowid if self._cursor.execute(sql, values).rowcount else None
        except sqlite3.Error as error:
            raise self.explain(error) from None
        if self._is_impatient:
            self._set_patience(_BUSY_MS)
        return row

    def verify(self) -> None:
        """Since it was opened, the store may have been moved or migrated, and the clock may have been set."""
        if self._connection is None:
            return
        self.clock.watch()
        try:
            is_there = os.path.samestat(self._file, os.stat(self._name))
        except OSError:
            is_there = False
        if not is_there:
            for salvage in list(self.on_replaced):
                salvage()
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
                if not self.path.exists():
                    self._create()
                connection = sqlite3.connect(self.path, timeout=_BUSY_MS / 1000, isolation_level=None)
                on_failure.callback(connection.close)
                # On macOS, a plain sync stops at the drive's cache.
                connection.execute("PRAGMA fullfsync = ON")
                if self._version(connection) < len(MIGRATIONS):
                    self._migrate(connection)
                connection.execute("PRAGMA synchronous = NORMAL")
                connection.execute("PRAGMA secure_delete = FAST")
                connection.execute("PRAGMA journal_size_limit = 8388608")
                # A host runs a gateway for each server, and the system caches the file for them all.
                connection.execute("PRAGMA cache_size = -400")
                self._file = self.path.stat()
                on_failure.pop_all()
            self._connection, self._cursor = connection, connection.cursor()
            self.clock.watch()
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

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        deadline = time.monotonic() + _BUSY_MS / 1000
        while (turn := self.locks.take("migration")) is None:
            if time.monotonic() > deadline:
                raise StoreError(f"The store {self.path} is being set up by another process. Try again.")
            time.sleep(0.01)
        try:
            yield
        finally:
            turn.release()

    def _create(self) -> None:
        with self._turn():
            if not self.path.exists():
                # A gateway that has a removed store open holds on to these, and they describe that one.
                for side in ("-wal", "-shm"):
                    Path(self._name + side).unlink(missing_ok=True)
                # SQLite gives its side files this one's mode.
                open_private(self.path, "a").close()

    def _migrate(self, connection: sqlite3.Connection) -> None:
        with self._turn():  # SQLite does not wait for a lock when it changes the journal mode.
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


def storable(text: str) -> str:
    """SQLite takes no lone surrogate."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
