"""One call through the hub: its key, the gate, the ledger, and its outcome."""

import logging
from collections.abc import Callable
from typing import Protocol

from trunkline import telemetry
from trunkline.events.failure import GateOutcome
from trunkline.events.parts import PermissionOption
from trunkline.events.record import Json
from trunkline.hub import gate, outcome
from trunkline.hub.booking import Booking, Books
from trunkline.hub.connection import Asker, Bystander
from trunkline.hub.delivery import Delivery, Errand
from trunkline.hub.outcome import Outcome
from trunkline.hub.roster import Roster, Route
from trunkline.hub.verdict import Reach

log = logging.getLogger(__name__)


class Caller(Bystander, Protocol):
    def ask_permission(self, options: list[PermissionOption]) -> None:
        """Put the call to the user, and pass their choice to `Call.settle`."""

    def finished(self, ending: Outcome) -> None:
        """Called exactly once, perhaps from inside `Call.start`."""


class Call:
    def __init__(
        self,
        call_id: str,
        params: Json,
        asker: Asker,
        key: str | None,
        earlier_rounds: Reach,
        keeper: gate.Gate,
        books: Books,
        roster: Callable[[], Roster],
    ) -> None:
        self.id = call_id
        self.name: str = params["name"]
        self.arguments: Json = params.get("arguments") or {}
        self.outcome: Outcome | None = None
        self.awaits_user = False
        self._params = params
        self._asker = asker
        self._key = key
        self._earlier_rounds = earlier_rounds
        self._gate = keeper
        self._current_roster = roster
        self._roster_when_made = roster()
        self.route = self._roster_when_made.routes.get(self.name)
        self._booking = Booking(books, call_id, self.name, self.arguments, self.route, key, earlier_rounds)
        self.repeats = self._booking.doubt
        """How the same call ended before, if it may have run."""
        self._verdict_of_gate: GateOutcome | None = None
        self._delivery: Delivery | None = None
        self._caller: Caller
        # A name that no tool has could be any text.
        known = telemetry.current if self.route else None
        self._spans = known.call(call_id, self.name, params.get("_meta")) if known else None

    def start(self, caller: Caller) -> None:
        self._caller = caller
        if self._key and not (self.route and self.route.rule == "deny"):
            self._booking.look_for_earlier(self._consult_gate, self._finish_unsent)
        else:
            self._consult_gate()

    def settle(self, choice: PermissionOption | None) -> None:
        """Take the user's choice. None means that nobody answered."""
        if self.route is None or not self.awaits_user:
            return
        if choice and choice.allows:
            self._gate.remember(choice, self.route, self._roster_when_made.usable.values())
            self._pass_gate(gate.allowed("user"))
        else:
            self._pass_gate(gate.denied("user" if choice else "unreachable"))

    def cancel(self, reason: str) -> None:
        """End the call at once, unless it is over."""
        if self.awaits_user:
            self._pass_gate(gate.denied("withdrawn"))
        elif self._delivery:
            self._delivery.cancel(reason)
        elif self.outcome is None:
            self._finish(self._booking.abandon(reason))

    def hand_over(self) -> None:
        """End a call that awaits its user with no record, since another gateway may have had the answer."""
        self.awaits_user = False
        self._finish(outcome.refused(gate.denied("withdrawn")))

    def _consult_gate(self) -> None:
        is_repeat = self.repeats is not None
        if self.route is None:
            self._finish(outcome.not_found(self.name))
        elif decision := self._gate.decide(self.route, is_repeat=is_repeat):
            self._pass_gate(decision)
        elif self._earlier_rounds is Reach.HEARD:
            self._pass_gate(gate.allowed("user"))
        else:
            self.awaits_user = True
            self._caller.ask_permission(self._gate.options(self.route, is_repeat=is_repeat))

    def _pass_gate(self, decision: GateOutcome) -> None:
        self._verdict_of_gate, self.awaits_user = decision, False
        if decision.disposition == "denied":
            self._finish_on_record(outcome.refused(decision))
        elif self._current_route() is None:  # It left while the user was deciding.
            self._finish(outcome.not_found(self.name))
        else:
            self._booking.write_ahead(self._send, self._finish_unsent)

    def _current_route(self) -> Route | None:
        """An edit to the config may have given the tool another process since the call was made."""
        if (roster := self._current_roster()) is self._roster_when_made:
            return self.route
        then, now = self.route, roster.usable.get(self.name)
        return now if then and now and (then.member.name, then.tool) == (now.member.name, now.tool) else None

    def _send(self) -> None:
        if (route := self._current_route()) is None:  # It left while the ledger was writing.
            self._booking.give_up()
            self._finish(outcome.not_found(self.name))
            return
        params = self._params | {"name": route.tool}
        if self._spans:
            params = self._spans.send(route.member.name, params)
        errand = Errand(
            self.id,
            route.member,
            "tools/call",
            params,
            self._asker,
            route,
            self._earlier_rounds,
            self._booking.may_send,
        )
        self._delivery = Delivery(errand, self._caller, self._finish_on_record)
        self._delivery.start()

    def _finish_unsent(self, ending: Outcome) -> None:
        if ending.failure and ending.replay is None:
            log.warning("%s", ending.failure.log_line())
        self._finish(ending)

    def _finish_on_record(self, ending: Outcome) -> None:
        ending.gate = self._verdict_of_gate
        self._booking.close(ending)
        self._finish(ending)

    def _finish(self, ending: Outcome) -> None:
        ending.gate = self._verdict_of_gate
        self.outcome = ending
        if log.isEnabledFor(logging.DEBUG):
            log.debug("call %s to %s: %s", self.id, self.name, ending.status)
        if self._spans:
            self._spans.end(ending.error_type, ending.failure)
        caller, self._delivery = self._caller, None
        del self._caller  # A cycle would keep the call's payloads until the collector runs.
        caller.finished(ending)
