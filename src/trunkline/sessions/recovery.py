"""Works out, from the journal and the ledger, how a run ended when its gateway did."""

from collections.abc import Iterable

from msgspec import Struct, field

from trunkline.events import union as ev
from trunkline.events.failure import CUT_OFF
from trunkline.events.ids import UniqueIds
from trunkline.events.parts import RunResult
from trunkline.hub.calls.ledger_scope import LedgerScope, recalled
from trunkline.interfaces import outcome
from trunkline.sessions.findings import Doubts
from trunkline.sessions.laws.run import Run
from trunkline.sessions.prompt.missed import cut_call_line, hub_call_line
from trunkline.sessions.tools import open_call
from trunkline.store.ledger import Entry, Query, Recorded, died

_DIED = "The gateway ended during this run."


class Past(Struct):
    ids: UniqueIds = field(default_factory=UniqueIds)
    has_runs: bool = False
    goal: ev.Goal | None = None
    ending: list[ev.Event] = field(default_factory=list)
    """What its last run lacks, if it was cut short."""
    missed: list[str] = field(default_factory=list)
    """That run's calls, for the model: an engine that is killed may forget the whole run."""
    doubts: Doubts = field(default_factory=Doubts)
    found: list[Recorded] = field(default_factory=list)
    """The calls whose findings changed while the session was closed."""


def recover(history: Iterable[ev.Event], ledger_scope: LedgerScope) -> Past:
    past = Past()
    unfinished: list[ev.Event] = []
    for event in history:
        if unfinished or isinstance(event, ev.RunStart):
            unfinished.append(event)
        past.doubts.observe(event)
        match event:
            case ev.Done():
                unfinished, past.has_runs = [], True
            case ev.ToolStart():
                past.ids.claim(event.tool_call_id)
            case ev.PermissionRequest() | ev.Question():
                past.ids.claim(event.request_id)
            case ev.Goal():
                past.goal = event.after(past.goal)
    calls = {
        call.entry.id: call
        for call in reversed(list(ledger_scope.ledger.calls(Query(session=ledger_scope.session))))
    }
    if unfinished:
        past.has_runs = True
        past.ending = _ending(unfinished, calls)
        past.missed = _missed(ev.with_updates([*unfinished, *past.ending]), calls)
        for event in past.ending:
            past.doubts.observe(event)
    past.found = [call for call, _ in past.doubts.news_in(calls.values())]
    return past


def lawful(history: Iterable[ev.Event], engine: str) -> list[ev.Event]:
    """An engine's own record of a conversation, as a session would have passed it on."""
    events: list[ev.Event] = []
    ids, run = UniqueIds(), None
    for event in history:
        if isinstance(event, ev.RunStart):
            if run:
                run.finish(RunResult(status="cancelled"))
            run = Run(event, engine, ids, events.append)
        elif run and isinstance(event, ev.Done):
            run.finish(event.result)
            run = None
        elif run:
            run.admit(event)
        elif event.type not in ev.RUN_EVENT_TYPES and not isinstance(event, ev.Done):
            events.append(event)
    if run:
        run.finish(RunResult(status="cancelled"))
    return events


def _ending(stored: list[ev.Event], calls: dict[str, Recorded]) -> list[ev.Event]:
    start, *rest = (event.model_copy() for event in stored)
    assert isinstance(start, ev.RunStart)
    sent: list[ev.Event] = []
    run = Run(start, "", UniqueIds(), sent.append)
    for event in rest:
        run.admit(event)
    sent.clear()
    for card in run.open_calls():
        call = calls.get(card.tool_call_id)
        # Without an entry, only a question still open proves that the call was never sent.
        if card.server is not None and (call or not run.awaits_permission(card.tool_call_id)):
            entry = (
                call.entry if call else Entry(card.tool_call_id, None, "", card.server, card.tool_name, None)
            )
            ending = (call and call.ending) or died(entry)
            run.admit(open_call.end_event(card.tool_call_id, card.tool_name, recalled(ending)))
    run.finish(ev.failed("gateway_died", _DIED).result)
    return sent


def _missed(run: list[ev.Event], calls: dict[str, Recorded]) -> list[str]:
    starts = {event.tool_call_id: event for event in run if isinstance(event, ev.ToolStart)}
    lines = []
    for end in (event for event in run if isinstance(event, ev.ToolEnd)):
        start, call = starts[end.tool_call_id], calls.get(end.tool_call_id)
        ending = (
            outcome.failed(end.failure) if end.failure else call and call.ending and recalled(call.ending)
        )
        if ending and ending.may_have_run:
            lines.append(hub_call_line(start.tool_name, start.args, ending))
        elif end.error_code == CUT_OFF:
            lines.append(cut_call_line(start))
    return lines
