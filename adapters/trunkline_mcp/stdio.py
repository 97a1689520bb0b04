"""A connection to an MCP server on stdio, and the evidence of delivery that a pipe can give."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import AsyncIterator, Callable
from itertools import count
from typing import Any

import anyio

from trunkline.events.failure import FailureKind
from trunkline.events.record import Json
from trunkline.hub.connection import AttemptListener, Connection, Launch, ServerFault
from trunkline.hub.verdict import Reach
from trunkline.wire import rpc
from trunkline.wire.process import Child, SpawnError, within
from trunkline_mcp.protocol import IDENTITY, REVISIONS, is_gateway, remove_our_keys

log = logging.getLogger(__name__)

# Together these keep the verdict on a dead server's calls within a second.
_EXIT_WAIT_SEC = 0.3
_PROOF_WAIT_SEC = 0.3
_PROOF_POLL_SEC = 0.002


@contextlib.asynccontextmanager
async def connect(launch: Launch, on_tools_changed: Callable[[], None]) -> AsyncIterator[Connection]:
    try:
        connection = _StdioConnection(launch, on_tools_changed)
    except SpawnError as error:
        raise ServerFault("spawn_failed", f"{error}. Install it, or correct the server's entry") from None
    try:
        yield connection
    finally:
        with anyio.CancelScope(shield=True):
            await connection.close()


class _Attempt:
    def __init__(self, connection: "_StdioConnection", token: int, params: Json, listener: AttemptListener):
        self._connection = connection
        self._token = token
        self._heard = False
        self._listener = listener
        self._sent = connection.peer.request("tools/call", params, self._replied)

    def progressed(self, progress: Json) -> None:
        self._heard = True
        self._listener.progressed(progress)

    def withdraw(self, reason: str) -> Reach:
        self._retire()
        if self._connection.child.stdin.withdraw(self._sent.line):
            return Reach.UNSENT
        self._connection.peer.notify(
            "notifications/cancelled", {"requestId": self._sent.id, "reason": reason}
        )
        return Reach.HEARD if self._heard else Reach.SENT

    def cut_off(self, readable_bytes: int, cause: str) -> None:
        if self._token not in self._connection.attempts:
            return
        self._retire()
        text_end = self._sent.line.text_end
        if self._heard:
            reach = Reach.HEARD
        else:
            reach = Reach.UNSENT if text_end is None or readable_bytes < text_end else Reach.SENT
        self._listener.failed("connection_closed", reach, cause)

    def _replied(self, reply: rpc.Reply) -> None:
        self._retire()
        match reply:
            case rpc.Result(dict(result)):
                self._connection.sanitize(result)
                self._listener.answered(result)
            case rpc.Result():
                self._listener.failed("protocol_error", Reach.HEARD, "the result is not an object")
            case rpc.RpcError():
                self._listener.failed("server_error", Reach.HEARD, _describe(reply))
            case rpc.Unreadable():
                kind: FailureKind = "too_large" if reply.past_limit else "protocol_error"
                self._listener.failed(kind, Reach.HEARD, str(reply))

    def _retire(self) -> None:
        self._connection.peer.forget(self._sent)
        del self._connection.attempts[self._token]


class _StdioConnection:
    def __init__(self, launch: Launch, on_tools_changed: Callable[[], None]) -> None:
        self._launch = launch
        self._on_tools_changed = on_tools_changed
        self._capabilities: Json = {}
        self._tokens = count(1)
        self._last_garbage = ""
        self.attempts: dict[int, _Attempt] = {}
        self.child: Child = Child(
            launch.argv,
            launch.cwd,
            dict(launch.env),
            launch.limits.max_message_bytes,
            lambda line: self.peer.receive(line),
        )
        self.peer: rpc.Peer = rpc.Peer(self.child.stdin, self, launch.limits.max_nesting)
        self._ending = asyncio.create_task(self._settle_after_end())

    @property
    def is_open(self) -> bool:
        return not self.child.ended.is_set()

    async def greet(self) -> None:
        capabilities: Json = {"roots": {}} if self._launch.root else {}
        params = {"protocolVersion": REVISIONS[0], "capabilities": capabilities, "clientInfo": IDENTITY}
        match await self._ask("initialize", params, "handshake_failed"):
            case {"protocolVersion": revision, "capabilities": dict(theirs)} if revision in REVISIONS:
                self._capabilities = theirs
                self.peer.notify("notifications/initialized", {})
            case answer:
                known = ", ".join(REVISIONS)
                raise ServerFault("handshake_failed", f"expected MCP {known}, and got {str(answer)[:200]}")

    async def list_page(self, cursor: str | None) -> tuple[list[object], str | None]:
        try:
            page = await self._ask("tools/list", {"cursor": cursor} if cursor else {}, "list_failed")
        except ServerFault:
            if self.is_open and "tools" not in self._capabilities:
                return [], None
            raise
        if not isinstance(page, dict) or not isinstance(page.get("tools"), list):
            raise ServerFault("list_failed", 'the answer to tools/list has no "tools" list')
        for tool in page["tools"]:
            self.sanitize(tool)
        following = page.get("nextCursor")
        return page["tools"], following if isinstance(following, str) else None

    def call(self, tool: str, arguments: Json, listener: AttemptListener) -> _Attempt:
        token = next(self._tokens)
        params = {"name": tool, "arguments": arguments, "_meta": {"progressToken": token}}
        attempt = self.attempts[token] = _Attempt(self, token, params, listener)
        return attempt

    async def lost(self) -> str:
        return await asyncio.shield(self._ending)

    def last_words(self) -> str:
        return self.child.last_stderr() or self._last_garbage

    async def close(self) -> None:
        self._ending.cancel()
        await self.child.stop()

    def sanitize(self, holder: object) -> None:
        if not is_gateway(self._capabilities):
            remove_our_keys(holder)

    def on_request(self, request: rpc.Request) -> None:
        if self.child.stdin.is_full:
            return  # It is not reading, and answers must not pile up without bound.
        if request.method == "ping":
            request.reply({})
        elif request.method == "roots/list" and (root := self._launch.root):
            request.reply({"roots": [{"uri": root.as_uri(), "name": root.name}]})
        else:
            raise rpc.no_such_method(request)

    def on_notification(self, method: str, params: Json) -> None:
        if method == "notifications/tools/list_changed":
            self._on_tools_changed()
        elif method == "notifications/progress":
            token = params.get("progressToken")
            if type(token) is int and (attempt := self.attempts.get(token)):
                attempt.progressed(params)

    def on_garbage(self, error: rpc.RpcError, line: bytes) -> None:
        self._last_garbage = f"it printed {line[:200].decode(errors='replace')!r}, which is not MCP"
        log.debug("%s: %s", self._launch.argv[0], self._last_garbage)

    async def _ask(self, method: str, params: Json, kind: FailureKind) -> Any:
        if not self.is_open:
            raise ServerFault(kind, await self.lost())
        try:
            return await self.peer.call(method, params)
        except rpc.RpcError as error:
            raise ServerFault(kind, _describe(error)) from None
        except rpc.Unreadable as error:
            raise ServerFault(kind, str(error)) from None

    async def _settle_after_end(self) -> str:
        child = self.child
        await child.ended.wait()
        child.stdin.abort()
        await within(_EXIT_WAIT_SEC, child.exited)
        if child.exited.is_set() and self.attempts:
            # A launcher's own child may still hold the pipe, and could yet read a request from it.
            child.signal_group(signal.SIGTERM)
            with anyio.move_on_after(_PROOF_WAIT_SEC):
                while not child.stdin.has_no_reader():
                    await anyio.sleep(_PROOF_POLL_SEC)
        child.stdout.drain()
        readable_bytes, cause = child.stdin.readable_bytes(), child.describe_end()
        for attempt in list(self.attempts.values()):
            attempt.cut_off(readable_bytes, cause)
        self.peer.abandon_all(rpc.Unreadable(cause, past_limit=False))
        return cause


def _describe(error: rpc.RpcError) -> str:
    data = "" if error.data is None else f" ({str(error.data)[:2000]})"
    return f"it answered with error {error.code}: {error.message[:2000]}{data}"
