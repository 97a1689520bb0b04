"""The running gateways' statuses, without waiting for one that is frozen."""

import asyncio

from trunkline.control import client
from trunkline.events.record import Json
from trunkline.wire.tasks import Tasks

_PATIENCE_SEC = 0.5


class Gateways:
    def __init__(self) -> None:
        self._tasks = Tasks()
        self._asking: dict[int, asyncio.Task[None]] = {}
        self._latest: dict[int, Json | None] = {}

    async def statuses(self) -> list[Json]:
        """A slow gateway's is the last that it gave. Its question stays open, for a later request."""
        self._latest = {pid: self._latest.get(pid, _unheard(pid)) for pid in client.pids()}
        for pid in self._latest.keys() - self._asking.keys():
            self._asking[pid] = self._tasks.start(self._ask(pid))
        if self._asking:
            await asyncio.wait(self._asking.values(), timeout=_PATIENCE_SEC)
        return client.oldest_first(self._latest.values())

    async def _ask(self, pid: int) -> None:
        try:
            status = await client.status_of(pid)
            self._latest[pid] = status
        finally:
            del self._asking[pid]


async def calls_in_flight(pid: int, server: str) -> int:
    """In every copy of the server, since a restart ends them all."""
    status = await client.ask(pid, "status", {})
    return sum(it["callsInFlight"] for it in status["servers"] if it["server"] == server)


def _unheard(pid: int) -> Json:
    return {"pid": pid, "error": f"The gateway {pid} has not answered yet."}
