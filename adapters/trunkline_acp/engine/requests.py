"""What an agent asks of the user: permissions and forms, as events, and their answers."""

import difflib
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import Struct

from trunkline.events import forms
from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.events.failure import REPEATS_KEY, Failure, GateOutcome
from trunkline.events.hub_parts import PermissionOption
from trunkline.events.ids import new_id
from trunkline.events.parts import Diff
from trunkline.events.record import Json
from trunkline.interfaces.permissions import Permissions, Use
from trunkline.text import lines_of
from trunkline.wire import codec, rpc
from trunkline_acp import protocol
from trunkline_acp.engine import wire
from trunkline_acp.engine.calls.call import ReportedCall, fields_of
from trunkline_acp.engine.calls.tool_calls import Calls
from trunkline_acp.engine.content import read_content
from trunkline_acp.engine.gate.uses import use_of_call
from trunkline_acp.protocol import PERMISSION, as_sent, read_params

_DIFFED_LINES = 2000


class _AgentRequest(Struct):
    request: rpc.Request
    event: ev.Request
    withdraw: Callable[[], None] | None = None
    """If the session's gate has put the question."""


class AgentRequests:
    def __init__(
        self, calls: Calls, is_hub_tool: Callable[[str], bool], permissions: Permissions, *, is_gateway: bool
    ) -> None:
        self._calls = calls
        self._is_hub_tool = is_hub_tool
        self._permissions = permissions
        self._is_gateway = is_gateway
        self._open: dict[str, _AgentRequest] = {}

    @property
    def are_open(self) -> bool:
        return bool(self._open)

    def open(self, request: rpc.Request, emit: Callable[[list[ev.Event]], None]) -> None:
        if request.method != PERMISSION:
            form = read_params(wire.Elicitation, request)
            emit([*self._calls.show_undescribed(), self._put(request, _question(form), form)])
            return
        params = read_params(wire.PermissionRequest, request)
        if not params.options:
            raise rpc.RpcError(rpc.INVALID_PARAMS, "The request offers no option of a kind that ACP v1 has.")
        report = params.tool_call
        call = self._calls.open.get(report.tool_call_id)
        # With no kind, it is a question that will never end as a call does.
        if (
            call is None
            and not self._is_gateway
            and (report.kind or self._calls.habits.first_hub_tool(report))
        ):
            call = self._calls.begin(report)
        if call:
            self._calls.recognise(call, report)
        if call and (once := self._leave_to_hub(call, params)):
            request.reply(_selected(once.option_id))
            emit([])
            return
        starts: list[ev.Event] = []
        use = self._use_to_check(params, call)
        card = call.shown if call else None  # As it was, so that the detail has what the request adds.
        if call and not self._is_gateway:
            starts = call.asked_about(report)
        event = self._permission(params, card or (call.shown if call else None))
        event.acp = None if self._is_gateway else _as_sent(params)
        asked = self._put(request, event, params)
        if use and isinstance(asked, ev.PermissionRequest):
            emit(starts)
            self._check(asked, use)
        else:
            emit([*starts, asked])

    def answer(self, answer: Answer) -> None:
        if (pending := self._open.pop(answer.request_id, None)) is None:
            return
        if isinstance(pending.event, ev.PermissionRequest):
            # Some agents take `cancelled` for the end of the run, so nobody's answer is sent as a no.
            no = next((it.option_id for it in pending.event.options if it.kind == "reject_once"), None)
            picked = no if answer.option_id is None and not self._is_gateway else answer.option_id
            pending.request.reply(unanswered(pending.request) if picked is None else _selected(picked))
        elif pending.event.answer_schema is None and answer.value is not None:
            # A gateway's question had no form, so it made one with a single field.
            filled = dict.fromkeys(forms.one_field(pending.event)["properties"], answer.value)
            pending.request.reply({"action": "accept", "content": filled})
        else:
            pending.request.reply(forms.result(pending.event, answer.value))

    def withdraw(self, rpc_id: object) -> list[ev.Event]:
        """The agent no longer wants the answer."""
        events = []
        for key, pending in list(self._open.items()):
            if pending.request.id == rpc_id:
                resolved = self._close(key)
                if pending.withdraw:
                    pending.withdraw()
                else:
                    events.append(resolved)
        return events

    def close_all(self) -> None:
        for request_id in list(self._open):
            self._close(request_id)

    def _close(self, request_id: str) -> ev.Event:
        pending = self._open.pop(request_id)
        pending.request.reply(unanswered(pending.request))
        resolved = ev.QuestionResolved if isinstance(pending.event, ev.Question) else ev.PermissionResolved
        return resolved(request_id=request_id, outcome="cancelled")

    def _put(self, request: rpc.Request, event: ev.Request, params: wire.WithMeta) -> ev.Request:
        restored = protocol.restored(params.gateway_keys(self._is_gateway), event)
        event = restored if isinstance(restored, type(event)) else event
        self._open[event.request_id] = _AgentRequest(request, event)
        return event

    def _use_to_check(self, params: wire.PermissionRequest, call: ReportedCall | None) -> Use | None:
        """None if only the user can answer."""
        if call and (call.hub_tool or (call.shown and call.shown.server)):
            return None
        if self._is_gateway and not call:
            return None
        read = partial(use_of_call, title_is_command=self._calls.habits.titles_by_command)
        card = [call.report] if call else []
        use = read(*card) if self._is_gateway else read(params.tool_call, *card)
        if use and sum(it.kind == "allow_once" for it in params.options) == 1:
            return use
        # Another question, or one with several ways to say yes. No answer may get round a rule's no.
        use = use or read(*card)
        outcome = self._permissions.decide(use) if use else None
        return use if outcome and outcome.disposition == "denied" else None

    def _check(self, event: ev.PermissionRequest, use: Use) -> None:
        def pick(option: PermissionOption | None) -> None:
            self.answer(Answer(request_id=event.request_id, option_id=option.option_id if option else None))

        def decided(outcome: GateOutcome) -> None:
            """It does nothing after the user's own pick. A rule never says "always" for the user."""
            if outcome.settlement != "withdrawn":
                kind = "allow_once" if outcome.disposition == "allowed" else "reject_once"
                pick(next((it for it in event.options if it.kind == kind), None))
            elif event.request_id in self._open:
                self._close(event.request_id)

        pending = self._open[event.request_id]
        pending.withdraw = self._permissions.check(
            use,
            event.tool_call_id,
            decided,
            title=event.title,
            detail=event.detail,
            acp=event.acp,
            options=event.options,
            on_chosen=pick,
        )

    def _leave_to_hub(self, call: ReportedCall, params: wire.PermissionRequest) -> PermissionOption | None:
        """The option that lets a call go on to the hub's own gate, if that is surely all that is asked."""
        tool = self._calls.habits.tool_asked_about(params, call.report, call.hub_tool)
        once = [it for it in params.options if it.kind == "allow_once"]
        return once[0] if tool and self._is_hub_tool(tool) and len(once) == 1 else None

    def _permission(self, params: wire.PermissionRequest, card: ev.ToolStart | None) -> ev.PermissionRequest:
        report = params.tool_call
        content = read_content(report.content, self._calls.workspace)
        name = (card.label or card.tool_name) if card else None
        arguments = report.raw_input or (card.args if card else None)
        unseen = [unified(it) for it in content.diffs if not (card and it in (card.diffs or ()))]
        # Fronts show only the card's title, cut short, and Symphony gives the command nowhere else.
        reason = None if report.title == name and arguments else report.title
        detail = (
            [reason, content.text, *unseen] if content.text or content.diffs else [reason, _text(arguments)]
        )
        event = ev.PermissionRequest(
            request_id=new_id("ask"),
            tool_call_id=card.tool_call_id if card else None,
            title=report.title or f"Allow {name or 'this'}?",
            detail="\n".join(filter(None, detail)) or None,
            options=[
                PermissionOption(option_id=it.option_id, name=it.name, kind=it.kind) for it in params.options
            ],
        )
        with suppress(ValueError, KeyError):
            event.repeats = Failure.from_wire(params.gateway_keys(self._is_gateway)[REPEATS_KEY])
        return event


