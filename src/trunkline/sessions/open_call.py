"""Shows one hub call in its run, and holds the engine's requests that wait for it."""

import asyncio
from collections.abc import Callable
from functools import partial

from trunkline.events import union as ev
from trunkline.events.parts import PermissionOption
from trunkline.events.record import Json
from trunkline.hub.call import Call
from trunkline.hub.connection import ORPHANED, Respond, Withdraw, refusal
from trunkline.hub.context.toolbox import Wish
from trunkline.hub.outcome import Outcome
from trunkline.sessions import cards, forms
from trunkline.sessions.ids import new_id
from trunkline.sessions.run import Run

Reply = Callable[[Outcome], None]


class OpenCall:
    def __init__(self, call: Call, wish: Wish, run: Run, on_outcome: Callable[["OpenCall"], None]) -> None:
        self.call = call
        self.wish = wish
        self.request_id: str | None = None
        self.questions: dict[str, tuple[ev.Question, Respond]] = {}
        self.waiters: dict[Reply, asyncio.TimerHandle | None] = {}
        self.is_parked = False
        """The model has been told to come back for the result."""
        self._run = run
        self._on_outcome = on_outcome
        self._began = self._last_progress = asyncio.get_running_loop().time()

    def stop_waiting(self, reply: Reply) -> None:
        if timer := self.waiters.pop(reply, None):
            timer.cancel()

    def ask_permission(self, options: list[PermissionOption]) -> None:
        self.request_id = new_id("ask")
        self._run.admit(cards.permission(self.call, self.request_id, options))

    def progressed(self, progress: Json) -> None:
        now = asyncio.get_running_loop().time()
        if now - self._last_progress >= 1:
            self._last_progress = now
            self._run.admit(cards.progress(self.call, progress, now - self._began))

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

    def finished(self, ending: Outcome) -> None:
        for request_id in list(self.questions):
            self._withdraw(request_id, ORPHANED)
        self._run.admit(cards.end(self.call.id, self.call.name, ending))
        self._on_outcome(self)
