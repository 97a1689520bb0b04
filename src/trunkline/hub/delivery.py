"""Takes one allowed request to its server: its deadline, its rounds, and resending what is safe."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import monotonic

from pydantic import ValidationError

from trunkline.events.failure import FAILURE_KEY, Failure, FailureKind
from trunkline.events.record import Json
from trunkline.hub import outcome, rounds
from trunkline.hub.connection import Asker, Attempt, Bystander, Respond, Setback, Withdraw
from trunkline.hub.outcome import Outcome
from trunkline.hub.roster import Member, Route
from trunkline.hub.verdict import Reach, judge

log = logging.getLogger(__name__)

_MOST_RESENDS = 3
_MOST_ROUNDS = 16
_PAUSE_SEC = 0.2
_MAY_PASS = ("connection_closed", "connect_failed", "rate_limited", "http_error")
_SERVER_SPOKE = ("server_error", "protocol_error", "too_large")


@dataclass(slots=True)
class Errand:
    id: str
    member: Member
    method: str
    params: Json
    asker: Asker
    route: Route | None = None
    reach: Reach = Reach.UNSENT
    """How far its earlier rounds got, where the client makes the rounds."""
    may_send: Callable[[], bool] | None = None


class Delivery:
    def __init__(self, errand: Errand, bystander: Bystander, on_outcome: Callable[[Outcome], None]) -> None:
        self._errand = errand
        self._params = errand.params
        self._bystander = bystander
        self._on_outcome = on_outcome
        self._config = errand.member.config
        self._server = errand.member.server
        self._began = self._last_heard = monotonic()
        self._pause: asyncio.TimerHandle | None = None
        self._attempt: Attempt | None = None
        self._furthest = errand.reach
        self._resent: list[Failure] = []
        self._rounds = 0
        self._open_questions = 0
        self._is_over = False

    @property
    def is_waiting(self) -> bool:
        return self._send in self._server.waiting_calls

    def start(self) -> None:
        self._server.calls.add(self)
        self._server.wake_by(self._began + self._config.tool_timeout_sec)
        if len(self._server.calls) > (limit := self._config.max_concurrency):
            self._fail("overloaded", f"{limit} calls are already in flight (max_concurrency)")
        else:
            self._send()

    def cancel(self, reason: str) -> None:
        self.abandon("cancelled", reason)

    def progressed(self, progress: Json) -> None:
        self._last_heard = monotonic()
        self._bystander.progressed(progress)

    def logged(self, message: Json) -> None:
        self._bystander.logged(message)

    def asked(self, question: Json, respond: Respond) -> Withdraw | None:
        def resume(response: Json) -> None:
            self._open_questions -= 1
            self._last_heard = monotonic()
            respond(response)

        self._open_questions += 1
        roots = None if "roots" in self._errand.asker.capabilities else self._server.target.roots
        if roots and question.get("method") == "roots/list":
            roots.list(resume)
            return None
        return self._bystander.asked(question, resume)

    def answered(self, result: Json) -> None:
        self._attempt = None
        self._server.note_answer()
        if result.get("resultType") == "input_required":
            self._need_input(result)
        elif (inner := _inner_failure(result)) is None:
            self._finish(Outcome(result))
        elif inner.safe_to_retry and self._furthest >= Reach.SENT:
            self._fail(inner.kind, inner.detail)  # An earlier attempt may have run.
        else:
            self._finish(Outcome(result, error_code=inner.kind, failure=inner))

    def failed(self, setback: Setback) -> None:
        self._attempt = None
        self._furthest = max(self._furthest, setback.reach)
        failure = self._record(setback.kind, setback.detail)
        if setback.kind in _SERVER_SPOKE:
            self._server.note_answer()
        # After a lost connection, the restart is the pause.
        pause = 0 if setback.kind == "connection_closed" else _PAUSE_SEC * 2 ** len(self._resent)
        pause = setback.retry_after or pause
        in_time = monotonic() + pause < self._due()[0]
        if (
            failure.safe_to_retry
            and setback.kind in _MAY_PASS
            and len(self._resent) < _MOST_RESENDS
            and in_time
        ):
            self._resent.append(failure)
            self._pause = asyncio.get_running_loop().call_later(pause, self._send)
        else:
            self._finish(replace(outcome.failed(failure), error=setback.error))

    def _send(self) -> None:
        errand = self._errand
        if (connection := self._server.connection) is None:
            self._server.waiting_calls[self._send] = None
        elif errand.may_send and not errand.may_send():
            self._fail("store_unavailable", "this gateway was out of touch with the store for too long")
        elif self._resent and not self._still_repeatable():
            last = self._resent.pop()
            self._fail(last.kind, last.detail)
        else:
            self._attempt = connection.request(errand.method, self._params, self._asker(), self)

    def _asker(self) -> Asker:
        asker = self._errand.asker
        if self._server.target.roots:
            return replace(asker, capabilities=asker.capabilities | {"roots": {}})
        if "roots" in asker.capabilities and not self._config.roots:
            return replace(asker, capabilities={k: v for k, v in asker.capabilities.items() if k != "roots"})
        return asker

    def _need_input(self, result: Json) -> None:
        def next_round(added: Json) -> None:
            if not self._is_over:
                self._params = self._errand.params | added
                self._pause = asyncio.get_running_loop().call_later(
                    0 if "inputResponses" in added else _PAUSE_SEC, self._send
                )

        self._furthest, self._last_heard = Reach.HEARD, monotonic()
        self._rounds += 1
        wants_roots = any(it.get("method") == "roots/list" for it in rounds.questions_of(result).values())
        if wants_roots and not self._config.roots:
            self._fail("protocol_error", 'it asked for roots, which it gets only with "roots": true')
        elif self._errand.asker.takes_rounds:
            self._finish(Outcome(result))
        elif self._rounds > _MOST_ROUNDS:
            self._fail("protocol_error", f"it asked for more input {_MOST_ROUNDS} times")
        else:
            rounds.gather(result, self.asked, next_round, lambda why: self.abandon("protocol_error", why))

    def _still_repeatable(self) -> bool:
        """A restarted server may be a new version, whose tool no longer makes the same promise."""
        route = self._errand.route
        if route is None or self._furthest < Reach.SENT or not route.repeatable:
            return True
        current = self._server.listing.tools.get(route.tool, {})
        return current.get("annotations") == route.definition.get("annotations")

    def _due(self) -> tuple[float, str]:
        silence, total = self._config.tool_timeout_sec, self._config.max_call_sec
        heard = monotonic() if self._open_questions else self._last_heard  # A person may take their time.
        if heard + silence <= self._began + max(total, silence):
            return heard + silence, f"{silence:g} s (tool_timeout_sec)"
        return self._began + max(total, silence), f"{total:g} s (max_call_sec)"

    def check_deadline(self) -> None:
        due, limit = self._due()
        if due > monotonic():
            self._server.wake_by(due)
        elif self.is_waiting:
            cause = f": {self._server.fault.detail}" if self._server.fault else ""
            self.abandon("unavailable", f"the server was not back within {limit}{cause}")
        else:
            self.abandon("timeout", f"no answer within {limit}")

    def abandon(self, kind: FailureKind, detail: str) -> None:
        """End the request now, with whatever verdict the evidence so far supports."""
        if self._is_over:
            return
        if self._attempt:
            self._furthest = max(self._furthest, self._attempt.withdraw(detail))
        self._server.waiting_calls.pop(self._send, None)
        self._fail(kind, detail)

    def _record(self, kind: FailureKind, detail: str) -> Failure:
        errand = self._errand
        repeatable = errand.route is not None and errand.route.repeatable and self._still_repeatable()
        verdict = judge(self._furthest, repeatable=repeatable)
        return Failure(
            kind=kind,
            delivered=verdict.delivered,
            safe_to_retry=verdict.safe_to_retry,
            server=errand.member.name,
            tool=errand.route.tool if errand.route else errand.method,
            call_id=errand.id,
            detail=detail,
        )

    def _fail(self, kind: FailureKind, detail: str) -> None:
        self._finish(outcome.failed(self._record(kind, detail)))

    def _finish(self, ending: Outcome) -> None:
        self._is_over, self._attempt = True, None
        if self._pause:
            self._pause.cancel()
        self._server.forget(self)
        ending.resent = self._resent
        if (failure := ending.failure) and (self._errand.route or failure.kind != "server_error"):
            log.warning("%s", failure.log_line())
        self._on_outcome(ending)


def _inner_failure(result: Json) -> Failure | None:
    """The record of a gateway behind this one. Connections remove the key from any other server's results."""
    meta = result.get("_meta")
    if not isinstance(meta, dict) or FAILURE_KEY not in meta:
        return None
    try:
        return Failure.from_wire(meta[FAILURE_KEY])
    except ValidationError:
        return None
