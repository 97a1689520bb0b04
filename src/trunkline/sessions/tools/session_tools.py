"""The `ToolSource` of a session: an engine's calls to its hub, each with its card, questions and verdict.

Questions and permissions go to the session's user, so the engine hears only a call's end. An engine gives
up on a slow call, so before it would, the call is parked and the model is told to use `wait_call`.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from trunkline.events import forms
from trunkline.events.ids import new_id
from trunkline.events.record import Json
from trunkline.hub.calls.identity import Identity
from trunkline.hub.context.disclosure import Disclosure
from trunkline.hub.context.hub_tools import HubTools, ToolRequest
from trunkline.hub.roster import Roster, Route
from trunkline.interfaces.connection import Requester
from trunkline.interfaces.outcome import NOT_FOUND, Outcome, text_result
from trunkline.interfaces.tools import Cancel, HubRequest, RequestListener, ToolWatcher
from trunkline.sessions.engines.choice import EngineChoice
from trunkline.sessions.laws.requests import Settled
from trunkline.sessions.laws.run import Run
from trunkline.sessions.prompt.missed import MissedNotes
from trunkline.sessions.tools import open_call, wait_call
from trunkline.sessions.tools.open_call import OnOutcome, OpenCall
from trunkline.sessions.tools.unrecorded_calls import OuterCall, OwnCalls
from trunkline.wire import codec

_NEVER_CUT_BYTES = 2000
_NO_RUN = "Tools can be called only while a prompt is being answered. The tool did not run."


class SessionTools:
    def __init__(
        self,
        hub_tools: HubTools,
        missed_notes: MissedNotes,
        call_limit_sec: float | None,
        locate: Callable[[str], tuple[Run, str | None] | None],
    ) -> None:
        """`locate` gives the run that a call to a tool belongs to, and the call that it is made from."""
        self.has_room = asyncio.Event()
        """Clear while the events of further calls would only pile up."""
        self.has_room.set()
        self.can_ask = forms.CAPABILITIES
        """What a server may put to the user, as MCP's client capabilities."""
        self._is_paused = False
        self._hub_tools = hub_tools
        self._hub = hub_tools.hub
        self._own_calls = OwnCalls(hub_tools)
        self._listed: tuple[Roster, Disclosure] | None = None
        self._announced = hub_tools.disclosure
        self._missed = missed_notes
        self._patience = call_limit_sec and wait_call.patience(call_limit_sec)
        self._locate = locate
        self._open: dict[str, OpenCall] = {}
        """The calls whose outcome the engine has not had."""
        self._has_parked = False
        self._unclaimed: Counter[str] = Counter()
        self._awaited: set[OpenCall] = set()
        self._after_awaited: Callable[[], None] = lambda: None

    @property
    def is_stale(self) -> bool:
        """Whether the engine would now list other tools. A change among deferred ones needs no listing."""
        return self._listed is not None and _differ(self._listed[1], self._hub_tools.disclosure)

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

    def take_up(self, choice: EngineChoice) -> Callable[[], None]:
        """Serve another engine. Returns the way back."""
        listed, patience = self._listed, self._patience
        self._listed = None
        self._patience = choice.call_limit_sec and wait_call.patience(choice.call_limit_sec)
        serve_last = self._hub_tools.serve_engine(
            choice.longest_tool_name, choice.most_hub_tools, choice.is_users_cap
        )

        def go_back() -> None:
            self._listed, self._patience = listed, patience
            serve_last()

        return go_back

    def client_is_gateway(self) -> None:
        self._hub_tools.disable_for_gateway()

    def list_tools(self) -> tuple[list[Json], str]:
        roster, disclosure = self._listed = self._hub.roster, self._hub_tools.disclosure
        waits = self._patience or self._outer_wait_call()
        own = [wait_call.WAIT_CALL_TOOL] if waits else []  # First, where no cap can drop it.
        return own + disclosure.definitions, roster.digest

    def watch(self, watcher: ToolWatcher) -> Callable[[], object]:
        return self._hub_tools.watch(watcher)

    def call_tool(self, request: HubRequest, listener: RequestListener) -> Cancel | None:
        name, arguments = request.params["name"], request.params.get("arguments") or {}
        reply = partial(_tell_engine, listener)
        place = self._locate(name)
        if place is None:
            reply(Outcome(text_result(_NO_RUN, is_error=True)))
            return None
        if self._is_paused:
            self.has_room.clear()
        self._unclaimed[name] += 1
        tool_request = self._hub_tools.resolve(name, arguments)
        if tool_request.refusal or self._hub_tools.owns(tool_request.name):
            return self._own_calls.begin(tool_request, *place, reply)
        name, arguments = tool_request.name, tool_request.arguments
        is_outers_wait = name == wait_call.WAIT_CALL and str(arguments.get("callId")) not in self._open
        route = self._outer_wait_call() if is_outers_wait else self._hub.roster.usable.get(name)
        if route and route.member.config.outer_hub:
            outer = OuterCall(
                self._hub, route, arguments, lambda it: reply(self._hub_tools.truncate(tool_request, it))
            )
            return outer.cancel
        if name == wait_call.WAIT_CALL and self._patience:
            entry = self._open.get(str(arguments.get("callId")))
        else:
            entry = self._parked_twin(name, arguments) or self._begin(tool_request, *place)
        if entry is None:
            reply(wait_call.no_such_call())
            return None
        entry.waiters[reply] = None
        if self._patience:
            entry.waiters[reply] = asyncio.get_running_loop().call_later(
                self._patience, self._park, entry, reply
            )
        self._hand_over(entry)
        return partial(self._cancel, entry, reply) if entry.waiters else None

    def announce_changes(self) -> None:
        before, self._announced = self._announced, self._hub_tools.disclosure
        self._hub_tools.watchers.tell(is_relisted=_differ(before, self._announced))

    def has(self, name: str) -> bool:
        return name == wait_call.WAIT_CALL or self._hub_tools.owns(name) or name in self._hub.roster.usable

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

    def await_asked_calls(self, then: Callable[[], None]) -> bool:
        """Whether a parked call that the user was asked about is unfinished. `then` follows the last."""
        parked = [it for it in self._open.values() if it.is_parked and it.call.outcome is None]
        self._awaited = {it for it in parked if it.request_id or it.questions}
        self._after_awaited = then
        return bool(self._awaited)

    def cancel_all(self, reason: str) -> None:
        """Give every open call its verdict. The engine is answered, but the model may never hear it."""
        self.has_room.set()  # Calls that were held back are refused now, or they would run in the next run.
        self._awaited.clear()
        self._own_calls.cancel_all(reason)
        for entry in list(self._open.values()):
            self._drop(entry, reason)

    def run_ended(self) -> None:
        self.cancel_all("its run ended")
        self._unclaimed.clear()
        self._has_parked = False

    def _outer_wait_call(self) -> Route | None:
        for member in self._hub.members:
            if member.config.outer_hub and wait_call.WAIT_CALL in member.server.listing.tools:
                return Route(wait_call.WAIT_CALL, member, wait_call.WAIT_CALL, wait_call.WAIT_CALL_TOOL, None)
        return None

    def _begin(self, tool_request: ToolRequest, run: Run, parent: str | None) -> OpenCall:
        params: Json = {"name": tool_request.name, "arguments": tool_request.arguments}
        if run.trace:
            params["_meta"] = run.trace
        call = self._hub.new_call(new_id("call"), params, Requester(self, self.can_ask))
        entry = self._open[call.id] = OpenCall(call, tool_request, run, self._hand_over)
        run.admit(open_call.start_event(call, parent))
        call.start(entry)
        return entry

    def _parked_twin(self, name: str, arguments: Json) -> OpenCall | None:
        if not self._has_parked:
            return None
        parked = (entry for entry in self._open.values() if entry.is_parked)
        identity = Identity(name, self._hub.roster.routes.get(name), arguments)
        return next((it for it in parked if it.call.identity and identity.matches(it.call.identity)), None)

    def _park(self, entry: OpenCall, reply: OnOutcome) -> None:
        del entry.waiters[reply]
        entry.is_parked = self._has_parked = True
        reply(wait_call.not_yet(entry.call))

    def _hand_over(self, entry: OpenCall) -> None:
        call = entry.call
        if call.outcome and entry in self._awaited:
            self._awaited.remove(entry)
            if not self._awaited:  # Not now: the hub is still in the middle of it.
                asyncio.get_running_loop().call_soon(self._after_awaited)
        if call.outcome is None or not entry.waiters:
            return
        restart = None
        if self._open.pop(call.id, None):
            self._missed.call_ended(call, engine_was_told=True)
            restart = call.route and self._missed.restart_of(call.route.member)
        outcome = self._hub_tools.truncate(
            entry.tool_request, call.outcome, len(restart) + 3 if restart else 0
        )
        if restart:
            outcome = _with_note(outcome, restart)
        for reply in list(entry.waiters):
            entry.stop_waiting(reply)
            reply(outcome)

    def _cancel(self, entry: OpenCall, reply: OnOutcome, reason: str) -> None:
        entry.stop_waiting(reply)
        if not entry.waiters and not entry.is_parked:
            self._drop(entry, reason)

    def _drop(self, entry: OpenCall, reason: str) -> None:
        if self._open.pop(entry.call.id, None):
            entry.call.cancel(reason)
            self._missed.call_ended(entry.call, engine_was_told=False, was_promised=entry.is_parked)


def _tell_engine(listener: RequestListener, outcome: Outcome) -> None:
    """An engine may hide a JSON-RPC error from its model, so all but an unknown tool is a result."""
    listener.finished(outcome if outcome.error_code == NOT_FOUND else Outcome(outcome.result))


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
