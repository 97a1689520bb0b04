"""The shared store's format and migrations, connections to PostgreSQL, and its failures in words.

Every request is one message that commits by itself, so a replica that is paused holds no lock.
No setting or prepared statement outlasts it, so a pooler may run each on another server connection.
"""

import asyncio
import contextlib
import secrets
import socket
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from trunkline.interfaces.errors import StoreError
from trunkline.redaction import REDACTOR
from trunkline.store.sqlite.database import APPLICATION_ID
from trunkline.text import one_line
from trunkline.wire.posix import sockets

MIGRATIONS: tuple[str, ...] = (
    """
    CREATE TABLE trunkline_gateways (id text PRIMARY KEY, alive_until timestamptz NOT NULL);
    CREATE TABLE trunkline_calls (
        seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id text NOT NULL UNIQUE, gateway text NOT NULL,
        client text, session text, name text NOT NULL, server text NOT NULL, tool text NOT NULL, digest text,
        started float8 NOT NULL, ended float8, delivered text, standing text,
        arguments bytea, ending bytea, finding bytea);
    CREATE INDEX ON trunkline_calls (gateway) WHERE standing IS NULL;
    CREATE INDEX ON trunkline_calls (session) WHERE session IS NOT NULL;
    CREATE INDEX ON trunkline_calls (started);
    CREATE TABLE trunkline_keys (
        key text PRIMARY KEY, call text NOT NULL UNIQUE, digest text, expires timestamptz NOT NULL,
        standing text, ending bytea);
    CREATE INDEX ON trunkline_keys (expires);
    CREATE TABLE trunkline_results (
        ref text PRIMARY KEY, owner text NOT NULL, expires float8 NOT NULL, parts bytea NOT NULL);
    CREATE TABLE trunkline_spent (signature text PRIMARY KEY, expires timestamptz NOT NULL);
    CREATE TABLE trunkline_rates (client text PRIMARY KEY, paid_until float8 NOT NULL);
    """,
    """
    CREATE TABLE trunkline_clock (seen float8 NOT NULL, passed float8 NOT NULL);
    INSERT INTO trunkline_clock VALUES (extract(epoch FROM now()), 0);
    CREATE TABLE trunkline_jumps (at float8 NOT NULL, size float8 NOT NULL);
    ALTER TABLE trunkline_calls ADD guard text, ADD is_repeat bool, ADD told bool, ADD handle text,
        ADD found_by text;
    UPDATE trunkline_calls calls SET guard = 'session ' || session
        WHERE session IS NOT NULL AND coalesce(standing, 'in_doubt') = 'in_doubt' AND NOT EXISTS (
            SELECT 1 FROM trunkline_calls later WHERE later.session = calls.session AND later.seq > calls.seq
            AND later.digest = calls.digest AND later.standing IN ('ok', 'error'));
    CREATE INDEX ON trunkline_calls (guard) WHERE guard IS NOT NULL;
    CREATE INDEX ON trunkline_calls (server) WHERE handle > '';
    CREATE TABLE trunkline_held (
        call text PRIMARY KEY, guard text NOT NULL, moment float8 NOT NULL, approved_until float8,
        used_by text);
    CREATE INDEX ON trunkline_held (guard);
    CREATE TABLE trunkline_logins (
        client text NOT NULL, server text NOT NULL, address text NOT NULL, sealed bytea, challenges text,
        holder text, held_until float8, PRIMARY KEY (client, server, address));
    CREATE TABLE trunkline_definitions (
        server text NOT NULL, digest text NOT NULL, tool text NOT NULL, definition bytea NOT NULL,
        client text NOT NULL, seen float8 NOT NULL, accepted float8, PRIMARY KEY (server, digest));
    """,
)


Values = Mapping[str, object]

_MOST_CONNECTIONS = 8
_CONNECT_SEC = 3
_STATEMENT_SEC = 5
_READ_SEC = 15
_QUEUE_SEC = 30
# The server gives up first, or each connection that is severed would stay there, waiting for its lock.
# Each goes in one message with its statement, as one transaction. That needs client-side binding.
_LIMIT_STATEMENT = f"SET LOCAL statement_timeout = '{_STATEMENT_SEC - 1}s';"
_LIMIT_LOCK_WAIT = "SET LOCAL lock_timeout = '1s';"
_SETTINGS: dict[str, Any] = {
    "autocommit": True,
    "prepare_threshold": None,
    "connect_timeout": _CONNECT_SEC,
    "application_name": "trunkline",
}


