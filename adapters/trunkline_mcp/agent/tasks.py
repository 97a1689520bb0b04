"""One call of `agent`: a prompt, followed to the end of its runs."""

import asyncio

from trunkline.events import union as ev
from trunkline.events.commands import Cancel
from trunkline.events.record import Json
from trunkline.hub.connection import AttemptListener, Withdraw
from trunkline.hub.outcome import text_result
from trunkline.hub.verdict import Reach
from trunkline.sessions.notices import as_notice
from trunkline.sessions.requests import Request
from trunkline.sessions.session import Session
from trunkline.text import one_line
from trunkline.wire import codec
from trunkline_mcp.agent import asking
from trunkline_mcp.agent.receipt import Receipt, summary_of

_HEARTBEAT_SEC = 10  # Clients give up on a call that is silent for a minute.
_MESSAGE_CHARS = 200


class Task:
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
        self._answer(text_result(f"The agent did not run. {reason}", is_error=True))

    def withdraw(self, reason: str) -> Reach:
        self._end()
        if self._session is None:
            return Reach.UNSENT
        self._session.send(Cancel())
        return Reach.HEARD if self._has_begun else Reach.SENT

    def _ask(self, request: Request) -> None:
        def respond(response: Json) -> None:
            self._questions.pop(request.request_id, None)
            assert self._session
            self._session.send(asking.answer(request, response))

        if withdraw := self._listener.asked(asking.elicitation(request), respond):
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
