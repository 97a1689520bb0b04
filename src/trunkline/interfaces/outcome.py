"""How a hub call ended."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct, field

from trunkline.events.failure import FAILURE_KEY, REFUSALS, Failure, GateOutcome
from trunkline.events.record import Json
from trunkline.text import head

Status = Literal["ok", "error", "failed", "refused", "input_required"]
NOT_FOUND = "tool.not_found"
INVALID = "call.invalid"


class Outcome(Struct):
    result: Json
    """An MCP tool result: the server's own, or one that explains what went wrong."""
    error_code: str | None = None
    failure: Failure | None = None
    gate: GateOutcome | None = None
    error: Json | None = None
    """The server's own JSON-RPC error, for a client that is to get it unchanged."""
    resent: list[Failure] = field(default_factory=list)
    replay: Json | None = None
    """Set if this is the stored outcome of an earlier call with the same key."""
    if_unseen: Callable[[], None] | None = None
    """For the front to call if it learns that its client had given up before this arrived."""

    @property
    def status(self) -> Status:
        if self.failure:
            return "failed"
        if self.gate and self.gate.disposition == "denied":
            return "refused"
        if self.result.get("resultType") == "input_required":
            return "input_required"
        return "error" if self.result.get("isError") is True else "ok"

    @property
    def is_error(self) -> bool:
        return self.failure is not None or self.result.get("isError") is True

    @property
    def error_type(self) -> str | None:
        """As OpenTelemetry names errors."""
        return self.error_code or {"refused": "refused", "error": "tool_error"}.get(self.status)

    @property
    def may_have_run(self) -> bool:
        if self.failure:
            return self.failure.delivered != "no"
        return self.error_code is None and not (self.gate and self.gate.disposition == "denied")


def text_result(text: str, *, is_error: bool) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


def failed(failure: Failure) -> Outcome:
    result = text_result(failure.explain(), is_error=True) | {"_meta": {FAILURE_KEY: failure.to_wire()}}
    return Outcome(result, error_code=failure.kind, failure=failure)


def refused(gate: GateOutcome) -> Outcome:
    return Outcome(
        text_result(f"{REFUSALS[gate.settlement]} The tool did not run.", is_error=True), gate=gate
    )


def invalid(reason: str) -> Outcome:
    return Outcome(text_result(reason, is_error=True), error_code=INVALID)


def not_found(name: str) -> Outcome:
    text = f"There is no tool named {head(name, 200)!r}. It may have been removed."
    return Outcome(text_result(text, is_error=True), error_code=NOT_FOUND)
