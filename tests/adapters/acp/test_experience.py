"""Options, slash commands, terminals, subagents, questions, steering, goals and logging in."""

import json
import stat

import psutil
import pytest

from tests.support.editor import NOTICES, Failed, Thread, values, words
from tests.support.mcp_clients import asking_server
from tests.support.world import ALLOW_ALL, builtin, editors_server, full, mcp, server, until

SYMPHONY = ("--engine", "symphony")
TERMINAL = {"_meta": {"terminal_output": True}}
FORMS = {"elicitation": {"form": {}}}
DONE = {"text": "Done."}


def engine_of(world):
    return psutil.Process(world.model_steps()[-1]["pid"])


def screen(thread):
    """What a terminal shows after all the output, of which a reset wipes what came before."""
    pieces = [it.get("_meta", {}).get("terminal_output", {}).get("data", "") for it in thread.updates()]
    return "".join(pieces).rpartition("\x1bc")[2]


async def test_each_mode_allows_what_it_says_and_is_kept_in_step_both_ways(world, in_memory):
    calls = [mcp(f"files__{tool}") for tool in ("peek", "echo", "environment", "big")]
    rules = [{"tool": "*big", "action": "deny"}, {"tool": "*environment", "action": "ask"}]
    editor = await in_memory({"go": calls}, {"rules": rules})
    editor.answer_with = "reject"
    thread = await editor.open(editors_server())
    modes = thread.opening["modes"]
    assert modes["currentModeId"] == values(thread.opening)["mode"] == "ask"
    assert all("Nothing here is a sandbox" in mode["description"] for mode in modes["availableModes"])
    await thread.prompt("go")
    assert (len(editor.asks()), world.ran()) == (3, [])

    await editor.request("session/set_mode", sessionId=thread.id, modeId="read_only")
    assert values(thread.updates("config_option_update")[-1])["mode"] == "read_only"
    await thread.prompt("go")
    assert (len(editor.asks()), world.ran()) == (5, ["peek"])

    await thread.set("mode", "allow_all")
    assert thread.updates("current_mode_update")[-1]["currentModeId"] == "allow_all"
    await thread.prompt("go")
    assert (len(editor.asks()), world.ran()) == (5, ["peek", "peek", "echo", "environment"])


async def test_the_chosen_model_effort_and_mode_are_back_after_the_engine_restarts(world, launch):
    script = {"slow": [{"wait_for_file": "go"}], "crash": [{"exit": 9}], "call": [mcp("files__echo")]}
    editor = await launch(*world.simulator(script))
    thread = await editor.open(editors_server())
    answer = thread.begin("slow")
    await until(world.model_steps)
    for option, value in {"model": "glm-5.3", "thinking": "no", "mode": "allow_all"}.items():
        await thread.set(option, value)
    world.release()
    assert await answer == "end_turn"  # The change waited for the run.
    with pytest.raises(Failed, match="status 9"):
        await thread.prompt("crash")
    await thread.prompt("call")
    command = " ".join(engine_of(world).cmdline())
    assert "--model glm-5.3" in command
    assert "--thinking no" in command
    assert world.ran() == ["echo"]
    assert thread.updates("usage_update")[-1]["size"] == 1_000_000


async def test_the_gateways_commands_finish_without_a_model_call(world, launch):
    edit = builtin("edit", path="a.txt", old_string="one", new_string="two", start_line=1)
    missed = builtin("edit", path="a.txt", old_string="absent", new_string="x", start_line=1)
    script = {
        "work": [builtin("write", path="a.txt", content="one"), edit, missed, mcp("files__die", n="`*")]
    }
    servers = {"mcpServers": {"files": server(), "gone": {"command": "no-such-program"}}}
    compaction = {"session": {"compaction": {}}}
    editor = await launch(
        *world.simulator(script), *world.config(ALLOW_ALL | servers), capabilities=compaction
    )
    thread = await editor.open()
    await thread.prompt("work")
    offered = thread.updates("available_commands_update")[-1]["availableCommands"]
    assert " ".join(it["name"] for it in offered) == "compact goal tools calls changes undo redo engine"
    steps = len(world.model_steps())

    tools = await thread.prompt("/tools")
    assert "- `files__echo`" in tools
    assert "spawn_failed" in tools
    assert (
        await thread.prompt("/calls") == '- `` files__die {"n":"`*"} ``: **may have run (connection_closed)**'
    )
    for _ in range(2):
        assert "one file" in await thread.prompt("/changes")
        (card,) = thread.cards()
        assert [(it["oldText"], it["newText"]) for it in card["content"]] == [(None, "one"), ("one", "two")]
    assert await thread.prompt("/goal") == "There is no goal."
    await thread.prompt("/compact")
    assert [it["status"] for it in thread.updates("compaction_update")] == ["in_progress", "completed"]
    assert len(world.model_steps()) == steps
    assert await thread.prompt("/usr/bin is a folder") != ""


