"""One request over HTTP, from its making to the one ending that its exchange is told."""

import asyncio
from collections.abc import Callable, Mapping

from msgspec import Struct, field

from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import AttemptFailure, Requester
from trunkline.wire import codec, rpc
from trunkline_mcp.headers import encode_value, name_of
from trunkline_mcp.network.messages import Response
from trunkline_mcp.protocol import VERSION_KEY, meta_of
from trunkline_mcp.upstream.http.bodies import Rejection
from trunkline_mcp.upstream.http.evidence import Evidence
from trunkline_mcp.upstream.late import LateReplies, OnLateReply
from trunkline_mcp.upstream.transport import Exchange, modern_meta

# A response that is read to its end leaves a connection that can be used again.
_LINGER_SEC = 1.0
PING_SEC = 5
_WITHOUT_EFFECTS = {
    "initialize",
    "server/discover",
    "ping",
    "tools/list",
    "prompts/list",
    "prompts/get",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "resources/subscribe",
    "resources/unsubscribe",
    "subscriptions/listen",
    "completion/complete",
    "logging/setLevel",
    "tasks/get",
    "tasks/result",
}


class HttpCall(Struct, eq=False):
    id: int
    method: str
    body: bytes
    modern_headers: dict[str, str]
    exchange: Exchange
    notify: Callable[[str, Json], None]
    on_end: Callable[["HttpCall"], None]
    late: LateReplies
    is_probe: bool = False
    """It is part of the check of a session, and so starts none and waits for none."""
    may_send: Callable[[], bool] | None = None
    awaits_proof: bool = False
    """It was turned down, and will end by itself once it is known whether it can have run."""
    is_uploaded: bool = False
    response: Response | None = None
    """To its POST, if that was a success."""
    rejection: Rejection | None = None
    evidence: Evidence = field(default_factory=Evidence)
    task: asyncio.Task[None] = None  # type: ignore[assignment]
    """Set as soon as it is made."""
    _linger: asyncio.TimerHandle | None = None

    @property
    def reach(self) -> Reach:
        return self.evidence.reach

    @property
    def is_over(self) -> bool:
        return self.evidence.is_final

    @property
    def has_effects(self) -> bool:
        return self.method not in _WITHOUT_EFFECTS

    def is_answered_by(self, rejection: Rejection) -> bool:
        """Whether the error that came with a failing status is the server's answer to this request."""
        status, is_named = rejection.status or 0, rejection.error_id == self.id
        if status == 401 or (self.has_effects and status in (403, 404, 429)):
            # Proxies write JSON-RPC errors too, so with these an error does not show who got the call.
            return status == 404 and is_named and rejection.names_unknown_method
        if self.has_effects:  # With a timeout, say, an error that names no request may be a proxy's.
            return is_named or (rejection.error_id is None and status == 400)
        return is_named or (rejection.error_id is None and 400 <= status < 500 and status not in (403, 429))

    def before_sending(self) -> None:
        # It may have waited for a ping, a token or a connection, and the config has changed meanwhile.
        if self.may_send and not self.is_over and not self.may_send():
            self.fail(AttemptFailure("connection_closed", self.reach, "it was held back before sending"))
            self.task.cancel()
        self.evidence.body_is_about_to_go()
        self.is_uploaded = False

    def after_sending(self) -> None:
        self.is_uploaded = True

    def ping(self) -> tuple[dict[str, str], bytes]:
        """The modern headers and the body of a harmless request of the same era. The modern has no `ping`."""
        method = "server/discover" if self.modern_headers else "ping"
        params = {"_meta": modern_meta(Requester())} if self.modern_headers else {}
        message = {"jsonrpc": "2.0", "id": f"ping {self.id}", "method": method, "params": params}
        return modern_headers(method, params, {}), codec.encode(message)

    def withdraw(self, reason: str, on_late_reply: OnLateReply | None = None) -> Reach:
        if not self.is_over:
            self._end()
            # Closing its stream cancels a modern request, and nothing may cancel `initialize`.
            needs_notice = (
                self.reach >= Reach.SENT and not self.modern_headers and self.method != "initialize"
            )
            # An upload is broken off, or the call could arrive after its own cancel.
            if needs_notice and on_late_reply and self.is_uploaded:
                self.late.expect(self.id, len(self.body), on_late_reply, self.task.cancel)
            else:
                self.task.cancel()
            if needs_notice:
                self.notify("notifications/cancelled", {"requestId": self.id, "reason": reason})
        return self.reach

    def reply(self, reply: rpc.Reply) -> None:
        if not self.is_over:
            if isinstance(reply, rpc.RpcError) and not self.rejection:
                self.rejection = Rejection(200, reply.message, reply, self.id)
            self._settle(Reach.HEARD)
            self.exchange.replied(reply)

    def fail(self, attempt_failure: AttemptFailure) -> None:
        if not self.is_over:
            self._settle(attempt_failure.reach)
            self.exchange.failed(attempt_failure)

    def task_is_ending(self) -> None:
        if self._linger:
            self._linger.cancel()

    def _settle(self, reach: Reach) -> None:
        self.evidence.reach = reach
        self._end()
        if not (self.response and self.response.has_arrived):
            self._linger = self.task.get_loop().call_later(_LINGER_SEC, self.task.cancel)

    def _end(self) -> None:
        self.evidence.is_final = True
        self.on_end(self)


def modern_headers(method: str, params: Json, mirrored: Mapping[str, str]) -> dict[str, str]:
    """Empty for a legacy request."""
    meta = meta_of(params)
    if VERSION_KEY not in meta:
        return {}
    headers = {**mirrored, "MCP-Protocol-Version": str(meta[VERSION_KEY]), "Mcp-Method": method}
    if (name := name_of(method, params)) is not None:
        headers["Mcp-Name"] = encode_value(name)
    return headers
