"""Follows one task on one connection, so that its exchange hears what it would of a plain call.

Both revisions are polled at the server's interval. A legacy server is also held to `tasks/result`, which
carries its questions and gives the result without a wait for the next poll.
"""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from time import monotonic

from msgspec.structs import replace

from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import (
    AttemptFailure,
    AttemptListener,
    Requester,
    ServerTask,
    TaskEnded,
    Withdraw,
    questions_of,
    refusal,
)
from trunkline.interfaces.heartbeat import EVERY_SEC, WAITING_KEY
from trunkline.wire import rpc
from trunkline.wire.tasks import Tasks
from trunkline_mcp.protocol import related_to
from trunkline_mcp.upstream.late import OnLateReply
from trunkline_mcp.upstream.tasks import TaskRequests, ended
from trunkline_mcp.upstream.transport import Exchange, Pending, Question, Unanswered

_MOST_QUESTIONS = 256
_LONGEST_BACKOFF_SEC = 8.0


class TaskFollower:
    """It is the attempt's Pending, and the Exchange of the held `tasks/result`."""

    def __init__(
        self,
        requests: TaskRequests,
        task: ServerTask,
        requester: Requester,
        exchange: Exchange,
        listener: AttemptListener,
    ) -> None:
        self.task = task
        self.has_own_progress = False
        self._requests = requests
        self._requester = requester
        self._exchange = exchange
        self._listener = listener
        self._work = Tasks()
        self._news = asyncio.Event()
        self._held: Pending | None = None
        self._was_turned_down = self._is_over = False
        self._questions: dict[str, Withdraw | None] = {}
        self._responses: dict[str, Json] = {}
        self._reported: tuple[str | None, float] = None, monotonic()

    def start(self, *, is_resumed: bool) -> None:
        self._work.start(self._follow(is_resumed))

    def cut_off(self, cause: str) -> None:
        self._end(partial(self._exchange.failed, AttemptFailure("connection_closed", Reach.HEARD, cause)))

    def withdraw(self, reason: str, on_late_reply: OnLateReply | None = None) -> Reach:
        """The task itself goes on."""
        self._is_over = True
        self._work.cancel()
        if self._held:
            self._held.withdraw(reason)
        for withdraw in filter(None, self._questions.values()):
            withdraw()
        return Reach.HEARD

    def pushed(self, state: Json) -> None:
        """A legacy server's notification, which it need not send."""
        self._note(self._requests.updated(self.task, state))
        if self.task.has_ended:
            self._news.set()

    def notified(self, method: str, params: Json) -> None:
        self._exchange.notified(method, params)

    def asked(self, question: Question) -> None:
        self._exchange.asked(question)

    def replied(self, reply: rpc.Reply) -> None:
        self._held = None
        if not (isinstance(reply, rpc.Result) and isinstance(reply.value, dict)):
            # It may be the tool's error, or a server's that will not wait. The task's state says which.
            if not self._was_turned_down:
                self._news.set()
            self._was_turned_down = True
        elif reply.value.get("isError") is True and self._requester.on_task and not self.task.has_ended:
            self._was_turned_down = True  # Servers differ on the status of such a task, so ask for it.
            self._news.set()
        else:
            if not self.task.has_ended:
                self._listener.task_changed(replace(self.task, status="completed", message=None))
            self._end(partial(self._exchange.replied, rpc.Result(related_to(None, reply.value))))

    def failed(self, attempt_failure: AttemptFailure) -> None:
        self._held = None

    async def _follow(self, is_resumed: bool) -> None:
        try:
            result = await self._poll(is_resumed)
        except TaskEnded as ending:
            self._end(partial(self._exchange.failed, ending.failure))
        else:
            self._end(partial(self._exchange.replied, rpc.Result(result)))

    async def _poll(self, is_resumed: bool) -> Json:
        requests, requester = self._requests, self._requester
        pause = 0 if is_resumed or self.task.status != "working" else self.task.poll_sec
        while True:
            if not is_resumed:  # Until then, the id may be another task's.
                self._hold()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._news.wait()
            self._news.clear()
            try:
                if responses := dict(self._responses):
                    await self._update(responses)
                state = await requests.state(self.task, requester, is_resumed=is_resumed)
                is_resumed = False
                self._note(task := requests.updated(self.task, state))
                if task.has_ended:
                    return await requests.result(task, state, requester)
                self._ask(questions_of(state) if requests.is_modern else {})
                pause = task.poll_sec
            except Unanswered as failure:  # The call's deadline bounds these tries.
                backoff = max(min(2 * pause, _LONGEST_BACKOFF_SEC), self.task.poll_sec)
                pause = max(backoff, failure.attempt_failure.retry_after or 0)

    async def _update(self, responses: dict[str, Json]) -> None:
        try:
            await self._requests.ask("tasks/update", self.task, self._requester, inputResponses=responses)
        except Unanswered as failure:
            if failure.code != rpc.INVALID_PARAMS:
                raise
            state = await self._requests.state(self.task, self._requester, is_resumed=False)
            if responses.keys() & questions_of(state).keys():
                raise ended("protocol_error", f"its task did not take the user's answer: {failure}") from None
        for key in responses:
            del self._responses[key]

    def _hold(self) -> None:
        transport, status = self._requests.transport, self.task.status
        is_of_use = status == "input_required" or (status == "working" and not self._was_turned_down)
        if is_of_use and not (self._requests.is_modern or self._held) and transport.is_open:
            self._held = transport.request("tasks/result", {"taskId": self.task.id}, self)

    def _note(self, task: ServerTask) -> None:
        self.task = task
        self._listener.task_changed(task)
        message, moment = self._reported
        is_due = not self.has_own_progress and monotonic() - moment >= EVERY_SEC
        if not task.has_ended and (task.message != message or is_due):
            self._reported = task.message, monotonic()
            report = task.message or "The server is working on the call"
            self._listener.progressed({"message": report, "_meta": {WAITING_KEY: True}})

    def _ask(self, questions: dict[str, Json]) -> None:
        """A question is repeated in every state until the server has taken its answer."""
        if len(self._questions.keys() | questions.keys()) > _MOST_QUESTIONS:
            raise ended("protocol_error", f"its task asked more than {_MOST_QUESTIONS} questions")
        for key in self._questions.keys() - questions.keys():
            if withdraw := self._questions[key]:
                self._questions[key] = None
                withdraw()
        for key, question in questions.items():
            if key in self._questions or self._is_over:
                continue
            respond = partial(self._respond, key, question.get("method"))
            self._questions[key] = lambda: None
            if question.get("method") == "roots/list" and "roots" not in self._requester.capabilities:
                respond(refusal("Roots are not offered to this server."))
            elif (withdraw := self._listener.asked(question, respond)) and self._questions[key]:
                self._questions[key] = withdraw

    def _respond(self, key: str, method: object, response: Json) -> None:
        if self._is_over or self._questions[key] is None:
            return
        self._questions[key] = None
        if error := response.get("error"):  # MCP has no way to say so to a task.
            failure = ended("protocol_error", f"its {method} request got no answer: {error.get('message')}")
            self._end(partial(self._exchange.failed, failure.failure))
        else:
            self._responses[key] = response["result"]
            self._news.set()

    def _end(self, tell: Callable[[], None]) -> None:
        if not self._is_over:
            self.withdraw("it is no longer needed")
            tell()
