"""An engine's calls to its hub. Each call owns its card, its question and its verdict."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from trunkline.events import union as ev
from trunkline.events.parts import PermissionOption
from trunkline.events.record import Json
from trunkline.events.roster import RosterDelta
from trunkline.hub.call import Call
from trunkline.hub.connection import ORPHANED, Asker, Respond, Withdraw, refusal
from trunkline.hub.hub import Hub
from trunkline.hub.outcome import Outcome, text_result
from trunkline.hub.roster import Roster, Route
from trunkline.sessions import cards, forms, waiting
from trunkline.sessions.briefing import Briefing
from trunkline.sessions.ids import new_id
from trunkline.sessions.outer import OuterCall
from trunkline.sessions.requests import Settled
from trunkline.sessions.run import Run
from trunkline.wire import codec

Reply = Callable[[Outcome], None]

_NEVER_CUT_BYTES = 2000
_NO_RUN = "Tools can be called only while a prompt is being answered. The tool did not run."


class EngineTools:
    def __init__(
        self,
        hub: Hub,
        briefing: Briefing,
        call_limit_sec: float | None,
        locate: Callable[[str], tuple[Run, str | None] | None],
    ) -> None:
        """`locate` gives the run that a call to a tool belongs to, and the call that it is made from."""
        self.listed: Roster | None = None
        """The roster that the engine last listed."""
        self.roster_watchers: list[Callable[[RosterDelta], None]] = []
        self._hub = hub
        self._announced = hub.roster
        self._briefing = briefing
        self._patience = call_limit_sec and waiting.patience(call_limit_sec)
        self._locate = locate
        self._open: dict[str, _OpenCall] = {}
        """The calls whose outcome the engine has not had."""
        self._unclaimed: Counter[str] = Counter()

    def list_tools(self) -> tuple[list[Json], str]:
        roster = self.listed = self._hub.roster
        outers = self._outer_wait_call()
        own = [waiting.WAIT_CALL_TOOL] if self._patience or outers else []  # First, where no cap can drop it.
        return own + [
            route.definition for route in roster.usable.values() if route is not outers
        ], roster.digest

    def call_tool(self, name: str, arguments: Json, reply: Reply) -> Callable[[str], None] | None:
        place = self._locate(name)
        if place is None:
            reply(Outcome(text_result(_NO_RUN, is_error=True)))
            return None
        self._unclaimed[name] += 1
        is_outers_wait = name == waiting.WAIT_CALL and str(arguments.get("callId")) not in self._open
        route = self._outer_wait_call() if is_outers_wait else self._hub.roster.usable.get(name)
        if route and route.member.config.outer_hub:
            return OuterCall(route, arguments, reply).cancel
        if name == waiting.WAIT_CALL and self._patience:
            entry = self._open.get(str(arguments.get("callId")))
        else:
            entry = self._parked_twin(name, arguments) or self._begin(name, arguments, *place)
        if entry is None:
            reply(waiting.no_such_call())
            return None
        loop = asyncio.get_running_loop()
        entry.waiters[reply] = (
            loop.call_later(self._patience, self._park, entry, reply) if self._patience else None
        )
        self._hand_over(entry)
        return partial(self._cancel, entry, reply) if entry.waiters else None

    def announce_changes(self) -> None:
        earlier, self._announced = self._announced, self._hub.roster
        if delta := self._announced.delta_from(earlier.fingerprints):
            for watcher in self.roster_watchers:
                watcher(delta)

    def has(self, name: str) -> bool:
        return name == waiting.WAIT_CALL or name in self._hub.roster.usable

    def claim(self, name: str) -> bool:
        if not self._unclaimed[name]:
            return False
        self._unclaimed[name] -= 1
        return True

    def settle(self, settled: Settled) -> bool:
        """Pass on the user's answer. False means that the request is not one of ours."""
        request_id = settled.answer.request_id
        for entry in self._open.values():
            if entry.request_id == request_id:
                entry.call.settle(settled.choice)
                return True
            if request_id in entry.questions:
                question, respond = entry.questions.pop(request_id)
                respond({"result": forms.result(question, settled.answer.value)})
                return True
        return False

    def cancel_all(self, reason: str) -> None:
        """Give every open call its verdict. The engine is answered, but the model may never hear it."""
        for entry in list(self._open.values()):
            self._drop(entry, reason)

    def run_ended(self) -> None:
        self.cancel_all("its run ended")
        self._unclaimed.clear()

    def _outer_wait_call(self) -> Route | None:
        routes = self._hub.roster.usable.values()
        return next(
            (it for it in routes if it.tool == waiting.WAIT_CALL and it.member.config.outer_hub), None
        )

    def _begin(self, name: str, arguments: Json, run: Run, parent: str | None) -> "_OpenCall":
        call = self._hub.new_call(
            new_id("call"), {"name": name, "arguments": arguments}, Asker(self, forms.CAPABILITIES)
        )
        entry = self._open[call.id] = _OpenCall(call, run, self._hand_over)
        run.admit(cards.start(call, parent))
        call.start(entry)
        return entry

    def _parked_twin(self, name: str, arguments: Json) -> "_OpenCall | None":
        parked = [entry for entry in self._open.values() if entry.is_parked and entry.call.name == name]
        # As text, since in Python 1 equals true.
        same = partial(codec.encode, sort_keys=True)
        return next((entry for entry in parked if same(entry.call.arguments) == same(arguments)), None)

    def _park(self, entry: "_OpenCall", reply: Reply) -> None:
        del entry.waiters[reply]
        entry.is_parked = True
        reply(waiting.not_yet(entry.call))

    def _hand_over(self, entry: "_OpenCall") -> None:
        call = entry.call
        if call.outcome is None or not entry.waiters:
            return
        outcome = call.outcome
        if self._open.pop(call.id, None):
            self._briefing.call_ended(call, engine_was_told=True)
            if call.route and (restart := self._briefing.restart_of(call.route.member)):
                outcome = _with_note(outcome, restart)
        for reply in list(entry.waiters):
            entry.stop_waiting(reply)
            reply(outcome)

    def _cancel(self, entry: "_OpenCall", reply: Reply, reason: str) -> None:
        entry.stop_waiting(reply)
        if not entry.waiters and not entry.is_parked:
            self._drop(entry, reason)

    def _drop(self, entry: "_OpenCall", reason: str) -> None:
        if self._open.pop(entry.call.id, None):
            entry.call.cancel(reason)
            self._briefing.call_ended(entry.call, engine_was_told=False, was_promised=entry.is_parked)


class _OpenCall:
    """Shows one call in its run, and holds the engine's requests that wait for it."""

    def __init__(self, call: Call, run: Run, on_outcome: Callable[["_OpenCall"], None]) -> None:
        self.call = call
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


def _with_note(outcome: Outcome, note: str) -> Outcome:
    content, data = outcome.result.get("content"), outcome.result.get("structuredContent")
    blocks = content if isinstance(content, list) else []
    if not blocks and data is not None:  # An engine would take the note for the whole result.
        blocks = [{"type": "text", "text": codec.to_text(data)}]
    place = (
        len(blocks) if len(codec.encode(blocks)) < _NEVER_CUT_BYTES else 0
    )  # Engines cut long results short.
    noted = [*blocks[:place], {"type": "text", "text": f"[{note}]"}, *blocks[place:]]
    return replace(outcome, result=outcome.result | {"content": noted})
