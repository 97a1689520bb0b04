"""One call through the hub, from the gate to its outcome."""

from collections.abc import Callable
from typing import Protocol

from trunkline.events.failure import GateOutcome
from trunkline.events.parts import PermissionOption
from trunkline.events.record import Json
from trunkline.hub import gate, outcome
from trunkline.hub.connection import Asker, Bystander
from trunkline.hub.delivery import Delivery, Errand
from trunkline.hub.outcome import Outcome
from trunkline.hub.roster import Roster, Route
from trunkline.hub.verdict import Reach


class Caller(Bystander, Protocol):
    def ask_permission(self, options: list[PermissionOption]) -> None:
        """Put the call to the user, and pass their choice to `Call.settle`."""

    def finished(self, ending: Outcome) -> None:
        """Called exactly once, perhaps from inside `Call.start`."""


class Call:
    def __init__(
        self, call_id: str, params: Json, asker: Asker, keeper: gate.Gate, roster: Callable[[], Roster]
    ) -> None:
        self.id = call_id
        self.name: str = params["name"]
        self.arguments: Json = params.get("arguments") or {}
        self.earlier_rounds = Reach.UNSENT
        """How far it got in rounds that the client has made. HEARD also means that it has passed the gate."""
        self._params = params
        self._asker = asker
        self.outcome: Outcome | None = None
        self._gate = keeper
        self._current_roster = roster
        self._roster_when_made = roster()
        self.route = self._roster_when_made.routes.get(self.name)
        self._verdict_of_gate: GateOutcome | None = None
        self._delivery: Delivery | None = None
        self._caller: Caller

    @property
    def awaits_user(self) -> bool:
        return self.outcome is None and self._verdict_of_gate is None

    def start(self, caller: Caller) -> None:
        self._caller = caller
        if self.route is None:
            self._finish(outcome.not_found(self.name))
        elif decision := self._gate.decide(self.route):
            self._pass_gate(self.route, decision)
        elif self.earlier_rounds is Reach.HEARD:
            self._pass_gate(self.route, gate.allowed("user"))
        else:
            caller.ask_permission(self._gate.options(self.route))

    def settle(self, choice: PermissionOption | None) -> None:
        """Take the user's choice. None means that nobody answered."""
        if self.route is None or not self.awaits_user:
            return
        if choice and choice.allows:
            self._gate.remember(choice, self.route, self._roster_when_made.usable.values())
            self._pass_gate(self.route, gate.allowed("user"))
        else:
            self._pass_gate(self.route, gate.denied("user" if choice else "unreachable"))

    def cancel(self, reason: str) -> None:
        """End the call at once, unless it is over."""
        if self.route and self.awaits_user:
            self._pass_gate(self.route, gate.denied("withdrawn"))
        elif self._delivery and self.outcome is None:
            self._delivery.cancel(reason)

    def _pass_gate(self, route: Route, decision: GateOutcome) -> None:
        self._verdict_of_gate = decision
        if decision.disposition == "denied":
            self._finish(outcome.refused(decision))
        elif self.name not in self._current_roster().usable:  # It left while the user was deciding.
            self._finish(outcome.not_found(self.name))
        else:
            params = self._params | {"name": route.tool}
            errand = Errand(
                self.id, route.member, "tools/call", params, self._asker, route, self.earlier_rounds
            )
            self._delivery = Delivery(errand, self._caller, self._finish)
            self._delivery.start()

    def _finish(self, ending: Outcome) -> None:
        ending.gate = self._verdict_of_gate
        self.outcome = ending
        caller, self._delivery = self._caller, None
        del self._caller  # A cycle would keep the call's payloads until the collector runs.
        caller.finished(ending)
