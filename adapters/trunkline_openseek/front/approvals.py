"""Settles permission requests and questions, by the client's answer or by its policy. No I/O."""

from collections.abc import Callable
from typing import Literal

from trunkline.events import union as ev
from trunkline.events.commands import Answer

Policy = Literal["never", "ask", "always"]
POLICIES: dict[str, Policy] = {
    "never": "never",
    "ask": "ask",
    "always": "always",
    "review": "ask",
    "yolo": "always",
}


class Approvals:
    def __init__(self, policy: Policy, send: Callable[[Answer], None]) -> None:
        self._policy = policy
        self._send = send
        self._open: dict[str, ev.PermissionRequest] = {}
        self._abandoned: set[str] = set()
        self._input_ended = False

    def admit(self, event: ev.Event) -> ev.Event | None:
        """The event as the client is to see it, if at all."""
        match event:
            case ev.Question():
                self._send(Answer(request_id=event.request_id))
                text = (
                    f"A question was declined, since openseek's protocol has no way to answer: {event.text}"
                )
                return ev.Notice(level="warning", code="question_declined", text=text)
            case ev.PermissionRequest() if self._policy == "never":
                self._send(Answer(request_id=event.request_id))
                return None
            case ev.PermissionRequest():
                self._ask(event)
            case ev.PermissionResolved():
                if self._open.pop(event.request_id, None) is None:
                    return None
                if event.request_id in self._abandoned:
                    self._abandoned.remove(event.request_id)
                    if event.outcome == "rejected":
                        return event.model_copy(update={"outcome": "cancelled"})
        return event

    def answer(self, request_id: str, *, allow: bool) -> None:
        """An answer covers one call, so an option that would last is never chosen."""
        if request := self._open.get(request_id):
            kind = "allow_once" if allow else "reject_once"
            chosen = next((it.option_id for it in request.options if it.kind == kind), None)
            self._send(Answer(request_id=request_id, option_id=chosen))

    def end_input(self) -> None:
        self._input_ended = True
        for request_id in self._open:
            self._abandon(request_id)

    def _ask(self, request: ev.PermissionRequest) -> None:
        self._open[request.request_id] = request
        if self._policy == "always" and not request.repeats:
            self.answer(request.request_id, allow=True)
        elif self._policy == "always" or self._input_ended:  # Only a person may repeat what may have run.
            self._abandon(request.request_id)

    def _abandon(self, request_id: str) -> None:
        self._abandoned.add(request_id)
        self._send(Answer(request_id=request_id))