def unanswered(request: rpc.Request) -> Json:
    return {"outcome": {"outcome": "cancelled"}} if request.method == PERMISSION else {"action": "cancel"}


def _as_sent(params: wire.PermissionRequest) -> Json | None:
    options = [it.to_wire() for it in params.options]
    card = as_sent(fields_of(params.tool_call))
    return None if card is None else as_sent({"toolCall": card, "options": options, "_meta": params.meta})


def _selected(option_id: str) -> Json:
    return {"outcome": {"outcome": "selected", "optionId": option_id}}


def _question(form: wire.Elicitation) -> ev.Question:
    params = {"message": form.message, "requestedSchema": form.requested_schema}
    question = forms.question({"method": "elicitation/create", "params": params}, new_id("ask"), "", "")
    assert question
    question.text, question.tool_call_id = form.message, form.tool_call_id
    return question


def _text(arguments: object) -> str | None:
    return codec.to_text(arguments) if arguments else None


def unified(diff: Diff) -> str:
    old, new = lines_of(diff.old_text or ""), lines_of(diff.new_text)
    if len(old) + len(new) > 2 * _DIFFED_LINES:  # Comparing them would hold up every session.
        return f"{diff.path}: {len(old)} lines become {len(new)}"
    return "\n".join(difflib.unified_diff(old, new, diff.path, diff.path, lineterm=""))
