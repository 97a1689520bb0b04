"""Takes one allowed call to its server: the deadline, waiting out a restart, and resending what is safe."""

import asyncio
from collections.abc import Callable

from pydantic import ValidationError

from trunkline.events.failure import FAILURE_KEY, Failure, FailureKind
from trunkline.events.record import Json
from trunkline.hub import outcome
from trunkline.hub.connection import Attempt
from trunkline.hub.outcome import Outcome
from trunkline.hub.roster import Route
from trunkline.hub.verdict import Reach, judge

_MOST_RESENDS = 3


class Delivery:
    def __init__(
        self,
        call_id: str,
        route: Route,
        arguments: Json,
        on_progress: Callable[[Json], None],
        on_outcome: Callable[[Outcome], None],
    ) -> None:
        self._call_id = call_id
        self._route = route
        self._arguments = arguments
        self._on_progress = on_progress
        self._on_outcome = on_outcome
        self._config = route.member.config
        self._server = route.member.server
        self._loop = asyncio.get_running_loop()
        self._began = self._last_heard = self._loop.time()
        self._timer = self._loop.call_later(self._config.tool_timeout_sec, self._check_deadline)
        self._attempt: Attempt | None = None
        self._furthest = Reach.UNSENT
        self._resent: list[Failure] = []

    def start(self) -> None:
        self._server.calls_in_flight += 1
        if self._server.calls_in_flight > (limit := self._config.max_concurrency):
            self._fail("overloaded", f"{limit} calls are already in flight (max_concurrency)")
        else:
            self._send()

    def abandon(self, kind: FailureKind, detail: str) -> None:
        """End the call now, with whatever verdict the evidence so far supports."""
        if self._attempt:
            self._furthest = max(self._furthest, self._attempt.withdraw(detail))
        self._server.waiting_calls.pop(self._send, None)
        self._fail(kind, detail)

    def progressed(self, progress: Json) -> None:
        self._last_heard = self._loop.time()
        self._on_progress(progress)

    def answered(self, result: Json) -> None:
        self._server.note_answer()
        inner = _inner_failure(result)
        if inner is None:
            self._finish(Outcome(result))
        elif inner.delivered == "no" and self._furthest >= Reach.SENT:
            self._fail(inner.kind, inner.detail)  # An earlier attempt may have run.
        else:
            self._finish(Outcome(result, error_code=inner.kind, failure=inner))

    def failed(self, kind: FailureKind, reach: Reach, detail: str) -> None:
        self._attempt = None
        self._furthest = max(self._furthest, reach)
        failure = self._record(kind, detail)
        if kind != "connection_closed":
            self._server.note_answer()
        elif failure.safe_to_retry and len(self._resent) < _MOST_RESENDS:
            self._resent.append(failure)
            self._send()
            return
        self._finish(outcome.failed(failure))

    def _send(self) -> None:
        if connection := self._server.connection:
            if self._resent and not self._still_repeatable():
                self._fail(self._resent[-1].kind, self._resent.pop().detail)
            else:
                self._attempt = connection.call(self._route.tool, self._arguments, self)
        else:
            self._server.waiting_calls[self._send] = None

    def _still_repeatable(self) -> bool:
        """A restarted server may be a new version, whose tool no longer makes the same promise."""
        current = self._server.listing.tools.get(self._route.tool, {})
        unchanged = current.get("annotations") == self._route.definition.get("annotations")
        return unchanged or self._furthest < Reach.SENT

    def _check_deadline(self) -> None:
        silence, total = self._config.tool_timeout_sec, self._config.max_call_sec
        due, limit = min(
            (self._last_heard + silence, f"{silence:g} s (tool_timeout_sec)"),
            (self._began + max(total, silence), f"{total:g} s (max_call_sec)"),
            key=lambda deadline: deadline[0],
        )
        if (left := due - self._loop.time()) > 0:
            self._timer = self._loop.call_later(left, self._check_deadline)
        elif self._attempt:
            self.abandon("timeout", f"no answer within {limit}")
        else:
            cause = f": {self._server.fault.detail}" if self._server.fault else ""
            self.abandon("unavailable", f"the server was not back within {limit}{cause}")

    def _record(self, kind: FailureKind, detail: str) -> Failure:
        verdict = judge(self._furthest, repeatable=self._route.repeatable and self._still_repeatable())
        return Failure(
            kind=kind,
            delivered=verdict.delivered,
            safe_to_retry=verdict.safe_to_retry,
            server=self._route.member.name,
            tool=self._route.tool,
            call_id=self._call_id,
            detail=detail,
        )

    def _fail(self, kind: FailureKind, detail: str) -> None:
        self._finish(outcome.failed(self._record(kind, detail)))

    def _finish(self, ending: Outcome) -> None:
        self._timer.cancel()
        self._server.calls_in_flight -= 1
        ending.resent = self._resent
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
