"""Whatever an engine emits, the stream is lawful."""

from hypothesis import given
from hypothesis import strategies as st

from trunkline.events import parts
from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.events.hub_parts import ALLOW_ONCE, REJECT
from trunkline.events.ids import UniqueIds
from trunkline.events.laws import check_laws
from trunkline.sessions.laws.run import Run

ENGINE = parts.EngineInfo(kind="e", capabilities=[])
MANIFEST = parts.Manifest(leg=parts.Leg(kind="root"), engine=ENGINE, source="s", digest="d", tools=[], mcp=[])

ids = st.sampled_from(["a", "b", "a#2"])
maybe_ids = st.none() | ids
texts = st.sampled_from(["", "x", "xy"])
OPTIONS = [ALLOW_ONCE, REJECT]
happenings = st.one_of(
    st.builds(lambda text, parent: ev.TextDelta(delta=text, parent_tool_call_id=parent), texts, maybe_ids),
    st.builds(lambda text, parent: ev.TextEnd(content=text, parent_tool_call_id=parent), texts, maybe_ids),
    st.builds(lambda: ev.TextRetracted()),
    st.builds(lambda: ev.TurnEnd(usage=parts.UNKNOWN_USAGE, usage_missing=True)),
    st.builds(lambda: ev.Status(phase="retrying")),
    ids.map(lambda call: ev.ToolStart(tool_call_id=call, tool_name="t")),
    ids.map(lambda call: ev.ToolOutput(tool_call_id=call, delta="x")),
    ids.map(lambda call: ev.ToolEnd(tool_call_id=call, tool_name="t", is_error=False)),
    st.builds(
        lambda ask, call: ev.PermissionRequest(request_id=ask, tool_call_id=call, title="t", options=OPTIONS),
        ids,
        maybe_ids,
    ),
    st.builds(lambda ask, call: ev.Question(request_id=ask, tool_call_id=call, text="t"), ids, maybe_ids),
    ids.map(lambda ask: ev.PermissionResolved(request_id=ask, outcome="allowed")),
    ids.map(lambda ask: ev.QuestionResolved(request_id=ask, outcome="answered")),
    st.builds(
        lambda ask, option: Answer(request_id=ask, option_id=option),
        ids,
        st.sampled_from(["allow_once", "reject", "?"]),
    ),
)


def play(*runs, answer=None):
    stream, unique = [ev.WiringManifest(manifest=MANIFEST)], UniqueIds()
    for happenings_of_run in runs:
        run = Run(ev.RunStart(cause="prompt"), "e", unique, stream.append)
        for happening in happenings_of_run:
            run.answer(happening) if isinstance(happening, Answer) else run.admit(happening)
        run.finish(parts.RunResult(status="completed", answer=answer))
    wire = [event.to_wire() for event in stream]
    check_laws(wire)
    return wire


def shown(wire):
    return [event["delta"] for event in wire if event["type"] == "text_delta"]


@given(st.lists(st.lists(happenings, max_size=25), max_size=3), texts)
def test_any_order_of_events_becomes_a_lawful_stream(runs, answer):
    assert [event["type"] for event in play(*runs, answer=answer)].count("done") == len(runs)


def test_repeated_text_is_shown_once_and_unstreamed_text_is_not_lost():
    repeats = [ev.TextDelta(delta="Hel"), ev.TextEnd(content="Hello"), ev.TextEnd(content="Hello")]
    assert shown(play(repeats, answer="Hello\n")) == ["Hel", "lo"]
    assert shown(play([ev.TextEnd(content="One")], answer="Two")) == ["One", "Two"]
    assert shown(play([], [], answer="Same")) == ["Same", "Same"]


def test_a_call_that_is_cut_off_keeps_the_last_whole_lines_that_it_printed():
    sent = []
    run = Run(ev.RunStart(cause="prompt"), "e", UniqueIds(), sent.append)
    run.admit(ev.ToolStart(tool_call_id="c", tool_name="bash"))
    for piece in ("x" * 5000, "\npartial ", "result\n"):
        run.admit(ev.ToolOutput(tool_call_id="c", delta=piece))
    run.cut_off_calls()
    assert sent[-1].output.startswith("partial result\nThe run ended before")


def test_a_call_that_had_a_yes_may_have_run_though_its_next_request_went_unanswered():
    sent = []
    run = Run(ev.RunStart(cause="prompt"), "e", UniqueIds(), sent.append)
    run.admit(ev.ToolStart(tool_call_id="c", tool_name="bash"))
    for request_id in ("first", "second"):
        run.admit(
            ev.PermissionRequest(request_id=request_id, tool_call_id="c", title="?", options=[ALLOW_ONCE])
        )
        run.answer(Answer(request_id="first", option_id=ALLOW_ONCE.option_id))
    assert (len(run.cut_off_calls()), sent[-1].error_code) == (1, "tool.cut_off")
