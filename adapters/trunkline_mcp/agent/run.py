"""One call of `agent`: a prompt, followed to the end of its runs, with its requests put to the client."""

import asyncio

from trunkline.events import forms
from trunkline.events import union as ev
from trunkline.events.commands import Answer, Cancel
from trunkline.events.notices import as_notice
from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import AttemptListener, Withdraw
from trunkline.interfaces.front import Session
from trunkline.interfaces.outcome import text_result
from trunkline.text import one_line
from trunkline.wire import codec
from trunkline_mcp.agent.receipt import Receipt, summary_of
from trunkline_mcp.front import questions

_HEARTBEAT_SEC = 10  # Clients give up on a call that is silent for a minute.
_MESSAGE_CHARS = 200


class AgentCall:
    def __init__(self, listener: AttemptListener) -> None:
        self.is_over = False
        self._listener = listener
        self._session: Session | None = None
        self._has_begun = False
        self._reports = 0
        self._questions: dict[str, Withdraw] = {}
        self._heartbeat: asyncio.TimerHandle | None = None

    def sent_to(self, session: Session) -> None:
        self._session = session
        self._report(f"Session {session.id}")

    def hear(self, event: ev.Event) -> None:
        match event:
            case ev.RunStart():
                self._has_begun = True
            case ev.PermissionRequest() | ev.Question():
                self._ask(event)
            case ev.PermissionResolved() | ev.QuestionResolved():
                if withdraw := self._questions.pop(event.request_id, None):
                    withdraw()
            case ev.TextEnd():
                self._report(event.content)
            case ev.ToolStart():
                self._report(f"{event.tool_name} {summary_of(event)}")
            case ev.ToolEnd(failure=failure) if failure:
                self._report(f"{event.tool_name} {failure.headline()}")
            case _ if notice := as_notice(event):
                self._report(notice.text)

    def finish(self, receipt: Receipt) -> None:
        wire = receipt.to_wire()
        is_error = receipt.status in ("failed", "cancelled")
        self._answer(text_result(codec.to_text(wire), is_error=is_error) | {"structuredContent": wire})

    def refuse(self, reason: str) -> None:
        self.fail(f"The agent did not run. {reason}")

    def fail(self, text: str) -> None:
        self._answer(text_result(text, is_error=True))

    def withdraw(self, reason: str) -> Reach:
        self._end()
        if self._session is None:
            return Reach.UNSENT
        self._session.send(Cancel())
        return Reach.HEARD if self._has_begun else Reach.SENT

    def _ask(self, request: ev.Request) -> None:
        def respond(response: Json) -> None:
            self._questions.pop(request.request_id, None)
            assert self._session
            self._session.send(_as_answer(request, response))

        if withdraw := self._listener.asked(_elicitation(request), respond):
            self._questions[request.request_id] = withdraw

    def _report(self, message: str) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
        self._heartbeat = asyncio.get_running_loop().call_later(_HEARTBEAT_SEC, self._report, "Still working")
        self._reports += 1
        self._listener.progressed({"progress": self._reports, "message": one_line(message, _MESSAGE_CHARS)})

    def _answer(self, result: Json) -> None:
        if not self.is_over:
            self._end()
            self._listener.answered(result)

    def _end(self) -> None:
        self.is_over = True
        if self._heartbeat:
            self._heartbeat.cancel()


def _elicitation(request: ev.Request) -> Json:
    if isinstance(request, ev.Question):
        return questions.elicitation(request.text, request.answer_schema or forms.one_field(request))
    lines = [request.title, request.repeats.explain_repeat() if request.repeats else None, request.detail]
    return questions.permission("\n".join(filter(None, lines)), request.options)


def _as_answer(request: ev.Request, response: Json) -> Answer:
    if isinstance(request, ev.PermissionRequest):
        choice = questions.choice_in(response, request.options)
        return Answer(request_id=request.request_id, option_id=choice.option_id if choice else None)
    return Answer(request_id=request.request_id, value=forms.value_in(request, response.get("result")))
