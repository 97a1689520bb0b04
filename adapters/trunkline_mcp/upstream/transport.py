"""What carries requests to one server, and reports how far each got. It knows nothing of what they mean."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from trunkline.events.record import Json
from trunkline.hub.connection import Setback
from trunkline.hub.verdict import Reach
from trunkline.wire import rpc


@dataclass(frozen=True, slots=True)
class Question:
    """A request from the server."""

    id: rpc.RequestId
    method: str
    params: Json
    answer: Callable[[rpc.Result | rpc.RpcError], None]


class Listener(Protocol):
    def notified(self, method: str, params: Json) -> None: ...

    def asked(self, question: Question) -> None: ...


class Exchange(Listener, Protocol):
    """Hears what comes on one request's own stream, then one of these two. Never from inside `request`."""

    def replied(self, reply: rpc.Reply) -> None: ...

    def failed(self, setback: Setback) -> None: ...


class Pending(Protocol):
    def withdraw(self, reason: str) -> Reach:
        """Cancel the request, and say at once how far it got. Its exchange hears no more."""


class Transport(Protocol):
    """Made with a Listener for the messages that belong to no request's stream."""

    @property
    def is_open(self) -> bool: ...

    def request(
        self, method: str, params: Json, exchange: Exchange, headers: Mapping[str, str] | None = None
    ) -> Pending:
        """`headers` are the request's `Mcp-Param-*` headers, already encoded."""

    def notify(self, method: str, params: Json) -> None: ...

    async def greeted(self, revision: str) -> None:
        """The answer to `initialize` has come. Sends `notifications/initialized`, and starts to listen."""

    async def lost(self) -> str:
        """Wait until the transport has ended and every exchange has been told. Returns the cause."""

    def last_words(self) -> str:
        """Whatever could explain a silent server."""

    async def close(self) -> None:
        """Takes at most three seconds."""
