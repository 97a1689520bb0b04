"""Named clients' own logins to remote servers, encrypted, in SQLite or PostgreSQL.

A refresh token may be good for one use, so a row has a lease that its holder renews. A write also names
what it replaces, so a replica that was paused past its lease cannot undo a later login or logout.
"""

import asyncio
import contextlib
import hashlib
import json
import os
import re
import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from trunkline.events.record import Json
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.logins import KEY_VARIABLE, StoredLogin
from trunkline.store.sqlite.database import Database, storable

if TYPE_CHECKING:
    from trunkline.store.postgres.database import Connections
    from trunkline.store.sealing import Keyring

LEASE_SEC = 10.0
_POLL_SEC = 0.1
_KEEP_TRYING_SEC = 60
_MOST_THREADS = 32

_Result = TypeVar("_Result")
_Values = Mapping[str, object]

_ROW = "client = :client AND server = :server AND address = :address"
_READ = f"SELECT sealed, challenges, holder FROM $table WHERE {_ROW}"
# A lease that ends too far ahead was taken before the clock was set back.
_TAKE = """INSERT INTO $table AS login (client, server, address, holder, held_until)
    VALUES (:client, :server, :address, :holder, $now + :lease)
    ON CONFLICT (client, server, address) DO UPDATE SET holder = :holder, held_until = $now + :lease
    WHERE login.holder IS NULL OR login.held_until NOT BETWEEN $now AND $now + 2 * :lease"""
_RENEW = f"UPDATE $table SET held_until = $now + :lease WHERE {_ROW} AND holder = :holder"
_DROP_EMPTY = f"DELETE FROM $table WHERE {_ROW} AND holder = :holder AND sealed IS NULL"
_RELEASE = f"UPDATE $table SET holder = NULL WHERE {_ROW} AND holder = :holder"
_REPLACE = f"UPDATE $table SET sealed = :new WHERE {_ROW} AND coalesce(sealed, :none) = :old"
_SET_CHALLENGES = f"UPDATE $table SET challenges = :challenges WHERE {_ROW}"
_OWNERS = "SELECT DISTINCT client, server FROM $table WHERE sealed IS NOT NULL"
_FORGET = "DELETE FROM $table WHERE client = :client"


class Owner(NamedTuple):
    client: str
    server: str


class LoginTable(Protocol):
    """Runs the statements above. Raises StoreError."""

    async def read(self, sql: str, values: _Values) -> list[Any]: ...

    def run_now(self, sql: str, values: _Values) -> list[Any]:
        """In any thread, but in one at a time."""


class SqliteLogins:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(self, sql: str, values: _Values) -> list[Any]:
        self._database.verify()
        return self._run(self._database, sql, values)

    def run_now(self, sql: str, values: _Values) -> list[Any]:
        # A connection belongs to its thread.
        with contextlib.closing(Database(self._database.path.parent)) as own, own.transaction(durable=True):
            return self._run(own, sql, values)

    @staticmethod
    def _run(database: Database, sql: str, values: _Values) -> list[Any]:
        sql = sql.replace("$table", "logins").replace("$now", repr(time.time()))
        return database.read(re.sub(r":\w+", "?", sql), [values[it] for it in re.findall(r":(\w+)", sql)])


class PostgresLogins:
    def __init__(self, connections: "Connections") -> None:
        self._connections = connections

    async def read(self, sql: str, values: _Values) -> list[Any]:
        return await self._connections.run(self._spelt(sql), values)

    def run_now(self, sql: str, values: _Values) -> list[Any]:
        return self._connections.run_now(self._spelt(sql), values)

    @staticmethod
    def _spelt(sql: str) -> str:
        sql = re.sub(r":(\w+)", r"%(\1)s", sql)
        return sql.replace("$table", "trunkline_logins").replace("$now", "extract(epoch FROM now())::float8")


