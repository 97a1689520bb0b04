"""A JSON-RPC 2.0 peer, shared by ACP and MCP.

Messages are handled one at a time and in order, by plain callbacks, and what is sent leaves in the order
of sending. Payloads pass through untouched.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, Protocol

from trunkline.wire import codec
from trunkline.wire.batch import Batch, is_request
from trunkline.wire.envelope import outer_members
from trunkline.wire.lines import EDGE_BYTES, Oversized
from trunkline.wire.pipes import Outgoing, Sink

log = logging.getLogger(__name__)

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

RequestId = int | float | str


class RpcError(Exception):
    """An error answer: raised by a handler to send one, and given to whoever awaits the answer."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data

    def to_wire(self) -> dict[str, Any]:
        body = {"code": self.code, "message": self.message}
        return body if self.data is None else body | {"data": self.data}


class Unreadable(Exception):
    """An answer came, but it cannot be used."""

    def __init__(self, reason: str, *, past_limit: bool) -> None:
        super().__init__(reason)
        self.past_limit = past_limit


@dataclass(slots=True)
class Result:
    value: Any


Reply = Result | RpcError | Unreadable


@dataclass(slots=True, eq=False)
class Sent:
    id: int
    line: Outgoing


@dataclass(slots=True, eq=False)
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
    def __init__(self, writer: Sink, handler: Handler, max_nesting: int) -> None:
        self.writer = writer
        self.takes_batches = False
        self._handler = handler
        self._max_nesting = max_nesting
        self._ids = count(1)
        self._awaited: dict[RequestId, Callable[[Reply], None]] = {}

    def through(self, writer: Sink) -> "Peer":
        """The same conversation on another stream: an answer may come on any of them."""
        branch = object.__new__(Peer)  # Each HTTP request makes one, and `copy` is several times slower.
        branch.__dict__ = self.__dict__ | {"writer": writer}
        return branch

    def send(self, message: dict[str, Any]) -> Outgoing:
        return self.writer.write(codec.encode(message))

    def send_error(self, request_id: RequestId | None, error: RpcError) -> None:
        self.send({"jsonrpc": "2.0", "id": request_id, "error": error.to_wire()})

    def notify(self, method: str, params: dict[str, Any]) -> Outgoing:
        return self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def notify_each(self, method: str, shared: dict[str, Any], key: str, values: list[Any]) -> None:
        """One notification for each value of the parameter `key`, with the envelope encoded only once."""
        if values:
            empty = codec.encode({"jsonrpc": "2.0", "method": method, "params": {**shared, key: None}})
            before, after = empty.rsplit(b"null", 1)
            # Each is copied at once: orjson's own results hold kilobytes of slack, which add up.
            self.writer.write(b"\n".join([before + codec.encode(value) + after for value in values]))

    def request(self, method: str, params: dict[str, Any], on_reply: Callable[[Reply], None]) -> Sent:
        request_id = next(self._ids)
        text = codec.encode({"jsonrpc": "2.0", "method": method, "id": request_id, "params": params})
        self._awaited[request_id] = on_reply
        return Sent(request_id, self.writer.write(text))

    def forget(self, sent: Sent) -> None:
        """Stop waiting. A late answer is dropped."""
        self._awaited.pop(sent.id, None)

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
                self.route(message, line)

    def route(self, message: Any, line: bytes) -> None:
        """Handle a message that is parsed already."""
        if self.takes_batches and isinstance(message, list) and message:
            branch = self.through(Batch(self.writer, sum(map(is_request, message))))
            branch.takes_batches = False
            for item in message:
                branch.route(item, line)
            return
        fields = message if isinstance(message, dict) else {}
        request_id = fields.get("id")
        has_id = type(request_id) in (int, float, str)
        method = fields.get("method")
        if isinstance(method, str) and (has_id or "id" not in fields):
            self._dispatch(request_id, method, fields.get("params"))
        elif method is None and has_id and request_id in self._awaited:
            self._awaited.pop(request_id)(as_reply(fields))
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
            if params is not None and not isinstance(params, dict):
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


def as_reply(message: dict[str, Any]) -> Reply:
    if "result" in message and message.get("error") is None:
        return Result(message["result"])
    match message:
        case {"error": {"code": int(code), "message": str(text)} as error}:
            return RpcError(code, text, error.get("data"))
    return Unreadable("the answer has neither a result nor a well-formed error", past_limit=False)
