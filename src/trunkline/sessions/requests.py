"""Law 4: every permission request and question is resolved, and only an explicit yes allows."""

from dataclasses import dataclass

from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.events.failure import GateOutcome, Settlement
from trunkline.events.parts import PermissionOption
from trunkline.sessions.ids import UniqueIds

Request = ev.PermissionRequest | ev.Question
Resolution = ev.PermissionResolved | ev.QuestionResolved


@dataclass(frozen=True)
class Settled:
    """The user's answer, as the one who asked is to hear it."""

    answer: Answer
    """With the asker's own request id, and no option that was not offered."""
    choice: PermissionOption | None
    resolution: Resolution


class Requests:
    """The open requests of one run."""

    def __init__(self, ids: UniqueIds) -> None:
        self.gates: dict[str, GateOutcome] = {}
        """How the requests about each call ended."""
        self._ids = ids
        self._open: dict[str, tuple[str, Request]] = {}

    def open(self, request: Request) -> None:
        askers_id, request.request_id = request.request_id, self._ids.claim(request.request_id)
        self._open[request.request_id] = askers_id, request

    def answer(self, answer: Answer) -> Settled | None:
        if answer.request_id not in self._open:
            return None
        askers_id, request = self._open[answer.request_id]
        if isinstance(request, ev.Question):
            del self._open[request.request_id]
            resolved = ev.QuestionResolved(
                request_id=request.request_id, outcome="declined" if answer.value is None else "answered"
            )
            return Settled(Answer(request_id=askers_id, value=answer.value), None, resolved)
        choice = next((option for option in request.options if option.option_id == answer.option_id), None)
        resolution = self._resolve(
            request, bool(choice and choice.allows), "user" if choice else "unreachable"
        )
        return Settled(
            Answer(request_id=askers_id, option_id=choice.option_id if choice else None), choice, resolution
        )

    def awaits_permission(self, call_id: str) -> bool:
        return any(
            isinstance(it, ev.PermissionRequest) and it.tool_call_id == call_id
            for _, it in self._open.values()
        )

    def resolved_by_asker(self, resolution: Resolution) -> list[Resolution]:
        """Nothing, if the request was resolved here first."""
        return [
            self._resolve(request, resolution.outcome == "allowed", "rule")
            if isinstance(request, ev.PermissionRequest) and resolution.outcome != "cancelled"
            else self._withdraw(request)
            for askers_id, request in list(self._open.values())
            if askers_id == resolution.request_id
        ]

    def withdraw(self, call_id: str | None = None) -> list[Resolution]:
        """Withdraw the requests about one call, or all of them."""
        requests = [request for _, request in self._open.values() if call_id in (None, request.tool_call_id)]
        return [self._withdraw(request) for request in requests]

    def _withdraw(self, request: Request) -> Resolution:
        if isinstance(request, ev.PermissionRequest):
            return self._resolve(request, False, "withdrawn")
        del self._open[request.request_id]
        return ev.QuestionResolved(request_id=request.request_id, outcome="cancelled")

    def _resolve(self, request: ev.PermissionRequest, allowed: bool, settlement: Settlement) -> Resolution:
        del self._open[request.request_id]
        earlier = self.gates.get(request.tool_call_id or "")
        if request.tool_call_id and not (earlier and earlier.disposition == "denied"):
            self.gates[request.tool_call_id] = GateOutcome(
                disposition="allowed" if allowed else "denied", origin="engine", settlement=settlement
            )
        return ev.PermissionResolved(
            request_id=request.request_id,
            outcome="allowed" if allowed else "cancelled" if settlement == "withdrawn" else "rejected",
        )