async def test_a_goals_own_turns_belong_to_its_prompt_and_a_steer_joins_the_run(world, launch):
    hold_the_third = "echo >> turns; if [ $(wc -l < turns) -eq 3 ]; then rm open; else touch open; fi"
    script = {
        "tidy": [{"text": "Tidying.", "wait_for_file": "go"}],
        "forever": [builtin("mbtx", source=hold_the_third), {"text": "More.", "wait_for_file": "open"}],
    }
    editor = await launch(*world.simulator(script), capabilities=NOTICES)
    thread = await editor.open()
    steer = {"sessionId": thread.id, "prompt": [{"type": "text", "text": "gently"}]}
    assert await editor.request("_session/steering", **steer) == {"outcome": "promptRequired"}
    answer = thread.begin("tidy")
    await until(thread.text)
    assert await editor.request("_session/steering", **steer) == {"outcome": "injected"}
    world.release()
    assert await answer == "end_turn"

    answer = thread.begin("/goal forever")
    await until(lambda: thread.text().count("More.") == 3)
    assert not answer.done()
    thread.cancel()
    assert await answer == "cancelled"
    # Only now: the engine reports a steer that just missed its turn after that turn's end.
    assert [it["delivery"] for it in thread.events("human_input")] in (["applied"], ["blocked"])
    assert "goal" in [it["cause"] for it in thread.events("run_start")]
    assert "(forever) still stands, but starts no more turns" in await thread.prompt("/goal")
    await thread.prompt("/goal clear")
    assert await thread.prompt("hi") == "You said: hi"

    assert await thread.begin("/goal forever") == "end_turn"
    assert thread.text().count("More.") == 21
    assert "has stopped" in words(thread.notices("goal")[-1])


@pytest.mark.full
async def test_symphonys_options_commands_and_shell_output_in_a_terminal_card(world, launch, model):
    command = "printf 'one\\033[2J\\n'; until [ -e go ]; do sleep 0.01; done; echo two; exit 3"
    model.script = {"run": [builtin("bash", command=command), DONE]}
    editor = await launch(*SYMPHONY, capabilities=TERMINAL)
    editor.answer_with = "allow_once"
    thread = await editor.open()
    assert (await thread.set("model", "local:second"))["model"] == "local:second"
    answer = thread.begin("run")
    await until(lambda: "one" in screen(thread))
    world.release()
    await answer
    assert model.requests[-1]["model"] == "second"
    (card,) = thread.cards()
    assert card["content"] == [{"type": "terminal", "terminalId": card["toolCallId"]}]
    assert thread.updates("tool_call")[0]["_meta"]["terminal_info"]["cwd"] == str(world.project)
    assert (card["status"], card["_meta"]["terminal_exit"]["exit_code"]) == ("failed", 3)
    live = screen(thread)
    assert live.strip() == "one\\x1b[2J\ntwo"
    offered = [it["name"] for it in thread.updates("available_commands_update")[-1]["availableCommands"]]
    assert {"status", "compact", "calls"} <= set(offered)
    assert "goal" not in offered

    loaded = await editor.load(thread.id)
    assert (loaded.cards(), screen(loaded).strip()) == ([card], live.strip())
    assert values(loaded.opening)["model"] == "local:second"


