"""Takes one allowed request to its server: its deadline, its rounds, and resending what is safe.

    start ──► due ──► in flight ──► over
              ▲ │        │
              │ │        ├─► pausing, after a failure that is safe to retry ──► due
              │ │        └─► gathering, after `input_required` ──► pausing ──► due
              │ ├─► waiting for its server to be ready ─┐
              │ └─► held, if `may_send` says no         │
              └─────────────────────────────────────────┘

`due` is `_send`, the only way to the wire. A deadline, a cancel or the server's removal ends any state,
through `abandon`. `furthest` only grows, so the verdict covers every attempt and round. Nothing follows
`over` or `held`: whoever may let a held request go on makes a new delivery for it.

Once the server has made a task of the call, `due` only ever takes that task up again. A lost connection then
leads to waiting for the server, and nothing is resent.
"""

import asyncio
import logging
from collections.abc import Callable
from time import monotonic

from msgspec import Struct
from msgspec.structs import replace

from trunkline.events.failure import FAILURE_KEY, Failure, FailureKind
from trunkline.events.record import Json
from trunkline.events.verdict import Reach, judge
from trunkline.hub.calls import rounds
from trunkline.hub.roster import Member, Route
from trunkline.hub.servers.task_recovery import stored_handle
from trunkline.interfaces.connection import (
    Attempt,
    AttemptFailure,
    ProgressListener,
    Requester,
    Respond,
    ServerTask,
    Withdraw,
)
from trunkline.interfaces.heartbeat import Heartbeat
from trunkline.interfaces.outcome import Outcome, failed

log = logging.getLogger(__name__)

_MOST_RESENDS = 3
_MOST_ROUNDS = 16
_PAUSE_SEC = 0.2
_TRANSIENT = ("connection_closed", "connect_failed", "rate_limited", "http_error")
_SERVER_SPOKE = ("server_error", "protocol_error", "too_large")


class ServerRequest(Struct):
    id: str
    member: Member
    method: str
    params: Json
    requester: Requester
    route: Route | None = None
    reach: Reach = Reach.UNSENT
    """How far its earlier rounds got, where the client makes the rounds."""
    may_send: Callable[[], bool] | None = None
    """Asked just before each attempt, and each round."""
    on_late_result: Callable[[Json, str | None], None] | None = None
    """Hears a result that comes after the outcome has been given, and the reason given for the cancel."""
    on_handle: Callable[[str], None] | None = None
    """Hears once what to store, if the server makes a task of it. That may be after the outcome."""


