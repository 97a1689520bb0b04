"""Puts a call in the ledger before it is sent, and keeps it from running twice."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from trunkline.events.failure import Failure, FailureKind
from trunkline.events.record import Json
from trunkline.hub import outcome
from trunkline.hub.admission import Admission, Refusal
from trunkline.hub.outcome import Outcome
from trunkline.hub.roster import Route, digest_of
from trunkline.hub.verdict import Reach, judge
from trunkline.store.database import timestamp
from trunkline.store.errors import StoreError
from trunkline.store.ledger import Ending, Entry, Holder, Ledger, Recorded, unsent

_FIRST_POLL_SEC = 0.01
_LONGEST_POLL_SEC = 0.25
_WAIT_WITHOUT_ROUTE_SEC = 300
_OTHER_CALL = "This idempotency key was used for a call with another tool or other arguments. Use a new key."

_GoOn = Callable[[], None]
_Instead = Callable[[Outcome], None]
_Question = Callable[[Entry, Holder], None]


@dataclass
class Books:
    """One hub's way to the ledger."""

    ledger: Ledger
    session: str | None = None
    client: str | None = None
    admission: Admission | None = None
    doubts: dict[str | None, Failure] = field(default_factory=dict)
    """By digest, a session's calls that may have run, and have not been seen to run since."""

    def note(self, digest: str | None, ending: Ending) -> None:
        if ending.failure and ending.failure.leaves_doubt:
            self.doubts[digest] = ending.failure
        elif ending.status in ("ok", "error"):
            self.doubts.pop(digest, None)


class Booking:
    """Each step calls its `go_on`, or else `instead` with the outcome of a call that is not to be sent."""

    def __init__(
        self,
        books: Books,
        call_id: str,
        name: str,
        arguments: Json,
        route: Route | None,
        key: str | None,
        earlier_rounds: Reach,
    ) -> None:
        server, tool = (route.member.name, route.tool) if route else ("", name)
        digest = digest_of([name, _by_value(arguments)]) if key or books.session else None
        is_next_round = earlier_rounds is not Reach.UNSENT
        self._entry = Entry(
            call_id, books.session, name, server, tool, arguments, digest, key, is_next_round, books.client
        )
        self._books = books
        self._route = route
        self._earlier_rounds = earlier_rounds
        self._pause_sec = _FIRST_POLL_SEC
        self._waited_sec = 0.0
        self._poll: asyncio.TimerHandle | None = None
        self._is_over = False

    @property
    def doubt(self) -> Failure | None:
        return self._books.doubts.get(self._entry.digest)

    def look_for_earlier(self, go_on: _GoOn, instead: _Instead) -> None:
        self._ask(self._books.ledger.recall, go_on, instead)

    def write_ahead(self, go_on: _GoOn, instead: _Instead) -> None:
        if (admission := self._books.admission) and self._earlier_rounds is not Reach.HEARD:
            admission.ask(self._entry.client, partial(self._hear_admission, go_on, instead))
        else:
            self._ask(self._books.ledger.begin, go_on, instead)

    def may_send(self) -> bool:
        return self._books.ledger.may_send(self._entry)

    def abandon(self, reason: str) -> Outcome:
        self._is_over = True
        if self._poll:
            self._poll.cancel()
        return self._failed("cancelled", reason)

    def give_up(self) -> None:
        """For a call that was written ahead, and is not to be sent after all."""
        self._books.ledger.end(self._entry, unsent(self._entry, "cancelled", "it was given up"))

    def close(self, ending: Outcome) -> None:
        """Record a call that was sent or that the gate refused."""
        recorded = Ending(ending.status, ending.result, ending.error, ending.failure, ending.gate)
        self._books.ledger.end(self._entry, recorded)
        if self._books.session:
            self._books.note(self._entry.digest, recorded)

    def _hear_admission(self, go_on: _GoOn, instead: _Instead, refusal: Refusal | None) -> None:
        if self._is_over:
            return
        if refusal:
            instead(self._failed(*refusal))
        else:
            self._ask(self._books.ledger.begin, go_on, instead)

    def _ask(self, question: _Question, go_on: _GoOn, instead: _Instead) -> None:
        question(self._entry, partial(self._hear_ledger, question, go_on, instead))

    def _hear_ledger(
        self, question: _Question, go_on: _GoOn, instead: _Instead, holder: Recorded | StoreError | None
    ) -> None:
        if self._is_over:
            if self._entry.receipt:  # It was given up while the ledger was writing.
                self.give_up()
        elif holder is None:
            go_on()
        elif isinstance(holder, StoreError):
            instead(self._failed("store_unavailable", str(holder)))
        elif holder.entry.digest != self._entry.digest:
            instead(outcome.invalid(_OTHER_CALL))
        elif holder.ending:
            instead(_replay(holder, holder.ending))
        elif self._waited_sec >= self._patience_sec:
            instead(self._failed("timeout", f"the call {holder.entry.id} with this key is still running"))
        else:  # It may be in another process, so there is nothing to await.
            pause, self._pause_sec = self._pause_sec, min(self._pause_sec * 2, _LONGEST_POLL_SEC)
            self._waited_sec += pause
            self._poll = asyncio.get_running_loop().call_later(pause, self._ask, question, go_on, instead)

    @property
    def _patience_sec(self) -> float:
        return self._route.member.config.max_call_sec if self._route else _WAIT_WITHOUT_ROUTE_SEC

    def _failed(self, kind: FailureKind, detail: str) -> Outcome:
        entry = self._entry
        # A call with a key may have run before, whatever becomes of this request.
        reach = max(self._earlier_rounds, Reach.SENT) if entry.key else self._earlier_rounds
        verdict = judge(reach, repeatable=False)
        failure = Failure(
            kind=kind,
            delivered=verdict.delivered,
            safe_to_retry=verdict.safe_to_retry,
            server=entry.server,
            tool=entry.tool,
            call_id=entry.id,
            detail=detail,
        )
        return outcome.failed(failure)


def _by_value(part: object) -> object:
    """In JSON, 10 and 10.0 are one number."""
    if isinstance(part, dict):
        return {key: _by_value(item) for key, item in part.items()}
    if isinstance(part, list):
        return list(map(_by_value, part))
    return int(part) if isinstance(part, float) and part.is_integer() else part


def _replay(first: Recorded, ending: Ending) -> Outcome:
    replayed = outcome.recalled(ending)
    replayed.replay = {
        "callId": first.entry.id,
        "startedAt": timestamp(first.started),
        "redacted": ending.is_redacted,
    }
    return replayed
