"""How replicas tell that one of them has died.

Each renews a lease in the database. Whoever finds one that has lapsed ends it, and marks its open calls as
in doubt, for good. A replica counts its own lease as over a little earlier, and then sends nothing that it
recorded under it. So one that was only paused cannot run a call that the others have given up.
"""

import asyncio
import logging
import secrets

import anyio

from trunkline.interfaces.errors import StoreError
from trunkline.store.postgres import clock
from trunkline.store.postgres.database import Connections
from trunkline.store.sqlite.clock import uptime

log = logging.getLogger(__name__)

_LEASE_SEC = 10
_MARGIN_SEC = 2
_RENEW_SEC = 1
_STEADY_SEC = _LEASE_SEC / 2
_SOON_SEC = 0.2

_UNTIL = f"now() + interval '{_LEASE_SEC} s'"
_FORMAT = "RETURNING (SELECT version FROM trunkline_format)"
_BEGIN = f"INSERT INTO trunkline_gateways VALUES (%(id)s, {_UNTIL}) {_FORMAT}"
_RENEW = f"UPDATE trunkline_gateways SET alive_until = {_UNTIL} WHERE id = %(id)s {_FORMAT}"
# Just after the database has started, nobody has had the chance to renew.
REAP = f"""
    WITH lapsed AS (
        DELETE FROM trunkline_gateways WHERE id IN (
            SELECT id FROM trunkline_gateways
            WHERE alive_until < now() AND pg_postmaster_start_time() < now() - interval '{_STEADY_SEC} s'
            FOR UPDATE SKIP LOCKED)
        RETURNING id),
    orphans AS (
        UPDATE trunkline_calls
        SET standing = 'in_doubt', delivered = CASE WHEN handle IS NULL THEN 'unknown' ELSE 'yes' END
        WHERE seq IN (
            SELECT seq FROM trunkline_calls WHERE standing IS NULL AND (
                gateway IN (SELECT id FROM lapsed) OR gateway NOT IN (SELECT id FROM trunkline_gateways))
            FOR UPDATE SKIP LOCKED)
        RETURNING id)
    UPDATE trunkline_keys SET standing = 'in_doubt' WHERE call IN (SELECT id FROM orphans)"""


class Lease:
    def __init__(self, connections: Connections) -> None:
        self.id = ""
        self._connections = connections
        self._ends = self._valid_since = 0.0
        self._beat = asyncio.Event()
        self._hurry = asyncio.Event()

    @property
    def is_valid(self) -> bool:
        return uptime() < self._ends

    async def require(self) -> str:
        """Its id, after a renewal if one is due. Raises StoreError."""
        while not self._connections.outage and not self.is_valid:
            self._hurry.set()
            await self._beat.wait()
        if self._connections.outage:
            raise self._connections.outage
        return self.id

    async def keep(self) -> None:
        connections = self._connections
        while True:
            self._hurry.clear()
            try:
                await self._renew()
                await connections.run(clock.READ, is_heartbeat=True)
                # What cut this replica off may have cut off the others, who need time to come back too.
                if uptime() > self._valid_since + _STEADY_SEC:
                    await connections.run(REAP, is_heartbeat=True)
                trouble = None
            except StoreError as error:
                trouble = error
            except Exception as error:  # Nobody may be left waiting while this starts again.
                self._tell(StoreError(f"The PostgreSQL store's heartbeat failed: {error!r}."))
                raise
            self._tell(trouble)
            with anyio.move_on_after(_SOON_SEC if trouble else _RENEW_SEC):
                await self._hurry.wait()

    async def end(self) -> None:
        if self.id:
            self._ends = 0
            await self._connections.run("DELETE FROM trunkline_gateways WHERE id = %(id)s", {"id": self.id})

    def _tell(self, trouble: StoreError | None) -> None:
        if bool(trouble) != bool(self._connections.outage):
            log.warning("%s", trouble or "The PostgreSQL store is back.")
        self._connections.outage = trouble
        beat, self._beat = self._beat, asyncio.Event()
        beat.set()

    async def _renew(self) -> None:
        asked, run = uptime(), self._connections.run
        if not (rows := self.id and await run(_RENEW, {"id": self.id}, is_heartbeat=True)):
            fresh = secrets.token_hex(8)
            rows = await run(_BEGIN, {"id": fresh}, is_heartbeat=True)
            self.id = fresh
        self._connections.check_format(rows[0][0])
        if not self.is_valid:
            self._valid_since = uptime()
        self._ends = asked + _LEASE_SEC - _MARGIN_SEC
