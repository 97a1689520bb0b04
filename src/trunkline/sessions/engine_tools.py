"""An engine's calls to its hub. Each call owns its card, its question and its verdict."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from trunkline.events.record import Json
from trunkline.events.roster import RosterDelta
from trunkline.hub.connection import Asker
from trunkline.hub.context.disclosure import Disclosure
from trunkline.hub.context.toolbox import Toolbox, Wish
from trunkline.hub.outcome import Outcome, text_result
from trunkline.hub.roster import Roster, Route
from trunkline.sessions import cards, forms, waiting
from trunkline.sessions.briefing import Briefing
from trunkline.sessions.ids import new_id
from trunkline.sessions.open_call import OpenCall, Reply
from trunkline.sessions.outer import OuterCall
from trunkline.sessions.own_calls import OwnCalls
from trunkline.sessions.requests import Settled
from trunkline.sessions.run import Run
from trunkline.wire import codec

_NEVER_CUT_BYTES = 2000
_NO_RUN = "Tools can be called only while a prompt is being answered. The tool did not run."


class EngineTools:
    def __init__(
        self,
        toolbox: Toolbox,
        briefing: Briefing,
        call_limit_sec: float | None,
        locate: Callable[[str], tuple[Run, str | None] | None],
    ) -> None:
        """`locate` gives the run that a call to a tool belongs to, and the call that it is made from."""
        self.roster_watchers: list[Callable[[RosterDelta | None], None]] = []
        self.has_room = asyncio.Event()
        """Clear while the events of further calls would only pile up."""
        self.has_room.set()
        self._is_paused = False
        self._toolbox = toolbox
        self._hub = toolbox.hub
        self._own_calls = OwnCalls(toolbox)
        self._listed: tuple[Roster, Disclosure] | None = None
        self._announced = self._hub.roster, toolbox.disclosure
        self._briefing = briefing
        self._patience = call_limit_sec and waiting.patience(call_limit_sec)
        self._locate = locate
        self._open: dict[str, OpenCall] = {}
        """The calls whose outcome the engine has not had."""
        self._unclaimed: Counter[str] = Counter()

    @property
    def is_stale(self) -> bool:
        """Whether the engine would now list other tools. A change among deferred ones needs no listing."""
        return self._listed is not None and _differ(self._listed[1], self._toolbox.disclosure)

    @property
    def callable_now(self) -> Roster:
        return self._listed[0] if self._listed and self.is_stale else self._hub.roster

    def set_paused(self, paused: bool) -> None:
        """From the next call on, so that a slow client slows the engine's calls as it does its text."""
        self._is_paused = paused
        if not paused:
            self.has_room.set()

    def forget_listing(self) -> None:
        self._listed = None

    def client_is_gateway(self) -> None:
        self._toolbox.step_aside()

    def list_tools(self) -> tuple[list[Json], str]:
        roster, disclosure = self._listed = self._hub.roster, self._toolbox.disclosure
        waits = self._patience or self._outer_wait_call()
        own = [waiting.WAIT_CALL_TOOL] if waits else []  # First, where no cap can drop it.
        return own + disclosure.definitions, roster.digest

    def call_tool(self, name: str, arguments: Json, reply: Reply) -> Callable[[str], None] | None:
        place = self._locate(name)
        if place is None:
            reply(Outcome(text_result(_NO_RUN, is_error=True)))
            return None
        if self._is_paused:
            self.has_room.clear()
        self._unclaimed[name] += 1
        wish = self._toolbox.understand(name, arguments)
        if wish.refusal or self._toolbox.owns(wish.name):
            return self._own_calls.begin(wish, *place, reply)
        name, arguments = wish.name, wish.arguments
        is_outers_wait = name == waiting.WAIT_CALL and str(arguments.get("callId")) not in self._open
        route = self._outer_wait_call() if is_outers_wait else self._hub.roster.usable.get(name)
        if route and route.member.config.outer_hub:
            return OuterCall(route, arguments, lambda it: reply(self._toolbox.bound(wish, it))).cancel
        if name == waiting.WAIT_CALL and self._patience:
            entry = self._open.get(str(arguments.get("callId")))
        else:
            entry = self._parked_twin(name, arguments) or self._begin(wish, *place)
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
        (roster, disclosure), self._announced = self._announced, (self._hub.roster, self._toolbox.disclosure)
        delta = self._hub.roster.delta_from(roster.fingerprints)
        if delta or _differ(disclosure, self._toolbox.disclosure):
            for watcher in self.roster_watchers:
                watcher(delta)

    def has(self, name: str) -> bool:
        return name == waiting.WAIT_CALL or self._toolbox.owns(name) or name in self._hub.roster.usable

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
        self.has_room.set()  # Calls that were held back are refused now, or they would run in the next run.
        self._own_calls.cancel_all(reason)
        for entry in list(self._open.values()):
            self._drop(entry, reason)

    def run_ended(self) -> None:
        self.cancel_all("its run ended")
        self._unclaimed.clear()

    def _outer_wait_call(self) -> Route | None:
        for member in self._hub.members:
            if member.config.outer_hub and waiting.WAIT_CALL in member.server.listing.tools:
                return Route(waiting.WAIT_CALL, member, waiting.WAIT_CALL, waiting.WAIT_CALL_TOOL, None)
        return None

    def _begin(self, wish: Wish, run: Run, parent: str | None) -> OpenCall:
        params: Json = {"name": wish.name, "arguments": wish.arguments}
        if run.trace:
            params["_meta"] = run.trace
        call = self._hub.new_call(new_id("call"), params, Asker(self, forms.CAPABILITIES))
        entry = self._open[call.id] = OpenCall(call, wish, run, self._hand_over)
        run.admit(cards.start(call, parent))
        call.start(entry)
        return entry

    def _parked_twin(self, name: str, arguments: Json) -> OpenCall | None:
        parked = [entry for entry in self._open.values() if entry.is_parked and entry.call.name == name]
        # As text, since in Python 1 equals true.
        same = partial(codec.encode, sort_keys=True)
        return next((entry for entry in parked if same(entry.call.arguments) == same(arguments)), None)

    def _park(self, entry: OpenCall, reply: Reply) -> None:
        del entry.waiters[reply]
        entry.is_parked = True
        reply(waiting.not_yet(entry.call))

    def _hand_over(self, entry: OpenCall) -> None:
        call = entry.call
        if call.outcome is None or not entry.waiters:
            return
        restart = None
        if self._open.pop(call.id, None):
            self._briefing.call_ended(call, engine_was_told=True)
            restart = call.route and self._briefing.restart_of(call.route.member)
        outcome = self._toolbox.bound(entry.wish, call.outcome, len(restart) + 3 if restart else 0)
        if restart:
            outcome = _with_note(outcome, restart)
        for reply in list(entry.waiters):
            entry.stop_waiting(reply)
            reply(outcome)

    def _cancel(self, entry: OpenCall, reply: Reply, reason: str) -> None:
        entry.stop_waiting(reply)
        if not entry.waiters and not entry.is_parked:
            self._drop(entry, reason)

    def _drop(self, entry: OpenCall, reason: str) -> None:
        if self._open.pop(entry.call.id, None):
            entry.call.cancel(reason)
            self._briefing.call_ended(entry.call, engine_was_told=False, was_promised=entry.is_parked)


def _differ(one: Disclosure, other: Disclosure) -> bool:
    return one is not other and one.digest != other.digest


def _with_note(outcome: Outcome, note: str) -> Outcome:
    content, data = outcome.result.get("content"), outcome.result.get("structuredContent")
    blocks = content if isinstance(content, list) else []
    if not blocks and data is not None:  # An engine would take the note for the whole result.
        blocks = [{"type": "text", "text": codec.to_text(data)}]
    # Engines cut long results short.
    place = len(blocks) if len(codec.encode(blocks)) < _NEVER_CUT_BYTES else 0
    noted = [*blocks[:place], {"type": "text", "text": f"[{note}]"}, *blocks[place:]]
    return replace(outcome, result=outcome.result | {"content": noted})
