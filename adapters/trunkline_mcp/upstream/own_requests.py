"""The gateway's own requests to a server, which it can simply wait for."""

import asyncio
from typing import Any

from trunkline.events.failure import FailureKind
from trunkline.events.record import Json
from trunkline.hub.connection import Asker, ServerFault, Setback
from trunkline.hub.verdict import Reach
from trunkline.wire import rpc
from trunkline_mcp import protocol
from trunkline_mcp.upstream.transport import Listener, Question, Transport

_KINDS_OF_THEIR_OWN = ("connect_failed", "unauthorized", "rate_limited")


class Unanswered(Exception):
    def __init__(self, setback: Setback) -> None:
        super().__init__(setback.detail)
        self.setback = setback
        self.code = (setback.error or {}).get("code")

    @property
    def is_about_access(self) -> bool:
        return self.setback.kind in _KINDS_OF_THEIR_OWN

    def as_fault(self, kind: FailureKind) -> ServerFault:
        return ServerFault(self.setback.kind if self.is_about_access else kind, self.setback.detail)


def setback_of(reply: rpc.Reply) -> Setback:
    """For an answer that holds no usable result."""
    if isinstance(reply, rpc.RpcError):
        data = "" if reply.data is None else f" ({str(reply.data)[:2000]})"
        detail = f"it answered with error {reply.code}: {reply.message[:2000]}{data}"
        return Setback("server_error", Reach.HEARD, detail, error=reply.to_wire())
    if isinstance(reply, rpc.Unreadable):
        return Setback("too_large" if reply.past_limit else "protocol_error", Reach.HEARD, str(reply))
    return Setback("protocol_error", Reach.HEARD, "the result is not an object")


def modern_meta(asker: Asker) -> Json:
    meta = {
        protocol.VERSION_KEY: protocol.MODERN,
        protocol.CLIENT_KEY: protocol.IDENTITY,
        protocol.CAPABILITIES_KEY: asker.capabilities,
    }
    return meta | {protocol.LOG_LEVEL_KEY: asker.log_level} if asker.log_level else meta


class _Exchange:
    def __init__(self, listener: Listener) -> None:
        self.ending: asyncio.Future[Json | Setback] = asyncio.get_running_loop().create_future()
        self._listener = listener

    def notified(self, method: str, params: Json) -> None:
        self._listener.notified(method, params)

    def asked(self, question: Question) -> None:
        self._listener.asked(question)

    def replied(self, reply: rpc.Reply) -> None:
        if isinstance(reply, rpc.Result) and isinstance(reply.value, dict):
            self.ending.set_result(reply.value)
        else:
            self.failed(setback_of(reply))

    def failed(self, setback: Setback) -> None:
        self.ending.set_result(setback)


async def ask(transport: Transport, listener: Listener, method: str, params: Json) -> dict[str, Any]:
    """Raises Unanswered. If the wait is cancelled, so is the request."""
    if not transport.is_open:
        raise Unanswered(Setback("connection_closed", Reach.UNSENT, await transport.lost()))
    exchange = _Exchange(listener)
    pending = transport.request(method, params, exchange)
    try:
        ending = await asyncio.shield(exchange.ending)
    finally:
        if not exchange.ending.done():
            pending.withdraw("it is no longer needed")
    if isinstance(ending, Setback):
        raise Unanswered(ending)
    return ending
