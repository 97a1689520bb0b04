"""One call through the hub, from top to bottom: its rate, its key, the gate, the repeat guard, delivery.

`Call._steps` is a generator, which yields where it must wait. No task is made, so events keep their order,
and a cancel gives its verdict at once.
"""

import asyncio
import logging
from functools import partial

from trunkline import telemetry
from trunkline.events.failure import Failure
from trunkline.events.hub_parts import PermissionOption
from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.hub.calls import gate, keys
from trunkline.hub.calls.admission import DRAINING
from trunkline.hub.calls.delivery import Delivery, ServerRequest
from trunkline.hub.calls.identity import Identity, unknown_tool
from trunkline.hub.calls.permission import Permission
from trunkline.hub.calls.record import CallRecord
from trunkline.hub.calls.steps import CallListener, CallsHub, Steps
from trunkline.hub.calls.unseen import SentAnswer
from trunkline.hub.roster import Route
from trunkline.interfaces import audit
from trunkline.interfaces.connection import Requester
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.outcome import Outcome, invalid, not_found, refused
from trunkline.store.ledger import Entry, Precedents, Recorded, StoredOutcome
from trunkline.store.repeats import ANSWERS
from trunkline.store.rows import plain

log = logging.getLogger(__name__)

_OUT_OF_TOUCH = "this gateway was out of touch with the store for too long"


