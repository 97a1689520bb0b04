"""Work that an agent begins after it has answered a prompt."""

import pytest

from tests.adapters.acp.engine.agents import agent, ask, call, change, driver, sent, update
from tests.support.driver import each, statuses
from tests.support.editor import NOTICES
from tests.support.world import editors_server, until
from trunkline.events import commands as cmd
from trunkline_acp.engine import own_runs

CLAUDE = {"initialize": {"agentInfo": {"name": "@agentclientprotocol/claude-agent-acp", "version": "1"}}}
ANSWER = {"end": {"result": {"stopReason": "end_turn"}}, "goes_on": True}
CLAUDES_END = update(
    "usage_update",
    used=110,
    size=1000,
    cost={"amount": 0.01, "currency": "USD"},
    _meta={"_claude/origin": {"kind": "task-notification"}},
)
WRITE = [call("w", "Write x", name="Write", kind="edit"), ask("w")]


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(own_runs, "TICK_SEC", 0.01)


async def test_it_is_shown_asks_calls_the_hub_keeps_a_prompt_waiting_and_is_loaded(world, launch):
    work = [{"say": "Built."}, *WRITE, change("w", status="completed"), {"say": "Written."}]
    script = {"go": [ANSWER, *work, {"hub": "files__echo"}, CLAUDES_END], "next": [{"say": "Next."}]}
    editor = await launch(*agent(world, script, {"initialize": {"agentInfo": {"name": "any"}}}))
    thread = await editor.open(editors_server())
    await thread.prompt("go")
    first = await editor.next_ask()
    assert thread.text() == "Built."
    editor.answer(first, "yes")
    second = await editor.next_ask()
    waiting = thread.begin("next")
    editor.answer(second, "allow_once")
    assert (await waiting, world.ran()) == ("end_turn", ["echo"])
    assert each(thread.events(), "run_start", "cause") == ["prompt", "engine", "prompt"]
    assert statuses(thread.events()) == ["completed"] * 3
    await editor.close()

    loaded = await (await launch(*agent(world, script))).load(thread.id)
    assert loaded.text() == "Built.Written.Next."
    assert [card["status"] for card in loaded.cards()] == ["completed", "completed"]


async def test_an_agent_that_dies_in_it_is_reported_though_no_prompt_can_fail(world, launch):
    script = {"go": [ANSWER, {"say": "Built."}, {"exit": 3}]}
    thread = await (await launch(*agent(world, script, CLAUDE), capabilities=NOTICES)).open()
    await thread.prompt("go")
    [notice] = await until(lambda: thread.notices("run_failed"))
    assert "status 3" in str(notice)


async def test_it_ends_with_the_agents_own_word_and_what_trails_begins_no_other(world):
    trailing = [change("w", title="Wrote x"), CLAUDES_END, {"say": ""}, update("plan", entries=[])]
    steps = [ANSWER, WRITE[0], change("w", status="completed"), CLAUDES_END, *trailing]
    async with driver(world, {"go": steps}, CLAUDE) as engine:
        engine.begin("go")
        await engine.reach("plan")
        assert each(engine.events, "run_start", "cause") == ["engine"]
        assert statuses(engine.events) == ["completed", "completed"]


async def test_it_ends_when_an_agent_that_has_no_such_word_falls_quiet(world, hurried):
    async with driver(world, {"go": [ANSWER, {"say": "Built."}]}) as engine:
        engine.begin("go")
        await until(lambda: statuses(engine.events) == ["completed", "completed"])


async def test_a_cancel_reaches_the_agent_and_ends_it(world, hurried):
    async with driver(world, {"go": [ANSWER, *WRITE]}, CLAUDE) as engine:
        engine.begin("go")
        await engine.reach("permission_request")
        engine.send(cmd.Cancel())
        await until(lambda: statuses(engine.events) == ["completed", "cancelled"])
        assert await until(lambda: sent(world, None)) == [{"outcome": {"outcome": "cancelled"}}]
        assert sent(world, "session/cancel")


@pytest.mark.full
@pytest.mark.parametrize(("work", "script"), [({"say": "Stray."}, CLAUDE), (WRITE[0], None)])
async def test_one_that_the_agent_never_ends_does_not_keep_a_prompt_out(world, launch, work, script):
    editor = await launch(*agent(world, {"go": [ANSWER, work], "next": [{"say": "Next."}]}, script))
    thread = await editor.open()
    await thread.prompt("go")
    await until(lambda: thread.text() or thread.cards())
    assert await thread.prompt("next") == "Next."


@pytest.mark.parametrize("forms", [{}, {"elicitation": {"form": {}}}])
async def test_an_agent_is_offered_forms_only_if_the_editor_has_them(world, launch, forms):
    thread = await (await launch(*agent(world, {}), capabilities=forms)).open()
    await thread.prompt("go")
    assert sent(world, "initialize")[0]["clientCapabilities"].get("elicitation") == forms.get("elicitation")
