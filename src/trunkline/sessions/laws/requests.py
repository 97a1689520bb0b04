"""Law 4: every permission request and question is resolved, and only an explicit yes allows."""

import asyncio
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.events.failure import GateOutcome, Settlement
from trunkline.events.hub_parts import PermissionOption
from trunkline.events.ids import UniqueIds
from trunkline.events.union import Request

Resolution = ev.PermissionResolved | ev.QuestionResolved
OnSettled = Callable[[GateOutcome, PermissionOption | None], None]
MOST_OPEN = 1024


class Settled(Struct, frozen=True):
    """The user's answer, as the one who asked is to hear it."""

    answer: Answer
    """With the asker's own request id, and no option that was not offered."""
    choice: PermissionOption | None
    resolution: Resolution
    tell_gate: Callable[[], None] | None = None
    """If it was the gateway that asked."""


class Requests:
    """The open requests of one run."""

    def __init__(self, ids: UniqueIds) -> None:
        self.gates: dict[str, GateOutcome] = {}
        """How the requests about each call ended."""
        self._ids = ids
        self._open: dict[str, tuple[str, Request]] = {}
        self._gateways: dict[str, OnSettled] = {}

    @property
    def has_room(self) -> bool:
        return len(self._open) < MOST_OPEN

    def open(self, request: Request, on_settled: OnSettled | None = None) -> None:
        """`on_settled` makes it the gateway's own request about an engine's tool."""
        askers_id, request.request_id = request.request_id, self._ids.claim(request.request_id)
        if on_settled:
            self._gateways[request.request_id] = on_settled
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
        outcome = self._outcome(request, bool(choice and choice.allows), "user" if choice else "unreachable")
        on_settled = self._gateways.pop(request.request_id, None)
        return Settled(
            Answer(request_id=askers_id, option_id=choice.option_id if choice else None),
            choice,
            self._resolve(request, outcome),
            partial(on_settled, outcome, choice) if on_settled else None,
        )

    def note(self, call_id: str, outcome: GateOutcome) -> None:
        """A refusal stands, and so does the user's word against a later yes that needed none."""
        earlier = self.gates.get(call_id)
        is_news = outcome.disposition == "denied" or outcome.settlement == "user"
        if earlier is None or (earlier.disposition == "allowed" and is_news):
            self.gates[call_id] = outcome

    def awaits_permission(self, call_id: str) -> bool:
        return any(
            isinstance(it, ev.PermissionRequest) and it.tool_call_id == call_id
            for _, it in self._open.values()
        )

    def resolved_by_asker(self, resolution: Resolution) -> list[Resolution]:
        """Nothing, if the request was resolved here first."""
        return [
            self._resolve(request, self._outcome(request, resolution.outcome == "allowed", "rule"))
            if isinstance(request, ev.PermissionRequest) and resolution.outcome != "cancelled"
            else self._withdraw(request)
            for askers_id, request in list(self._open.values())
            if askers_id == resolution.request_id
        ]

    def withdraw(self, call_id: str | None = None) -> list[Resolution]:
        """Withdraw the requests about one call, or all of them."""
        if not self._open:
            return []
        requests = [request for _, request in self._open.values() if call_id in (None, request.tool_call_id)]
        return [self._withdraw(request) for request in requests]

    def _withdraw(self, request: Request) -> Resolution:
        if isinstance(request, ev.PermissionRequest):
            outcome = self._outcome(request, False, "withdrawn")
            if on_settled := self._gateways.pop(request.request_id, None):
                # Not now: the run is in the middle of ending it.
                asyncio.get_running_loop().call_soon(on_settled, outcome, None)
            return self._resolve(request, outcome)
        del self._open[request.request_id]
        return ev.QuestionResolved(request_id=request.request_id, outcome="cancelled")

    def _outcome(self, request: ev.PermissionRequest, allowed: bool, settlement: Settlement) -> GateOutcome:
        return GateOutcome(
            disposition="allowed" if allowed else "denied",
            origin="gateway" if request.request_id in self._gateways else "engine",
            settlement=settlement,
        )

    def _resolve(self, request: ev.PermissionRequest, outcome: GateOutcome) -> Resolution:
        del self._open[request.request_id]
        if request.tool_call_id:
            self.note(request.tool_call_id, outcome)
        allowed, withdrawn = outcome.disposition == "allowed", outcome.settlement == "withdrawn"
        return ev.PermissionResolved(
            request_id=request.request_id,
            outcome="allowed" if allowed else "cancelled" if withdrawn else "rejected",
        )
