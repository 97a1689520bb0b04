"""The stdio transport, and the evidence of delivery that a pipe can give."""

import asyncio
import logging
import signal
from collections.abc import Mapping

import anyio

from trunkline.events.record import Json
from trunkline.hub.connection import Launch, ServerFault, Setback
from trunkline.hub.verdict import Reach
from trunkline.wire import rpc
from trunkline.wire.pipes import Outgoing
from trunkline.wire.process import Child, SpawnError, within
from trunkline_mcp.upstream.transport import Exchange, Listener, Question

log = logging.getLogger(__name__)

# Together these keep the verdict on a dead server's calls within a second.
_EXIT_WAIT_SEC = 0.3
_PROOF_WAIT_SEC = 0.3
_PROOF_POLL_SEC = 0.002
_MOST_UNREAD_ANSWERS = 1024
_NEVER_CANCELLED = ("initialize", "server/discover")


class _Pending:
    def __init__(self, transport: "StdioTransport", method: str, params: Json, exchange: Exchange) -> None:
        self._transport = transport
        self._method = method
        self._exchange = exchange
        self._sent = transport.peer.request(method, params, self._replied)
        transport.pending[self] = None

    def withdraw(self, reason: str) -> Reach:
        self._retire()
        if self._transport.child.stdin.withdraw(self._sent.line):
            return Reach.UNSENT
        if self._method not in _NEVER_CANCELLED:
            self._transport.notify("notifications/cancelled", {"requestId": self._sent.id, "reason": reason})
        return Reach.SENT

    def cut_off(self, readable_bytes: int, cause: str) -> None:
        if self in self._transport.pending:
            self._retire()
            text_end = self._sent.line.text_end
            reach = Reach.UNSENT if text_end is None or readable_bytes < text_end else Reach.SENT
            self._exchange.failed(Setback("connection_closed", reach, cause))

    def _replied(self, reply: rpc.Reply) -> None:
        self._retire()
        self._exchange.replied(reply)

    def _retire(self) -> None:
        self._transport.peer.forget(self._sent)
        self._transport.pending.pop(self, None)


class StdioTransport:
    def __init__(self, launch: Launch, listener: Listener) -> None:
        self._program = launch.argv[0]
        self._listener = listener
        self._last_garbage = ""
        self._asked_while_full = 0
        self._last_news: dict[str, Outgoing] = {}
        self.pending: dict[_Pending, None] = {}
        try:
            self.child: Child = Child(
                launch.argv,
                launch.cwd,
                dict(launch.env),
                launch.limits.max_message_bytes,
                lambda line: self.peer.receive(line),
                role="server",
            )
        except SpawnError as error:
            raise ServerFault("spawn_failed", f"{error}. Install it, or correct the server's entry") from None
        self.peer: rpc.Peer = rpc.Peer(self.child.stdin, self, launch.limits.max_nesting)
        self._ending = asyncio.create_task(self._settle_after_end())

    @property
    def is_open(self) -> bool:
        return not self.child.ended.is_set()

    def request(
        self, method: str, params: Json, exchange: Exchange, headers: Mapping[str, str] | None = None
    ) -> _Pending:
        return _Pending(self, method, params, exchange)

    def notify(self, method: str, params: Json) -> None:
        """One without params is not queued twice, or they would pile up for a server that does not read."""
        if params:
            self.peer.notify(method, params)
        elif (earlier := self._last_news.get(method)) is None or earlier.text_end is not None:
            self._last_news[method] = self.peer.notify(method, params)

    async def greeted(self, revision: str) -> None:
        self.peer.takes_batches = revision == "2025-03-26"
        self.notify("notifications/initialized", {})

    async def lost(self) -> str:
        return await asyncio.shield(self._ending)

    def last_words(self) -> str:
        return "\n".join(filter(None, [self.child.last_stderr(), self._last_garbage]))

    async def close(self) -> None:
        self._ending.cancel()
        await self.child.stop()

    def on_request(self, request: rpc.Request) -> None:
        def answer(reply: rpc.Result | rpc.RpcError) -> None:
            request.reply(reply.value) if isinstance(reply, rpc.Result) else request.fail(reply)

        self._asked_while_full = self._asked_while_full + 1 if self.child.stdin.is_full else 0
        if self._asked_while_full <= _MOST_UNREAD_ANSWERS:  # They must not pile up if it never reads.
            self._listener.asked(Question(request.id, request.method, request.params, answer))

    def on_notification(self, method: str, params: Json) -> None:
        self._listener.notified(method, params)

    def on_garbage(self, error: rpc.RpcError, line: bytes) -> None:
        self._last_garbage = f"it printed {line[:200].decode(errors='replace')!r}, which is not MCP"
        log.debug("%s: %s", self._program, self._last_garbage)

    async def _settle_after_end(self) -> str:
        child = self.child
        await child.ended.wait()
        child.stdin.abort()
        await within(_EXIT_WAIT_SEC, child.exited)
        if child.exited.is_set() and self.pending:
            # A launcher's own child may still hold the pipe, and could yet read a request from it.
            child.signal_group(signal.SIGTERM)
            with anyio.move_on_after(_PROOF_WAIT_SEC):
                while not child.stdin.has_no_reader():
                    await anyio.sleep(_PROOF_POLL_SEC)
        child.stdout.drain()
        readable_bytes, cause = child.stdin.readable_bytes(), child.describe_end()
        for pending in list(self.pending):
            pending.cut_off(readable_bytes, cause)
        return cause