class Delivery:
    def __init__(
        self,
        server_request: ServerRequest,
        listener: ProgressListener,
        on_outcome: Callable[[Outcome], None],
        on_held: Callable[[], None] | None = None,
    ) -> None:
        """One of the two is called, once. Without `on_held`, a request that is held fails."""
        self.params = server_request.params
        """For the round that it is in."""
        self.furthest = server_request.reach
        self.resent: list[Failure] = []
        self.due_again: Failure | None = None
        """The last attempt's record, until the next is sent."""
        self._server_request = server_request
        self._listener = listener
        self._on_outcome = on_outcome
        self._on_held = on_held
        self._config = server_request.member.config
        self._server = server_request.member.server
        self._began = self._last_heard = monotonic()
        self._pause: asyncio.TimerHandle | None = None
        self._heartbeat: Heartbeat | None = None
        self._attempt: Attempt | None = None
        self._task: ServerTask | None = None
        self._why_withdrawn: str | None = None
        self._rounds = 0
        self._open_questions = 0
        self._awaits_start = False
        """`startup_timeout_sec` limits that wait. Directly, it would be over before the call was made."""
        self._is_over = False

    @property
    def is_waiting(self) -> bool:
        return self._send in self._server.waiting_calls

    def start(self) -> None:
        if record := self._server_request.requester.record:
            record.facts["server"] = self._server_request.member.name
        self._server.admit(self)
        self._server.wake_by(self._began + self._config.tool_timeout_sec)
        if len(self._server.calls) > (limit := self._config.max_concurrency):
            self._fail("overloaded", f"{limit} calls are already in flight (max_concurrency)")
        else:
            self._send()

    def cancel(self, reason: str) -> None:
        self.abandon("cancelled", reason)

    def may_send(self) -> bool:
        return self._server_request.may_send is None or self._server_request.may_send()

    def progressed(self, progress: Json) -> None:
        self._last_heard = monotonic()
        self._listener.progressed(progress)

    def logged(self, message: Json) -> None:
        self._listener.logged(message)

    def asked(self, question: Json, respond: Respond) -> Withdraw | None:
        def resume(response: Json) -> None:
            self._open_questions -= 1
            self._last_heard = monotonic()
            respond(response)

        self._open_questions += 1
        roots = None if "roots" in self._server_request.requester.capabilities else self._server.target.roots
        if roots and question.get("method") == "roots/list":
            roots.list(resume)
            return None
        return self._listener.asked(question, resume)

    def answered(self, result: Json) -> None:
        self._attempt = None
        self._server.note_answer()
        if result.get("resultType") == "input_required" and self._task:
            self._fail("protocol_error", "its task ended with a request for input")
        elif result.get("resultType") == "input_required":
            self._need_input(result)
        elif (inner := _inner_failure(result)) is None:
            self._finish(Outcome(result))
        elif inner.safe_to_retry and self.furthest >= Reach.SENT:
            self._fail(inner.kind, inner.detail)  # An earlier attempt may have run.
        else:
            self._finish(Outcome(result, error_code=inner.kind, failure=inner))

    def answered_late(self, result: Json) -> None:
        if on_late_result := self._server_request.on_late_result:
            on_late_result(result, self._why_withdrawn)

    def task_changed(self, task: ServerTask) -> None:
        before, self._task, self._last_heard = self._task, task, monotonic()
        if before is None and self._server_request.on_handle:
            self._server_request.on_handle(stored_handle(self._server.target, task))
        if self._is_over:
            self._cancel_task()
            return
        if not task.has_ended:  # A gateway may wrap even its verdict "no" in a task that has ended.
            self.furthest = Reach.HEARD
        if task != before and (on_task := self._server_request.requester.on_task):
            on_task(task)

    def failed(self, attempt_failure: AttemptFailure) -> None:
        self._attempt = None
        self.furthest = max(self.furthest, attempt_failure.reach)
        if self._task and attempt_failure.kind == "connection_closed":
            self._send()
            return
        if attempt_failure.kind != "unavailable":  # Or the server has forgotten it.
            self._cancel_task()
        failure = self._record(attempt_failure.kind, attempt_failure.detail)
        if attempt_failure.kind in _SERVER_SPOKE:
            self._server.note_answer()
        # After a lost connection, the restart is the pause.
        pause = 0 if attempt_failure.kind == "connection_closed" else _PAUSE_SEC * 2 ** len(self.resent)
        pause = attempt_failure.retry_after or pause
        in_time = monotonic() + pause < self._due()[0]
        if (
            failure.safe_to_retry
            and self._task is None
            and attempt_failure.kind in _TRANSIENT
            and len(self.resent) < _MOST_RESENDS
            and in_time
        ):
            self.due_again = failure
            self._report_waiting()
            self._pause = asyncio.get_running_loop().call_later(pause, self._send)
        else:
            self._finish(replace(failed(failure), error=attempt_failure.error))

    def _send(self) -> None:
        server_request, again = self._server_request, self.due_again
        if self._task is None and not self.may_send():
            self._hold()
        elif (connection := self._server.connection) is None:
            self._server.waiting_calls[self._send] = None
            self._awaits_start = not self._server.started.is_set()
            self._report_waiting()
        elif again and not self._is_still_idempotent():
            self._fail(again.kind, again.detail)
        else:
            if again:
                self.resent.append(again)
                self.due_again = None
            if self._heartbeat:
                self._heartbeat.stop()
                self._heartbeat = None
            if self._awaits_start:
                self._awaits_start, self._last_heard = False, monotonic()
            requester = rounds.as_declared(server_request.requester, server_request.member)
            if self._task is None:
                self._attempt = connection.request(server_request.method, self.params, requester, self)
            elif connection.tasks:
                self._attempt = connection.tasks.follow(self._task, requester, self)
            else:
                self._fail("unavailable", "it began the call as a task, and has come back without tasks")

    def _cancel_task(self) -> None:
        if self._task and not self._task.has_ended and (tasks := self._server.tasks):
            tasks.cancel(self._task)

    def _report_waiting(self) -> None:
        message = f"Waiting for the server {self._server_request.member.name} to be ready"
        self._heartbeat = self._heartbeat or Heartbeat(self._listener, message)

    def _hold(self) -> None:
        self._server.waiting_calls.pop(self._send, None)
        if self._on_held:
            self._close()
            self._on_held()
        else:
            self._fail("cancelled", "an edit to the config has denied or removed it")

    def _need_input(self, result: Json) -> None:
        def next_round(added: Json) -> None:
            if not self._is_over:
                self.params = rounds.next_params(self.params, added)
                self._pause = asyncio.get_running_loop().call_later(
                    0 if "inputResponses" in added else _PAUSE_SEC, self._send
                )

        self.furthest, self._last_heard = Reach.HEARD, monotonic()
        self._rounds += 1
        if flaw := rounds.flaw_in(result, self._server_request.member, self._server_request.requester):
            self._fail("protocol_error", flaw)
        elif self._server_request.requester.takes_rounds:
            self._finish(Outcome(result))
        elif self._rounds > _MOST_ROUNDS:
            self._fail("protocol_error", f"it asked for more input {_MOST_ROUNDS} times")
        else:
            rounds.gather(result, self.asked, next_round, lambda why: self.abandon("protocol_error", why))

    def _is_still_idempotent(self) -> bool:
        """A restarted server may be a new version, whose tool no longer makes the same promise."""
        route = self._server_request.route
        if route is None or self.furthest < Reach.SENT or not route.is_idempotent:
            return True
        current = self._server.listing.tools.get(route.tool, {})
        return current.get("annotations") == route.definition.get("annotations")

    def _due(self) -> tuple[float, str]:
        silence, total = self._config.tool_timeout_sec, self._config.max_call_sec
        is_starting = self._awaits_start and not self._server.started.is_set()
        # A person may take their time too.
        heard = monotonic() if is_starting or self._open_questions else self._last_heard
        heard += self._task.poll_sec if self._task else 0  # It is not asked before that.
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
            self._why_withdrawn = detail
            self.furthest = max(self.furthest, self._attempt.withdraw(detail))
            self._attempt = None
        if self._task and kind == "connection_closed":
            self._send()
            return
        self._cancel_task()
        self._server.waiting_calls.pop(self._send, None)
        self._fail(kind, detail)

    def _record(self, kind: FailureKind, detail: str) -> Failure:
        server_request = self._server_request
        is_idempotent = (
            server_request.route is not None
            and server_request.route.is_idempotent
            and self._is_still_idempotent()
        )
        server, tool = (
            server_request.member.name,
            server_request.route.tool if server_request.route else server_request.method,
        )
        return judge(
            self.furthest,
            kind,
            detail,
            server=server,
            tool=tool,
            call_id=server_request.id,
            is_idempotent=is_idempotent,
        )

    def _fail(self, kind: FailureKind, detail: str) -> None:
        self._finish(failed(self._record(kind, detail)))

    def _close(self) -> None:
        self._is_over, self._attempt = True, None
        if self._pause:
            self._pause.cancel()
        if self._heartbeat:
            self._heartbeat.stop()
        self._server.forget(self)

    def _finish(self, outcome: Outcome) -> None:
        self._close()
        outcome.resent = self.resent
        if (failure := outcome.failure) and (self._server_request.route or failure.kind != "server_error"):
            log.warning("%s", failure.log_line())
        self._on_outcome(outcome)


def _inner_failure(result: Json) -> Failure | None:
    """The record of a gateway behind this one. Connections remove the key from any other server's results."""
    meta = result.get("_meta")
    if not isinstance(meta, dict) or FAILURE_KEY not in meta:
        return None
    try:
        return Failure.from_wire(meta[FAILURE_KEY])
    except ValueError:
        return None