class Logins:
    def __init__(self, table: LoginTable) -> None:
        self.table = table
        self._turn = threading.Lock()
        # Threads of their own, so that a slow authorization server holds up nothing else.
        self.threads = ThreadPoolExecutor(_MOST_THREADS)

    @cached_property
    def keys(self) -> "Keyring":
        from trunkline.store.sealing import Keyring  # Its library would slow the launch.

        return Keyring(os.environ.get(KEY_VARIABLE, ""))

    def of(self, client: str | None, server: str, url: str, *named_by: str) -> "LoginRow":
        address = hashlib.sha256("\n".join([url, *named_by]).encode(errors="replace")).hexdigest()
        return LoginRow(self, client, server, address)

    async def owners(self) -> list[Owner]:
        return sorted(Owner(*map(_unescaped, row)) for row in await self.table.read(_OWNERS, {}))

    async def forget(self, client: str) -> None:
        """A refresh that is under way then finds no row to replace."""
        await asyncio.to_thread(self.run, _FORGET, {"client": _escaped(client)})

    def run(self, sql: str, values: _Values) -> list[Any]:
        with self._turn:
            return self.table.run_now(sql, values)

    def close(self) -> None:
        """Waits for the refreshes under way, whose new tokens have no other copy."""
        self.threads.shutdown(cancel_futures=True)


class LoginRow(Struct, frozen=True):
    """`interfaces.logins.ClientLogin` describes its methods."""

    logins: Logins
    client: str | None
    server: str
    address: str
    """A digest of the server's URL and of what names the client, so that no edit hands a token to another."""

    async def read(self) -> StoredLogin:
        return _stored(await self.logins.table.read(_READ, self._row))

    def unseal(self, stored: StoredLogin) -> Json | None:
        keys = self.logins.keys  # A missing key is reported before anyone logs in.
        content = stored.sealed and keys.unseal(stored.sealed, self._place)
        return json.loads(content) if content else None

    @contextlib.contextmanager
    def locked(self, wait_sec: float) -> Iterator[StoredLogin]:
        lease = {"holder": secrets.token_hex(8), "lease": LEASE_SEC}
        deadline, is_done = time.monotonic() + wait_sec, threading.Event()
        while True:
            self._run(_TAKE, **lease)
            if (rows := self._run(_READ)) and rows[0][2] == lease["holder"]:
                break
            if time.monotonic() > deadline:
                raise StoreError(f"Another replica has been changing this login for {wait_sec:g} s.")
            time.sleep(_POLL_SEC)

        def renew() -> None:
            while not is_done.wait(LEASE_SEC / 5):
                with contextlib.suppress(StoreError):
                    self._run(_RENEW, **lease)

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield _stored(rows)
        finally:
            is_done.set()
            with contextlib.suppress(StoreError):  # Then the lease runs out.
                self._run(_DROP_EMPTY, **lease)
                self._run(_RELEASE, **lease)

    def replace(self, old: StoredLogin, tokens: Json | None) -> StoredLogin:
        new = None if tokens is None else self.logins.keys.seal(json.dumps(tokens).encode(), self._place)
        deadline = time.monotonic() + _KEEP_TRYING_SEC
        while True:
            try:
                self._run(_REPLACE, new=new, old=old.sealed or b"", none=b"")
                return _stored(self._run(_READ))
            except StoreError:  # A rotated refresh token has no other copy.
                if time.monotonic() > deadline:
                    raise
                time.sleep(_POLL_SEC)

    def set_challenges(self, challenges: list[str]) -> None:
        self._run(_SET_CHALLENGES, challenges=json.dumps(challenges))

    def in_thread(self, work: Callable[[], _Result]) -> Awaitable[_Result]:
        return asyncio.get_running_loop().run_in_executor(self.logins.threads, work)

    @property
    def _place(self) -> bytes:
        return json.dumps([self.client, self.server, self.address]).encode()

    @property
    def _row(self) -> dict[str, object]:
        client, server = _escaped(self.client or ""), _escaped(self.server)
        return {"client": client, "server": server, "address": self.address}

    def _run(self, sql: str, **values: object) -> list[Any]:
        return self.logins.run(sql, self._row | values)


def _escaped(name: str) -> str:
    """Neither database takes every character."""
    return storable(json.dumps(name, ensure_ascii=False)[1:-1])


def _unescaped(stored: str) -> str:
    return str(json.loads(f'"{stored}"'))


def _stored(rows: list[Any]) -> StoredLogin:
    return StoredLogin(rows[0][0], tuple(json.loads(rows[0][1] or "[]"))) if rows else StoredLogin()
