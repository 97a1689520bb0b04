"""One request from a client, with all that it said of itself, until it is answered."""

from collections import deque
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any

from trunkline.events.record import Json
from trunkline.interfaces.connection import Requester
from trunkline.wire import rpc
from trunkline.wire.posix.pipes import LineWriter
from trunkline_mcp import protocol
from trunkline_mcp.front import revisions

_KEY = "trunkline/idempotencyKey"
_LONGEST_KEY = 1024
_CROSSING_SEC = 5
_MOST_RECENT = 1024
# These describe one hop, and the next hop gets its own.
_NOT_FORWARDED = (
    "progressToken",
    "trunkline/",
    protocol.VERSION_KEY,
    protocol.CAPABILITIES_KEY,
    protocol.CLIENT_KEY,
    protocol.LOG_LEVEL_KEY,
    protocol.RELATED_TASK_KEY,
)


def nothing_to_stop(reason: str) -> None:
    """Replaces a link to finished work, whose cycle would keep its payloads until the collector runs."""


class RecentAnswers:
    """A connection's last answers to guarded calls, any of which may have crossed its client's timeout."""

    def __init__(self) -> None:
        self._sent: deque[tuple[float, object, Callable[[], None]]] = deque(maxlen=_MOST_RECENT)

    def add(self, request_id: object, if_unseen: Callable[[], None]) -> None:
        now = monotonic()
        while self._sent and self._sent[0][0] < now - _CROSSING_SEC:
            self._sent.popleft()
        self._sent.append((now, request_id, if_unseen))

    def timed_out(self, request_id: object) -> None:
        answer = next((it for it in reversed(self._sent) if it[1] == request_id), None)
        if answer and answer[0] >= monotonic() - _CROSSING_SEC:
            self._sent.remove(answer)
            answer[2]()


class ClientRequest:
    __slots__ = (
        "_open",
        "answers",
        "is_cancelled",
        "is_verbatim",
        "message",
        "method",
        "params",
        "record",
        "requester",
        "revision",
        "stop",
    )

    def __init__(
        self,
        message: rpc.Request,
        revision: str,
        requester: Requester,
        open_: dict[rpc.Request, "ClientRequest"],
        answers: RecentAnswers,
    ):
        self.answers = answers
        self.message = message
        self.method = message.method
        self.params = message.params
        self.revision = revision
        self.requester = requester
        self.record = requester.record
        self.is_cancelled = False
        self.is_verbatim = False
        """Its server speaks the client's revision, as in a wrap, so answers need no shaping."""
        self.stop: Callable[[str], object] = nothing_to_stop
        """Ends the work on it at once, for a reason. Set by whoever does that work."""
        self._open = open_
        open_[message] = self

    @property
    def is_modern(self) -> bool:
        return self.revision == protocol.MODERN

    @property
    def is_open(self) -> bool:
        return self.message in self._open

    @property
    def is_on_stdio(self) -> bool:
        """Or on an engine's socket, and not in a batch."""
        return isinstance(self.message.peer.writer, LineWriter)

    def text(self, key: str) -> str:
        if not isinstance(value := self.params.get(key), str):
            raise rpc.RpcError(rpc.INVALID_PARAMS, f'{self.method} needs a string "{key}"')
        return value

    def idempotency_key(self) -> str | None:
        key = protocol.meta_of(self.params).get(_KEY)
        if key is None or (isinstance(key, str) and 0 < len(key) <= _LONGEST_KEY):
            return key
        raise rpc.RpcError(rpc.INVALID_PARAMS, f"{_KEY} must be a string of 1 to {_LONGEST_KEY} characters")

    def forwarded(self) -> Json:
        """Its parameters as a server is to get them."""
        params = self.params.copy()
        params.pop("task", None)  # The gateway's tasks and a server's are not the same.
        if "_meta" not in params:
            return params
        meta = {key: it for key, it in protocol.meta_of(params).items() if not key.startswith(_NOT_FORWARDED)}
        return protocol.with_meta(params, meta)

    def notify(self, method: str, params: Json) -> None:
        """Progress and logs are dropped while the client is not reading."""
        if not self.message.peer.writer.is_full:
            self.message.peer.notify(method, params)

    def reply(self, result: Json) -> None:
        if self.record and self.is_open:
            self.record.end(_status_of(result))
        if not self._close():
            return
        if self.is_verbatim:  # The gateway's own answers lack what a modern server's have.
            self.message.reply({"resultType": "complete", **result} if self.is_modern else result)
        else:
            # Over HTTP, access depends on who asks, so no cache may serve the result to someone else.
            if "cacheScope" in result and not self.is_on_stdio:
                result = result | {"cacheScope": "private"}
            self.message.reply(revisions.shape_result(result, self.method, self.revision))

    def fail(self, error: rpc.RpcError) -> None:
        if self.record and self.is_open:
            self.record.end("error", error=error.code)
        if self._close():
            self.message.fail(error if self.is_verbatim else revisions.shape_error(error, self.revision))

    def end(self, reason: str) -> None:
        self.stop(reason)
        if self.record and self.is_open:
            self.record.end("cancelled")
        self.fail(rpc.RpcError(revisions.GATEWAY_FAILED, f"The request was ended: {reason}"))

    def _close(self) -> bool:
        """Whether to answer. A cancelled request is answered only to end an HTTP response or a batch."""
        self.stop = nothing_to_stop
        was_open = self._open.pop(self.message, None) is not None
        return was_open and not (self.is_cancelled and self.is_on_stdio)


def _status_of(result: Json) -> str:
    """Of an answer that no server's outcome lies behind."""
    return "input_required" if result.get("resultType") == "input_required" else "ok"


Handler = Callable[[ClientRequest], Coroutine[Any, Any, None]]
