"""What gateways that serve the same clients have to agree on, and its form for one gateway alone."""

import secrets
import time
from collections import OrderedDict
from typing import Protocol


class Coordination(Protocol):
    @property
    def signing_key(self) -> bytes | None:
        """None until the store that holds it has been reached."""

    async def join(self) -> None:
        """Wait until there is a signing key. Raises StoreError."""

    async def spend(self, signature: str, lifetime_sec: float) -> bool:
        """Whether this is the first use of something signed. Raises StoreError."""

    async def take_turn(self, client: str, per_minute: int) -> bool:
        """Whether the client may make a call now. A whole minute's may come at once. Raises StoreError."""


class LocalCoordination:
    def __init__(self) -> None:
        self.signing_key = secrets.token_bytes(32)
        self._spent: OrderedDict[str, float] = OrderedDict()
        self._paid_until: OrderedDict[str, float] = OrderedDict()

    async def join(self) -> None:
        pass

    async def spend(self, signature: str, lifetime_sec: float) -> bool:
        now = time.time()
        while self._spent and next(iter(self._spent.values())) < now:
            self._spent.popitem(last=False)
        is_first = signature not in self._spent
        self._spent.setdefault(signature, now + lifetime_sec)
        return is_first

    async def take_turn(self, client: str, per_minute: int) -> bool:
        now = time.monotonic()
        while self._paid_until and next(iter(self._paid_until.values())) < now:  # Holders come and go.
            self._paid_until.popitem(last=False)
        paid_until = max(self._paid_until.get(client, now), now) + 60 / per_minute
        if is_in_time := paid_until <= now + 60.001:
            self._paid_until[client] = paid_until
            self._paid_until.move_to_end(client)
        return is_in_time
