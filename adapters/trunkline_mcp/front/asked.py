"""One request from a client, with all that it said of itself, until it is answered."""

from collections.abc import Callable

from trunkline.events.record import Json
from trunkline.hub.connection import Asker
from trunkline.wire import rpc
from trunkline.wire.pipes import LineWriter
from trunkline_mcp import protocol
from trunkline_mcp.front import eras

# These describe one hop, and the next hop gets its own.
_NOT_FORWARDED = (
    "progressToken",
    "trunkline/",
    protocol.VERSION_KEY,
    protocol.CAPABILITIES_KEY,
    protocol.CLIENT_KEY,
    protocol.LOG_LEVEL_KEY,
)


def nothing_to_stop(reason: str) -> None:
    """Replaces a link to finished work, whose cycle would keep its payloads until the collector runs."""


class Asked:
    __slots__ = ("_open", "asker", "is_cancelled", "method", "params", "request", "revision", "stop")

    def __init__(self, request: rpc.Request, revision: str, asker: Asker, open_: dict[rpc.Request, "Asked"]):
        self.request = request
        self.method = request.method
        self.params = request.params
        self.revision = revision
        self.asker = asker
        self.is_cancelled = False
        self.stop: Callable[[str], object] = nothing_to_stop
        """Ends the work on it at once, for a reason. Set by whoever does that work."""
        self._open = open_
        open_[request] = self

    @property
    def is_modern(self) -> bool:
        return self.revision == protocol.MODERN

    @property
    def is_on_stdio(self) -> bool:
        """And not in a batch."""
        return isinstance(self.request.peer.writer, LineWriter)

    def text(self, key: str) -> str:
        if not isinstance(value := self.params.get(key), str):
            raise rpc.RpcError(rpc.INVALID_PARAMS, f'{self.method} needs a string "{key}"')
        return value

    def forwarded(self, **changes: object) -> Json:
        """Its parameters as a server is to get them."""
        params = self.params | changes
        params.pop("task", None)  # Tasks are not offered, so the call runs as an ordinary one.
        if "_meta" not in params:
            return params
        meta = {key: it for key, it in protocol.meta_of(params).items() if not key.startswith(_NOT_FORWARDED)}
        return protocol.with_meta(params, meta)

    def notify(self, method: str, params: Json) -> None:
        """Progress and logs are dropped while the client is not reading."""
        if not self.request.peer.writer.is_full:
            self.request.peer.notify(method, params)

    def reply(self, result: Json) -> None:
        if self._close():
            self.request.reply(eras.shape_result(result, self.method, self.revision))

    def fail(self, error: rpc.RpcError) -> None:
        if self._close():
            self.request.fail(eras.shape_error(error, self.revision))

    def end(self, reason: str) -> None:
        self.stop(reason)
        self.fail(rpc.RpcError(eras.GATEWAY_FAILED, f"The request was ended: {reason}"))

    def _close(self) -> bool:
        """Whether to answer. A cancelled request is answered only to end an HTTP response or a batch."""
        self.stop = nothing_to_stop
        was_open = self._open.pop(self.request, None) is not None
        return was_open and not (self.is_cancelled and self.is_on_stdio)
