"""Puts openseek's requests for approval to the session's gate."""

from collections.abc import Callable
from functools import partial

from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.events.failure import GateOutcome
from trunkline.events.hub_parts import ALLOW_ONCE, REJECT
from trunkline.interfaces.permissions import Permissions, Use
from trunkline_openseek import wire
from trunkline_openseek.engine.log_follower import LoggedCall


def use_of(line: wire.AnyLine, running: LoggedCall | None) -> Use | None:
    """None if it is about neither a command nor an edit.

    The line names no call, and a job may have sent it. So an argument of the running call counts only if the
    line quotes it.
    """
    if not isinstance(line, wire.ApprovalRequested) or line.card is not None:
        return None  # A card comes from a gateway, which has rules of its own.
    arguments = running.arguments if running and running.name == line.tool_name else None
    path = arguments.get("path") if isinstance(arguments, dict) else None
    match line.tool_name:
        case "mbtx" | "run_moonbit":  # A program, which no rule for command lines can judge.
            return Use(command="", engine_asks=True)
        case "write" | "edit" | "remove" | "multi_edit":
            is_quoted = isinstance(path, str) and path in (line.body, *line.detail.split())
            return Use(edits=[str(path) if is_quoted else ""], engine_asks=True)
    return None


class Approvals:
    def __init__(self, permissions: Permissions, send: Callable[[Answer], None]) -> None:
        self._permissions = permissions
        self._send = send
        self._open: dict[str, Callable[[], None]] = {}
        """What withdraws each question."""

    def ask(self, request: ev.PermissionRequest, use: Use) -> None:
        request_id = request.request_id
        self._open[request_id] = lambda: None
        decided = partial(self._decided, request_id)
        withdraw = self._permissions.check(
            use, request.tool_call_id, decided, title=request.title, detail=request.detail
        )
        if request_id in self._open:
            self._open[request_id] = withdraw

    def resolved(self, request_id: str) -> None:
        """openseek has stopped waiting."""
        if withdraw := self._open.pop(request_id, None):
            withdraw()

    def _decided(self, request_id: str, outcome: GateOutcome) -> None:
        if self._open.pop(request_id, None) and outcome.settlement != "withdrawn":
            choice = ALLOW_ONCE if outcome.disposition == "allowed" else REJECT
            self._send(Answer(request_id=request_id, option_id=choice.option_id))
