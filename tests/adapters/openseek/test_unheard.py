"""Shell commands inherit openseek's stdin, and can take the lines that were meant for it."""

import shlex

import pytest

from tests.support.driver import Driver, each, statuses
from tests.support.editor import NOTICES, words
from tests.support.world import builtin, full, until
from trunkline.events import commands as cmd
from trunkline_openseek.engine import unheard
from trunkline_openseek.engine.engine import OpenseekEngine
from trunkline_openseek.engine.unheard import SentCommands

PROMPT, STEER, GOAL = cmd.Prompt(text="p"), cmd.Steer(text="s"), cmd.SetGoal(text="g")
TEAR = "dd bs=1 count=1"


def taking(command, **more):
    return {**builtin("shell", cmd=f"touch reading; {command}", **more), "takes_stdin": True}


def send(sent, command, heard=slice(0)):
    before, _, after = sent.add(command, {"command": command.type})
    for marker in [before, after][heard]:
        assert sent.take_refusal(f"unknown command: {marker['command']}")


@pytest.mark.parametrize(
    ("heard", "is_heard"), [(slice(0), False), (slice(1), False), (slice(1, 2), False), (slice(2), True)]
)
def test_a_command_is_heard_only_between_two_refused_markers(heard, is_heard):
    sent = SentCommands()
    send(sent, PROMPT, heard)
    assert not sent.take_refusal("unknown command: prompt")
    assert (sent.are_all_heard, sent.without_effect()) == (is_heard, [PROMPT])
    sent.work_began()
    assert (sent.are_all_heard, sent.without_effect()) == (True, [])


def test_a_goal_is_repeated_in_place_but_a_prompt_never_is():
    sent = SentCommands()
    send(sent, GOAL)
    assert [(lines := sent.repeat()) and lines[1] for _ in range(3)] == [{"command": "set_goal"}] * 2 + [None]
    sent = SentCommands()
    send(sent, PROMPT)
    assert sent.repeat() is None


def test_a_steers_report_skips_an_earlier_one_that_was_taken():
    sent = SentCommands()
    send(sent, STEER)
    send(sent, cmd.Steer(text="heard"), slice(2))
    sent.steer_reported()
    sent.work_ended()
    assert (sent.drop_late_steers(), sent.without_effect()) == (["s"], [])


@pytest.mark.parametrize("thief", ["cat > taken", full("read x; read y"), TEAR], ids=["all", "lines", "torn"])
async def test_a_prompt_that_a_background_job_takes_runs_once_after_a_restart(world, launch, thief):
    script = {"watch": [taking(thief, run_in_background=True), {"text": "Started."}]}
    thread = await (await launch(*world.simulator(script, generation="A"), capabilities=NOTICES)).open()
    assert await thread.prompt("watch") == "Started."
    assert await thread.prompt("hello") == "You said: hello"
    assert "reading its input" in words(thread.notices("engine_restarted")[0])
    assert [it for it in world.model_saw("user") if "background job" not in it] == ["watch", "hello"]
    assert len({step["pid"] for step in world.model_steps()}) == 2


async def test_a_prompt_is_not_sent_again_when_only_a_marker_was_taken(world, launch):
    script = {"watch": [taking("read x", run_in_background=True), {"text": "Started."}]}
    thread = await (await launch(*world.simulator(script, generation="A"))).open()
    await thread.prompt("watch")
    assert await thread.prompt("hello") == "You said: hello"
    await thread.prompt("again")
    assert world.model_saw("user").count("hello") == 1
    assert len({step["pid"] for step in world.model_steps()}) == 1


@pytest.mark.parametrize("thief", ["grep TODO", TEAR], ids=["all", "torn"])
async def test_a_steer_that_a_command_takes_goes_on_with_the_run(world, launch, thief):
    script = {"in src": [{"text": "Found."}], "search": [taking(thief), {"wait_for_file": "never"}]}
    editor = await launch(*world.simulator(script, generation="A"))
    thread = await editor.open()
    answer = thread.begin("search")
    await until(lambda: (world.project / "reading").exists() and thread.cards())
    await editor.request(
        "_session/steering", sessionId=thread.id, prompt=[{"type": "text", "text": "in src"}]
    )
    assert (await answer, thread.text().endswith("Found.")) == ("end_turn", True)
    assert [it["delivery"] for it in thread.events("human_input")] == ["applied"]
    first, second = world.model_saw("user")
    assert (first, second.endswith("in src")) == ("search", True)
    if thief.startswith("grep"):
        assert "cut off, and may have run" in second
        assert thread.cards()[0]["status"] == "failed"


async def test_a_turn_outlives_a_torn_line_and_is_then_the_engines_last(world):
    script = {"go": [taking(TEAR), {"text": "Finished.", "wait_for_file": "go"}]}
    async with Driver(
        world, OpenseekEngine, shlex.split(world.simulator(script, generation="A")[3])
    ) as driver:
        driver.begin("go")
        await until((world.project / "reading").exists)
        driver.send(cmd.Cancel())
        await driver.reach("text_delta")
        world.release()
        assert statuses(await driver.finish()) == ["completed"]
        assert "reading its input" in await driver.engine.lost()
        assert (driver.engine.unheard, each(driver.events, "notice", "code")) == ([], [])


async def test_a_taken_steer_whose_turn_has_ended_is_reported_and_costs_no_restart(world, monkeypatch):
    monkeypatch.setattr(unheard, "_UNHEARD_SEC", 600)
    script = {"go": [taking("cat > taken", run_in_background=True), {"text": "Done.", "wait_for_file": "go"}]}
    async with Driver(
        world, OpenseekEngine, shlex.split(world.simulator(script, generation="A")[3])
    ) as driver:
        driver.begin("go")
        await driver.reach("text_delta")
        driver.send(STEER)
        world.release()
        await driver.finish()
        monkeypatch.setattr(unheard, "_UNHEARD_SEC", 0.01)
        driver.engine.set_paused(False)  # It starts the wait afresh.
        report = await driver.reach("human_input")
        assert (report["delivery"], report["text"], driver.engine.child.ended.is_set()) == (
            "blocked",
            "s",
            False,
        )
