"""Starting an agent, its settings, and its sessions."""

import sys

import pytest

from tests.adapters.acp.engine.agents import agent, call, can, driver, only, sent, update
from tests.support.driver import Driver, each, statuses
from tests.support.editor import NOTICES, Failed, values
from tests.support.world import read_lines, until
from trunkline.events import commands as cmd
from trunkline.interfaces.engine import EngineError
from trunkline_acp.engine.engine import AcpEngine

MODES = {"currentModeId": "build", "availableModes": [{"id": it, "name": it} for it in ("build", "plan")]}
REFUSAL = {"error": {"code": -32603, "message": "Not today"}}


def options(model):
    group = {"group": "g", "name": "G", "options": [{"value": it, "name": it} for it in ("small", "large")]}
    return {
        "configOptions": [
            {"id": "model", "name": "Model", "type": "select", "currentValue": model, "options": [group]},
            {"id": "fast", "name": "Fast", "type": "boolean", "currentValue": False},
            {"id": "heat", "name": "Heat", "type": "slider", "currentValue": 3},
        ]
    }


def said(kind, words):
    return update(f"{kind}_message_chunk", content={"type": "text", "text": words})["update"]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ({"initialize": {"protocolVersion": 2}}, "speaks ACP version 2"),
        (
            {"session/new": {"error": {"code": -32000, "message": "Who?"}}},
            "Who\\?\nLog in with the agent itself",
        ),
        ({"session/new": {"sessionId": 7}}, "has no sessionId"),
    ],
)
async def test_a_start_that_fails_names_the_cause(world, script, cause):
    with pytest.raises(EngineError, match=cause):
        await driver(world, {}, script).__aenter__()


async def test_a_log_record_on_stdout_is_reported_as_the_cause(world):
    script = """echo '{"level":"fatal","msg":"no token"}'; exit 1"""
    with pytest.raises(EngineError, match=r"exited with status 1: it printed .*no token"):
        await Driver(world, AcpEngine, ["sh", "-c", script]).__aenter__()


async def test_a_command_that_is_no_agent_is_reported_with_its_last_words(world):
    with pytest.raises(EngineError, match="did not answer initialize: it exited with status 1: usage"):
        await Driver(world, AcpEngine, [sys.executable, "-ISc", "raise SystemExit('usage')"]).__aenter__()


@pytest.mark.parametrize(
    ("script", "methods", "notices"),
    [
        (can(loadSession=True, sessionCapabilities={"resume": {}}), ["session/resume"], []),
        (can(loadSession=True), ["session/load"], []),
        (
            can(loadSession=True) | {"session/load": REFUSAL},
            ["session/load", "session/new"],
            ["conversation_lost"],
        ),
        ({}, ["session/new"], ["conversation_lost"]),
    ],
)
async def test_a_restart_keeps_the_conversation_if_the_agent_can(world, script, methods, notices):
    async with driver(world, {}, script | {"replay": [said("agent", "Old")]}) as engine:
        await engine.run("first")
        engine.begin()
        await engine.restart()
        assert engine.engine.can_resume == bool(script)
        assert (each(engine.events, "notice", "code"), each(engine.events, "text_delta", "delta")) == (
            notices,
            [],
        )
    again = read_lines(world.project / "agent.log")[4:]
    assert [it["method"] for it in again] == methods
    assert {it["params"]["mcpServers"][0]["name"] for it in again} == {"hub"}


async def test_a_prompt_that_is_cancelled_behind_an_option_is_never_sent(world):
    async with driver(world, {}, {"session/new": options("small")}) as engine:
        engine.chosen["fast"] = True
        engine.engine.apply_option("fast")
        assert statuses(await engine.run("go", cmd.Cancel())) == ["cancelled"]
    assert sent(world, "session/prompt") == []
    assert sent(world, "session/set_config_option")[0].items() >= {"type": "boolean", "value": True}.items()


async def test_options_modes_commands_and_the_title_pass_through_and_outlast_a_crash(world, launch):
    review = {"name": "review", "description": "Review", "input": {"hint": "a branch"}}
    news = [
        update("available_commands_update", availableCommands=[review]),
        update("session_info_update", title="Named"),
    ]
    script = {
        "session/new": options("small") | {"modes": MODES},
        "session/set_config_option": options("large"),
        "session/set_mode": REFUSAL,
    }
    prompts = {
        "news": news,
        "plan": [update("current_mode_update", currentModeId="plan")],
        "crash": [{"exit": 1}],
    }
    editor = await launch(*agent(world, prompts, script), capabilities=NOTICES)
    thread = await editor.open()
    assert values(thread.opening) == {
        "model": "small",
        "fast": "false",
        "mode": "build",
        "mcp_mode": "ask",
    }

    def shown():
        return values(thread.updates("config_option_update", ever=True)[-1])

    await thread.set("model", "large")
    await thread.set("engine_mode", "plan")
    await until(lambda: thread.notices("option_refused"))
    await thread.prompt("news")
    assert (shown()["model"], shown()["mode"]) == ("large", "build")
    assert review in thread.updates("available_commands_update")[-1]["availableCommands"]
    assert thread.updates("session_info_update")[-1]["title"] == "Named"
    await thread.prompt("plan")
    assert shown()["mode"] == "plan"

    with pytest.raises(Failed):
        await thread.prompt("crash")
    await thread.prompt("again")
    assert [it["value"] for it in sent(world, "session/set_config_option")] == ["large", "large"]
    assert shown()["model"] == "large"


async def test_the_agents_own_sessions_are_listed_beside_ours_and_can_be_continued(world, launch):
    cwd = str(world.project)
    listed = [
        {"sessionId": it, "cwd": cwd, "title": it, "updatedAt": "2020-01-02T03:04:05Z"}
        for it in ("agents-own-id", "old")
    ]
    replay = [
        said("user", "Hel"),
        said("user", "lo"),
        call("c", "ls", status="completed")["update"],
        said("agent", "Hi"),
    ]
    script = can(loadSession=True, sessionCapabilities={"list": {}}) | {
        "session/list": {"sessions": [*listed, "bad"], "nextCursor": "stuck"},
        "replay": replay * 2,
    }
    editor = await launch(*agent(world, {"go": [{"say": "On"}]}, script))
    ours = await editor.open()
    await ours.prompt("go")
    sessions = (await editor.request("session/list", cwd=cwd))["sessions"]
    assert [it["sessionId"] for it in sessions] == [ours.id, "agent-old"]
    old = await editor.load("agent-old")
    assert (old.text("user_message_chunk"), old.text(), len(old.cards())) == ("HelloHello", "HiHi", 2)
    await old.prompt("go")
    assert sent(world, "session/prompt")[-1]["sessionId"] == "old"
    assert only(old.events(), "text_end")["content"] == "On"


async def test_an_agent_that_cannot_load_a_session_is_not_asked_to(world, launch):
    editor = await launch(*agent(world, {}))
    with pytest.raises(Failed, match="There is no session"):
        await editor.load("agent-old")
    assert (len(sent(world, "initialize")), sent(world, "session/load")) == (1, [])


async def test_malformed_modes_do_not_cost_the_options(world):
    async with driver(world, {}, {"session/new": options("small") | {"modes": []}}) as engine:
        assert [it["id"] for it in (await engine.reach("session_info"))["options"]] == ["model", "fast"]
