"""Whether a client's call is taken at all: not while the gateway drains, and not past the client's rate."""

import asyncio
from collections.abc import Callable

from trunkline.events.failure import FailureKind
from trunkline.store.coordination import Coordination
from trunkline.store.errors import StoreError

Refusal = tuple[FailureKind, str]


class Admission:
    def __init__(self, coordination: Coordination, per_minute: Callable[[str], int | None]) -> None:
        self.is_draining = False
        self._coordination = coordination
        self._per_minute = per_minute
        self._asking: set[asyncio.Task[None]] = set()

    def ask(self, client: str | None, then: Callable[[Refusal | None], None]) -> None:
        if self.is_draining:
            then(("unavailable", "this gateway is closing. Send the call again, to reach another"))
        elif client and (limit := self._per_minute(client)):
            self._asking.add(task := asyncio.create_task(self._count(client, limit, then)))
            task.add_done_callback(self._asking.discard)
        else:
            then(None)

    async def _count(self, client: str, limit: int, then: Callable[[Refusal | None], None]) -> None:
        refusal: Refusal | None = None
        try:
            if not await self._coordination.take_turn(client, limit):
                detail = f"{client} may make {limit} calls a minute (calls_per_minute). Wait {60 / limit:g} s"
                refusal = "rate_limited", detail
        except StoreError as error:
            refusal = "store_unavailable", str(error)
        then(refusal)