class Connections:
    """Raises only StoreError."""

    def __init__(self, url: str) -> None:
        self.outage: StoreError | None = None
        """Set by the heartbeat. While it is, nothing else waits for the database."""
        self.signing_key: bytes | None = None
        self._url = url
        self._idle: list[psycopg.AsyncConnection[Any]] = []
        self._turns = asyncio.Semaphore(_MOST_CONNECTIONS)
        self._blocking: list[psycopg.Connection[Any]] = []

    async def run(self, sql: str, values: Values | None = None, *, is_heartbeat: bool = False) -> list[Any]:
        """The heartbeat never queues, or load could pass for death."""
        async with contextlib.nullcontext() if is_heartbeat else self._turn():
            if self.outage and not is_heartbeat:
                raise self.outage
            with self._explaining():
                if self.signing_key is None:
                    await asyncio.to_thread(self._set_up)
                connection = self._idle.pop() if self._idle else await self._connect()
                timer = asyncio.get_running_loop().call_later(_STATEMENT_SEC, _sever, connection)
                try:
                    cursor = psycopg.AsyncClientCursor(connection)
                    await cursor.execute(_LIMIT_STATEMENT + sql, values)
                    while cursor.nextset():
                        pass
                    rows = await cursor.fetchall() if cursor.description else []
                except BaseException:
                    for suspect in [connection, *self._take_idle()]:  # After a restart, all are dead.
                        await suspect.close()
                    raise
                finally:
                    timer.cancel()
                self._idle.append(connection)
                return rows

    def run_now(self, sql: str, values: Values | None = None) -> list[Any]:
        """For the operator's rare requests. It blocks its thread. The statement must be safe to repeat."""
        if self.outage:
            raise self.outage
        with self._explaining():
            if self.signing_key is None:
                self._set_up()
            # There may be no idle connection, or only one that predates a restart.
            with contextlib.suppress(IndexError, psycopg.OperationalError):
                return self._run_on(self._blocking.pop(), sql, values)
            return self._run_on(psycopg.connect(self._url, **_SETTINGS), sql, values)

    def check_format(self, version: int) -> None:
        if version > len(MIGRATIONS):
            raise StoreError(
                f"{self._name()} has format {version}, from a newer Trunkline; this one reads up to "
                f"{len(MIGRATIONS)}. Upgrade Trunkline."
            )

    def close(self) -> None:
        for connection in self._take_idle():
            connection.pgconn.finish()
        for blocking in self._blocking:
            blocking.close()

    def _run_on(self, connection: psycopg.Connection[Any], sql: str, values: Values | None) -> list[Any]:
        try:
            rows = _execute(connection, _LIMIT_LOCK_WAIT + sql, values)
        except BaseException:
            connection.close()
            raise
        self._blocking.append(connection)
        return rows

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_QUEUE_SEC if self._turns.locked() else None):
                await self._turns.acquire()
        except TimeoutError:
            raise StoreError(
                f"{self._name()} is too slow: no connection was free for {_QUEUE_SEC} s."
            ) from None
        try:
            yield
        finally:
            self._turns.release()

    def _take_idle(self) -> list[psycopg.AsyncConnection[Any]]:
        idle, self._idle = self._idle, []
        return idle

    async def _connect(self) -> psycopg.AsyncConnection[Any]:
        return await psycopg.AsyncConnection.connect(self._url, **_SETTINGS)

    def _set_up(self) -> None:
        """Gateways that start together take turns, and all but the first find nothing to do."""
        with psycopg.connect(self._url, **_SETTINGS) as connection, connection.transaction():
            run = partial(_execute, connection)
            run("SET LOCAL idle_in_transaction_session_timeout = '10s'")
            run(f"SET LOCAL lock_timeout = '{_CONNECT_SEC}s'")
            run(f"SELECT pg_advisory_xact_lock({APPLICATION_ID})")
            if run("SELECT to_regclass('trunkline_format')") == [(None,)]:
                run("CREATE TABLE trunkline_format (version int, signing_key bytea)")
                run("INSERT INTO trunkline_format VALUES (0, %(key)s)", {"key": secrets.token_bytes(32)})
            ((version, key),) = run("SELECT * FROM trunkline_format")
            self.check_format(version)
            for migration in MIGRATIONS[version:]:
                connection.execute(migration)  # It may take as long as it needs.
                run("UPDATE trunkline_format SET version = version + 1")
        self.signing_key = key

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.Error, UnicodeError) as error:  # The latter is for a host name with a typo.
            cause = one_line(REDACTOR.text(str(error)), 300).rstrip(".")
            raise StoreError(f"{self._name()} cannot be used: {cause}.") from None

    def _name(self) -> str:
        with contextlib.suppress(psycopg.Error):
            return f"The PostgreSQL store {conninfo_to_dict(self._url).get('dbname', '')}".rstrip()
        return "The PostgreSQL store"


def _execute(connection: psycopg.Connection[Any], sql: str, values: Values | None = None) -> list[Any]:
    (timer := threading.Timer(_READ_SEC, _sever, [connection])).start()
    try:
        cursor = psycopg.ClientCursor(connection).execute(sql, values)
        cursor.nextset()
        return cursor.fetchall() if cursor.description else []
    finally:
        timer.cancel()


def _sever(connection: psycopg.BaseConnection[Any]) -> None:
    """To cancel a statement, psycopg would wait for the very server that is not answering."""
    with (
        contextlib.suppress(OSError, psycopg.Error),
        sockets.borrow(connection.fileno()) as link,
    ):
        link.shutdown(socket.SHUT_RDWR)
