"""Our front writes an event, the engine reads it, and it is the same event."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import get_args, get_type_hints

from hypothesis import given, settings
from hypothesis import strategies as st

from trunkline.events import parts
from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.events.failure import Failure, GateOutcome
from trunkline.events.notices import as_notice
from trunkline.events.roster import RosterDelta
from trunkline.interfaces.permissions import NoPermissions
from trunkline.interfaces.workspace import Workspace
from trunkline.wire import rpc
from trunkline_acp import protocol
from trunkline_acp.engine.calls.tool_calls import Calls
from trunkline_acp.engine.handshake import Agent, initialize_params
from trunkline_acp.engine.requests import AgentRequests
from trunkline_acp.engine.settings import Settings
from trunkline_acp.engine.translate import Translator
from trunkline_acp.engine.wire import SessionState
from trunkline_acp.front.handshake import read_abilities
from trunkline_acp.front.v1.requests import EditorRequest
from trunkline_acp.front.v1.settings import Settings as SettingsWriter
from trunkline_acp.front.v1.settings import commands
from trunkline_acp.front.v1.updates import GatewayUpdates
from trunkline_acp.protocol import STOP_REASONS

few = settings(max_examples=25)


def maybe(strategy):
    return st.none() | strategy


def some(strategy, **more):
    return st.lists(strategy, min_size=1, max_size=2, **more)


def filled(model, /, **fields):
    """Hypothesis would leave the optional fields out."""
    return st.fixed_dictionaries(fields).map(lambda values: model(**values))


def one_of(model, field):
    return st.from_type(get_type_hints(model)[field])


TEXT = st.text("a `\n\\*é\u2028😀", min_size=1, max_size=12)
COUNT = st.integers(1, 2**31)
DATA = st.dictionaries(
    TEXT, st.none() | TEXT | st.integers() | st.lists(st.booleans(), max_size=2), min_size=1, max_size=2
)
PATH = st.sampled_from(["/a", "/a b/é"])
CALL = {"tool_call_id": st.just("c"), "tool_name": TEXT}
FAILURE = filled(
    Failure,
    **{name: one_of(Failure, name) for name in ("kind", "delivered", "safe_to_retry")},
    **dict.fromkeys(("server", "tool", "call_id", "detail"), TEXT),
)
GATE = filled(
    GateOutcome, **{name: one_of(GateOutcome, name) for name in ("disposition", "origin", "settlement")}
)
PLACES = {
    "label": maybe(TEXT),
    "locations": maybe(some(filled(parts.Location, path=PATH, line=maybe(COUNT)))),
    "diffs": maybe(some(filled(parts.Diff, path=PATH, old_text=maybe(TEXT), new_text=TEXT))),
}
BLOCK = TEXT.map(lambda it: {"type": "text", "text": it}) | st.just(
    {"type": "image", "data": "AA==", "mimeType": "image/png"}
)
START = filled(
    ev.ToolStart,
    **CALL,
    **PLACES,
    args=DATA | st.just({}) | st.just({"long": "x" * 3000}),
    kind=one_of(ev.ToolStart, "kind"),
    server=maybe(TEXT),
    terminal_id=maybe(st.just("lent")),
    parent_tool_call_id=maybe(st.just("p")),
)
ENDING = (
    CALL
    | PLACES
    | {
        "output": maybe(TEXT | some(BLOCK)),
        "structured": maybe(DATA),
        "gate": maybe(GATE),
        "resent": maybe(some(FAILURE)),
    }
)
END = filled(
    ev.ToolEnd, **ENDING, is_error=st.booleans(), truncated=maybe(st.booleans()), total_chars=maybe(COUNT)
) | FAILURE.flatmap(
    lambda it: filled(
        ev.ToolEnd,
        **ENDING,
        is_error=st.just(True),
        failure=st.just(it),
        error_code=st.just(it.kind),
        delivered=st.just(it.delivered),
    )
)
DURING = st.one_of(
    filled(ev.ToolOutput, tool_call_id=st.just("c"), delta=TEXT, stream=one_of(ev.ToolOutput, "stream")),
    filled(ev.ToolProgress, **CALL, elapsed_time_seconds=COUNT, output=maybe(TEXT)),
    filled(ev.TextDelta, delta=TEXT, parent_tool_call_id=st.just("c")),
    filled(ev.TextEnd, content=TEXT, parent_tool_call_id=st.just("c")),
    filled(
        ev.TaskProgress,
        task_id=TEXT,
        status=one_of(ev.TaskProgress, "status"),
        usage=filled(parts.TaskUsage, tool_uses=COUNT),
        parent_tool_call_id=st.just("c"),
    ),
)
NAMES = st.lists(TEXT, max_size=2)
DELTA = filled(
    ev.ToolRosterDelta,
    delta=filled(
        RosterDelta,
        source=TEXT,
        from_digest=TEXT,
        to_digest=TEXT,
        added=NAMES,
        removed=NAMES,
        changed=NAMES,
    ),
)
ALONE = st.one_of(
    filled(ev.TextDelta, delta=TEXT),
    filled(ev.ReasoningDelta, delta=TEXT),
    filled(ev.TextRetracted, reason=maybe(TEXT)),
    filled(
        ev.Plan, entries=some(filled(parts.PlanEntry, content=TEXT, status=one_of(parts.PlanEntry, "status")))
    ),
    filled(ev.ContextUsage, used_tokens=COUNT, window_tokens=COUNT, compact_at_tokens=maybe(COUNT)),
    filled(ev.Notice, level=one_of(ev.Notice, "level"), code=TEXT | st.just("compacting"), text=TEXT),
    filled(ev.Goal, state=one_of(ev.Goal, "state"), text=maybe(TEXT), remaining=maybe(COUNT)),
    filled(
        ev.Status,
        phase=st.sampled_from(["rate_limited", "retrying", "reconnecting"]),
        retry_in_ms=maybe(COUNT),
    ),
    filled(ev.Compacted, trigger=one_of(ev.Compacted, "trigger"), tokens_before=maybe(COUNT)),
    filled(
        ev.CompactionOutcome,
        outcome=st.just("failed"),
        trigger=one_of(ev.Compacted, "trigger"),
        reason=maybe(TEXT),
    ),
    filled(ev.ServerStatus, server=TEXT, state=st.just("failed"), kind=one_of(Failure, "kind"), detail=TEXT),
    filled(ev.TaskNotification, notification=TEXT.map(lambda it: {"text": it})),
    filled(
        ev.HumanInput,
        input_id=TEXT,
        session_seq=COUNT,
        carrier=TEXT,
        source=st.just("steer"),
        delivery=st.just("blocked"),
        text=TEXT,
    ),
    DELTA,
)
ASKED = {"request_id": st.just("r"), "tool_call_id": maybe(st.just("c"))}
OPTION = filled(
    parts.PermissionOption, option_id=TEXT, name=TEXT, kind=one_of(parts.PermissionOption, "kind")
)
REQUEST = filled(
    ev.PermissionRequest,
    **ASKED,
    title=TEXT,
    detail=maybe(TEXT),
    options=some(OPTION),
    repeats=maybe(FAILURE),
) | filled(
    ev.Question,
    **ASKED,
    text=TEXT,
    choices=maybe(some(TEXT)),
    default=maybe(TEXT),
    answer_schema=maybe(st.just({"type": "object", "properties": {"n": {"type": "integer"}}})),
)


def over_the_wire(message):
    return json.loads(json.dumps(message))


def reader():
    return Translator(
        Agent(is_gateway=True), Calls(Workspace(Path("/")), {"lent"}, lambda tool: False, is_gateway=True)
    )


def there_and_back(events, *, without=()):
    writer, translator = GatewayUpdates("s", None, "/", read_abilities(initialize_params({}))), reader()
    writer.translate(ev.RunStart(cause="prompt", run_id="run"))
    updates = over_the_wire([update for event in events for update in writer.translate(event)])
    for update in updates:
        for key in without:
            update.get("_meta", {}).pop(key, None)
    return [event for update in updates for event in translator.translate(update)]


def wires(events):
    return [event.to_wire() for event in events]


@given(ALONE)
def test_an_event_that_stands_alone(event):
    assert wires(there_and_back([event])) == wires([event])


@few
@given(START, st.lists(DURING, max_size=3), END)
def test_a_call_and_all_that_happens_in_it(start, during, end):
    assert wires(there_and_back([start, *during, end])) == wires([start, *during, end])


@few
@given(START, END, DELTA | filled(ev.Notice, level=one_of(ev.Notice, "level"), code=TEXT, text=TEXT))
def test_the_keys_that_every_client_gets_are_enough_for_verdicts_deltas_and_nesting(start, end, news):
    first, last, heard = there_and_back([start, end, news], without=["trunkline/event"])
    assert first.parent_tool_call_id == start.parent_tool_call_id
    assert (last.failure, last.delivered, last.resent) == (end.failure, end.delivered, end.resent)
    assert (heard.type, as_notice(heard).code) == (news.type, as_notice(news).code)
    assert getattr(heard, "delta", None) == getattr(news, "delta", None)


@few
@given(REQUEST, TEXT)
def test_a_request_and_its_answer(request, typed):
    ask, replies = EditorRequest(request, None, takes_forms=True), []
    params = over_the_wire(protocol.marked(ask.params(), request))
    asks, events = AgentRequests(reader().calls, lambda tool: False, NoPermissions(), is_gateway=True), []
    asks.open(rpc.Request(SimpleNamespace(send=replies.append), 1, ask.method, params), events.extend)
    [read] = events
    assert read.to_wire() | {"requestId": "r"} == request.to_wire()
    if isinstance(request, ev.Question):
        answer = {"value": {"n": 1} if request.answer_schema else typed}
    else:
        answer = {"option_id": request.options[0].option_id}
    asks.answer(Answer(request_id=read.request_id, **answer))
    assert ask.answer(rpc.as_reply(*over_the_wire(replies))) == Answer(request_id="r", **answer)


@few
@given(
    filled(
        parts.RunResult,
        status=st.sampled_from(get_args(parts.RunStatus)),
        answer=maybe(TEXT),
        model=maybe(TEXT),
        error=maybe(filled(parts.RunError, code=TEXT, message=TEXT)),
        stats=maybe(filled(parts.RunStats, steps=COUNT)),
    )
)
def test_the_end_of_a_run(result):
    keys = over_the_wire(protocol.marked({}, ev.Done(result=result)))
    if result.status == "failed":
        reply = rpc.RpcError(rpc.INTERNAL_ERROR, "", keys)
    else:
        reply = rpc.Result({"stopReason": STOP_REASONS[result.status], **keys})
    assert reader().end_run(reply, is_command=False)[-1].result == result


NAMED = {"name": TEXT, "description": maybe(TEXT)}
SETTING = filled(parts.Option, id=TEXT, **NAMED, value=st.booleans()) | filled(
    parts.Option,
    id=TEXT,
    **NAMED,
    category=maybe(TEXT),
    value=TEXT,
    choices=some(filled(parts.Choice, value=TEXT, **NAMED)),
)


@few
@given(
    some(SETTING, unique_by=lambda it: it.id),
    some(filled(parts.SlashCommand, name=TEXT, description=TEXT, hint=maybe(TEXT))),
)
def test_options_and_commands(options, slash_commands):
    info, read = (
        ev.SessionInfo(session_id="s", options=options, commands=slash_commands),
        Settings(is_gateway=True),
    )
    for state in ({"configOptions": SettingsWriter(takes_switches=True).options(info)}, commands(info)):
        read.hear(SessionState.from_wire(over_the_wire(state)))
    assert read.info("s").to_wire() == info.to_wire()
