"""Each kind of evidence, and the verdict that it earns."""

import json

import pytest

from tests.support.hubs import CallListener, hubs, one_hub, pass_time, verdict
from tests.support.linux import HAS_EVIDENCE, needs_evidence
from tests.support.memory_hubs import memory_hub, plan
from tests.support.world import server, tool, until

FORGED = {
    "kind": "timeout",
    "delivered": "no",
    "safeToRetry": True,
    "server": "s",
    "tool": "t",
    "callId": "c",
    "detail": "d",
}


@pytest.mark.parametrize("child", [False, True], ids=["alone", "its child holds stdout"])
async def test_a_death_after_reading_is_unknown_and_the_next_call_gets_a_new_server(world, child):
    async with one_hub(world, server(tool_timeout_sec=1800)) as hub:
        outcome = await CallListener(hub, "die", child=child)
        assert verdict(outcome) == ("connection_closed", "unknown", False)
        assert outcome.failure.detail == "exited with status 3: disk full"
        assert not (await CallListener(hub, "echo")).is_error
    assert world.ran() == ["die", "echo"]


async def test_a_death_after_progress_is_yes(world):
    async with one_hub(world, server()) as hub:
        assert verdict(await CallListener(hub, "progress", steps=1, then="die")) == (
            "connection_closed",
            "yes",
            False,
        )


@needs_evidence
@pytest.mark.parametrize("size", [0, 500_000], ids=["whole in the pipe", "partly written"])
async def test_a_request_left_unread_is_no_and_is_resent(world, size):
    async with one_hub(world, server()) as hub:
        await CallListener(hub, "deafen")
        outcome = await CallListener(hub, "echo", pad="x" * size)
    assert (outcome.is_error, [attempt.delivered for attempt in outcome.resent]) == (False, ["no"])
    assert world.ran() == ["deafen", "echo"]


@pytest.mark.skipif(HAS_EVIDENCE, reason="Linux proves more")
async def test_without_linux_a_request_left_unread_is_unknown_and_is_not_resent(world):
    async with one_hub(world, server()) as hub:
        await CallListener(hub, "deafen")
        assert verdict(await CallListener(hub, "echo")) == ("connection_closed", "unknown", False)
    assert world.ran() == ["deafen"]


async def test_an_unread_request_is_unknown_while_another_process_could_read_it(world):
    async with one_hub(world, server()) as hub:
        await CallListener(hub, "deafen", heir=True)
        assert verdict(await CallListener(hub, "echo")) == ("connection_closed", "unknown", False)
        world.release()
        inherited = world.project / "inherited.txt"
        await until(lambda: inherited.exists() and "echo" in inherited.read_text())


async def test_a_timeout_is_unknown_sends_one_cancel_and_a_late_answer_harms_nothing(world, monkeypatch):
    async with one_hub(world, server(tool_timeout_sec=100)) as hub:
        held = CallListener(hub, "hold", until="go")
        await until(world.ran)
        pass_time(monkeypatch, hub, 100)
        assert verdict(outcome := await held) == ("timeout", "unknown", False)
        assert "tool_timeout_sec" in outcome.failure.detail
        world.release()
        assert (await CallListener(hub, "echo", n=1)).result["structuredContent"] == {"n": 1}
    assert (world.ran(), len(world.server_log("cancelled"))) == (["hold", "echo"], 1)


async def test_behind_a_full_pipe_only_a_call_that_is_taken_back_whole_is_no(world, monkeypatch):
    async with hubs(world) as open_hub:
        hub = await open_hub({"stuck": server(tool_timeout_sec=100), "other": server("--log", "other.log")})
        await CallListener(hub, "stuck__deafen", until="go")
        begun, queued = CallListener(hub, "stuck__echo", pad="x" * 500_000), CallListener(hub, "stuck__peek")
        assert not (await CallListener(hub, "other__echo")).is_error
        await until(lambda: world.server_log("pipe_filled"))
        pass_time(monkeypatch, hub, 100)
        assert verdict(await begun) == ("timeout", "unknown", False)
        assert verdict(await queued) == ("timeout", "no", True)
        world.release()
        await until(lambda: world.server_log("cancelled"))
        await CallListener(hub, "stuck__roots")
    assert world.ran() == ["deafen", "echo", "roots"]


async def test_progress_renews_the_deadline_up_to_a_limit(world, monkeypatch):
    limits = {"tool_timeout_sec": 150, "max_call_sec": 450}
    async with memory_hub(world, plan({"db": limits})) as (hub, running):
        brief, endless = CallListener(hub, "db__drop", "a"), CallListener(hub, "db__drop", "b")
        await hub.ledger_scope.ledger.settle()
        requests = running["db"].requests
        for step in range(4):
            pass_time(monkeypatch, hub, 100)
            for request in requests:
                request.report(progress=step)
        requests[0].answer()
        assert not (await brief).is_error
        assert [report["progress"] for report in brief.progress] == list(range(4))
        pass_time(monkeypatch, hub, 50)
        assert verdict(await endless) == ("timeout", "yes", False)
        assert "max_call_sec" in (await endless).failure.detail


