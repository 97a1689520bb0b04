"""A gateway whose openseek engine is another gateway."""

import json
import shlex

import pytest

from tests.support.driver import each, statuses
from tests.support.world import ALLOW_ALL, TRUNKLINE, builtin, mcp, server, tool, until
from trunkline.events.laws import check_laws


def chain(world, script, inner_settings, outer_settings):
    inner = [TRUNKLINE, "openseek", *world.simulator(script), *world.config(inner_settings, "inner.json")]
    return ["--engine", "openseek", "--engine-command", shlex.join(inner), *world.config(outer_settings)]


@pytest.mark.full
def test_each_call_is_one_card_and_keeps_its_verdict(world):
    steps = [
        {"text": "First.", **mcp("near__echo", word="a")},
        {"text": "Second.", **mcp("far__retool", tools=[tool("die"), tool("fresh")])},
        {"text": "Third.", **builtin("write", path="a.txt", content="new")},
        mcp("far__die"),
        mcp("near__die"),
        {"text": "Done."},
    ]
    inner = {"mcpServers": {"far": server("--tools", "tools.json")}, **ALLOW_ALL}
    flags = chain(world, {"go": steps}, inner, {"mcpServers": {"near": server()}, **ALLOW_ALL})
    events = [json.loads(line) for line in world.cli("run", "--json", *flags, "go").stdout.splitlines()]
    check_laws(events)
    assert statuses(events) == ["completed"]
    shown = [it.get("content") or it["toolName"] for it in events if it["type"] in ("text_end", "tool_start")]
    assert shown == [
        *("First.", "near__echo", "Second.", "far__retool", "Third.", "write"),
        *("far__die", "near__die", "Done."),
    ]
    assert each(events, "tool_start", "diffs")[2][0]["newText"] == "new"
    failures = [(it["server"], it["delivered"]) for it in each(events, "tool_end", "failure") if it]
    assert failures == [("far", "unknown"), ("near", "unknown")]
    (delta,) = each(events, "tool_roster_delta", "delta")
    assert delta["added"] == ["far__fresh"]
    assert len(world.listed("calls")) == len(world.ran()) == 4


@pytest.mark.full
async def test_the_inner_gateways_call_is_asked_once_shown_while_it_runs_and_cancelled(world, launch):
    script = {"go": [mcp("far__hold", until="never")]}
    editor = await launch(*chain(world, script, {"mcpServers": {"far": server()}}, {}))
    editor.answer_with = "allow_once"
    thread = await editor.open()
    prompt = editor.request("session/prompt", sessionId=thread.id, prompt=[{"type": "text", "text": "go"}])
    await until(world.ran)
    assert len(editor.asks()) == 1
    editor.send(method="session/cancel", params={"sessionId": thread.id})
    assert (await prompt)["stopReason"] == "cancelled"
    await editor.close()
    (events,) = world.streams()
    assert each(events, "permission_request", "toolCallId") == each(events, "tool_start", "toolCallId")
    (failure,) = each(events, "tool_end", "failure")
    assert (failure["kind"], failure["delivered"]) == ("cancelled", "unknown")
