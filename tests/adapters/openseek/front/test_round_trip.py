"""What the front writes, the engine adapter reads back."""

from pathlib import Path
from typing import get_args

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct, structs

from trunkline.events import parts
from trunkline.events import union as ev
from trunkline.events.failure import Failure, FailureKind, GateOutcome
from trunkline.events.hub_parts import ALLOW_ONCE, REJECT
from trunkline.events.roster import RosterDelta
from trunkline.events.steers import Steers
from trunkline.interfaces.workspace import Workspace
from trunkline.wire import codec
from trunkline_openseek import wire
from trunkline_openseek.commands import Command
from trunkline_openseek.engine.background import AutoGoal
from trunkline_openseek.engine.log_follower import calls_in
from trunkline_openseek.engine.tool_calls import Calls
from trunkline_openseek.engine.translate import Translator
from trunkline_openseek.engine.unheard import SentCommands
from trunkline_openseek.front.lines import Item
from trunkline_openseek.front.translate import Transcriber

TEXT = st.text(st.sampled_from('ab "\\\n\0\u2028é😀\ud83d'), min_size=1, max_size=6)
COUNT = st.integers(1, 2**30 - 1)
ARGUMENTS = st.dictionaries(
    TEXT, st.none() | st.booleans() | st.integers() | TEXT | st.lists(TEXT), max_size=3
)
FEW = settings(max_examples=40)


def maybe(strategy):
    return st.none() | strategy


def records(model, **fields):
    """Required fields that are not given are drawn from their types."""
    if issubclass(model, Struct):
        required = {it.name: it.type for it in structs.fields(model) if it.required}
    else:
        required = {name: it.annotation for name, it in model.model_fields.items() if it.is_required()}
    rest = {name: st.from_type(kind) for name, kind in required.items() if name not in fields}
    return st.builds(model, **rest, **fields)


def some(strategy):
    return st.lists(strategy, max_size=2)


FAILURES = records(Failure, server=TEXT, tool=TEXT, call_id=TEXT, detail=TEXT)
DIFFS = maybe(some(records(parts.Diff, path=TEXT, old_text=maybe(TEXT), new_text=TEXT)))
LOCATIONS = maybe(some(records(parts.Location, path=TEXT, line=maybe(COUNT))))
STARTS = records(
    ev.ToolStart,
    tool_call_id=st.just("c"),
    tool_name=TEXT | st.sampled_from(["plan", "finish", "edit", "mcp__hub__echo"]),
    label=maybe(TEXT),
    args=ARGUMENTS,
    kind=maybe(st.sampled_from(get_args(parts.ToolKind))),
    locations=LOCATIONS,
    diffs=DIFFS,
    server=maybe(TEXT),
    parent_tool_call_id=maybe(TEXT),
)
ENDS = records(
    ev.ToolEnd,
    tool_call_id=st.just("c"),
    tool_name=TEXT,
    label=maybe(TEXT),
    output=TEXT,
    structured=maybe(ARGUMENTS),
    diffs=DIFFS,
    error_code=maybe(TEXT),
    failure=maybe(FAILURES),
    resent=maybe(some(FAILURES)),
    gate=maybe(records(GateOutcome)),
)
REQUESTS = records(
    ev.PermissionRequest,
    request_id=TEXT,
    tool_call_id=maybe(st.just("c")),
    title=TEXT,
    detail=maybe(TEXT),
    options=st.just([ALLOW_ONCE, REJECT]),
    repeats=maybe(FAILURES),
)
NAMES = some(TEXT)
DELTAS = records(
    RosterDelta, source=TEXT, from_digest=TEXT, to_digest=TEXT, added=NAMES, removed=NAMES, changed=NAMES
)
REMINDERS = st.sampled_from(["final_verification", "task_reminder", "todo_reminder"])
LONE_EVENTS = st.one_of(
    records(ev.TextDelta, delta=TEXT),
    records(ev.ReasoningDelta, delta=TEXT),
    records(ev.TextEnd, content=TEXT),
    records(ev.TextRetracted, reason=maybe(TEXT)),
    records(ev.Plan, entries=some(records(parts.PlanEntry, content=TEXT))),
    records(ev.PermissionResolved, request_id=TEXT),
    records(ev.ToolRosterDelta, delta=DELTAS),
    records(ev.ServerStatus, server=TEXT, kind=st.sampled_from(get_args(FailureKind)), detail=maybe(TEXT)),
    records(ev.Notice, code=TEXT, text=TEXT),
    records(ev.Status, phase=st.sampled_from(["rate_limited", "retrying"]), attempt=maybe(COUNT)),
    records(ev.SteeringInjected, source=TEXT | REMINDERS, preview=TEXT),
    records(ev.Goal, state=st.just("active"), text=maybe(TEXT)),
    records(ev.Goal, state=st.just("blocked"), reason=TEXT),
    st.just(ev.Goal(state="cleared")),
    st.just(ev.Compacted(trigger="auto")),
    records(ev.CompactionOutcome, outcome=st.just("failed"), trigger=st.just("auto"), reason=TEXT),
    records(ev.TaskProgress, task_id=TEXT, usage=records(parts.TaskUsage, total_tokens=maybe(COUNT))),
    records(ev.TaskNotification, notification=st.fixed_dictionaries({"text": TEXT})),
)
RESULTS = st.one_of(
    records(parts.RunResult, status=st.just("completed"), answer=TEXT),
    records(parts.RunResult, status=st.sampled_from(["cancelled", "max_steps", "refused"])),
    records(parts.RunResult, status=st.just("max_tokens"), answer=TEXT.map("[context ceiling]".__add__)),
    records(
        parts.RunResult, status=st.just("failed"), error=records(parts.RunError, code=TEXT, message=TEXT)
    ),
)


