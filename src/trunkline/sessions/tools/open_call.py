"""Shows one hub call as events in its run, and holds the engine's requests that wait for it."""

import asyncio
import os
from collections.abc import Callable
from functools import partial

from trunkline.events import forms
from trunkline.events import union as ev
from trunkline.events.hub_parts import PermissionOption
from trunkline.events.ids import new_id
from trunkline.events.parts import Location
from trunkline.events.record import Json
from trunkline.hub.calls.call import Call
from trunkline.hub.context.hub_tools import ToolRequest
from trunkline.interfaces.connection import ORPHANED, Respond, Withdraw, refusal
from trunkline.interfaces.outcome import Outcome
from trunkline.sessions.laws.run import Run
from trunkline.wire import codec

_PATH_ARGUMENTS = ("path", "file_path", "source", "destination")


def start_event(call: Call, parent: str | None) -> ev.ToolStart:
    # A relative path is left alone: only the server knows where it starts from.
    paths = map(call.arguments.get, _PATH_ARGUMENTS)
    locations = [Location(path=path) for path in paths if isinstance(path, str) and os.path.isabs(path)]
    return ev.ToolStart(
        tool_call_id=call.id,
        tool_name=call.name,
        args=call.arguments,
        kind="read" if call.route and call.route.hints("readOnlyHint") else "other",
        locations=locations or None,
        server=call.route.member.name if call.route else None,
        parent_tool_call_id=parent,
    )


def permission(call: Call, request_id: str, options: list[PermissionOption]) -> ev.PermissionRequest:
    request = ev.PermissionRequest(
        request_id=request_id,
        tool_call_id=call.id,
        title=f"Allow {call.name}?",
        detail=codec.to_text(call.arguments),
        options=options,
    )
    if call.repeats:
        request.title, request.repeats = f"Run {call.name} again? It may have run already.", call.repeats
    return request


def progress_event(call: Call, report: Json, elapsed: float) -> ev.ToolProgress:
    event = ev.ToolProgress(tool_call_id=call.id, tool_name=call.name, elapsed_time_seconds=int(elapsed))
    if isinstance(message := report.get("message"), str) and message:
        event.output, event.total_lines = message, message.count("\n") + 1
        event.total_bytes = len(message.encode(errors="replace"))
    return event


def output_of(outcome: Outcome) -> list[Json] | None:
    content = outcome.result.get("content")
    return [_text_or_image(block) for block in content] if isinstance(content, list) else None


def end_event(call_id: str, tool: str, outcome: Outcome) -> ev.ToolEnd:
    data = outcome.result.get("structuredContent")
    return ev.ToolEnd(
        tool_call_id=call_id,
        tool_name=tool,
        is_error=outcome.is_error,
        output=output_of(outcome),
        structured=None if data is None else {"type": "mcp", "structuredContent": data},
        error_code=outcome.error_code,
        delivered=outcome.failure.delivered if outcome.failure else None,
        failure=outcome.failure,
        resent=outcome.resent or None,
        gate=outcome.gate,
    )


def _text_or_image(block: object) -> Json:
    match block:
        case {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
            return {"type": "text", "text": text}
        case {"type": "image", "data": str(data), "mimeType": str(mime_type)}:
            return {"type": "image", "data": data, "mimeType": mime_type}
        case {"uri": str(uri)} | {"resource": {"uri": str(uri)}}:
            return {"type": "text", "text": f"[resource {uri}]"}
        case {"type": str(kind)}:
            return {"type": "text", "text": f"[{kind} content]"}
    return {"type": "text", "text": codec.to_text(block)}


OnOutcome = Callable[[Outcome], None]


class OpenCall:
    def __init__(
        self, call: Call, tool_request: ToolRequest, run: Run, on_outcome: Callable[["OpenCall"], None]
    ) -> None:
        self.call = call
        self.tool_request = tool_request
        self.request_id: str | None = None
        self.questions: dict[str, tuple[ev.Question, Respond]] = {}
        self.waiters: dict[OnOutcome, asyncio.TimerHandle | None] = {}
        self.is_parked = False
        """The model has been told to come back for the result."""
        self._run = run
        self._on_outcome = on_outcome
        self._began = self._last_progress = asyncio.get_running_loop().time()

    def stop_waiting(self, reply: OnOutcome) -> None:
        if timer := self.waiters.pop(reply, None):
            timer.cancel()

    def ask_permission(self, options: list[PermissionOption]) -> None:
        self.request_id = new_id("ask")
        self._run.admit(permission(self.call, self.request_id, options))

    def progressed(self, progress: Json) -> None:
        now = asyncio.get_running_loop().time()
        if now - self._last_progress >= 1:
            self._last_progress = now
            self._run.admit(progress_event(self.call, progress, now - self._began))

    def logged(self, message: Json) -> None:
        pass

    def asked(self, question: Json, respond: Respond) -> Withdraw | None:
        assert self.call.route
        request_id = new_id("ask")
        event = forms.question(question, request_id, self.call.id, self.call.route.member.name)
        if event is None:
            respond(refusal("An engine's user can be asked only to fill in a form."))
            return None
        self.questions[request_id] = event, respond
        self._run.admit(event)
        return partial(self._withdraw, request_id, refusal("The question was withdrawn."))

    def _withdraw(self, request_id: str, response: Json) -> None:
        if question := self.questions.pop(request_id, None):
            self._run.admit(ev.QuestionResolved(request_id=request_id, outcome="cancelled"))
            question[1](response)

    def finished(self, outcome: Outcome) -> None:
        for request_id in list(self.questions):
            self._withdraw(request_id, ORPHANED)
        self._run.admit(end_event(self.call.id, self.call.name, outcome))
        self._on_outcome(self)
