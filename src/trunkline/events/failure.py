"""What is known about a tool call that failed or was refused, and how to say it."""

from typing import Final, Literal

from trunkline.events.record import HubRecord

FAILURE_KEY: Final = "trunkline/failure"
REPEATS_KEY = "trunkline/repeats"
HELD_KEY = "trunkline/held"
CLIENT_CANCELLED = "the client cancelled it"
"""The `detail` of a call that its client cancelled in so many words, and not by leaving."""
CUT_OFF = "tool.cut_off"
"""The `errorCode` of an engine's own call whose run ended first."""

FailureKind = Literal[
    "spawn_failed",
    "connect_failed",
    "handshake_failed",
    "list_failed",
    "unavailable",
    "overloaded",
    "too_large",
    "connection_closed",
    "timeout",
    "cancelled",
    "unauthorized",
    "rate_limited",
    "http_error",
    "protocol_error",
    "server_error",
    "store_unavailable",
    "gateway_died",
]
Delivered = Literal["yes", "no", "unknown"]
Settlement = Literal["rule", "grant", "user", "withdrawn", "unreachable"]
"""`rule` includes an MCP client's call that no rule covers, and `grant` one that the mode allows."""

REFUSALS: dict[Settlement, str] = {
    "rule": "A rule in the user's configuration denies this call.",
    "user": "The user rejected this call.",
    "withdrawn": "The request for permission was withdrawn before the user answered.",
    "unreachable": "This call needs the user's permission, and none was given.",
}
_DELIVERY: dict[Delivered, str] = {
    "no": "The request never reached the server, so the tool did not run.",
    "unknown": "The request may have reached the server, so the tool may have run.",
    "yes": "The request reached the server.",
}


class Failure(HubRecord, frozen=True):
    """A call that the gateway could not complete."""

    kind: FailureKind
    delivered: Delivered
    safe_to_retry: bool
    server: str
    tool: str
    call_id: str
    detail: str

    @property
    def leaves_doubt(self) -> bool:
        """Whether the tool may have run. A `yes` settles that only as a refusal or the server's own error."""
        return self.delivered == "unknown" or not (self.safe_to_retry or self.kind == "server_error")

    def explain(self) -> str:
        """The record in plain words, for a model and a person alike."""
        return f"{self.verdict()}\nCause: {self.detail}"

    def headline(self) -> str:
        fate = {"no": "did not run", "unknown": "may have run", "yes": "failed at the server"}[self.delivered]
        return f"{fate} ({self.kind})"

    def log_line(self) -> str:
        verdict = f"{self.kind}, delivered: {self.delivered}"
        return f"call {self.call_id} to {self.tool} on {self.server} failed ({verdict}): {self.detail}"

    def explain_repeat(self) -> str:
        """For the user, when the model makes the same call again."""
        return (
            f"The same call failed earlier ({self.kind}, delivered: {self.delivered}), and may have run. "
            "Running it again could repeat its effects."
        )

    def explain_resend(self) -> str:
        """For an attempt that the gateway repeated."""
        why = "the server never got it" if self.delivered == "no" else "repeating it is harmless"
        return f"Sent again, since {why} ({self.kind}, delivered: {self.delivered})."

    def verdict(self) -> str:
        """The verdict in words, without the cause."""
        advice = "It is safe to retry." if self.safe_to_retry else "Check its effects before retrying."
        return (
            f"The call to {self.tool} on server {self.server} failed "
            f"({self.kind}, delivered: {self.delivered}). {_DELIVERY[self.delivered]} {advice}"
        )


class GateOutcome(HubRecord, frozen=True):
    """Whether a call was allowed, who asked, and what settled the question."""

    disposition: Literal["allowed", "denied"]
    origin: Literal["gateway", "engine"]
    settlement: Settlement
