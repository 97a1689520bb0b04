"""What the hub needs from a connection to a server. The `trunkline.tools` entry point supplies one."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from trunkline.config.entries import OAuthConfig
from trunkline.events.failure import FailureKind
from trunkline.events.record import Json
from trunkline.hub.verdict import Reach
from trunkline.wire.limits import Limits


@dataclass(frozen=True)
class Launch:
    """How to start a server. Sessions whose launches are equal can share it."""

    argv: tuple[str, ...]
    env: frozenset[tuple[str, str]]
    cwd: Path
    root: Path | None
    """The folder to offer as the one MCP root, if any."""
    limits: Limits


@dataclass(frozen=True)
class Remote:
    """How to reach a server over HTTP."""

    name: str
    url: str
    headers: frozenset[tuple[str, str]]
    uses_old_sse: bool
    oauth: OAuthConfig | None
    limits: Limits


@dataclass(frozen=True, slots=True)
class Setback:
    """Why one attempt got no answer."""

    kind: FailureKind
    reach: Reach
    detail: str
    retry_after: float | None = None
    """The seconds that the server asked us to wait."""
    status: int | None = None
    """The HTTP status, if one was the cause."""


class ServerFault(Exception):
    """A server could not be started, greeted or listed."""

    def __init__(self, kind: FailureKind, detail: str) -> None:
        super().__init__(detail)
        self.kind: FailureKind = kind
        self.detail = detail


class AttemptListener(Protocol):
    """Hears any number of `progressed`, then one of the other two, and never from inside `call`."""

    def progressed(self, progress: Json) -> None: ...

    def answered(self, result: Json) -> None: ...

    def failed(self, kind: FailureKind, reach: Reach, detail: str) -> None: ...


class Attempt(Protocol):
    def withdraw(self, reason: str) -> Reach:
        """Give up, and say at once how far the request got. Its listener hears no more."""


class Connection(Protocol):
    @property
    def is_open(self) -> bool: ...

    async def greet(self) -> None:
        """Finish the handshake, or raise ServerFault."""

    async def list_page(self, cursor: str | None) -> tuple[list[object], str | None]:
        """One page of tools as the server sent them, and the next cursor. Raises ServerFault."""

    def call(self, tool: str, arguments: Json, listener: AttemptListener) -> Attempt: ...

    async def lost(self) -> str:
        """Wait until the connection has ended and every attempt has been told. Returns the cause."""

    def last_words(self) -> str:
        """Whatever could explain a silent server, such as the end of its stderr."""


Connect = Callable[[Launch, Callable[[], None]], AbstractAsyncContextManager[Connection]]
"""Opens a connection, or raises ServerFault. The callback is for "my tools have changed"."""