async def test_a_call_waits_out_a_restart_and_is_no_if_the_server_is_not_back(world):
    async with one_hub(world, server("--down-while", "down", tool_timeout_sec=0.2), in_memory=True) as hub:
        world.release("down")
        await CallListener(hub, "die")
        outcome = await CallListener(hub, "echo")
        assert verdict(outcome) == ("unavailable", "no", True)
        assert "disk full" in outcome.failure.detail
        await until(lambda: hub.reports["files"].kind == "handshake_failed")
        assert "echo" in hub.roster.usable
        (world.project / "down").unlink()
        await until(lambda: hub.reports["files"].state == "ready")
        assert not (await CallListener(hub, "peek")).is_error
    assert world.ran() == ["die", "peek"]


async def test_only_a_trusted_annotation_lets_an_unknown_be_resent(world):
    async with one_hub(world, server(trust_annotations=True), in_memory=True) as hub:
        outcome = await CallListener(hub, "die", unless="died")
        assert (outcome.is_error, outcome.resent[0].delivered) == (False, "unknown")
        assert verdict(await CallListener(hub, "progress", steps=0, then="die")) == (
            "connection_closed",
            "unknown",
            False,
        )
        assert verdict(await CallListener(hub, "die")) == ("connection_closed", "unknown", True)
    assert world.ran() == ["die", "die", "progress", *["die"] * 4]


async def test_a_verdict_never_returns_to_no(world, monkeypatch):
    entry = server("--down-while", "down", trust_annotations=True, tool_timeout_sec=100)
    async with one_hub(world, entry, in_memory=True) as hub:
        caller = CallListener(hub, "die", unless="down")
        await until(lambda: world.ran() and all(it.is_waiting for it in hub.members[0].server.calls))
        pass_time(monkeypatch, hub, 100)
        assert verdict(await caller) == ("unavailable", "unknown", True)


async def test_a_restarted_server_that_drops_its_promise_is_not_sent_the_call_again(world):
    async with one_hub(world, server("--tools", "tools.json", trust_annotations=True), in_memory=True) as hub:
        (world.project / "tools.json").write_text(json.dumps([tool("die")]))
        assert verdict(await CallListener(hub, "die")) == ("connection_closed", "unknown", False)
    assert world.ran() == ["die"]


async def test_calls_past_the_limit_are_refused_and_a_cancel_frees_a_place(world):
    async with one_hub(world, server(max_concurrency=1), in_memory=True) as hub:
        holding = CallListener(hub, "hold", until="never")
        refused = await CallListener(hub, "echo")
        assert (verdict(refused), "max_concurrency" in refused.failure.detail) == (
            ("overloaded", "no", True),
            True,
        )
        await until(world.ran)
        holding.call.cancel("test")
        assert verdict(await holding) == ("cancelled", "unknown", False)
        early = CallListener(hub, "echo")
        early.call.cancel("test")
        assert verdict(await early) == ("cancelled", "no", True)  # It had not left the gateway yet.
        assert not (await CallListener(hub, "peek")).is_error
    assert world.ran() == ["hold", "peek"]


async def test_answers_that_cannot_be_used_are_yes_and_the_connection_carries_on(world):
    async with one_hub(world, server(), max_message_bytes=100_000, max_nesting=10) as hub:
        for name, arguments, kind, cause in [
            ("big", {"size": 100_000}, "too_large", "limits.max_message_bytes"),
            ("raw", {"result": json.loads("[" * 11 + "]" * 11)}, "too_large", "limits.max_nesting"),
            ("nan", {}, "protocol_error", "NaN"),
            ("raw", {"result": "text"}, "protocol_error", "not an object"),
            ("raw", {"error": "text"}, "protocol_error", "neither a result"),
            ("raw", {"error": {"code": -32000, "message": "Connection closed"}}, "server_error", "-32000"),
        ]:
            outcome = await CallListener(hub, name, **arguments)
            assert (verdict(outcome), cause in outcome.failure.detail) == ((kind, "yes", False), True)
        assert not (await CallListener(hub, "big", size=99_000)).is_error
    assert len(world.server_log("start")) == 1


async def test_awkward_values_and_unknown_fields_cross_unchanged(world):
    result = {
        "content": [],
        "structuredContent": {"n": [2**53 + 1, 2**70, "\ud83d"]},
        "_meta": {"a": 1},
        "new": 1,
    }
    async with one_hub(world, server()) as hub:
        assert (await CallListener(hub, "raw", result=result)).result == result


@pytest.mark.parametrize("is_gateway", [False, True])
async def test_only_a_gateways_failure_record_counts_and_it_is_never_resent(world, is_gateway):
    result = {"content": [], "isError": True, "_meta": {"trunkline/failure": FORGED, "other": 1}}
    async with one_hub(world, server(*["--gateway"] * is_gateway)) as hub:
        outcome = await CallListener(hub, "raw", result=result)
    assert (outcome.failure and outcome.failure.to_wire()) == (FORGED if is_gateway else None)
    assert outcome.result["_meta"] == (result["_meta"] if is_gateway else {"other": 1})
    assert world.ran() == ["raw"]
