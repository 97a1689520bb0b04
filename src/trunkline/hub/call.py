"""One call through the hub, from the gate to its outcome."""

import logging
from collections.abc import Callable
from typing import Protocol

from trunkline.events.failure import GateOutcome
from trunkline.events.parts import PermissionOption
from trunkline.events.record import Json
from trunkline.hub import gate, outcome
from trunkline.hub.delivery import Delivery
from trunkline.hub.outcome import Outcome
from trunkline.hub.roster import Roster, Route

log = logging.getLogger(__name__)


class Caller(Protocol):
    def ask(self, options: list[PermissionOption]) -> None:
        """Put the call to the user, and pass their choice to `Call.settle`."""

    def progressed(self, progress: Json) -> None: ...

    def finished(self, ending: Outcome) -> None:
        """Called exactly once, perhaps from inside `Call.start`."""


class Call:
    def __init__(
        self, call_id: str, name: str, arguments: Json, keeper: gate.Gate, roster: Callable[[], Roster]
    ) -> None:
        self.id = call_id
        self.name = name
        self.arguments = arguments
        self.outcome: Outcome | None = None
        self._gate = keeper
        self._current_roster = roster
        self._roster_when_made = roster()
        self.route = self._roster_when_made.routes.get(name)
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
        else:
            caller.ask(self._gate.options(self.route))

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
            self._delivery.abandon("cancelled", reason)

    def _pass_gate(self, route: Route, decision: GateOutcome) -> None:
        self._verdict_of_gate = decision
        if decision.disposition == "denied":
            self._finish(outcome.refused(decision))
        elif self.name not in self._current_roster().usable:  # It left while the user was deciding.
            self._finish(outcome.not_found(self.name))
        else:
            self._delivery = Delivery(self.id, route, self.arguments, self._caller.progressed, self._finish)
            self._delivery.start()

    def _finish(self, ending: Outcome) -> None:
        ending.gate = self._verdict_of_gate
        self.outcome = ending
        if failure := ending.failure:
            log.warning(
                "call %s to %s failed (%s, delivered: %s): %s",
                *(self.id, self.name, failure.kind, failure.delivered, failure.detail),
            )
        self._caller.finished(ending)