class Boundary:
    """A front in a turn, whose encoded output an engine adapter reads."""

    def __init__(self):
        self.heard = []
        self._calls = Calls(Workspace(Path("/")), lambda tool: True, asks_user=True)
        self._reader = Translator(self._calls, Steers(), AutoGoal(), SentCommands(), None)
        self._reader.work_sent()
        self.front = Transcriber(self._carry, 0)
        self.front.begin_turn(Command("prompt", "hi"))

    def pass_on(self, *events):
        for event in events:
            self.front.show(event)
        return [event.to_wire() for event in self.heard]

    def _carry(self, piece):
        if isinstance(piece, Item):
            self._calls.add_logged(calls_in(1, codec.decode(codec.encode(piece.payload), 200), None, 200))
        else:
            self.heard += self._reader.translate(
                wire.read(codec.decode(codec.encode(wire.write(piece)), 200))
            )


@given(LONE_EVENTS)
@settings(max_examples=150)
def test_an_event_comes_back(event):
    heard = [it for it in Boundary().pass_on(event) if it.get("code") != "compacting"]
    assert heard == [event.to_wire()]


@given(RESULTS)
@FEW
def test_an_ending_comes_back(result):
    assert Boundary().pass_on(ev.Done(result=result)) == [ev.Done(result=result).to_wire()]


@given(STARTS, maybe(REQUESTS), ENDS)
@FEW
def test_a_call_comes_back_with_its_request_and_verdict(start, request, end):
    if request:
        request.tool_call_id = start.tool_call_id
    if end.failure:
        end.error_code, end.delivered = end.failure.kind, end.failure.delivered
    events = [it for it in (start, request, end) if it]
    assert Boundary().pass_on(*events) == [event.to_wire() for event in events]


@given(REQUESTS)
@FEW
def test_a_request_comes_back(request):
    assert Boundary().pass_on(request) == [request.to_wire()]


@given(COUNT, maybe(COUNT), COUNT)
@FEW
def test_usage_comes_back(fresh, cached, output):
    usage = parts.Usage(
        input_tokens=fresh,
        total_input_tokens=fresh + (cached or 0),
        output_tokens=output,
        cache_read_tokens=cached,
    )
    step, unknown = ev.TurnEnd(usage=usage), ev.TurnEnd(usage=parts.UNKNOWN_USAGE, usage_missing=True)
    assert Boundary().pass_on(step, unknown)[::2] == [step.to_wire(), unknown.to_wire()]


@given(TEXT, COUNT)
@FEW
def test_a_steer_and_a_goals_turn_come_back(text, remaining):
    boundary = Boundary()
    boundary.front.steer_applied(Command("steer", text))
    boundary.pass_on(ev.Done(result=parts.RunResult(status="max_steps")))
    boundary.front.begin_goal_turn()
    goal = ev.Goal(state="active", remaining=remaining)
    steer, _, *turn = boundary.pass_on(goal)
    assert (steer["delivery"], steer["text"]) == ("applied", text)
    assert turn == [ev.RunStart(cause="goal").to_wire(), goal.to_wire()]


@given(st.permutations("abc"))
def test_calls_side_by_side_start_and_end_once(order):
    starts = [ev.ToolStart(tool_call_id=name, tool_name="t") for name in "abc"]
    ends = [ev.ToolEnd(tool_call_id=name, tool_name="t", is_error=False, output=name) for name in order]
    heard = Boundary().pass_on(*starts, *ends)
    for name in "abc":
        assert [it["type"] for it in heard if it["toolCallId"] == name] == ["tool_start", "tool_end"]


def test_a_malformed_record_reads_as_absent():
    reader = Translator(
        Calls(Workspace(Path("/")), lambda tool: False, asks_user=True),
        Steers(),
        AutoGoal(),
        SentCommands(),
        None,
    )
    junk = {
        f"trunkline/{key}": {"type": "notice", "gate": 1} for key in ("failure", "card", "event", "roster")
    }
    result = {"tool_call_id": "c", "tool_name": "t", "is_error": True, "content": "no"}
    end = reader.translate(wire.read({"event": "tool_result", **result, **junk}))[-1]
    assert (end.output, end.failure, end.delivered, end.gate) == ("no", None, None, None)
    registered = {"event": "mcp_tools_registered", "servers": 1, "tools": 0, "names": []}
    assert reader.translate(wire.read(registered | junk))[0].type == "engine_event"