@pytest.mark.parametrize("capabilities", [{}, full({"subagents": {}})], ids=["cards", "sessions"])
async def test_a_subagent_is_nested_under_its_call_and_its_permission_request_reaches_it(
    world, launch, model, capabilities
):
    model.script = {
        "child work": [builtin("mcp__hub__files__echo", n=1), {"text": "Child got {result}"}],
        "delegate": [builtin("spawn_agent", prompt="child work", label="Helper"), DONE],
        "shell": [builtin("bash", command="echo early; until [ -e go ]; do sleep 0.01; done; exit 4"), DONE],
    }
    editor = await launch(*SYMPHONY, capabilities=capabilities)
    editor.answer_with = "allow_once"
    thread = await editor.open(editors_server())
    assert "Child got" not in await thread.prompt("delegate")
    spawn, *nested = cards = thread.cards()
    assert spawn["status"] == "completed"
    if capabilities:
        running, idle = thread.updates("subagent_update")
        child = Thread(editor, running["sessionId"])
        assert (running["title"], idle["state"]) == ("Helper", {"state": "idle", "stopReason": "end_turn"})
        assert {"type": "session", "sessionId": child.id} in spawn["content"]
        assert editor.asks()[0]["params"]["sessionId"] == child.id
        assert (child.text(), child.cards()[0]["status"], nested) == ('Child got {"n": 1}', "completed", [])
    else:
        assert (nested[0]["title"], nested[0]["status"]) == ("↳ files: echo", "completed")
        assert nested[0]["_meta"]["trunkline/parent"] == spawn["toolCallId"]
        assert 'Child got {"n": 1}' in words(spawn)

    answer = thread.begin("shell")
    await until(lambda: thread.cards() and "early\n" in words(thread.cards()[0]))
    world.release()
    await answer
    assert "Exit code 4" in words(thread.cards()[0])
    assert (await editor.load(thread.id)).cards()[: len(cards)] == cards


async def test_an_engines_question_is_a_form_where_the_editor_has_them(world, launch):
    question = {"type": "question", "requestId": "q", "text": "Which name?", "default": "Bob"}
    script = {"ask": [{"ask": question}, {"text": "{result}"}]}
    editor = await launch(*world.events_engine(script), capabilities=FORMS)
    thread = await editor.open()
    answer = thread.begin("ask")
    ask = await editor.next_ask()
    assert (ask["method"], ask["params"]["message"]) == ("elicitation/create", "Which name?")
    assert ask["params"]["requestedSchema"]["properties"]["answer"]["default"] == "Bob"
    editor.send(id=ask["id"], result={"action": "accept", "content": {"answer": "Ada"}})
    await answer
    assert "Ada" in thread.text()


@pytest.mark.parametrize("era", ["legacy", full("modern")])
@pytest.mark.parametrize("capabilities", [FORMS, {}], ids=["form", "choices"])
async def test_a_servers_question_reaches_the_user(world, launch, era, capabilities):
    script = {kind: [mcp("a__ask", kind=kind), {"text": "{result}"}] for kind in ("pick", "elicit")}
    flags = (*world.simulator(script), *world.config({**ALLOW_ALL, "mcpServers": {"a": asking_server(era)}}))
    editor = await launch(*flags, capabilities=capabilities)
    thread = await editor.open()
    answer = thread.begin("pick")
    ask = await editor.next_ask()
    if capabilities:
        assert ask["params"]["requestedSchema"]["properties"]["size"]["oneOf"][1] == {
            "const": "l",
            "title": "Large",
        }
        editor.send(id=ask["id"], result={"action": "accept", "content": {"size": "l"}})
    else:
        assert [it["name"] for it in ask["params"]["options"]] == ["Small", "Large", "Do not answer"]
        editor.answer(ask, "1")
    await answer
    assert json.loads(thread.text())["result"] == {"action": "accept", "content": {"size": "l"}}
    assert thread.cards()[0]["title"] == "a: ask"

    answer = thread.begin("elicit")
    if capabilities:
        editor.send(id=(await editor.next_ask())["id"], result={"action": "decline"})
    await answer
    assert json.loads(thread.text())["result"] == {"action": "decline"}
    assert bool(thread.notices("question")) != bool(capabilities)


async def test_a_user_without_a_key_is_led_to_the_cure(world, launch):
    flags = world.simulator({}, "--require-key")
    editor = await launch(*flags, greet=False)
    greeting = await editor.request(
        "initialize", protocolVersion=1, clientCapabilities={"auth": {"terminal": True}}
    )
    (method,) = greeting["authMethods"]
    thread = await editor.open()
    for attempt in (thread.prompt("hi"), editor.request("authenticate", methodId=method["id"])):
        with pytest.raises(Failed, match="API key") as failure:
            await attempt
        assert failure.value.code == -32000

    login = world.cli("acp", *flags, *method["args"], input="1\nmy-deepseek-key\n", start_new_session=True)
    assert login.returncode == 0
    assert stat.S_IMODE((world.state / "keys.env").stat().st_mode) == 0o600
    assert await thread.prompt("my-deepseek-key") == "You said: my-deepseek-key"
    assert b"my-deepseek-key" not in world.stored_bytes()
