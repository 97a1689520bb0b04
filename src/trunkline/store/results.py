"""The whole of each result that a model was given only part of."""

import logging
import time
from collections import OrderedDict

from trunkline.store.database import Database, storable
from trunkline.store.errors import StoreError
from trunkline.store.redaction import REDACTOR
from trunkline.wire import codec

log = logging.getLogger(__name__)

Parts = dict[str, str]

_MOST_HELD_CHARS = 32 * 1024 * 1024


class KeptResults:
    """The latest are held in memory as they came. In the store, secrets are masked and offsets unchanged."""

    def __init__(self, database: Database, lifetime_sec: float) -> None:
        self._database = database
        self._lifetime_sec = lifetime_sec
        self._held: OrderedDict[tuple[str, str], tuple[float, Parts]] = OrderedDict()
        self._held_chars = 0

    def put(self, owner: str, ref: str, parts: Parts) -> None:
        expires = time.time() + self._lifetime_sec
        self._hold((owner, ref), expires, parts)
        masked = codec.encode({name: REDACTOR.masked(text) for name, text in parts.items()})
        try:
            self._database.write(
                "INSERT INTO results VALUES (?, ?, ?, ?)", (ref, storable(owner), expires, masked)
            )
        except StoreError as error:
            log.warning("a long result is kept only in memory: %s", error)

    def get(self, owner: str, ref: str) -> Parts | None:
        """None if it has expired, or is another's. Raises StoreError."""
        if (key := (owner, ref)) not in self._held:
            sql = "SELECT expires, parts FROM results WHERE ref = ? AND owner = ?"
            if not (rows := self._database.read(sql, (storable(ref), storable(owner)))):
                return None
            self._hold(key, rows[0][0], self._database.decode(rows[0][1]))
        self._held.move_to_end(key)
        expires, parts = self._held[key]
        return parts if expires > time.time() else None

    def _hold(self, key: tuple[str, str], expires: float, parts: Parts) -> None:
        self._held[key] = expires, parts
        self._held_chars += sum(map(len, parts.values()))
        while self._held_chars > _MOST_HELD_CHARS and len(self._held) > 1:
            _, (_, dropped) = self._held.popitem(last=False)
            self._held_chars -= sum(map(len, dropped.values()))
