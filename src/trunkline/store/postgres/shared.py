"""What replicas share besides the ledger: results, the use of signed state, and clients' rates."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from trunkline.config.model import Retention
from trunkline.store.errors import StoreError
from trunkline.store.postgres.connections import Connections, Values
from trunkline.store.results import warn_not_stored
from trunkline.store.rows import plain

_STEP = 5000
_LOOK_AFTER_SEC = (0, 0.1, 1)  # Another replica may still be writing it.
_KEEP = "INSERT INTO trunkline_results VALUES (%(ref)s, %(owner)s, %(expires)s, %(parts)b)"
_NOW = "extract(epoch FROM now())::float8"
_TAKE = f"""INSERT INTO trunkline_rates AS rates VALUES (%(client)s, {_NOW} + %(cost)s)
    ON CONFLICT (client) DO UPDATE SET paid_until = greatest(rates.paid_until, {_NOW}) + %(cost)s
    WHERE rates.paid_until + %(cost)s <= {_NOW} + 60.001 RETURNING 1"""
_SPEND = """INSERT INTO trunkline_spent VALUES (%(signature)s, now() + make_interval(secs => %(lifetime)s))
    ON CONFLICT DO NOTHING RETURNING 1"""
_OLD = {
    "trunkline_keys": "standing IS NOT NULL AND expires < now()",
    "trunkline_spent": "expires < now()",
    "trunkline_results": f"expires < {_NOW}",
    # A session's journal is elsewhere, so a call that it could repeat is kept.
    "trunkline_calls": """started < %(horizon)s AND standing IS NOT NULL
        AND (session IS NULL OR standing != 'in_doubt')
        AND NOT EXISTS (SELECT 1 FROM trunkline_keys WHERE call = id)""",
}


class PostgresResults:
    """Writes in the background, while the replica that made the result answers from memory."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._writes: set[asyncio.Task[None]] = set()

    def put(self, owner: str, ref: str, expires: float, parts: bytes) -> None:
        values = {"ref": ref, "owner": plain(owner), "expires": expires, "parts": parts}
        self._writes.add(task := asyncio.create_task(self._write(values)))
        task.add_done_callback(self._writes.discard)

    async def get(self, owner: str, ref: str) -> tuple[float, bytes] | None:
        sql = "SELECT expires, parts FROM trunkline_results WHERE ref = %(ref)s AND owner = %(owner)s"
        for pause in _LOOK_AFTER_SEC:
            await asyncio.sleep(pause)
            if found := await self._connections.run(sql, {"ref": plain(ref), "owner": plain(owner)}):
                return found[0][0], found[0][1]
        return None

    async def _write(self, values: Values) -> None:
        try:
            await self._connections.run(_KEEP, values)
        except StoreError as error:
            warn_not_stored(error)


class Replicas:
    def __init__(self, connections: Connections, until_connected: Callable[[], Awaitable[None]]) -> None:
        self._connections = connections
        self._until_connected = until_connected

    @property
    def signing_key(self) -> bytes | None:
        return self._connections.signing_key

    async def join(self) -> None:
        if self.signing_key is None:
            await self._until_connected()

    async def spend(self, signature: str, lifetime_sec: float) -> bool:
        return bool(await self._connections.run(_SPEND, {"signature": signature, "lifetime": lifetime_sec}))

    async def take_turn(self, client: str, per_minute: int) -> bool:
        return bool(await self._connections.run(_TAKE, {"client": plain(client), "cost": 60 / per_minute}))


async def prune(connections: Connections, retention: Retention) -> None:
    horizon = time.time() - retention.max_age_days * 86_400
    for table, is_old in _OLD.items():
        some = f"SELECT ctid FROM {table} WHERE {is_old} LIMIT {_STEP} FOR UPDATE SKIP LOCKED"
        sql = f"DELETE FROM {table} WHERE ctid = ANY(ARRAY({some})) RETURNING 1"
        while len(await connections.run(sql, {"horizon": horizon})) == _STEP:
            pass
