"""What carries requests to one server and reports how far each got, and how the gateway awaits its own."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from msgspec import Struct

from trunkline.events.failure import FailureKind
from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import AttemptFailure, Requester, StartFailure
from trunkline.text import head
from trunkline.wire import rpc
from trunkline_mcp import protocol
from trunkline_mcp.upstream.late import OnLateReply


class Question(Struct, frozen=True):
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

    def failed(self, attempt_failure: AttemptFailure) -> None: ...


class Pending(Protocol):
    def withdraw(self, reason: str, on_late_reply: OnLateReply | None = None) -> Reach:
        """Cancel the request, and say at once how far it got. Its exchange hears no more.

        `on_late_reply` hears the server's answer, if it still sends one and the transport can get it.
        """


class Transport(Protocol):
    """Made with a Listener for the messages that belong to no request's stream."""

    reconnected: asyncio.Event
    """Set whenever such messages can come again, after a time in which they would have been lost."""

    @property
    def is_open(self) -> bool: ...

    def request(
        self,
        method: str,
        params: Json,
        exchange: Exchange,
        headers: Mapping[str, str] | None = None,
        may_send: Callable[[], bool] | None = None,
    ) -> Pending:
        """`headers` are the request's `Mcp-Param-*` headers, already encoded.

        A transport that may wait before it sends asks `may_send` at the last moment.
        """

    def notify(self, method: str, params: Json) -> None: ...

    async def use_revision(self, revision: str) -> None:
        """The answer to `initialize` has come. Sends `notifications/initialized`, and starts to listen."""

    async def lost(self) -> str:
        """Wait until the transport has ended and every exchange has been told. Returns the cause."""

    def diagnostics(self) -> str:
        """Whatever could explain a silent server."""

    async def close(self) -> None:
        """Takes at most three seconds."""


_KINDS_OF_THEIR_OWN = ("connect_failed", "unauthorized", "rate_limited", "store_unavailable")


class Unanswered(Exception):
    def __init__(self, attempt_failure: AttemptFailure) -> None:
        super().__init__(attempt_failure.detail)
        self.attempt_failure = attempt_failure
        self.code = (attempt_failure.error or {}).get("code")

    @property
    def is_about_access(self) -> bool:
        return self.attempt_failure.kind in _KINDS_OF_THEIR_OWN

    def as_fault(self, kind: FailureKind) -> StartFailure:
        return StartFailure(
            self.attempt_failure.kind if self.is_about_access else kind, self.attempt_failure.detail
        )


def attempt_failure_of(reply: rpc.Reply) -> AttemptFailure:
    """For an answer that holds no usable result."""
    if isinstance(reply, rpc.RpcError):
        data = "" if reply.data is None else f" ({head(str(reply.data), 2000)})"
        detail = f"it answered with error {reply.code}: {head(reply.message, 2000)}{data}"
        return AttemptFailure("server_error", Reach.HEARD, detail, error=reply.to_wire())
    if isinstance(reply, rpc.Unreadable):
        return AttemptFailure("too_large" if reply.past_limit else "protocol_error", Reach.HEARD, str(reply))
    return AttemptFailure("protocol_error", Reach.HEARD, "the result is not an object")


def modern_meta(requester: Requester) -> Json:
    meta = {
        protocol.VERSION_KEY: protocol.MODERN,
        protocol.CLIENT_KEY: protocol.IDENTITY,
        protocol.CAPABILITIES_KEY: requester.capabilities,
    }
    return meta | {protocol.LOG_LEVEL_KEY: requester.log_level} if requester.log_level else meta


class AwaitedExchange:
    def __init__(self, listener: Listener) -> None:
        self.ending: asyncio.Future[Json | AttemptFailure] = asyncio.get_running_loop().create_future()
        self._listener = listener

    def notified(self, method: str, params: Json) -> None:
        self._listener.notified(method, params)

    def asked(self, question: Question) -> None:
        self._listener.asked(question)

    def replied(self, reply: rpc.Reply) -> None:
        if isinstance(reply, rpc.Result) and isinstance(reply.value, dict):
            self.ending.set_result(reply.value)
        else:
            self.failed(attempt_failure_of(reply))

    def failed(self, attempt_failure: AttemptFailure) -> None:
        self.ending.set_result(attempt_failure)


async def ask(transport: Transport, listener: Listener, method: str, params: Json) -> dict[str, Any]:
    """Raises Unanswered. If the wait is cancelled, so is the request."""
    if not transport.is_open:
        raise Unanswered(AttemptFailure("connection_closed", Reach.UNSENT, await transport.lost()))
    exchange = AwaitedExchange(listener)
    pending = transport.request(method, params, exchange)
    try:
        ending = await asyncio.shield(exchange.ending)
    finally:
        if not exchange.ending.done():
            pending.withdraw("it is no longer needed")
    if isinstance(ending, AttemptFailure):
        raise Unanswered(ending)
    return ending
