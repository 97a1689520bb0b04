"""Connections to PostgreSQL, and its failures in words.

Every request is one statement that commits by itself, so a replica that is paused holds no lock.
"""

import asyncio
import contextlib
import os
import secrets
import socket
import threading
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from trunkline.store.errors import StoreError
from trunkline.store.postgres.schema import MIGRATIONS
from trunkline.store.redaction import REDACTOR
from trunkline.store.schema import APPLICATION_ID
from trunkline.text import one_line

Values = Mapping[str, object]

_MOST_CONNECTIONS = 8
_CONNECT_SEC = 3
_STATEMENT_SEC = 5
_READ_SEC = 15
# The server gives up first, or each connection that is severed would stay there, waiting for its lock.
_LIMIT_STATEMENTS = f"SET statement_timeout = '{_STATEMENT_SEC - 1}s'"
_LIMIT_LOCK_WAITS = "SET lock_timeout = '1s'"
_SETTINGS: dict[str, Any] = {
    "autocommit": True,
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
        self._blocking: psycopg.Connection[Any] | None = None

    async def run(self, sql: str, values: Values | None = None, *, is_heartbeat: bool = False) -> list[Any]:
        """The heartbeat never queues, or load could pass for death."""
        async with contextlib.nullcontext() if is_heartbeat else self._turns:
            if self.outage and not is_heartbeat:
                raise self.outage
            with self._explaining():
                if self.signing_key is None:
                    await asyncio.to_thread(self._set_up)
                is_new = not self._idle
                connection = await self._connect() if is_new else self._idle.pop()
                timer = asyncio.get_running_loop().call_later(_STATEMENT_SEC, _sever, connection)
                try:
                    if is_new:
                        await connection.execute(_LIMIT_STATEMENTS)
                    cursor = await connection.execute(sql, values)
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
        """For reading the ledger, which is rare and blocks. The statement must be safe to repeat."""
        if self.outage:
            raise self.outage
        with self._explaining():
            if self.signing_key is None:
                self._set_up()
            if self._blocking:
                with contextlib.suppress(psycopg.OperationalError):  # It may predate a restart.
                    return _execute(self._blocking, sql, values)
                self._blocking.close()
            self._blocking = None
            self._blocking = psycopg.connect(self._url, **_SETTINGS)
            _execute(self._blocking, _LIMIT_LOCK_WAITS)
            return _execute(self._blocking, sql, values)

    def check_format(self, version: int) -> None:
        if version > len(MIGRATIONS):
            raise StoreError(
                f"{self._name()} has format {version}, from a newer Trunkline; this one reads up to "
                f"{len(MIGRATIONS)}. Upgrade Trunkline."
            )

    def close(self) -> None:
        for connection in self._take_idle():
            connection.pgconn.finish()
        if self._blocking:
            self._blocking.close()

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
        cursor = connection.execute(sql, values)
        return cursor.fetchall() if cursor.description else []
    finally:
        timer.cancel()


def _sever(connection: psycopg.BaseConnection[Any]) -> None:
    """To cancel a statement, psycopg would wait for the very server that is not answering."""
    with (
        contextlib.suppress(OSError, psycopg.Error),
        socket.socket(fileno=os.dup(connection.fileno())) as link,
    ):
        link.shutdown(socket.SHUT_RDWR)
