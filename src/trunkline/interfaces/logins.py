"""A named client's own login to a remote server, as the store keeps it for all replicas."""

from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeVar

from trunkline.events.record import Json

KEY_VARIABLE = "TRUNKLINE_SECRET_KEY"

_Result = TypeVar("_Result")


class StoredLogin(NamedTuple):
    sealed: bytes | None = None
    """The encrypted tokens. It differs after each write."""
    challenges: tuple[str, ...] = ()


class ClientLogin(Hashable, Protocol):
    """Of one client at one server. What reaches the store raises StoreError, and only `read` never blocks."""

    @property
    def client(self) -> str | None:
        """None for a client without a name, which can have no login."""

    async def read(self) -> StoredLogin: ...

    def unseal(self, stored: StoredLogin) -> Json | None:
        """None if there is no login, or a damaged one. Raises ConfigError for a missing or wrong key."""

    def locked(self, wait_sec: float) -> AbstractContextManager[StoredLogin]:
        """Keeps out all replicas, until this one is done or dead."""

    def replace(self, old: StoredLogin, tokens: Json | None) -> StoredLogin:
        """Returns what is stored now. Nothing is written if that was no longer `old`."""

    def set_challenges(self, challenges: list[str]) -> None: ...

    def in_thread(self, work: Callable[[], _Result]) -> Awaitable[_Result]:
        """It begins at once, and the gateway does not end before it has."""
