"""The hub's records besides failures and rosters: a question's options, a server's state, a budget."""

from typing import Literal

from trunkline.events.failure import FailureKind
from trunkline.events.record import HubRecord

ServerState = Literal["starting", "ready", "restarting", "failed", "stopped", "not_started"]


class PermissionOption(HubRecord, frozen=True):
    option_id: str
    name: str
    kind: Literal["allow_once", "allow_always", "reject_once", "reject_always"]

    @property
    def allows(self) -> bool:
        return self.kind in ("allow_once", "allow_always")


ALLOW_ONCE = PermissionOption(option_id="allow_once", name="Allow once", kind="allow_once")
REJECT = PermissionOption(option_id="reject", name="Reject", kind="reject_once")


class ServerReport(HubRecord, frozen=True):
    server: str
    state: ServerState
    kind: FailureKind | None = None
    detail: str | None = None

    def explain(self) -> str:
        if self.state == "starting":
            return f"server {self.server} is slow to start; its tools will be added once it answers"
        if self.state == "not_started":
            return f"server {self.server} is not started yet; it starts at its first use"
        state = "failed" if self.state == "failed" else f"is {self.state}"
        return f"server {self.server} {state}" + (f" ({self.kind}): {self.detail}" if self.kind else "")


class Budget(HubRecord, frozen=True, kw_only=True):
    window_tokens: int | None = None
    schema_chars: int
    instruction_chars: int
    result_chars: int
