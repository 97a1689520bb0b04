"""What an agent reports late: a command's output, a step's usage, and the answer to a cancelled prompt."""

from pathlib import Path

import pytest

from tests.adapters.acp.engine.agents import agent, call, change, update
from tests.adapters.acp.engine.test_relay import EXIT, NEW_TERMINAL, drawn, events_of, printing, steps_of
from tests.support.world import until
from trunkline.interfaces.workspace import Workspace
from trunkline.redaction import REDACTOR
from trunkline.wire import rpc
from trunkline_acp.engine.agents import KNOWN
from trunkline_acp.engine.calls.tool_calls import Calls
from trunkline_acp.engine.handshake import Agent
from trunkline_acp.engine.translate import Translator
from trunkline_acp.front.handshake import Abilities

CODEX = {"initialize": {"agentInfo": {"name": "@agentclientprotocol/codex-acp", "version": "1"}}}
BEGUN = [call("c", "serve", status="in_progress", **NEW_TERMINAL), change("c", _meta=printing("early\n"))]
LATE = [change("c", _meta=printing(it)) for it in ("la", "te\n")]
ENDED = change("c", status="completed", _meta=EXIT)
USAGE = {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110, "cachedReadTokens": 60}


def translated(name, steps, answer, later=()):
    calls = Calls(Workspace(Path("/")), (), lambda tool: False, is_gateway=False, habits=KNOWN[name])
    translator = Translator(Agent(), calls)

    def hear(steps):
        return [event for step in steps for event in translator.translate(step["update"])]

    return [*hear(steps), *translator.end_run(rpc.Result(answer), is_command=False), *hear(later)]


def outlasting(later, begun=BEGUN):
    return translated("@agentclientprotocol/codex-acp", begun, {"stopReason": "end_turn"}, later)


def test_output_after_a_calls_end_is_shown_live_and_after_a_load():
    sent = [*BEGUN, change("c", status="completed"), *LATE, change("c", _meta=EXIT)]
    events = events_of(sent)
    assert drawn(steps_of(events)) == drawn(steps_of(events, is_load=True)) == drawn(sent)


def test_a_command_that_outlasts_its_run_keeps_its_card():
    assert drawn(steps_of(outlasting(LATE))) == drawn([*BEGUN, *LATE])
    events = outlasting([*LATE, ENDED])
    assert drawn(steps_of(events)) == drawn(steps_of(events, is_load=True)) == drawn([*BEGUN, *LATE, ENDED])
    assert drawn(steps_of(events, Abilities()))["content"][0]["content"]["text"] == "```\nearly\nlate\n```"
    assert [it.structured for it in events if it.type == "tool_end"] == [{"stillRunning": True}]


def test_a_secret_that_is_printed_in_pieces_is_in_no_event():
    REDACTOR.add(["zq-first-second-third"])
    first, *rest = (change("c", _meta=printing(it)) for it in ("zq-first", "-second", "-third zq-"))
    events = outlasting([*rest, ENDED], [*BEGUN, first])
    assert drawn(steps_of(events))["screen"].endswith("early\nzq-first-second-third zq-")
    kept = b"".join(REDACTOR.encode(it) for it in events if it.type != "tool_output")
    assert not any(it in kept for it in (b"zq-first", b"-second", b"-third"))


@pytest.mark.parametrize("ending", ["agent", "gateway"])
async def test_a_command_that_is_left_running_ends_with_its_agent(launch, world, ending):
    steps = [*BEGUN, {"end": {"result": {"stopReason": "end_turn"}}, "goes_on": True}, {"until": "go"}]
    flags = agent(world, {"serve": [*steps, {"exit": 1}]}, CODEX)
    editor = await launch(*flags)
    await (thread := await editor.open()).prompt("serve")
    assert [it["status"] for it in thread.cards()] == ["in_progress"]
    if ending == "agent":
        world.release()
    else:
        await editor.kill()
        thread = await (await launch(*flags)).load(thread.id)
    await until(lambda: [it["status"] for it in thread.cards()] == ["failed"])


def test_qwens_steps_have_their_usage():
    def said(text, **more):
        return update("agent_message_chunk", content={"type": "text", "text": text}, **more)

    report = said("", _meta={"usage": USAGE})
    subagents = said("", _meta={"usage": USAGE, "parentToolCallId": "c"})
    steps = [said("I will."), call("c", "Shell"), report, subagents, ENDED, said("Done."), report]
    events = translated("qwen-code", steps, {"stopReason": "end_turn", "_meta": {"a": 1}})
    ends = [it for it in events if it.type == "turn_end"]
    assert [(it.usage.input_tokens, it.usage.total_input_tokens) for it in ends] == [(40, 100)] * 2
    assert ends[-1].acp == {"_meta": {"a": 1}}


async def test_the_rest_of_a_settings_update_and_a_cancelled_runs_usage_reach_the_editor(launch, world):
    titled = update("session_info_update", title="T", updatedAt="2026-01-01T00:00:00Z", _meta={"a": 1})
    commands = update("available_commands_update", availableCommands=[], _meta={"skills": ["s"]})
    answer = {"stopReason": "cancelled", "usage": USAGE, "_meta": {"b": 2}}
    steps = [titled, commands, {"end": {"result": answer}}]
    editor = await launch(*agent(world, {"go": steps}))
    await (thread := await editor.open()).begin("go")
    assert [it["result"] for it in editor.messages if "result" in it][-1] == answer
    assert thread.updates("session_info_update")[-1] == titled["update"]
    assert thread.updates("available_commands_update")[-1]["_meta"] == {"skills": ["s"]}
