"""An agent's permission requests and forms as events, and the user's answers as its results. No I/O."""

import difflib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.events.failure import REPEATS_KEY, Failure
from trunkline.events.parts import Diff, PermissionOption
from trunkline.events.record import Json
from trunkline.sessions import forms
from trunkline.sessions.ids import new_id
from trunkline.sessions.requests import Request
from trunkline.wire import codec, rpc
from trunkline_acp import chain
from trunkline_acp.asking import PERMISSION
from trunkline_acp.engine import wire
from trunkline_acp.engine.calls import Calls
from trunkline_acp.engine.content import read_content
from trunkline_acp.engine.hub_calls import hub_tool
from trunkline_acp.wire import read_params

_MOST_OPEN = 1024
_DIFFED_LINES = 2000


@dataclass(frozen=True)
class _Ask:
    request: rpc.Request
    event: Request


class Asks:
    def __init__(self, calls: Calls, is_hub_tool: Callable[[str], bool], *, is_gateway: bool) -> None:
        self._calls = calls
        self._is_hub_tool = is_hub_tool
        self._is_gateway = is_gateway
        self._open: dict[str, _Ask] = {}

    def open(self, request: rpc.Request) -> list[ev.Event]:
        if len(self._open) >= _MOST_OPEN:
            raise rpc.RpcError(
                rpc.INVALID_REQUEST, f"{_MOST_OPEN} requests are waiting for the user already."
            )
        if request.method != PERMISSION:
            form = read_params(wire.Elicitation, request)
            return [*self._calls.show_undescribed(), self._put(request, _question(form), form)]
        params = read_params(wire.PermissionRequest, request)
        if not params.options:
            raise rpc.RpcError(rpc.INVALID_PARAMS, "The request offers no option of a kind that ACP v1 has.")
        report = params.tool_call
        call = self._calls.open.get(report.tool_call_id)
        # With no kind, it is a question that will never end as a call does.
        if call is None and not self._is_gateway and (report.kind or hub_tool(report)):
            call = self._calls.begin(report)
        if call and (once := self._leave_to_hub(call.hub_tool, params)):
            request.reply(_selected(once.option_id))
            return []
        starts: list[ev.Event] = []
        if call and not self._is_gateway:
            call.hear(report.model_copy(update={"title": None}) if call.shown else report)
            starts = [] if call.hub_tool else call.start({})
        return [*starts, self._put(request, self._permission(params, call.shown if call else None), params)]

    def answer(self, answer: Answer) -> None:
        if (ask := self._open.pop(answer.request_id, None)) is None:
            return
        if isinstance(ask.event, ev.PermissionRequest):
            # Some agents take `cancelled` for the end of the run, so nobody's answer is sent as a no.
            no = next((it.option_id for it in ask.event.options if it.kind == "reject_once"), None)
            picked = no if answer.option_id is None and not self._is_gateway else answer.option_id
            ask.request.reply(unanswered(ask.request) if picked is None else _selected(picked))
        elif ask.event.answer_schema is None and answer.value is not None:
            # A gateway's question had no form, so it made one with a single field.
            filled = dict.fromkeys(forms.one_field(ask.event)["properties"], answer.value)
            ask.request.reply({"action": "accept", "content": filled})
        else:
            ask.request.reply(forms.result(ask.event, answer.value))

    def withdraw(self, rpc_id: object) -> list[ev.Event]:
        """The agent no longer wants the answer."""
        return [self._close(key) for key, ask in list(self._open.items()) if ask.request.id == rpc_id]

    def close_all(self) -> None:
        for request_id in list(self._open):
            self._close(request_id)

    def _close(self, request_id: str) -> ev.Event:
        ask = self._open.pop(request_id)
        ask.request.reply(unanswered(ask.request))
        resolved = ev.QuestionResolved if isinstance(ask.event, ev.Question) else ev.PermissionResolved
        return resolved(request_id=request_id, outcome="cancelled")

    def _put(self, request: rpc.Request, event: Request, params: wire.WithMeta) -> Request:
        restored = chain.restored(params.gateway_keys(self._is_gateway), event)
        event = restored if isinstance(restored, type(event)) else event
        self._open[event.request_id] = _Ask(request, event)
        return event

    def _leave_to_hub(self, tool: str | None, params: wire.PermissionRequest) -> PermissionOption | None:
        """The option that lets a call go on to the hub's own gate, if that is surely all that is asked."""
        report = params.tool_call
        is_about_more = bool(report.title or report.tool_name) and hub_tool(report) != tool
        once = [it for it in params.options if it.kind == "allow_once"]
        return once[0] if tool and self._is_hub_tool(tool) and not is_about_more and len(once) == 1 else None

    def _permission(self, params: wire.PermissionRequest, card: ev.ToolStart | None) -> ev.PermissionRequest:
        report = params.tool_call
        content = read_content(report.content, self._calls.workspace)
        name = (card.label or card.tool_name) if card else None
        arguments = report.raw_input or (card.args if card else None)
        unseen = [_unified(it) for it in content.diffs if not (card and it in (card.diffs or ()))]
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
        with suppress(ValidationError, KeyError):
            event.repeats = Failure.from_wire(params.gateway_keys(self._is_gateway)[REPEATS_KEY])
        return event


def unanswered(request: rpc.Request) -> Json:
    return {"outcome": {"outcome": "cancelled"}} if request.method == PERMISSION else {"action": "cancel"}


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


def _unified(diff: Diff) -> str:
    old, new = (diff.old_text or "").splitlines(), diff.new_text.splitlines()
    if len(old) + len(new) > 2 * _DIFFED_LINES:  # Comparing them would hold up every session.
        return f"{diff.path}: {len(old)} lines become {len(new)}"
    return "\n".join(difflib.unified_diff(old, new, diff.path, diff.path, lineterm=""))
