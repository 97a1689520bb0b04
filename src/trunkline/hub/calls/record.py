"""What is known of one call: its ledger entry, how far it got, and the outcomes that follow from those."""

import logging

from trunkline.events.failure import REFUSALS, Failure, FailureKind, GateOutcome
from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.hub.calls import repeats
from trunkline.hub.calls.identity import Identity
from trunkline.hub.calls.late_results import proves_run
from trunkline.hub.calls.ledger_scope import LedgerScope
from trunkline.hub.roster import Route
from trunkline.interfaces.outcome import Outcome, failed, refused
from trunkline.store.ledger import Entry, StoredOutcome, unsent

log = logging.getLogger(__name__)


class CallRecord:
    def __init__(self, ledger_scope: LedgerScope, entry: Entry, identity: Identity, reach: Reach) -> None:
        self.ledger_scope = ledger_scope
        self.ledger = ledger_scope.ledger
        self.entry = entry
        self.identity = identity
        self.reach = reach
        self.decision: GateOutcome | None = None
        self.due_again: Failure | None = None
        """How its last attempt ended, if the next was held back."""

    def identified(self) -> Entry:
        """Only a call that is compared with others pays for a digest."""
        entry = self.entry
        if entry.scope is None:
            entry.digest, entry.scope = self.identity.digest, self.ledger_scope.repeat_scope
            entry.is_same = self.identity.matches
        return entry

    def is_guarded(self, route: Route) -> bool:
        entry = self.entry
        return repeats.is_guarded(route, has_key=entry.key is not None, is_engines=entry.session is not None)

    def set_handle(self, handle: str) -> None:
        self.ledger.set_handle(self.entry, handle)

    def set_late_result(self, result: Json, reason: str | None) -> None:
        if proves_run(result, reason):
            self.ledger.set_late_result(self.entry, result)
            if on_finding := self.ledger_scope.on_finding:
                on_finding()

    def failure(self, kind: FailureKind, detail: str) -> Outcome:
        failure = self.entry.failure(self.reach, kind, detail)
        log.warning("%s", failure.log_line())
        return failed(failure)

    def turned_away(self, kind: FailureKind, detail: str) -> Outcome:
        """For a call that is not in the ledger."""
        if self.entry.key:  # It may have run under that key, whatever becomes of this request.
            self.reach = max(self.reach, Reach.SENT)
        return self.failure(kind, detail)

    def not_sent_again(self, kind: FailureKind, why: str) -> Outcome:
        if last := self.due_again:
            return self.failure(last.kind, f"{last.detail.rstrip('.')}. It was not sent again. {why}")
        return self.failure(kind, f"its next round was not sent. {why}")

    def refuse(self, denial: GateOutcome) -> Outcome:
        self.decision = denial
        if self.reach >= Reach.SENT:  # A refusal would say that it did not run.
            return self.end(self.not_sent_again("cancelled", REFUSALS[denial.settlement]))
        return self.end(refused(denial))

    def to_store(self, outcome: Outcome) -> StoredOutcome:
        return StoredOutcome(outcome.status, outcome.result, outcome.error, outcome.failure, self.decision)

    def end(self, outcome: Outcome, *, is_held: bool = False) -> Outcome:
        if self.entry.receipt is None:  # It never began, so it has used no permission.
            self.entry.resolves, self.entry.uses_approval = (), False
        stored = self.to_store(outcome)
        stored.is_held = is_held
        self.ledger.end(self.entry, stored)
        return outcome

    def give_up(self) -> None:
        if self.entry.receipt:
            self.ledger.end(self.entry, unsent(self.entry, "cancelled", "it was given up"))
