"""Hundreds of tools, long results and instructions, as each engine's model gets them."""

import hashlib
import json
import re
import shlex

import pytest

from tests.adapters.acp.engine.agents import agent, can, sent
from tests.support.editor import Failed, Thread
from tests.support.world import (
    ALLOW_ALL,
    TRUNKLINE,
    builtin,
    catalogue,
    full,
    mcp,
    read_lines,
    server,
    tool,
    until,
)

ECHO = {"text": "{result}"}
SYMPHONY = ("--engine", "symphony")


def many(world, tools, **settings):
    files = server("--tools", world.write_json("tools.json", tools))
    return world.config({"mcpServers": {"files": files}, **settings})


def run_events(world, *arguments):
    done = world.cli("run", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("engine", ["openseek", full("symphony"), full("chain")])
async def test_the_300th_tool_is_found_and_called_under_its_own_name(world, launch, model, engine):
    calls = [
        ("search_tools", {"query": "what will the weather be"}),
        ("call_tool", {"tool": "files__t0299", "arguments": {}}),
        ("call_tool", {"tool": "files__t0299", "arguments": {"n": 1}}),
    ]
    model.script = {"go": [*(builtin(f"mcp__hub__{name}", **it) for name, it in calls), ECHO]}
    flags = (
        SYMPHONY
        if engine == "symphony"
        else world.simulator({"go": [*(mcp(name, **it) for name, it in calls), ECHO]})
    )
    if engine == "chain":
        flags = ("--engine", "acp", "--engine-command", shlex.join([TRUNKLINE, "acp", *flags]))
    editor = await launch(*flags, *many(world, catalogue(300), budget={"schema_chars": 10**6}))
    editor.answer_with = "allow_once"
    thread = await editor.open()
    assert await thread.prompt("go") == '{"n": 1}'
    found, wrong, _ = model.saw("tool") if engine == "symphony" else world.model_saw("tool")
    assert json.loads(found)["cards"][0]["tool"] == "files__t0299"
    assert '"required":["n"]' in wrong
    cards = [(it["title"], it["status"]) for it in thread.cards()]
    assert cards == [("search_tools", "completed"), ("files__t0299", "failed"), ("files: t0299", "completed")]
    assert (len(editor.asks()), world.ran(), len(world.listed("calls"))) == (1, ["t0299"], 1)
    if engine != "chain":
        first, last = thread.events("tool_disclosure")
        assert (len(first["deferred"]), first["activated"], last["activated"]) == (300, [], ["files__t0299"])


async def test_a_change_among_deferred_tools_needs_no_restart(world, converse):
    tools = [tool("retool"), tool("brew", description="Make coffee.")]
    script = {
        "retool": [mcp("call_tool", tool="files__retool", arguments={"tools": tools})],
        "coffee": [mcp("search_tools", query="coffee"), ECHO],
    }
    client = await converse(
        *world.simulator(script), *many(world, tools[:1], **ALLOW_ALL, disclosure="always")
    )
    await client.prompt("retool")
    await client.next("tool_roster_delta")
    await client.prompt("coffee")
    assert json.loads(client.text())["cards"][0]["tool"] == "files__brew"
    assert "Added: files__brew" in world.model_saw("user")[-1]
    assert len({step["pid"] for step in world.model_steps()}) == 1


async def test_the_budget_follows_the_window_that_the_engine_reports(world, converse):
    script = {"small": [{"raw": [{"type": "context_usage", "usedTokens": 1, "windowTokens": 8000}]}]}
    flags = (*world.events_engine(script), *many(world, catalogue(50)))
    client = await converse(*flags)
    await client.prompt("hi")
    assert client.events("tool_disclosure") == []
    session_id = client.events("session_info")[0]["sessionId"]
    await client.prompt("small")
    assert len(client.events("tool_disclosure")[0]["deferred"]) == 50
    await client.close()
    manifest = (await (await converse(*flags, "--session", session_id)).next("wiring_manifest"))["manifest"]
    assert manifest["budget"] == {
        "windowTokens": 8000,
        "schemaChars": 4000,
        "instructionChars": 4000,
        "resultChars": 6400,
    }


def test_a_long_result_is_cut_for_the_model_and_read_on_in_that_session_alone(world):
    config = world.config({"mcpServers": {"files": server()}, **ALLOW_ALL})
    events = run_events(world, *world.simulator({"go": [mcp("files__big", size=100_000)]}), *config, "go")
    (cut,) = world.model_saw("tool")
    assert 23_000 < len(cut) <= 24_000
    assert next(it for it in events if it["type"] == "tool_end")["output"][0]["text"] == "x" * 100_000
    onward = json.loads(re.search(r"read_result (\{.*?\})", cut)[1])
    flags = (*world.simulator({"more": [mcp("read_result", **onward | {"offset": 99_990}), ECHO]}), *config)
    assert world.cli("run", *flags, "--session", events[1]["sessionId"], "more").stdout == "x" * 10 + "\n"
    *_, card = (
        it for it in world.listed("sessions", "show", events[1]["sessionId"]) if it["type"] == "tool_end"
    )
    assert (
        json.loads(card["output"][0]["text"])["returnedChars"] == 10
    )  # Not the piece, which may cut a secret.
    assert "not given to this session" in world.cli("run", *flags, "more").stdout


def with_instructions(world, **settings):
    (world.root / "RULES.md").write_bytes("Use tabs.\r\n".encode("utf-16"))
    servers = {
        name: server("--instructions", text)
        for name, text in {"brief": "Be brief.", "wordy": "w" * 9000}.items()
    }
    return world.config({"mcpServers": servers, "instructions_file": "RULES.md", **settings})


async def open_with(editor, text, mode="append", method="session/new", **more):
    prompt = {"mode": mode, "content": [{"type": "text", "text": text}]}
    result = await editor.request(
        method, cwd=str(editor.world.project), mcpServers=[], systemPrompt=prompt, **more
    )
    return Thread(editor, result.get("sessionId") or more["sessionId"])


@pytest.mark.parametrize("engine", ["openseek", "symphony", "acp", full("acp without"), "events"])
async def test_instructions_reach_the_model_once_within_the_budget(world, launch, model, engine):
    (world.project / "theirs.md").write_text("The user's own.")
    flags = {
        "openseek": lambda: world.simulator({}, "--system-prompt-addendum-file", "theirs.md"),
        "symphony": lambda: SYMPHONY,
        "acp": lambda: agent(world, {}, can(sessionCapabilities={"systemPrompt": {}})),
        "acp without": lambda: agent(world, {}),
        "events": lambda: world.events_engine({}),
    }[engine]()
    editor = await launch(*flags, *with_instructions(world, budget={"instruction_chars": 1000}))
    with pytest.raises(Failed, match=r"systemPrompt\.mode"):
        await open_with(editor, "x", "override")
    thread = await open_with(editor, "Speak French.")
    await thread.prompt("one")
    await thread.prompt("two")

    notes = [it["preview"] for it in thread.events("steering_injected")]
    if engine == "openseek":
        (log,) = world.project.glob(".openseek/sessions/*/*.jsonl")
        given = read_lines(log)[0]["system_prompt"]
        assert given.startswith("The user's own.\n\nSpeak French.")
    elif engine == "symphony":
        (given,) = model.saw("system")
    elif engine == "acp":
        given = sent(world, "session/new")[0]["systemPrompt"]["content"][0]["text"]
    else:
        given = notes.pop()
    assert notes == []
    ours = given[given.index("Speak French.") :].rstrip()
    assert re.fullmatch(
        r"Speak French\..*Use tabs\.\n.*brief.*Be brief\..*wordy.*www\n\[The rest is left.*", ours, re.S
    )
    assert 950 < len(ours) <= 1000

    reports = thread.events("wiring_manifest")[0]["manifest"]["instructions"]
    assert [(it["source"], it["chars"], it["cut"]) for it in reports] == [
        *(("client", 13, False), ("project", 10, False)),
        *(("server", 9, False), ("server", 9000, True)),
    ]
    assert reports[2]["digest"] == hashlib.sha256(b"Be brief.").hexdigest()
    way = {"openseek": "system_prompt", "symphony": "system_prompt", "events": "prompt"}.get(engine)
    assert {it.get("delivery") for it in reports} == {way}


async def test_what_changed_since_openseek_fixed_its_system_prompt_comes_with_the_next_prompt(world, launch):
    editor = await launch(*world.simulator({}), *with_instructions(world), record=False)
    thread = await open_with(editor, "Speak French.")
    await thread.prompt("one")
    thread = await open_with(editor, "Speak Dutch.", method="session/resume", sessionId=thread.id)
    await thread.prompt("two")
    await thread.prompt("three")
    assert world.model_saw("user") == ["one", "<gateway-note>\nSpeak Dutch.\n</gateway-note>\n\ntwo", "three"]


@pytest.mark.parametrize("ending", ["crash", "reopen", full("ignore the cancel")])
async def test_an_engine_that_starts_afresh_gets_the_instructions_again(world, launch, ending):
    script = {"crash": [{"exit": 3}], "ignore": [{"text": "…", "silent": True}]}
    editor = await launch(*world.events_engine(script))
    thread = await open_with(editor, "Be brief.")
    assert "Be brief." in await thread.prompt("one")
    assert "Be brief." not in await thread.prompt("two")
    if ending == "reopen":
        thread = await open_with(editor, "Be brief.", method="session/resume", sessionId=thread.id)
    elif ending == "crash":
        with pytest.raises(Failed):
            await thread.begin(ending)
    else:
        answer = thread.begin(ending)
        await until(thread.text)
        thread.cancel()
        assert await answer == "cancelled"
    assert "Be brief." in await thread.prompt("three")


def test_a_rules_file_that_cannot_be_read_is_named(world):
    (world.project / "RULES.md").write_bytes(b"caf\xe9")
    done = world.cli("run", *world.events_engine({}), *world.config({"instructions_file": "RULES.md"}), "hi")
    assert (done.stdout, "RULES.md, line 1: not valid" in done.stderr) == ("You said: hi\n", True)
