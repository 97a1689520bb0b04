"""What an agent says, as events."""

import json

import pytest

from tests.adapters.acp.engine.agents import agent, ask, call, can, change, driver, only, sent, text, update
from tests.support.driver import each, statuses
from tests.support.editor import Failed
from tests.support.world import PIXEL, until
from trunkline.events import commands as cmd


def chunk(words, kind="agent_message_chunk", **more):
    return update(kind, content={"type": "text", "text": words}, **more)


def ending(**result):
    return {"end": {"result": result}}


async def test_text_thoughts_plans_usage_and_notices_become_their_events(world):
    plan = [{"content": "Read", "status": "pending", "priority": "high"}, {"content": "?", "status": "odd"}]
    steps = [
        chunk("Hm.", "agent_thought_chunk"),
        chunk("One", messageId="1"),
        chunk("Two", messageId="2"),
        update("plan", entries=plan),
        update("usage_update", used=5, size=9),
        update("notice", severity="warning", title="Low", description="on credit"),
        update("compaction_update", compactionId="c", status="failed", error="no room"),
        ending(stopReason="end_turn", usage={"inputTokens": 3, "outputTokens": 2, "cachedReadTokens": 4}),
    ]
    async with driver(world, {"go": steps}) as engine:
        assert [{key: it[key] for key in it if key != "acp"} for it in await engine.run("go")] == [
            {"type": "reasoning_delta", "delta": "Hm."},
            {"type": "text_delta", "delta": "One", "messageId": "1"},
            {"type": "text_end", "content": ""},
            {"type": "text_delta", "delta": "Two", "messageId": "2"},
            {"type": "plan", "entries": [{"content": "Read", "status": "pending"}]},
            {"type": "context_usage", "usedTokens": 5, "windowTokens": 9},
            {"type": "notice", "level": "warning", "code": "agent", "text": "Low\non credit"},
            {"type": "compaction_outcome", "outcome": "failed", "trigger": "auto", "reason": "no room"},
            {
                "type": "turn_end",
                "usage": {"inputTokens": 3, "totalInputTokens": 7, "outputTokens": 2, "cacheReadTokens": 4},
            },
            {"type": "done", "result": {"status": "completed", "stats": {}}},
        ]


async def test_a_card_waits_for_its_input_and_ends_with_all_that_was_reported(world):
    diff = {"type": "diff", "path": "a.txt", "oldText": "1", "newText": "2"}
    edit = [
        call("c", "edit", kind="edit", status="pending", rawInput={"cwd": "/"}),
        change(
            "c", title="Edit a.txt", rawInput={"path": "a.txt"}, locations=[{"path": "a.txt", "line": 2}, 7]
        ),
        change("c", content=[diff, *text("```\nSaved\n```")], rawOutput={"bytes": 1}),
        change("c", status="completed", kind="new kind"),
        change("c", status="failed"),
    ]
    grown = [
        call("c", "ls", status="in_progress"),
        *(change("c", content=text(it)) for it in ("a", "a", "ab")),
        change("c", status="failed"),
    ]
    terminal = [
        call("c", "ls", kind="execute", content=[{"type": "terminal", "terminalId": "c"}]),
        *(change("c", _meta={"terminal_output": {"terminal_id": "c", "data": it}}) for it in "ab"),
        change("c", status="failed", _meta={"terminal_exit": {"terminal_id": "c", "exit_code": 2}}),
    ]
    path = str(world.project / "a.txt")
    async with driver(world, {"edit": edit, "grown": grown, "terminal": terminal}) as engine:
        events = await engine.run("edit")
        start, end = only(events, "tool_start"), only(events, "tool_end")
        assert (start["toolName"], start["label"], start["args"]) == ("edit", "Edit a.txt", {"path": "a.txt"})
        assert (start["kind"], start["locations"]) == ("edit", [{"path": path, "line": 2}])
        assert (end["isError"], end["output"], end["structured"]) == (False, "Saved", {"bytes": 1})
        assert end["diffs"] == [{"path": path, "oldText": "1", "newText": "2"}]
        assert each(events, "tool_update", "acp")[-1] == {"status": "failed"}
        for phrase in ("grown", "terminal"):
            events = await engine.run(phrase)
            assert (each(events, "tool_output", "delta"), each(events, "tool_end", "output")) == (
                ["a", "b"],
                ["ab"],
            )
        assert only(events, "tool_end")["structured"] == {"exitCode": 2}
        assert "terminalId" not in only(events, "tool_start")


async def test_each_way_to_end_a_prompt_has_its_status(world):
    reasons = ["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled", "invented"]
    script = {reason: [ending(stopReason=reason)] for reason in reasons} | {
        "empty": [ending()],
        "neither": [{"end": {}}],
        "error": [
            {"end": {"error": {"code": -32603, "message": "Internal error", "data": {"details": "401"}}}}
        ],
        "login": [{"end": {"error": {"code": -32000, "message": "Authentication required"}}}],
    }
    logins = {"initialize": {"authMethods": [{"id": "a", "name": "A", "description": "Run `a login`"}]}}
    async with driver(world, script, logins) as engine:
        results = [only(await engine.run(phrase), "done")["result"] for phrase in script]
    assert [it["status"] for it in results[:6]] == [
        "completed",
        "max_tokens",
        "max_steps",
        "refused",
        "cancelled",
        "completed",
    ]
    errors = [it["error"] for it in results[6:]]
    assert [it["code"] for it in errors] == [
        "protocol_error",
        "protocol_error",
        "agent_error",
        "login_needed",
    ]
    assert errors[2]["message"] == "Internal error: 401"
    assert "Run `a login`" in errors[3]["message"]


