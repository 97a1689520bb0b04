"""What replicas share besides the ledger: results, the use of signed state, and clients' rates."""

import asyncio
from collections.abc import Awaitable, Callable

from trunkline.config.model import Retention
from trunkline.interfaces.errors import StoreError
from trunkline.store.ledger import GUARD_SEC, MOST_HELD
from trunkline.store.postgres.clock import now_for
from trunkline.store.postgres.database import Connections, Values
from trunkline.store.results import warn_not_stored
from trunkline.store.rows import plain
from trunkline.wire.tasks import Tasks

_STEP = 5000
_DAY_SEC = 86_400
_LOOK_AFTER_SEC = (0, 0.1, 1)  # Another replica may still be writing it.
_KEEP = "INSERT INTO trunkline_results VALUES (%(ref)s, %(owner)s, %(expires)s, %(parts)s)"
_NOW = "extract(epoch FROM now())::float8"
# Nobody pays more than a minute ahead, so a time that is far beyond that means that the clock was set back.
_PAID = f"CASE WHEN rates.paid_until > {_NOW} + 70 THEN {_NOW} ELSE greatest(rates.paid_until, {_NOW}) END"
_TAKE = f"""INSERT INTO trunkline_rates AS rates VALUES (%(client)s, {_NOW} + %(cost)s)
    ON CONFLICT (client) DO UPDATE SET paid_until = {_PAID} + %(cost)s
    WHERE {_PAID} + %(cost)s <= {_NOW} + 60.001 RETURNING 1"""
_SPEND = """INSERT INTO trunkline_spent VALUES (%(signature)s, now() + make_interval(secs => %(lifetime)s))
    ON CONFLICT DO NOTHING RETURNING 1"""
_HORIZON = f"{now_for('%(calls)s')} - %(calls)s"
_LAPSED = f"{now_for(str(GUARD_SEC))} - {GUARD_SEC}"
_END_GUARDS = f"""UPDATE trunkline_calls SET guard = NULL WHERE seq IN (
    SELECT seq FROM trunkline_calls WHERE guard IS NOT NULL AND session IS NULL AND standing IS NOT NULL
    AND coalesce(ended, started) < {_LAPSED} LIMIT {_STEP} FOR UPDATE SKIP LOCKED) RETURNING 1"""
_OLD = {
    "trunkline_held": f"""coalesce(approved_until, moment) < {_LAPSED} OR approved_until IS NULL
        AND moment <= (SELECT moment FROM trunkline_held ORDER BY 1 DESC LIMIT 1 OFFSET %(held)s)""",
    "trunkline_keys": f"standing IS NOT NULL AND expires < to_timestamp({now_for('%(keys)s')})",
    "trunkline_spent": f"expires < to_timestamp({now_for(str(_DAY_SEC))})",
    "trunkline_rates": f"paid_until < {_NOW} - {_DAY_SEC}",
    "trunkline_results": f"expires < {now_for('%(results)s')}",
    # A session's journal is elsewhere, so a call that it could repeat is kept. A call's time is by its
    # replica's clock, which may be behind, so one that came after a recent call is not old.
    "trunkline_calls": f"""started < {_HORIZON} AND standing IS NOT NULL
        AND (session IS NULL OR standing != 'in_doubt') AND (guard IS NULL OR session IS NOT NULL)
        AND NOT EXISTS (SELECT 1 FROM trunkline_held WHERE call = id)
        AND NOT EXISTS (SELECT 1 FROM trunkline_keys WHERE call = id)
        AND seq < coalesce((SELECT seq FROM trunkline_calls WHERE started BETWEEN {_HORIZON} AND {_NOW}
            ORDER BY started LIMIT 1), {2**63 - 1})""",
    "trunkline_jumps": f"""at < (SELECT passed FROM trunkline_clock)
        - greatest(%(calls)s, %(keys)s, %(results)s, {_DAY_SEC})""",
}


class PostgresResults:
    """Writes in the background, while the replica that made the result answers from memory."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._writes = Tasks()

    def put(self, owner: str, ref: str, expires: float, parts: bytes) -> None:
        values = {"ref": ref, "owner": plain(owner), "expires": expires, "parts": parts}
        self._writes.start(self._write(values))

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
    limits = {
        "held": MOST_HELD,
        "calls": (retention.shared_age_days or retention.max_age_days) * _DAY_SEC,
        "keys": retention.key_hours * 3600,
        "results": retention.result_hours * 3600,
    }
    while len(await connections.run(_END_GUARDS)) == _STEP:
        pass
    for table, is_old in _OLD.items():
        some = f"SELECT ctid FROM {table} WHERE {is_old} LIMIT {_STEP} FOR UPDATE SKIP LOCKED"
        sql = f"DELETE FROM {table} WHERE ctid = ANY(ARRAY({some})) RETURNING 1"
        while len(await connections.run(sql, limits)) == _STEP:
            pass
