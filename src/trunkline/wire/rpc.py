"""A JSON-RPC 2.0 peer, shared by ACP and MCP.

Messages are handled one at a time and in order, by plain callbacks, and what is sent leaves in the order
of sending. Payloads pass through untouched.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from trunkline.wire import codec
from trunkline.wire.envelope import outer_members
from trunkline.wire.lines import EDGE_BYTES, Oversized
from trunkline.wire.pipes import LineWriter, Outgoing

log = logging.getLogger(__name__)

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

RequestId = int | float | str


class RpcError(Exception):
    """An error answer: raised by a handler to send one, and by `Peer.call` on getting one."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data


class Unreadable(Exception):
    """An answer came, but it cannot be used."""

    def __init__(self, reason: str, *, past_limit: bool) -> None:
        super().__init__(reason)
        self.past_limit = past_limit


@dataclass(frozen=True, slots=True)
class Result:
    value: Any


Reply = Result | RpcError | Unreadable


@dataclass(frozen=True, slots=True)
class Sent:
    id: int
    line: Outgoing


@dataclass(frozen=True, slots=True, eq=False)
class Request:
    peer: "Peer"
    id: RequestId
    method: str
    params: dict[str, Any]

    def reply(self, result: Any) -> None:
        self.peer.send({"jsonrpc": "2.0", "id": self.id, "result": result})

    def fail(self, error: RpcError) -> None:
        self.peer.send_error(self.id, error)


class Handler(Protocol):
    def on_request(self, request: Request) -> None:
        """Answer now or later. Raising RpcError answers with it."""

    def on_notification(self, method: str, params: dict[str, Any]) -> None: ...

    def on_garbage(self, error: RpcError, line: bytes) -> None:
        """A line that is no message, and has no id to answer to."""


def no_such_method(request: Request) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"Trunkline has no method {request.method[:100]!r} here")


class Peer:
    def __init__(self, writer: LineWriter, handler: Handler, max_nesting: int) -> None:
        self._writer = writer
        self._handler = handler
        self._max_nesting = max_nesting
        self._last_id = 0
        self._awaited: dict[RequestId, Callable[[Reply], None]] = {}

    def send(self, message: dict[str, Any]) -> None:
        self._writer.write(codec.encode(message))

    def send_error(self, request_id: RequestId | None, error: RpcError) -> None:
        body = {"code": error.code, "message": error.message}
        if error.data is not None:
            body["data"] = error.data
        self.send({"jsonrpc": "2.0", "id": request_id, "error": body})

    def notify(self, method: str, params: dict[str, Any]) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def notify_each(self, method: str, shared: dict[str, Any], key: str, values: list[Any]) -> None:
        """One notification for each value of the parameter `key`, with the envelope encoded only once."""
        if values:
            empty = codec.encode({"jsonrpc": "2.0", "method": method, "params": {**shared, key: None}})
            before, after = empty.rsplit(b"null", 1)
            # Each is copied at once: orjson's own results hold kilobytes of slack, which add up.
            self._writer.write(b"\n".join([before + codec.encode(value) + after for value in values]))

    def request(self, method: str, params: dict[str, Any], on_reply: Callable[[Reply], None]) -> Sent:
        self._last_id += 1
        text = codec.encode({"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params})
        self._awaited[self._last_id] = on_reply
        return Sent(self._last_id, self._writer.write(text))

    def forget(self, sent: Sent) -> None:
        """Stop waiting. A late answer is dropped."""
        self._awaited.pop(sent.id, None)

    async def call(self, method: str, params: dict[str, Any]) -> Any:
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        sent = self.request(method, params, lambda reply: None if future.done() else future.set_result(reply))
        try:
            reply = await future
        finally:
            self.forget(sent)
            self._writer.withdraw(sent.line)
        if isinstance(reply, Result):
            return reply.value
        raise reply

    def abandon_all(self, reason: Unreadable) -> None:
        while self._awaited:
            self._awaited.popitem()[1](reason)

    def receive(self, line: bytes | Oversized) -> None:
        if isinstance(line, Oversized):
            self._refuse(line.head, line.tail, Unreadable(line.explain(), past_limit=True))
        elif line and not line.isspace():
            try:
                message = codec.decode(line, self._max_nesting)
            except codec.Malformed as error:
                reason = Unreadable(str(error), past_limit=isinstance(error, codec.TooDeep))
                self._refuse(line[:EDGE_BYTES], line[-EDGE_BYTES:], reason)
            else:
                self._route(message, line)

    def _route(self, message: Any, line: bytes) -> None:
        fields = message if isinstance(message, dict) else {}
        request_id = fields.get("id")
        has_id = type(request_id) in (int, float, str)
        method = fields.get("method")
        if isinstance(method, str) and (has_id or "id" not in fields):
            self._dispatch(request_id, method, fields.get("params"))
        elif method is None and has_id and request_id in self._awaited:
            self._awaited.pop(request_id)(_as_reply(fields))
        elif "result" in fields or "error" in fields:
            log.debug("dropped an answer that nothing awaits: id %r", request_id)
        else:
            advice = 'Send one object with a string "method" and, for a request, a string or number "id".'
            error = RpcError(INVALID_REQUEST, f"The line is not a JSON-RPC message. {advice}")
            if has_id and method is not None:
                self.send_error(request_id, error)
            else:
                self._handler.on_garbage(error, line)

    def _dispatch(self, request_id: RequestId | None, method: str, params: Any) -> None:
        try:
            if not isinstance(params, dict | None):
                raise RpcError(INVALID_PARAMS, f'"params" of {method[:100]} must be an object')
            if request_id is None:
                self._handler.on_notification(method, params or {})
            else:
                self._handler.on_request(Request(self, request_id, method, params or {}))
        except RpcError as error:
            if request_id is not None:
                self.send_error(request_id, error)
        except Exception as error:  # One bad message must not cost the lines behind it.
            log.exception("handling %s failed", method[:100])
            if request_id is not None:
                self.send_error(request_id, RpcError(INTERNAL_ERROR, f"Trunkline failed: {error!r}"))

    def _refuse(self, head: bytes, tail: bytes, reason: Unreadable) -> None:
        members = outer_members(head, tail)
        request_id = members.get("id")
        if reason.past_limit:
            error = RpcError(INVALID_REQUEST, f"Refused: {reason}")
        else:
            error = RpcError(PARSE_ERROR, f"The line is {reason}. Send one JSON-RPC message on each line.")
        if request_id is not None and "method" in members:
            self.send_error(request_id, error)
        elif request_id in self._awaited and (reason.past_limit or _looks_like_answer(head, tail)):
            self._awaited.pop(request_id)(reason)
        else:
            self._handler.on_garbage(error, head)


def _looks_like_answer(head: bytes, tail: bytes) -> bool:
    """As opposed to a log line that quotes our request, or one that a dying server left unfinished."""
    return (
        head.startswith(b"{") and tail.rstrip().endswith(b"}") and (b'"result"' in head or b'"error"' in head)
    )


def _as_reply(message: dict[str, Any]) -> Reply:
    match message:
        case {"error": {"code": int(code), "message": str(text)} as error}:
            return RpcError(code, text, error.get("data"))
        case {"result": result} if message.get("error") is None:
            return Result(result)
    return Unreadable("the answer has neither a result nor a well-formed error", past_limit=False)
