"""What the hub needs from a connection to a server. The `trunkline.tools` entry point supplies one."""

from collections.abc import Callable, Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from trunkline.config.entries import OAuthConfig
from trunkline.events.failure import FailureKind
from trunkline.events.record import Json
from trunkline.hub.verdict import Reach
from trunkline.wire.limits import Limits

Respond = Callable[[Json], None]
"""Answers a server's question, with `{"result": …}` or `{"error": …}`."""
Withdraw = Callable[[], None]
"""Takes a question back from the client, and responds to it with a refusal."""


def refusal(reason: str) -> Json:
    return {"error": {"code": -32601, "message": reason}}


ORPHANED = refusal("The call has ended.")


@dataclass(frozen=True)
class Launch:
    """How to start a server on stdio."""

    argv: tuple[str, ...]
    env: frozenset[tuple[str, str]]
    cwd: Path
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


class Roots(Protocol):
    def list(self, respond: Respond) -> None: ...


@dataclass(frozen=True)
class Target:
    """A server, and what it is offered. Hubs whose targets are equal can share it."""

    address: Launch | Remote
    capabilities: bytes
    """As JSON: the questions that a server with a handshake is told it may ask."""
    roots: Roots | None

    @property
    def identity(self) -> tuple[str, ...]:
        return self.address.argv if isinstance(self.address, Launch) else (self.address.url,)


@dataclass(slots=True)
class Asker:
    """The client for whom a request is made."""

    identity: object = None
    """Equal for all the requests of one client."""
    capabilities: Json = field(default_factory=dict)
    log_level: str | None = None
    takes_rounds: bool = False
    """It answers `input_required` by making the request again."""


@dataclass(frozen=True, slots=True)
class Setback:
    """Why one attempt got no result."""

    kind: FailureKind
    reach: Reach
    detail: str
    retry_after: float | None = None
    """The seconds that the server asked us to wait."""
    status: int | None = None
    """The HTTP status, if one was the cause."""
    error: Json | None = None
    """The server's own JSON-RPC error, if that was the cause."""


class ServerFault(Exception):
    """A server could not be started, greeted or listed."""

    def __init__(self, kind: FailureKind, detail: str) -> None:
        super().__init__(detail)
        self.kind: FailureKind = kind
        self.detail = detail


class Bystander(Protocol):
    """Hears what a server says while it works on a request."""

    def progressed(self, progress: Json) -> None: ...

    def logged(self, message: Json) -> None: ...

    def asked(self, question: Json, respond: Respond) -> Withdraw | None:
        """`question` has a `method` and its `params`."""


class AttemptListener(Bystander, Protocol):
    """Hears one of these two last, and never from inside `request`."""

    def answered(self, result: Json) -> None: ...

    def failed(self, setback: Setback) -> None: ...


class Attempt(Protocol):
    def withdraw(self, reason: str) -> Reach:
        """Give up, and say at once how far the request got. Its listener hears no more."""


class Connection(Protocol):
    capabilities: Json
    instructions: str | None

    @property
    def is_open(self) -> bool: ...

    async def greet(self) -> None:
        """Finish the handshake, or raise ServerFault."""

    async def list_page(self, cursor: str | None) -> tuple[list[object], str | None]:
        """One page of tools as the server sent them, and the next cursor. Raises ServerFault."""

    def request(self, method: str, params: Json, asker: Asker, listener: AttemptListener) -> Attempt: ...

    async def watch(self, uris: Collection[str], log_level: str | None) -> None:
        """Ask for changes to its lists and to these resources, and for log messages."""

    def roots_changed(self) -> None: ...

    async def lost(self) -> str:
        """Wait until the connection has ended and every attempt has been told. Returns the cause."""

    def last_words(self) -> str:
        """Whatever could explain a silent server, such as the end of its stderr."""


Connect = Callable[[Target, Callable[[str, Json], None]], AbstractAsyncContextManager[Connection]]
"""Opens a connection, or raises ServerFault. The callback hears notifications outside any request."""
