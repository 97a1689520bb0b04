"""The stdio transport, and the evidence of delivery that a pipe can give."""

import asyncio
import logging
from collections.abc import Callable, Mapping

import anyio

from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import AttemptFailure, ServerLaunch, StartFailure
from trunkline.text import whole_words
from trunkline.wire import rpc
from trunkline.wire.lines import EDGE_BYTES
from trunkline.wire.posix.pipes import Outgoing, UnreadAnswers
from trunkline.wire.posix.process import Child, SpawnError, within
from trunkline_mcp.upstream.late import LateReplies, OnLateReply
from trunkline_mcp.upstream.transport import Exchange, Listener, Question

log = logging.getLogger(__name__)

# Together these keep the verdict on a dead server's calls within a second.
_EXIT_WAIT_SEC = 0.3
_PROOF_WAIT_SEC = 0.3
_PROOF_POLL_SEC = 0.002
_NEVER_CANCELLED = ("initialize", "server/discover")


class _Pending:
    def __init__(self, transport: "StdioTransport", method: str, params: Json, exchange: Exchange) -> None:
        self._transport = transport
        self._method = method
        self._exchange = exchange
        self._sent = transport.peer.request(method, params, self._replied)
        transport.pending[self] = None

    def withdraw(self, reason: str, on_late_reply: OnLateReply | None = None) -> Reach:
        if self._transport.child.stdin.withdraw(self._sent.line):
            self._retire()
            return Reach.UNSENT
        if on_late_reply:
            self._transport.pending.pop(self, None)
            self._transport.late.expect(self._sent.id, self._sent.size, on_late_reply, self._retire)
        else:
            self._retire()
        if self._method not in _NEVER_CANCELLED:
            self._transport.notify("notifications/cancelled", {"requestId": self._sent.id, "reason": reason})
        return Reach.SENT

    def cut_off(self, readable_bytes: int, cause: str) -> None:
        if self in self._transport.pending:
            self._retire()
            text_end = self._sent.line.text_end
            reach = Reach.UNSENT if text_end is None or readable_bytes < text_end else Reach.SENT
            self._exchange.failed(AttemptFailure("connection_closed", reach, cause))

    def _replied(self, reply: rpc.Reply) -> None:
        if self in self._transport.pending:
            self._retire()
            self._exchange.replied(reply)
        else:
            self._transport.late.hear(self._sent.id, reply)

    def _retire(self) -> None:
        self._transport.peer.forget(self._sent)
        self._transport.pending.pop(self, None)


class StdioTransport:
    def __init__(self, launch: ServerLaunch, listener: Listener) -> None:
        self._program = launch.argv[0]
        self._listener = listener
        self._unread = UnreadAnswers()
        self._last_news: dict[str, Outgoing] = {}
        self.reconnected = asyncio.Event()
        self.pending: dict[_Pending, None] = {}
        self.late = LateReplies()
        try:
            self.child: Child = Child(
                launch.argv,
                launch.cwd,
                dict(launch.env),
                launch.limits.max_message_bytes,
                lambda line: self.peer.receive(line),
                role="server",
                shares_stderr=launch.shares_stderr,
            )
        except SpawnError as error:
            raise StartFailure(
                "spawn_failed", error.with_cure("Install it, or correct the server's entry")
            ) from None
        self.peer: rpc.Peer = rpc.Peer(self.child.stdin, self, launch.limits.max_nesting)
        self._ending = asyncio.create_task(self._settle_after_end())

    @property
    def is_open(self) -> bool:
        return not self.child.ended.is_set()

    def request(
        self,
        method: str,
        params: Json,
        exchange: Exchange,
        headers: Mapping[str, str] | None = None,
        may_send: Callable[[], bool] | None = None,
    ) -> _Pending:
        return _Pending(self, method, params, exchange)

    def notify(self, method: str, params: Json) -> None:
        """One without params is not queued twice, or they would pile up for a server that does not read."""
        if params:
            self.peer.notify(method, params)
        elif (earlier := self._last_news.get(method)) is None or earlier.text_end is not None:
            self._last_news[method] = self.peer.notify(method, params)

    async def use_revision(self, revision: str) -> None:
        self.peer.takes_batches = revision == "2025-03-26"
        self.notify("notifications/initialized", {})

    async def lost(self) -> str:
        return await asyncio.shield(self._ending)

    def diagnostics(self) -> str:
        return self.child.diagnostics()

    async def close(self) -> None:
        self._ending.cancel()
        await self.child.stop()
        self.late.close()

    def on_request(self, request: rpc.Request) -> None:
        def answer(reply: rpc.Result | rpc.RpcError) -> None:
            request.reply(reply.value) if isinstance(reply, rpc.Result) else request.fail(reply)

        if not self._unread.is_one_too_many(self.child.stdin):
            self._listener.asked(Question(request.id, request.method, request.params, answer))

    def on_notification(self, method: str, params: Json) -> None:
        self._listener.notified(method, params)

    def on_garbage(self, error: rpc.RpcError, line: bytes) -> None:
        text = line.decode(errors="replace")
        if len(line) == EDGE_BYTES:  # It is only the head of a line.
            text = whole_words(text, len(text) - 1)
        self.child.note_stray_json(text.encode())
        log.debug("%s printed a line that is not MCP: %s", self._program, whole_words(text, EDGE_BYTES))

    async def _settle_after_end(self) -> str:
        child = self.child
        await child.ended.wait()
        child.stdin.abort()
        await within(_EXIT_WAIT_SEC, child.exited)
        if child.exited.is_set() and self.pending:
            # A launcher's own child may still hold the pipe, and could yet read a request from it.
            child.terminate()
            with anyio.move_on_after(_PROOF_WAIT_SEC):
                while not child.stdin.has_no_reader():
                    await anyio.sleep(_PROOF_POLL_SEC)
        child.stdout.drain()
        readable_bytes, cause = child.stdin.readable_bytes(), child.describe_end()
        for pending in list(self.pending):
            pending.cut_off(readable_bytes, cause)
        return cause
