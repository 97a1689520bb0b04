"""openseek's rules, against a session that the test plays."""

import pytest

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.failure import Failure
from trunkline.events.hub_parts import ALLOW_ONCE, REJECT, PermissionOption
from trunkline.events.parts import RunResult
from trunkline.events.steers import Steers
from trunkline_openseek import wire
from trunkline_openseek.commands import CommandError, accept_command
from trunkline_openseek.front.lines import Item
from trunkline_openseek.front.scheduler import Scheduler
from trunkline_openseek.front.translate import Transcriber

START = ev.RunStart(cause="prompt")
ALWAYS = PermissionOption(option_id="always", name="Always", kind="allow_always")
REQUEST = ev.PermissionRequest(request_id="r", title="May I?", options=[ALWAYS, ALLOW_ONCE, REJECT])
REJECTED = ev.PermissionResolved(request_id="r", outcome="rejected")


def done(status="completed", **more):
    return ev.Done(result=RunResult(status=status), **more)


class Front:
    def __init__(self, policy="ask", refuses=()):
        self.sent, self.lines = [], []
        self._refuses = refuses
        self.scheduler = Scheduler(self._send, Transcriber(self._give, 1), policy, limit=3)

    def tell(self, command, **fields):
        self.scheduler.accept(accept_command({"command": command, **fields}))

    def hear(self, *events):
        """The names of the lines since the last call."""
        for event in events:
            self.scheduler.observe(event)
        self.heard, self.lines = self.lines, []
        return [line["event"] for line in self.heard]

    def in_turn(self):
        self.tell("prompt", text="hi")
        self.hear(START)
        self.sent.clear()
        return self

    def _send(self, command):
        if command.type in self._refuses:
            raise cmd.CommandRefused("Not here.")
        self.sent.append(command)

    def _give(self, piece):
        if not isinstance(piece, Item):
            self.lines.append(wire.write(piece))


def test_the_queue_is_bounded():
    front = Front().in_turn()
    for _ in range(3):
        front.tell("compact")
    with pytest.raises(CommandError, match="max_queued_prompts"):
        front.tell("prompt", text="more")


def test_an_unused_steer_is_dropped_once_and_after_the_ending():
    front = Front().in_turn()
    front.tell("steer", text=" ")
    front.tell("steer", text="used", submission_id="1")
    front.tell("steer", text="late", submission_id="2")
    steers = Steers()
    heard = front.hear(steers.report("applied"), steers.report("blocked", "late"), done())
    assert heard == ["steer_applied", "agent_finished", "steer_dropped"]
    assert [line.get("submission_id") for line in front.heard] == ["1", None, "2"]


def test_an_engine_without_steers_or_goals_still_answers_each():
    front = Front(refuses=("steer", "set_goal")).in_turn()
    front.tell("steer", text="left")
    front.tell("goal", action="set", text="win")
    assert front.hear(done()) == ["session_error", "goal_updated", "agent_finished", "steer_dropped"]
    assert front.heard[1]["goal"] is None


def test_a_steer_during_a_compaction_is_held_only_for_a_queued_prompt():
    front = Front()
    front.tell("compact")
    assert front.hear(START) == ["compaction_started"]
    front.tell("steer", text="lost")
    front.tell("prompt", text="next")
    front.tell("steer", text="held")
    heard = front.hear(ev.TextDelta(delta="A summary."), ev.Compacted(trigger="manual"), done(), START)
    assert heard == ["steer_dropped", "compaction_finished", "agent_step"]
    assert front.sent[1:] == [cmd.Prompt(text="next"), cmd.Steer(text="held")]


@pytest.mark.parametrize(
    ("events", "error"),
    [
        ([done("cancelled")], "cancelled"),
        ([ev.failed("unsupported", "No /compact.")], "No /compact."),
        ([ev.CompactionOutcome(outcome="noop", trigger="manual"), done()], "noop"),
    ],
)
def test_a_compaction_that_fails_ends_no_turn(events, error):
    front = Front()
    front.tell("compact")
    assert front.hear(START, *events) == ["compaction_started", "compaction_failed"]
    assert front.heard[1]["error"] == error


def test_a_commands_output_goes_with_the_next_prompt_for_the_model():
    front = Front()
    front.tell("steer", kind="command", text="$ ls")
    assert front.hear() == ["steer_applied"]
    for text in ("/tools", "why?", "and?"):
        front.tell("prompt", text=text)
        front.hear(START, done())
    assert [prompt.text for prompt in front.sent] == ["/tools", "$ ls\n\nwhy?", "and?"]


def test_a_goal_is_reported_once_and_gives_way_to_waiting_work():
    front = Front()
    front.tell("goal", action="set", text="win", auto=True)
    assert front.hear() == ["goal_updated"]
    assert front.in_turn().hear(ev.Goal(state="active", text="win")) == []
    front.tell("prompt", text="next")
    goals_turn = [ev.RunStart(cause="goal"), ev.Goal(state="active", remaining=19), done("cancelled")]
    heard = front.hear(done(continues=True), *goals_turn, START)
    assert heard == ["agent_finished", "goal_continue", "agent_step", "agent_aborted", "agent_step"]
    assert front.sent == [cmd.Cancel(), cmd.SetGoal(text="win", auto=True), cmd.Prompt(text="next")]


def test_eof_stops_a_goals_turns():
    front = Front().in_turn()
    front.scheduler.end_input()
    assert not front.scheduler.is_finished
    front.hear(done(continues=True))
    assert front.scheduler.is_finished


@pytest.mark.parametrize(("allow", "option"), [(True, "allow_once"), (False, "reject")])
def test_an_answer_covers_one_call(allow, option):
    front = Front().in_turn()
    assert front.hear(REQUEST) == ["approval_requested"]
    front.tell("approval", id="r", allow=allow)
    assert front.sent == [cmd.Answer(request_id="r", option_id=option)]


def test_never_refuses_unseen():
    front = Front("never").in_turn()
    assert front.hear(REQUEST, REJECTED) == []
    assert front.sent == [cmd.Answer(request_id="r")]


def test_always_allows_all_but_a_call_that_may_have_run():
    earlier = Failure(
        kind="timeout", delivered="unknown", safe_to_retry=False, server="s", tool="t", call_id="c", detail=""
    )
    front = Front("always").in_turn()
    front.hear(REQUEST, REQUEST.model_copy(update={"request_id": "again", "repeats": earlier}))
    assert [answer.option_id for answer in front.sent] == ["allow_once", None]


def test_eof_cancels_a_request():
    front = Front().in_turn()
    front.hear(REQUEST)
    front.scheduler.end_input()
    front.hear(REJECTED)
    assert (front.sent, front.heard[0]["outcome"]) == ([cmd.Answer(request_id="r")], "cancelled")


def test_a_question_is_declined_and_shown():
    front = Front().in_turn()
    assert front.hear(ev.Question(request_id="q", text="Which?")) == ["background_notice"]
    assert front.sent == [cmd.Answer(request_id="q")]
    assert "Which?" in front.heard[0]["content"]


def test_a_subagents_words_are_not_the_answer():
    front = Front().in_turn()
    words = [
        ev.TextDelta(delta="psst", parent_tool_call_id="c"),
        ev.TextEnd(content="psst", parent_tool_call_id="c"),
    ]
    assert front.hear(*words, done()) == ["agent_finished"]
    assert front.heard[0]["answer"] == ""
