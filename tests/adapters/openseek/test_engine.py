"""Options, goals and compaction, at the adapter's own interface."""

import json
import shlex

import psutil
import pytest

from tests.support.driver import Driver, each, statuses
from tests.support.world import builtin, until
from trunkline.events import commands as cmd
from trunkline.interfaces.engine import KeyMissing
from trunkline_openseek.engine import engine
from trunkline_openseek.engine.engine import OpenseekEngine
from trunkline_openseek.engine.options import Settings

SHIP = cmd.SetGoal(text="ship it", auto=True)
GO_ON = builtin("finish", answer="More to do.")


def simulated(world, script, *flags):
    return Driver(world, OpenseekEngine, shlex.split(world.simulator(script, *flags)[3]))


def process_of(driver):
    return psutil.Process(driver.engine.child._process.pid)


def test_options_start_from_the_flag_then_the_environment_then_the_default():
    def values(argv, **env):
        options = OpenseekEngine.options_before_start(["openseek", *argv], env)
        assert all(option.takes(option.value) for option in options)
        return {option.category: option.value for option in options}

    assert values([]) == {"model": "default", "thought_level": "default"}
    assert values(["--model=future"], OPENSEEK_MODEL="glm-5.3", OPENSEEK_THINKING="no") == {
        "model": "future",
        "thought_level": "no",
    }
    assert Settings(["--model=future"], {}).window is None


@pytest.mark.parametrize(
    ("model", "more", "keeps_key"),
    [("deepseek-v4-pro", [], True), ("glm-5.3", [], False), ("glm-5.3", ["--api-url=proxy"], True)],
)
def test_a_key_flag_does_not_follow_the_model_to_another_provider(model, more, keeps_key):
    settings = Settings(["--api-key", "secret", *more], {})
    settings.choose({"model": model})
    assert settings.argv == ["--api-key", "secret"] * keeps_key + [*more, "--model", model]


async def test_chosen_options_win_at_the_next_start_and_a_missing_key_is_named(world):
    world.env |= {"DEEPSEEK": "key", "OPENSEEK_THINKING": "max"}
    async with simulated(world, {}, "--require-key", "--model", "deepseek-v4-pro") as driver:
        events = await driver.run("hi")
        [usage] = each(events, "turn_end", "usage")
        assert each(events, "context_usage", "usedTokens") == [
            usage["totalInputTokens"] + usage["outputTokens"]
        ]
        assert each(events, "context_usage", "windowTokens") == [1_000_000]

        driver.chosen |= {"model": "kimi-k2.7-code", "thinking": "no"}
        assert not driver.engine.apply_option("model")
        with pytest.raises(KeyMissing, match="Set KIMI in"):
            await driver.restart()
        world.env["KIMI"] = "key"
        await driver.restart()
        assert "serve --model kimi-k2.7-code --thinking no" in " ".join(process_of(driver).cmdline())
        assert each(await driver.run("again"), "context_usage", "windowTokens") == [262_144]
        assert world.model_saw("user") == ["hi", "again"]


async def test_a_compaction_ends_its_run_however_it_goes(world):
    async with simulated(world, {"<compact>": [{"text": "Summary.", "wait_for_file": "go"}]}) as driver:
        outcome, done = (await driver.run(cmd.Compact()))[-2:]
        assert (outcome["outcome"], done["result"]["error"]["code"]) == ("failed", "compaction_failed")
        await driver.run("hi")
        driver.begin(cmd.Compact())
        assert (await driver.reach("notice"))["code"] == "compacting"
        assert statuses(await driver.run(cmd.Cancel())) == ["cancelled"]
        world.release()
        events = await driver.run(cmd.Compact())
        assert [event["type"] for event in events] == ["notice", "compacted", "done"]
        assert statuses(events) == ["completed"]


async def test_a_goals_runs_are_chained_until_it_is_met_and_steers_keep_their_text(world):
    script = {
        "hold": [builtin("mbtx", source="true", escalated=True), GO_ON],
        "ship it": [builtin("explore", query="q"), builtin("goal", status="met"), {"text": "Shipped."}],
    }
    async with simulated(world, script) as driver:
        driver.begin(cmd.Steer(text="too early"), "hold")
        request = await driver.reach("permission_request")
        for command in (cmd.Steer(text="also this"), SHIP):
            driver.send(command)
        driver.send(cmd.Answer(request_id=request["requestId"], option_id="allow_once"))
        events = await driver.finish()
    assert each(events, "done", "continues") == [True, None]
    first_done = [event["type"] for event in events].index("done")
    assert events[first_done + 1] == {"type": "run_start", "cause": "goal"}
    assert each(events, "goal", "state")[-1] == "cleared"
    assert each(events, "human_input", "delivery") == ["blocked", "applied"]
    assert each(events, "human_input", "text") == ["too early", "also this"]
    assert (
        each(events, "task_progress", "parentToolCallId") == [each(events, "tool_start", "toolCallId")[1]] * 2
    )


async def test_a_goal_stops_at_its_budget_or_a_block_and_only_a_cancel_outlasts_a_restart(world, monkeypatch):
    monkeypatch.setattr(engine, "_GOAL_WAIT_SEC", 600)  # None of these may need the timeout.
    script = {
        "ship it": [GO_ON],
        "stuck": [builtin("goal", status="blocked", reason="why"), GO_ON],
        "wait": [{"text": "Waiting.", "wait_for_file": "never"}],
    }
    async with simulated(world, script) as driver:
        events = await driver.run(SHIP, "ship it")
        assert each(events, "done", "continues") == [True] * 20 + [None]
        assert (events[-2]["state"], events[-1]["type"]) == ("exhausted", "done")
        assert each(await driver.run("ship it"), "done", "continues") == [None]
        assert each(await driver.run(SHIP, "stuck"), "done", "continues") == [None]

        driver.begin(cmd.SetGoal(text="wait", auto=True), "wait")
        await driver.reach("text_delta")
        await driver.restart()
        driver.begin("ship it")
        await driver.reach("run_start")
        assert statuses(await driver.run(cmd.Cancel())) == ["cancelled"]
        await driver.restart()
        assert each(await driver.run("ship it"), "done", "continues") == [None]


@pytest.mark.parametrize("cause", ["timeout", "cancel", "death"])
async def test_a_held_ending_is_released_when_no_turn_follows(world, monkeypatch, cause):
    monkeypatch.setattr(engine, "_GOAL_WAIT_SEC", 0.01 if cause == "timeout" else 600)
    lines = [{"event": "agent_finished", "answer": "a"}, {"event": "marker"}]
    script = {"go": [{"raw": [json.dumps(line) for line in lines], "hang": True}]}
    async with simulated(world, script) as driver:
        driver.begin(SHIP, "go")
        await until(lambda: lines[1] in each(driver.events, "engine_event", "data"))
        assert cause == "timeout" or statuses(driver.events) == []
        if cause == "cancel":
            driver.send(cmd.Cancel())
        elif cause == "death":
            process_of(driver).kill()
            await driver.engine.lost()
        assert statuses(await driver.finish()) == ["completed"]
        if cause != "death":
            process_of(driver).kill()  # It would ignore EOF.
