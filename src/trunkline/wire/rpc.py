"""A JSON-RPC 2.0 peer, shared by ACP and MCP.

Messages are handled one at a time and in order, by plain callbacks, and what is sent leaves in the order
of sending. Payloads pass through untouched.
"""

import logging
from collections.abc import Callable
from itertools import count
from typing import Any, Literal, Protocol

from msgspec import Struct

from trunkline.wire import codec
from trunkline.wire.lines import EDGE_BYTES, Oversized, outer_members
from trunkline.wire.posix.pipes import Outgoing, Sink

log = logging.getLogger(__name__)

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

RequestId = int | float | str
Kind = Literal["request", "notification", "answer", "bad_request", "garbage"]

_ID_TYPES = (int, float, str)
_LONGEST_ID = 20
# Every message is written by `Peer`, so its first members tell what it is.
_ANSWER = b'{"jsonrpc":"2.0","id":'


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


class Result(Struct):
    value: Any


Reply = Result | RpcError | Unreadable


class Sent(Struct, eq=False):
    id: int
    line: Outgoing
    size: int


class Request(Struct, eq=False):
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


def classify(message: object) -> Kind:
    """What a parsed message is. A `bad_request` has an id to answer to, and `garbage` has none."""
    if not isinstance(message, dict):
        return "garbage"
    method, has_id = message.get("method"), type(message.get("id")) in _ID_TYPES
    if isinstance(method, str):
        if has_id:
            return "request"
        if "id" not in message:
            return "notification"
    if "result" in message or "error" in message:
        return "answer"
    return "bad_request" if has_id and method is not None else "garbage"


def own_id(echoed: Any) -> Any:
    """Our ids are numbers, and some peers echo 2 as "2". The official SDKs take that."""
    is_quoted = type(echoed) is str and len(echoed) < _LONGEST_ID and echoed.isdecimal()
    return int(echoed) if is_quoted else echoed


def is_request(message: object) -> bool:
    """Whether `Peer` answers it under its id. A batch that counted any other would never be sent."""
    return classify(message) in ("request", "bad_request")


def is_answer(text: bytes) -> bool:
    return text.startswith((_ANSWER, b"["))


class Batch:
    """Holds back the answers to a batch's requests, and writes them as one array once all are there."""

    def __init__(self, sink: Sink, requests: int) -> None:
        self._sink = sink
        self._requests = requests
        self._answers: list[bytes] = []

    @property
    def is_full(self) -> bool:
        return self._sink.is_full

    def write(self, text: bytes) -> Outgoing:
        if not is_answer(text) or not self._requests:
            return self._sink.write(text)
        self._answers.append(text)
        self._requests -= not text.startswith(_ANSWER + b"null")
        return Outgoing(b"") if self._requests else self._sink.write(b"[%s]" % b",".join(self._answers))


class Peer:
    def __init__(self, writer: Sink, handler: Handler, max_nesting: int) -> None:
        self.writer = writer
        self.takes_batches = False
        self.encode: Callable[[Any], bytes] = codec.encode_message
        self._handler = handler
        self._max_nesting = max_nesting
        self._ids = count(1)
        self._awaited: dict[RequestId, Callable[[Reply], None]] = {}

    def through(self, writer: Sink) -> "Peer":
        """The same conversation on another stream: an answer may come on any of them."""
        branch = Peer(writer, self._handler, self._max_nesting)
        branch.takes_batches, branch.encode = self.takes_batches, self.encode
        branch._ids, branch._awaited = self._ids, self._awaited
        return branch

    def send(self, message: dict[str, Any]) -> Outgoing:
        return self.writer.write(self.encode(message))

    def send_error(self, request_id: RequestId | None, error: RpcError) -> None:
        self.send({"jsonrpc": "2.0", "id": request_id, "error": error.to_wire()})

    def notify(self, method: str, params: dict[str, Any]) -> Outgoing:
        return self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def notify_each(self, method: str, shared: dict[str, Any], key: str, values: list[Any]) -> None:
        """One notification for each value of the parameter `key`, with the envelope encoded only once."""
        if values:
            empty = self.encode({"jsonrpc": "2.0", "method": method, "params": {**shared, key: None}})
            before, after = empty.rsplit(b"null", 1)
            # Each is copied at once: orjson's own results hold kilobytes of slack, which add up.
            self.writer.write(b"\n".join([before + self.encode(value) + after for value in values]))

    def request(self, method: str, params: dict[str, Any], on_reply: Callable[[Reply], None]) -> Sent:
        request_id = next(self._ids)
        text = self.encode({"jsonrpc": "2.0", "method": method, "id": request_id, "params": params})
        self._awaited[request_id] = on_reply
        return Sent(request_id, self.writer.write(text), len(text))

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
        kind = classify(message)
        if kind == "request" or kind == "notification":
            self._dispatch(message.get("id"), message["method"], message.get("params"))
        elif on_reply := self._take_awaiter(message):
            on_reply(as_reply(message))
        elif kind == "answer":
            log.debug("dropped an answer that nothing awaits: id %r", message.get("id"))
        else:
            advice = 'Send one object with a string "method" and, for a request, a string or number "id".'
            error = RpcError(INVALID_REQUEST, f"The line is not a JSON-RPC message. {advice}")
            if kind == "bad_request":
                self.send_error(message["id"], error)
            else:
                self._handler.on_garbage(error, line)

    def _take_awaiter(self, message: Any) -> Callable[[Reply], None] | None:
        """An awaited id is enough, so that an answer with neither result nor error still ends its wait."""
        if not isinstance(message, dict) or message.get("method") is not None:
            return None
        request_id: Any = message.get("id")
        if type(request_id) is str and ("result" in message or "error" in message):  # Not a log line's.
            request_id = own_id(request_id)
        return self._awaited.pop(request_id, None) if type(request_id) in _ID_TYPES else None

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
        elif own_id(request_id) in self._awaited and (reason.past_limit or _looks_like_answer(head, tail)):
            self._awaited.pop(own_id(request_id))(reason)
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