class Call:
    def __init__(
        self,
        hub: CallsHub,
        call_id: str,
        params: Json,
        requester: Requester,
        key: str | None,
        earlier_rounds: Reach,
        is_approved: bool,
    ) -> None:
        self.id = call_id
        self.name: str = params["name"]
        self.arguments: Json = params.get("arguments") or {}
        self.route = hub.roster.find(self.name)
        self.identity = identity = Identity(self.name, self.route, self.arguments)
        self.outcome: Outcome | None = None
        self.is_remote = False
        """Its caller is an MCP client, so the answer can be lost on the way."""
        self.may_be_apps = False
        """Whether an app's page could have made it. If not, it is a model's."""
        self._hub = hub
        self._params = params
        self._requester = requester
        scope = hub.ledger_scope
        name = plain(self.name)  # In a wrap, or before a login, it may be any text.
        entry = Entry(call_id, scope.session, name, identity.server, identity.tool, self.arguments)
        entry.client, entry.is_next_round = scope.client, earlier_rounds is not Reach.UNSENT
        self._record = CallRecord(scope, entry, identity, earlier_rounds)
        if key:
            self._record.identified().key = key + scope.origin
        self._audit = noted = self._begin_audit() if audit.listeners else None
        self._permission = Permission(hub, self._record, self.arguments, is_approved, noted)
        self._delivery: Delivery | None = None
        self._held_params: Json | None = None
        self._resent: list[Failure] = []
        self._unannounced: Outcome | None = None
        self._unrecorded: StoredOutcome | None = None
        self._listener: CallListener
        self._running: Steps[Outcome]
        self._spans = None
        if noted and telemetry.current and self.route:  # A name that no tool has could be any text.
            self._spans = telemetry.current.call(call_id, self.name, params.get("_meta"), noted.facts)

    @property
    def awaits_user(self) -> bool:
        return self._permission.awaits_user

    @property
    def repeats(self) -> Failure | None:
        """How the same call ended before, if it may have run."""
        return self._permission.repeats

    @property
    def is_portable(self) -> bool:
        """Whether it awaits its user and has left no trace, so that any gateway can take the answer."""
        entry = self._record.entry
        return self.awaits_user and entry.receipt is None and not entry.is_next_round

    def start(self, listener: CallListener) -> None:
        self._listener, self._running = listener, self._steps()
        self._resume(None)

    def settle(self, choice: PermissionOption | None) -> None:
        """Take the user's choice. None means that nobody answered."""
        if self.awaits_user:
            self._resume(choice or gate.denied("unreachable"))

    def cancel(self, reason: str) -> None:
        """End the call at once, unless it is over."""
        if self.awaits_user:
            self._resume(gate.denied("withdrawn"))
        elif self._delivery:
            self._delivery.cancel(reason)
        if self.outcome is None:
            self._finish(self._unannounced or self._record.turned_away("cancelled", reason))

    def hand_over(self) -> None:
        """End a call that `is_portable` with no record, since another gateway may have had the answer."""
        self._finish(refused(gate.denied("withdrawn")))

    def _begin_audit(self) -> audit.RequestRecord:
        noted, entry = self._requester.record or audit.RequestRecord("tools/call"), self._record.entry
        noted.call_began(client=entry.client, session=entry.session, name=self.name, call=self.id)
        if self.route:
            noted.facts |= {"server": entry.server, "tool": entry.tool}
        return noted

    def _steps(self) -> Steps[Outcome]:
        record, permission = self._record, self._permission
        entry, ledger, admission = record.entry, record.ledger, record.ledger_scope.admission
        if record.reach is Reach.HEARD:  # Its first round was admitted.
            admission = None
        # The rate comes first, since a refusal or a replay is work too.
        if admission and entry.client and (refusal := (yield partial(admission.count, entry.client))):
            return record.turned_away(*refusal)
        if entry.key and isinstance(replay := (yield from self._ask_ledger(ledger.recall)), Outcome):
            return replay
        # The config may be edited during any wait, so each wait leads back to the gate.
        while route := self._current_route():
            if route.member.server.is_remembered and not self._is_denied(route):
                if instead := (yield from self._await_definition(route)):
                    return record.end(instead)
            elif (decision := permission.decide(route)) is None:
                found = yield partial(ledger.precedents, record.identified())
                if instead := (yield from permission.obtain(route, found, self._listener)):
                    return instead
            elif decision.disposition == "denied":
                return record.refuse(decision)
            elif entry.receipt is None:
                if admission and admission.is_draining:
                    return record.turned_away(*DRAINING)
                if instead := (yield from self._begin(route)):
                    return instead
            elif not ledger.may_send(entry):
                return record.end(record.failure("store_unavailable", _OUT_OF_TOUCH))
            elif outcome := (yield from self._deliver(route)):
                return self._delivered(outcome)
        return self._without_tool()

    def _ask_ledger(self, ask: keys.Ask) -> Steps[Outcome | Precedents | None]:
        """An outcome means that this call is not to run."""
        found: Recorded | Outcome | Precedents | StoreError | None = yield partial(ask, self._record.entry)
        if isinstance(found, Recorded):
            found = yield from keys.await_holder(
                found,
                ask,
                self._record,
                self.route,
                self._listener,
                lambda: self._is_denied(self._current_route()),
            )
        if isinstance(found, StoreError):
            return self._record.turned_away("store_unavailable", str(found))
        return found

    def _current_route(self) -> Route | None:
        route = self.route and self._hub.roster.current(self.route)
        return route if route and (self.may_be_apps or not route.is_app_only) else None

    def _is_denied(self, route: Route | None) -> bool:
        return route is not None and self._hub.rule_now(route, self.arguments) == "deny"

    def _await_definition(self, route: Route) -> Steps[Outcome | None]:
        """A remembered tool is judged only once its server has confirmed it. None leads back to the gate."""

        def goes_on_waiting() -> bool:
            return route.member.server.is_remembered and not self._is_denied(route)

        # It is held before it could be sent. Until then it has a delivery's deadline, progress and verdict.
        reach = self._record.reach
        server_request = ServerRequest(
            self.id, route.member, "tools/call", {}, self._requester, route, reach, goes_on_waiting
        )
        self._delivery = wait = Delivery(server_request, self._listener, self._resume, self._resume)
        outcome: Outcome | None = yield lambda resume: wait.start()
        self._delivery, self.route = None, self._current_route() or self.route
        return outcome

    def _begin(self, route: Route) -> Steps[Outcome | None]:
        """The ledger looks for doubts as it writes, so a call that is no repeat waits for it only once."""
        record, is_later_round = self._record, self._record.reach is Reach.HEARD
        if record.is_guarded(route):
            # A later round is no repeat. It looks only if the user allowed it, to learn which doubts it ends.
            record.identified().is_guarded = self._permission.is_approved or not is_later_round
        else:
            record.entry.is_guarded = False
        found = yield from self._ask_ledger(record.ledger.begin)
        if not isinstance(found, Precedents):
            return found
        if not is_later_round:  # Any permission was given on other facts.
            self._permission.forget()
        return (yield from self._permission.obtain(route, found, self._listener))

    def _deliver(self, route: Route) -> Steps[Outcome | None]:
        """None means that an attempt was held back, since the call's right to be sent had lapsed."""
        record, permission = self._record, self._permission

        def may_send() -> bool:
            decision = permission.decide(route)
            is_allowed = decision is not None and decision.disposition == "allowed"
            return is_allowed and record.ledger.may_send(record.entry)

        params = self._params | {"name": route.tool}
        if self._held_params is not None:
            params = self._held_params
            self._resent += [record.due_again] if record.due_again else []
        elif self._spans:
            params = self._spans.send(route.member.name, params)
        server_request = ServerRequest(
            self.id, route.member, "tools/call", params, self._requester, route, record.reach, may_send
        )
        server_request.on_handle, server_request.on_late_result = record.set_handle, record.set_late_result
        self._delivery = delivery = Delivery(server_request, self._listener, self._resume, self._resume)
        outcome: Outcome | None = yield lambda resume: delivery.start()
        self._delivery = None
        self._resent += delivery.resent
        if outcome is None:
            self._held_params = delivery.params
            record.reach, record.due_again = delivery.furthest, delivery.due_again
            if delivery.due_again and delivery.due_again.leaves_doubt:
                permission.repeats = delivery.due_again
        return outcome

    def _delivered(self, outcome: Outcome) -> Outcome:
        record, stored = self._record, self._record.to_store(outcome)
        if self.is_remote and stored.status in ANSWERS and self.route and record.is_guarded(self.route):
            outcome.if_unseen = SentAnswer(record.ledger, record.entry, self.identity.size)
            self._unrecorded = stored
        else:
            record.ledger.end(record.entry, stored)
        return outcome

    def _without_tool(self) -> Outcome:
        record, why_held = self._record, self._hub.why_held(self.name)
        if record.reach >= Reach.SENT:
            outcome = record.not_sent_again("unavailable", why_held or "The tool has been removed.")
            return record.end(outcome) if record.entry.receipt else outcome
        if (route := self._hub.awaiting_login(self.name)) and (fault := route.member.server.fault):
            record.entry.server, record.entry.tool = route.member.name, unknown_tool(route.tool)[1]
            return record.end(record.failure(fault.kind, fault.detail))
        record.give_up()
        return invalid(f"The call was not sent. {why_held}") if why_held else not_found(self.name)

    def _resume(self, answer: object = None) -> None:
        if self.outcome:  # It was cancelled during this wait, perhaps while the ledger was writing.
            self._record.give_up()
            return
        try:
            wait = self._running.send(answer)
        except StopIteration as end:
            outcome = end.value
        else:
            wait(self._resume)
            return
        entry, ledger = self._record.entry, self._record.ledger
        if self._unrecorded:
            # The answer leaves first. A kill in between then leaves a doubt, which stops a repeat.
            try:
                self._finish(outcome)
            finally:
                asyncio.get_running_loop().call_soon(ledger.end, entry, self._unrecorded)
        elif entry.scope or entry.session:
            # Its client may take the same call to another replica at once.
            may_move = not entry.session and bool(entry.resolves or outcome.is_error or outcome.replay)
            self._unannounced = outcome
            ledger.when_written(entry, self._announce, is_for_others=may_move)
        else:
            self._finish(outcome)

    def _announce(self) -> None:
        if self._unannounced and self.outcome is None:
            self._finish(self._unannounced)

    def _finish(self, outcome: Outcome) -> None:
        self._running.close()
        self.outcome, self._permission.awaits_user = outcome, False
        outcome.gate, outcome.resent = self._record.decision, self._resent
        if log.isEnabledFor(logging.DEBUG):
            log.debug("call %s to %s: %s", self.id, self.name, outcome.status)
        if self._audit:
            self._audit.call_ended(outcome)
        if self._spans:
            self._spans.end(outcome.error_type, outcome.failure)
        listener = self._listener
        del self._listener  # A cycle would keep the call's payloads until the collector runs.
        listener.finished(outcome)
