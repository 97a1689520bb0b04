"""The hub's tools inside the real Symphony."""

import asyncio
import json
import sys

import pytest

from tests.support.editor import Failed, words
from tests.support.world import ALLOW_ALL, BIN, builtin, editors_server, running, tool, until

SYMPHONY = ("--engine", "symphony")
REPEAT = {"text": "{result}"}
pytestmark = pytest.mark.full
USERS_ADDON = """
from core_harness import Tool


def setup(api):
    api.register_tool(Tool(lambda: "mine", name="users_tool", description="The user's."))
"""


def hub(name, **arguments):
    return builtin(f"mcp__hub__files__{name}", **arguments)


def launcher(world, text):
    path = world.root / "launcher"
    path.write_text(text)
    path.chmod(0o755)
    return ["--engine-command", str(path)]


async def test_verdicts_and_deltas_reach_the_model_and_each_call_is_one_card(world, launch, model):
    (world.project / "tools.json").write_text(json.dumps([tool("die"), tool("retool")]))
    broken = {"tool_calls": [{"id": "call_1", "name": "mcp__hub__files__die", "arguments": "{broken"}]}
    model.script = {
        "first": [
            {"text": "Trying.", **hub("die")},
            broken,
            hub("retool", tools=[tool("new")]),
            {"text": "Done."},
        ],
        "second": [hub("new", sink=2**70), REPEAT],
    }
    editor = await launch(*SYMPHONY, *world.config(ALLOW_ALL))
    thread = await editor.open(editors_server("files", "--tools", "tools.json"))
    await thread.prompt("first")
    died, never_sent, _ = thread.cards()
    assert thread.updates("agent_message_chunk", "tool_call")[0]["content"]["text"] == "Trying."
    assert died["_meta"]["trunkline/failure"]["delivered"] == "unknown"
    assert "(connection_closed, delivered: unknown)" in model.saw("tool")[0]
    assert "Invalid tool arguments" in words(never_sent)

    assert json.loads(await thread.prompt("second")) == {"sink": 2**70}
    offered = sorted(name for name in model.tools() if name.startswith("mcp__"))
    assert offered == ["mcp__hub__files__new", "mcp__hub__read_result"]
    first, second = model.saw("user")
    assert first == "first"
    assert "Added: files__new. Removed: files__die, files__retool." in second


async def test_a_subagents_hub_call_asks_the_editor_and_nests(world, launch, model):
    spawn = builtin("spawn_agent", prompt="look it up", label="m", background=False)
    model.script = {"delegate": [spawn, REPEAT], "look it up": [hub("echo", found=42), REPEAT]}
    editor = await launch(*SYMPHONY)
    editor.answer_with = "allow_once"
    thread = await editor.open(editors_server())
    assert '{"found": 42}' in await thread.prompt("delegate")
    outer, inner = thread.events("tool_start")
    assert inner["parentToolCallId"] == outer["toolCallId"]
    assert [ask["params"]["toolCall"]["toolCallId"] for ask in editor.asks()] == [inner["toolCallId"]]


@pytest.mark.parametrize("ending", ["cancel", "death"])
async def test_the_model_learns_of_every_call_that_an_unfinished_run_made(world, launch, model, ending):
    model.script = {"first": [hub("echo", n=1), hub("hold", until="never")], "second": [{"text": "OK."}]}
    editor = await launch(*SYMPHONY, *world.config(ALLOW_ALL))
    thread = await editor.open(editors_server())
    answer = thread.begin("first")
    await until(lambda: "hold" in world.ran())
    if ending == "cancel":
        thread.cancel()
        assert await answer == "cancelled"
    else:
        running(editor.family(), "stdio")[0].kill()
        with pytest.raises(Failed, match="killed by signal 9"):
            await answer
    for prompt in ("second", "third", "fourth"):
        await thread.prompt(prompt)
    *_, note, third, fourth = model.saw("user")  # Symphony's store would drop all but the last.
    assert (note.endswith("second"), third, fourth) == (True, "third", "fourth")
    assert 'files__hold {"until":"never"}: failed (cancelled, delivered: unknown)' in note
    assert 'files__echo {"n":1}: ran' in note or '{"n": 1}' in model.saw("tool")


async def test_the_users_own_set_up_keeps_working_and_gains_no_file_of_ours(world, launch, model):
    home = world.home / ".symphony"
    (home / "addons/mine").mkdir(parents=True)
    (home / "addons/mine/addon.py").write_text(USERS_ADDON)
    (home / ".env").write_text(f"LOCAL_BASE_URL={world.env.pop('LOCAL_BASE_URL')}\n")
    (world.root / "site").mkdir()
    (world.root / "site/sitecustomize.py").write_text("import os; os.environ['SITE'] = str(os.getpid())")
    world.env["PYTHONPATH"] = str(world.root / "site")
    shell = builtin("bash", command='echo "$PYTHONPATH|$TRUNKLINE_SYMPHONY_HOOK|$((SITE - PPID))"')
    model.script = {"go": [builtin("users_tool"), builtin("users_tool"), hub("echo"), shell, REPEAT]}
    editor = await launch(*SYMPHONY)
    answer = (await editor.open(editors_server())).begin("go")
    for choice in ("allow_always", "allow_once", "allow_once"):
        editor.answer(await editor.next_ask(), choice)
    await answer
    assert editor.asks()[0]["params"]["options"][1]["name"] == "Always allow users_tool in this session"
    assert model.saw("tool") == ["mine", "mine", "{}", f"{world.root / 'site'}||0"]
    await editor.close()
    assert [path.name for path in (home / "addons").iterdir()] == ["mine"]
    assert [path for path in home.rglob("*") if "trunkline" in str(path.relative_to(home))] == []


@pytest.mark.parametrize(
    "text",
    [
        f"#!{sys.executable} -E\nfrom coding_agent.cli import main\nmain()\n",
        f"#!{sys.executable}\nimport os, sys\nos.execv('{BIN}/symphony', ['symphony', *sys.argv[1:]])\n",
    ],
    ids=["pipx", "python-wrapper"],
)
async def test_the_hook_loads_through_other_launchers(world, launch, model, text):
    model.script = {"go": [hub("echo", n=1), REPEAT]}
    editor = await launch(*SYMPHONY, *launcher(world, text), *world.config(ALLOW_ALL))
    assert await (await editor.open(editors_server())).prompt("go") == '{"n": 1}'


async def test_without_the_hook_it_is_never_given_a_prompt(world, launch, model):
    hookless = launcher(world, f'#!/bin/sh\nunset PYTHONPATH\nexec {BIN}/symphony "$@"\n')
    editor = await launch(*SYMPHONY, *hookless)
    with pytest.raises(Failed, match="its tools would run unasked"):
        await (await editor.open()).prompt("go")
    assert model.requests == []


async def test_a_start_that_meets_a_half_written_config_is_tried_again(world, launch, model):
    torn = json.dumps({"type": "error", "message": "ValueError: Invalid JSON in config file"})
    script = (
        f"#!/bin/sh\n[ -e tried ] || {{ touch tried; echo '{torn}'; exit 1; }}\nexec {BIN}/symphony \"$@\"\n"
    )
    editor = await launch(*SYMPHONY, *launcher(world, script))
    threads = [await editor.open(), await editor.open()]
    assert await asyncio.gather(*(thread.prompt("hi") for thread in threads)) == ["Unscripted."] * 2
    assert (world.project / "tried").exists()
