"""One call's leave to run: the gate's decision, the same call in doubt, and the question for the user."""

from collections.abc import Sequence

from trunkline.config.entries import Action
from trunkline.events.failure import Failure, GateOutcome
from trunkline.events.hub_parts import PermissionOption
from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.hub.calls import gate, repeats
from trunkline.hub.calls.record import CallRecord
from trunkline.hub.calls.steps import CallListener, CallsHub, Steps
from trunkline.hub.roster import Route
from trunkline.interfaces.audit import RequestRecord
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.outcome import Outcome
from trunkline.store.ledger import Precedents, Recorded


class Permission:
    def __init__(
        self,
        hub: CallsHub,
        record: CallRecord,
        arguments: Json,
        is_approved: bool,
        audit: RequestRecord | None,
    ) -> None:
        self.is_approved = is_approved
        self.awaits_user = False
        self.repeats: Failure | None = None
        self._hub = hub
        self._record = record
        self._arguments = arguments
        self._audit = audit
        self._rule_when_decided: Action | None = None

    def decide(self, route: Route) -> GateOutcome | None:
        """None means that the user must be asked. A decision stands for as long as its rule does."""
        record, rule = self._record, self._hub.rule_now(route, self._arguments)
        if record.decision is None or rule != self._rule_when_decided:
            self._rule_when_decided = rule
            if self.is_approved and rule != "deny":
                record.decision = gate.allowed("user")
            else:
                is_singled_out = rule == "ask" and self._hub.asks_by_arguments(route, self._arguments)
                record.decision = self._hub.gate.decide(
                    route, rule, is_repeat=self.repeats is not None, is_singled_out=is_singled_out
                )
        return record.decision

    def forget(self) -> None:
        self._record.decision, self.is_approved, self.repeats = None, False, None

    def obtain(
        self, route: Route, found: Precedents | StoreError, listener: CallListener
    ) -> Steps[Outcome | None]:
        """For a repeat, or a call that the gate asks about. None leads back to the gate."""
        record, entry = self._record, self._record.entry
        if isinstance(found, StoreError):
            return record.turned_away("store_unavailable", str(found))
        if self._hub.rule_now(route, self._arguments) == "deny":
            return None
        doubts, is_approved = found.doubts if record.is_guarded(route) else (), False
        if entry.receipt is None:
            # An approval is used up even where none is needed, or it would let a later repeat through.
            entry.resolves = doubts
            entry.uses_approval = is_approved = found.is_approved
        if entry.receipt or record.reach is Reach.HEARD:
            doubts = ()
        for doubt in repeats.given_up(doubts):
            record.ledger.mark_told(doubt)
        ruling, grounds = repeats.rule(doubts, can_ask=True)
        if ruling == "finding":
            return self._told(grounds, repeats.finding_of(grounds[0]))
        if is_approved:
            if self._audit:
                self._audit.note_approval("allowed", by="earlier_approval")
            record.decision, self.is_approved = gate.allowed("user"), True
        elif ruling == "ask" or self.decide(route) is None:
            self.repeats = repeats.record_of(grounds[0]) if grounds else self.repeats
            if denial := (yield from self._ask_user(route, listener)):
                return self._go_without(route, denial, doubts)
        return None

    def _ask_user(self, route: Route, listener: CallListener) -> Steps[GateOutcome | None]:
        """None means that the user agreed."""
        own_gate, seen = self._hub.gate, self._hub.roster
        is_singled_out = self._hub.asks_by_arguments(route, self._arguments)
        options = own_gate.options(route, is_repeat=self.repeats is not None, is_singled_out=is_singled_out)
        self.awaits_user = True
        answer: PermissionOption | GateOutcome = yield lambda resume: listener.ask_permission(options)
        self.awaits_user = False
        if isinstance(answer, GateOutcome):
            return answer
        if self._audit:
            self._audit.note_approval(
                "allowed" if answer.allows else "rejected", by="user", option=answer.kind
            )
        if not answer.allows:
            return gate.denied("user")
        own_gate.remember(answer, route, seen.usable.values())
        self._record.decision, self.is_approved = gate.allowed("user"), True
        return None

    def _go_without(self, route: Route, denial: GateOutcome, doubts: Sequence[Recorded]) -> Outcome | None:
        """None means that it needs no permission after all."""
        record = self._record
        if denial.settlement != "unreachable" or record.reach >= Reach.SENT:
            return record.refuse(denial)
        ruling, grounds = repeats.rule(doubts, can_ask=False)
        if ruling == "verdict":
            return self._told(grounds, repeats.verdict_of(grounds[0]))
        if ruling == "run":
            self.repeats = None
            if self.decide(route):
                return None
            if self._rule_when_decided != "ask":
                return record.refuse(denial)
        record.decision = denial
        return record.end(repeats.held(record.entry, grounds[0] if grounds else None), is_held=True)

    def _told(self, doubts: list[Recorded], outcome: Outcome) -> Outcome:
        """Like a replay, it is about the earlier call, and gets no entry of its own."""
        for doubt in doubts:
            self._record.ledger.mark_told(doubt)
        self._record.decision = None
        return outcome
