"""Carries a call whose client takes a task for an answer.

It is an ordinary call until its server gives a handle. Only then does the client get ours, so a handle of a
task that is still under way proves delivery, as the server's own does.
"""

import time
from collections.abc import Callable

from msgspec.structs import replace

from trunkline.events.record import Json
from trunkline.interfaces.connection import Requester, Respond, ServerTask, Withdraw
from trunkline.interfaces.outcome import INVALID, NOT_FOUND, Outcome
from trunkline.interfaces.questions import can_answer
from trunkline.interfaces.tools import Cancel
from trunkline.wire import rpc
from trunkline_mcp.front import questions
from trunkline_mcp.front.relay import Relay, RoundRouter
from trunkline_mcp.front.request import ClientRequest
from trunkline_mcp.front.tasks.running import RunningTask
from trunkline_mcp.front.tasks.state import Ending
from trunkline_mcp.protocol import related_to

OpenTask = Callable[[ClientRequest, str, Cancel], RunningTask]
Notify = Callable[[str, Json], None]


class _RestOfRequest(ClientRequest):
    """Stands for a request that has had its handle. What would have answered it ends the task."""

    def __init__(self, request: ClientRequest, task: RunningTask, notify: Notify) -> None:
        super().__init__(request.message, request.revision, request.requester, {}, request.answers)
        self.record = request.record
        self.task = task
        self.status: str | None = None
        self._notify = notify

    def notify(self, method: str, params: Json) -> None:
        if not self.is_modern:  # That revision has no stream for them.
            self._notify(method, related_to(self.task.state.id, params))

    def reply(self, result: Json) -> None:
        self.task.end(Ending(time.time(), related_to(None, result), status=self.status))

    def fail(self, error: rpc.RpcError) -> None:
        self.task.end(Ending(time.time(), error=error.to_wire()))


class TaskRelay(Relay):
    def __init__(
        self,
        request: ClientRequest,
        call_id: str,
        rounds: RoundRouter,
        permission: object,
        open_task: OpenTask,
        notify: Notify,
    ) -> None:
        """`notify` sends on the client's standing stream."""
        super().__init__(request, call_id, rounds, permission)
        self._open_task = open_task
        self._notify = notify
        self._servers: ServerTask | None = None
        self._rest: _RestOfRequest | None = None

    @property
    def requester(self) -> Requester:
        return replace(self._request.requester, on_task=self._servers_task_changed)

    def asked(self, question: Json, respond: Respond) -> Withdraw | None:
        if self._rest and can_answer(self._rest.requester.capabilities, question):
            put = question if self._rest.is_modern else questions.for_legacy_client(question)
            return self._rest.task.ask(put, respond)
        return super().asked(question, respond)

    def resume(self, request: ClientRequest, responses: object) -> None:
        super().resume(request, responses)
        if self._servers:  # Its handle came while the client was answering a question.
            self._servers_task_changed(self._servers)

    def _servers_task_changed(self, servers: ServerTask) -> None:
        self._servers, request = servers, self._request
        if self._rest:
            self._rest.task.report(servers.message, servers.poll_sec)
        elif request.is_open:
            task = self._become_task().task
            task.report(servers.message, servers.poll_sec)
            request.reply(task.state.handle(is_modern=request.is_modern))

    def _answer(self, outcome: Outcome) -> None:
        request, rest = self._request, self._rest
        # A 2025-11-25 client that asked for a task can read no other result, though it can read an error.
        is_error = outcome.error or outcome.error_code in (NOT_FOUND, INVALID)
        if rest is None and not (request.is_modern or request.is_cancelled or is_error):
            rest = self._become_task()
        if rest and outcome.failure:
            rest.status = "cancelled" if outcome.failure.kind == "cancelled" else None
        elif rest and self._servers and self._servers.status == "completed":
            rest.status = "completed"
        super()._answer(outcome)
        if rest and request is not rest:
            request.reply(rest.task.state.handle(is_modern=False))

    def _become_task(self) -> _RestOfRequest:
        task = self._open_task(self._request, self._id, lambda reason: self._stop(reason))
        self._request = self._rest = _RestOfRequest(self._request, task, self._notify)
        return self._rest