@pytest.mark.parametrize("is_able", [True, False])
async def test_images_and_steers_go_only_to_an_agent_that_takes_them(world, is_able):
    script = can(promptCapabilities={"image": is_able}) | {"_session/steering": {"outcome": "injected"}}
    script["initialize"]["_meta"] = {"steering": {"supported": is_able}}
    async with driver(world, {"go": [{"until": "cancel"}]}, script) as engine:
        engine.begin(
            cmd.Prompt(text="go", attachments=[cmd.Image(media_type="image/png", data=PIXEL)]),
            cmd.Steer(text="left"),
        )
        assert (await engine.reach("human_input"))["delivery"] == ("applied" if is_able else "blocked")
        engine.send(cmd.Cancel())
        events = await engine.finish()
        assert engine.engine.capabilities == (("steer",) if is_able else ())
    assert (statuses(events), each(events, "notice", "code")) == (
        ["cancelled"],
        [] if is_able else ["no_images"],
    )
    assert [it["type"] for it in sent(world, "session/prompt")[0]["prompt"]] == ["text", "image"][
        : 1 + is_able
    ]


async def test_bad_and_unknown_messages_are_tolerated_and_a_crash_ends_only_its_own_run(world, launch):
    rpc = '{"jsonrpc": "2.0", '
    lines = [
        "Welcome!",
        "[1]",
        rpc + '"id": 99, "result": {}}',
        rpc + '"method": "_vendor/news"}',
        rpc + '"method": "session/update", "params": {"update": 3}}',
        rpc + '"method": "session/update", "params": {"sessionId": "other", "update": {}}}',
    ]
    odd = [
        *({"raw": line} for line in lines),
        update("compaction_summary_chunk"),
        update(["listed"]),
        update("tool_call", toolCallId=5),
        update("config_option_update", configOptions=3),
        change("never announced", status="completed"),
        call("never ended", "slow"),
        {"request": "session/unheard_of"},
        {"request": "session/request_permission"},
        ask("c", [{"optionId": "a", "name": "A", "kind": "maybe"}]),
        {"request": "elicitation/create", "params": {"mode": "url", "message": "Open", "url": "x"}},
        {"request": "fs/read_text_file", "params": {"path": "/a"}},
        {"request": "_vendor/ask", "params": {"huge": "x" * 20_000}},
        {"say": "Still here."},
    ]
    script = {
        "odd": odd,
        "huge": [ending(stopReason="x" * 20_000)],
        "crash": [call("c", "rm"), {"exit": 3}],
        "wait": [{"until": "go"}],
    }
    editor = await launch(*agent(world, script), *world.config({"limits": {"max_message_bytes": 10_000}}))
    thread, other = await editor.open(), await editor.open()
    waiting = other.begin("wait")
    assert await thread.prompt("odd") == "Still here."
    assert [card["status"] for card in thread.cards()] == ["completed", "failed"]
    assert [it["code"] for it in sent(world, None)] == [-32601, -32602, -32602, -32601, -32601, -32600]
    assert len(thread.events("engine_event")) == 9
    with pytest.raises(Failed, match="max_message_bytes"):
        await thread.prompt("huge")
    with pytest.raises(Failed, match=r"^python[\d.]* exited with status 3: out of luck"):
        await thread.prompt("crash")
    assert [card["title"] for card in thread.cards()] == ["rm: may have run"]
    await thread.prompt("next")
    assert thread.notices("conversation_lost")
    world.release()
    assert await waiting == "end_turn"


async def test_a_paused_engine_is_not_read(world):
    async with driver(world, {"go": [chunk("x" * 1000) | {"times": 500}]}) as engine:
        engine.engine.set_paused(True)
        engine.begin("go")
        await until(lambda: sent(world, "session/prompt"))
        assert engine.events == []
        engine.engine.set_paused(False)
        assert len(each(await engine.finish(), "text_delta", "delta")) == 500


@pytest.mark.full
async def test_an_agent_that_asks_without_reading_is_stopped(world, launch):
    editor = await launch(*agent(world, {"go": [{"deaf": "_" + "x" * 100}]}))
    with pytest.raises(Failed, match="closed its pipes"):
        await (await editor.open()).prompt("go")


async def test_chunks_that_come_in_one_write_keep_their_bounds_their_messages_and_their_place(world, launch):
    def line(step, session="agents-own-id"):
        return json.dumps({"method": "session/update", "params": {"sessionId": session, **step}})

    a, b, c = (chunk(it, messageId="1") for it in "abc")
    bare, other = call("t", "bash"), chunk("d", messageId="2")
    lines = [*map(line, (a, b, bare, c, a)), line(b, "another"), *map(line, (other, other))]
    thread = await (await launch(*agent(world, {"go": [{"raw": "\n".join(lines)}]}))).open()
    await thread.prompt("go")
    shown = [it["content"]["text"] for it in thread.updates("agent_message_chunk")]
    assert shown == [*"abcadd"]
    assert [it["messageId"] for it in thread.updates("agent_message_chunk")] == [*"111122"]
    assert each(thread.events(), "text_end", "content") == ["ab", "ca", "dd"]
