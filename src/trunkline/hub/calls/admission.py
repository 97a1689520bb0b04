"""What a gateway takes from a client: no new call while it drains, none past its rate, and few waiters."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trunkline.events.failure import FailureKind
from trunkline.interfaces.errors import StoreError
from trunkline.store.coordination import Coordination
from trunkline.wire.tasks import Tasks

Refusal = tuple[FailureKind, str]

DRAINING: Refusal = "unavailable", "this gateway is closing. Send the call again, to reach another"

_MOST_WAITERS_ON_A_KEY = 256
_MOST_WAITERS_OF_A_CLIENT = 1024


class Admission:
    def __init__(self, coordination: Coordination, per_minute: Callable[[str], int | None]) -> None:
        self.is_draining = False
        self._coordination = coordination
        self._per_minute = per_minute
        self._counting = Tasks()
        self._waiters: Counter[tuple[str | None, ...]] = Counter()

    def count(self, client: str, then: Callable[[Refusal | None], None]) -> None:
        """Take one call from the client's rate."""
        if limit := self._per_minute(client):
            self._counting.start(self._count(client, limit, then))
        else:
            then(None)

    @contextmanager
    def waiting(self, client: str | None, key: str | None) -> Iterator[Refusal | None]:
        """Holds a place among the callers that wait for another call with their key, if there is room."""
        of_key, of_client = (client, key), (client,)
        if self._waiters[of_key] >= _MOST_WAITERS_ON_A_KEY:
            yield "overloaded", f"{_MOST_WAITERS_ON_A_KEY} callers already wait for the call with this key"
        elif self._waiters[of_client] >= _MOST_WAITERS_OF_A_CLIENT:
            yield "overloaded", f"{_MOST_WAITERS_OF_A_CLIENT} callers already wait for calls with their keys"
        else:
            self._waiters.update((of_key, of_client))
            try:
                yield None
            finally:
                self._waiters -= Counter((of_key, of_client))

    async def _count(self, client: str, limit: int, then: Callable[[Refusal | None], None]) -> None:
        refusal: Refusal | None = None
        try:
            if not await self._coordination.take_turn(client, limit):
                detail = f"{client} may make {limit} calls a minute (calls_per_minute). Wait {60 / limit:g} s"
                refusal = "rate_limited", detail
        except StoreError as error:
            refusal = "store_unavailable", str(error)
        then(refusal)
