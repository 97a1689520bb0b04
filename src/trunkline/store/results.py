"""The whole of each result that a model was given only part of, or that a task's client will fetch."""

import logging
import sys
import time
from collections import OrderedDict
from typing import Protocol

from trunkline.events.record import Json
from trunkline.interfaces.errors import StoreError
from trunkline.redaction import REDACTOR
from trunkline.store.sqlite.database import Database, storable
from trunkline.wire import codec

log = logging.getLogger(__name__)

Parts = dict[str, str]

_MOST_HELD_CHARS = 32 * 1024 * 1024
_MOST_HELD = 2048  # A task's records are so short that keeping one costs many times its characters.
_JSON = "json"
_DAMAGED = "The stored result is damaged."


def warn_not_stored(error: StoreError) -> None:
    log.warning("a long result is kept only in memory: %s", error)


class ResultTable(Protocol):
    """Raises StoreError."""

    def put(self, owner: str, ref: str, expires: float, parts: bytes) -> None: ...

    async def get(self, owner: str, ref: str) -> tuple[float, bytes] | None: ...


class SqliteResults:
    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, owner: str, ref: str, expires: float, parts: bytes) -> None:
        self._database.verify()
        self._database.write(
            "INSERT INTO results VALUES (?, ?, ?, ?)", (ref, storable(owner), expires, parts)
        )

    async def get(self, owner: str, ref: str) -> tuple[float, bytes] | None:
        sql = "SELECT expires, parts FROM results WHERE ref = ? AND owner = ?"
        return next(iter(self._database.read(sql, (storable(ref), storable(owner)))), None)


class KeptResults:
    """The latest are held in memory as they came. In the store, secrets are masked and offsets unchanged."""

    def __init__(self, table: ResultTable, lifetime_sec: float) -> None:
        self._table = table
        self.lifetime_sec = lifetime_sec
        self._held: OrderedDict[tuple[str, str], tuple[float, Parts]] = OrderedDict()
        self._held_chars = 0

    def put(self, owner: str, ref: str, parts: Parts) -> None:
        self._put(owner, ref, parts, {name: REDACTOR.masked(text) for name, text in parts.items()})

    def put_json(self, owner: str, ref: str, value: Json) -> None:
        """It is redacted as a value, since masking its text could leave what is no longer JSON."""
        self._put(owner, ref, {_JSON: codec.encode(value).decode()}, {_JSON: REDACTOR.encode(value).decode()})

    def holds(self, owner: str, ref: str) -> bool:
        """Whether it is in memory."""
        return (owner, ref) in self._held

    async def get_json(self, owner: str, ref: str) -> Json | None:
        parts = await self.get(owner, ref)
        try:
            return codec.decode(parts[_JSON].encode(), sys.getrecursionlimit()) if parts else None
        except codec.Malformed:
            raise StoreError(_DAMAGED) from None

    async def get(self, owner: str, ref: str) -> Parts | None:
        """None if it has expired, or is another's. Raises StoreError."""
        if (key := (owner, ref)) not in self._held:
            if (row := await self._table.get(owner, ref)) is None:
                return None
            try:
                self._hold(key, row[0], codec.decode(row[1], 2))
            except codec.Malformed:
                raise StoreError(_DAMAGED) from None
        self._held.move_to_end(key)
        expires, parts = self._held[key]
        return parts if expires > time.time() else None

    def _put(self, owner: str, ref: str, parts: Parts, redacted: Parts) -> None:
        expires = time.time() + self.lifetime_sec
        self._hold((owner, ref), expires, parts)
        try:
            self._table.put(owner, ref, expires, codec.encode(redacted))
        except StoreError as error:
            warn_not_stored(error)

    def _hold(self, key: tuple[str, str], expires: float, parts: Parts) -> None:
        if key in self._held:  # Two readers fetched it at once.
            return
        self._held[key] = expires, parts
        self._held_chars += sum(map(len, parts.values()))
        while len(self._held) > (1 if self._held_chars > _MOST_HELD_CHARS else _MOST_HELD):
            _, (_, dropped) = self._held.popitem(last=False)
            self._held_chars -= sum(map(len, dropped.values()))
