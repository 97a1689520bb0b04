"""The gateway drives a server's task, and its caller gets one ordinary outcome."""

import os
import signal
from itertools import pairwise

import pytest

from tests.support import task_server
from tests.support.hubs import CallListener, one_hub, pass_time, verdict
from tests.support.mcp_clients import ANSWERS, ASKABLE, LEGACY, MODERN, WITH_TASKS, Gateway, said
from tests.support.world import TRUNKLINE, full, until
from trunkline.hub.servers import task_recovery
from trunkline.interfaces.connection import Requester
from trunkline.store.ledger import Query

both_eras = pytest.mark.parametrize("era", ["legacy", "modern"])
ADA = ANSWERS["elicitation/create"]


async def working(world, hub, **arguments):
    """A call whose handle has come, and whose task works until `world.release()`."""
    polls = len(world.server_log("tasks/get"))
    call = CallListener(hub, "required", until="go", **arguments)
    await until(lambda: len(world.server_log("tasks/get")) > polls)
    return call


def kill_server(world):
    os.kill(world.server_log("started")[-1]["pid"], signal.SIGKILL)


def forget_tasks(world):
    for path in (world.project / "tasks").iterdir():
        path.unlink()


@pytest.mark.parametrize("flags", [["legacy"], ["modern"], ["legacy", "--impatient"]])
async def test_each_ending_of_a_task_is_that_of_a_plain_call(world, flags):
    async with one_hub(world, task_server.entry(*flags)) as hub:
        slow = await working(world, hub, n=1)
        ends = "tool_error", "rpc_error", "cancelled"
        error, broken, cancelled = [await CallListener(hub, "required", end=it) for it in ends]
        world.release()
        done = await slow
    assert (done.status, said(done.result)) == ("ok", {"until": "go", "n": 1})
    assert "_meta" not in done.result
    assert slow.progress[0]["message"] == "It is working."
    assert (error.status, error.failure) == ("error", None)
    assert (broken.error, broken.failure.leaves_doubt) == (task_server.BROKEN, False)
    assert verdict(cancelled) == ("cancelled", "yes", False)
    assert world.ran() == ["required"] * 4
    assert not world.server_log("tasks/cancel")


async def test_an_optional_task_is_used_where_there_is_something_to_recover_or_the_client_has_tasks(world):
    async with one_hub(world, task_server.entry("legacy")) as hub:
        for name in ("optional", "look", "plain"):
            # No poll is ever due, so the result comes as soon as it would without a task.
            assert (await CallListener(hub, name, poll_ms=3_000_000)).status == "ok"
        states, listener = [], CallListener(hub, "plain")
        await listener
        listener.finished = states.append
        hub.new_call("other", {"name": "look"}, Requester(hub, on_task=states.append)).start(listener)
        await until(lambda: len(states) > 1)
    assert [it.status for it in states] == ["completed", "ok"]
    assert [bool(it["task"]) for it in world.server_log("ran")] == [True, False, False, False, True]


@both_eras
async def test_a_task_is_taken_up_after_a_restart_unless_it_is_forgotten(world, era):
    async with one_hub(world, task_server.entry(era)) as hub:
        call, server = await working(world, hub), hub.members[0].server
        kill_server(world)
        await until(lambda: server.starts == 2)
        server.restart()
        world.release()
        assert (await call).status == "ok"
        (world.project / "go").unlink()
        call = await working(world, hub)
        forget_tasks(world)
        lost = await call
    assert verdict(lost) == ("unavailable", "yes", False)
    assert lost.failure.leaves_doubt
    assert "no longer knows that task" in lost.failure.detail
    assert world.ran() == ["required"] * 2


@both_eras
async def test_a_cancel_and_a_deadline_reach_the_task(world, era, monkeypatch):
    async with one_hub(world, task_server.entry(era)) as hub:
        cancelled = await working(world, hub, n=1)
        cancelled.call.cancel("the user left")
        assert verdict(await cancelled) == ("cancelled", "yes", False)
        early = CallListener(hub, "required", until="go", slow="handle")
        await until(lambda: len(world.ran()) == 2)
        early.call.cancel("the user left")
        world.release("handle")
        assert verdict(await early) == ("cancelled", "unknown", False)
        await until(lambda: len(world.server_log("tasks/cancel")) == 2)
        long = await working(world, hub, n=2)
        for _ in range(2):  # Each answered poll is a sign of life.
            polls = len(world.server_log("tasks/get"))
            pass_time(monkeypatch, hub, 200)
            await until(lambda polls=polls: len(world.server_log("tasks/get")) > polls + 1)
        assert long.call.outcome is None
        pass_time(monkeypatch, hub, 3600)
        assert verdict(await long) == ("timeout", "yes", False)
        await until(lambda: len(world.server_log("tasks/cancel")) == 3)
    assert {it["task"] for it in world.server_log("tasks/cancel")} == {
        it["task"] for it in world.server_log("ran")
    }


@both_eras
async def test_a_task_that_finishes_despite_a_cancel_is_found_to_have_run(world, era, monkeypatch):
    monkeypatch.setattr(task_recovery, "EVERY_SEC", 0.02)
    async with one_hub(world, task_server.entry(era)) as hub:
        cases = {"done": {"stubborn": True}, "stopped": {}, "broken": {"stubborn": True, "end": "rpc_error"}}
        for name, arguments in cases.items():
            listener = CallListener(hub, "plain")
            await listener
            listener.finished = lambda outcome: None
            params = {"name": "required", "arguments": {"until": "go", **arguments}}
            call = hub.new_call(name, params, Requester(hub))
            call.start(listener)
            await until(lambda listener=listener: listener.progress)
            call.cancel("the user left")
        await until(lambda: len(world.server_log("tasks/cancel")) == 3)
        world.release()
        await until(lambda: not any(it.entry.handle for it in hub.ledger_scope.ledger.calls(Query())))
        found = {it.entry.id: it.finding for it in hub.ledger_scope.ledger.calls(Query()) if it.finding}
    assert list(found) == ["done"]
    assert (found["done"].by, said(found["done"].result)["stubborn"]) == ("server", True)


async def test_a_short_id_that_a_restarted_server_gives_to_another_task_is_not_followed(world):
    async with one_hub(world, task_server.entry("legacy")) as hub:
        call = await working(world, hub, id="1")
        # Its polls would see the other task at once, so that one is put in place while no server runs.
        os.kill(world.server_log("started")[-1]["pid"], signal.SIGSTOP)
        (world.project / "tasks/1").write_text('{"id": "1", "created": "2026-02-02T00:00:00Z"}')
        kill_server(world)
        assert verdict(await call) == ("unavailable", "yes", False)


@both_eras
async def test_each_of_two_tasks_asks_its_own_caller_once(world, era):
    async with one_hub(world, task_server.entry(era)) as hub:
        calls = [CallListener(hub, "required", ask=True, n=n) for n in range(2)]
        await until(lambda: all(it.questions for it in calls) and len(world.server_log("tasks/get")) > 4)
        for n, call in enumerate(calls):
            call.questions[0]({"result": {"action": "accept", "content": {"name": str(n)}}})
        results = [said((await it).result) for it in calls]
    assert [(it["n"], it["answer"]["content"]["name"]) for it in results] == [(0, "0"), (1, "1")]
    assert [len(it.questions) for it in calls] == [1, 1]


async def test_a_modern_task_whose_question_gets_no_answer_is_cancelled(world):
    async with one_hub(world, task_server.entry("modern")) as hub:
        call = CallListener(hub, "required", ask=True)
        (await until(lambda: call.questions))[0]({"error": {"code": -32601, "message": "nobody is there"}})
        assert verdict(outcome := await call) == ("protocol_error", "yes", False)
        await until(lambda: world.server_log("tasks/cancel"))
    assert "nobody is there" in outcome.failure.detail


@pytest.mark.full
@both_eras
async def test_polls_keep_the_servers_interval_and_outlast_an_outage(world, era):
    async with task_server.on_http(world, era) as entry, one_hub(world, entry) as hub:
        call = await working(world, hub, poll_ms=200)
        await until(lambda: len(world.server_log("tasks/get")) >= 3)
        polls = [it["at"] for it in world.server_log("tasks/get")]
        world.release("down")
        await until(lambda: len(world.server_log("turned away")) >= 2)
        (world.project / "down").unlink()
        world.release()
        assert (await call).status == "ok"
    assert min(later - earlier for earlier, later in pairwise(polls)) >= 0.19
    assert world.ran() == ["required"]


@pytest.mark.parametrize(
    ("era", "revision"), [full(*it) for it in [("legacy", MODERN), ("modern", LEGACY), ("modern", MODERN)]]
)
async def test_a_client_without_tasks_answers_a_tasks_question(world, era, revision):
    async with task_server.on_http(world, era) as entry:
        gateway = await Gateway.start(world, "stdio", {"jobs": entry})
        try:
            client = await gateway.connect(revision, ASKABLE)
            result = await client.call("jobs__required", ask=True)
        finally:
            await gateway.close()
    assert said(result)["answer"]["content"] == ADA["content"]
    assert world.server_log("ran")[0]["task"] not in str([result.get("_meta"), client.questions])


@pytest.mark.full
async def test_a_client_with_tasks_gets_its_handle_through_two_gateways(world, serve):
    settings = {"mcpServers": {"jobs": task_server.entry("legacy")}, "limits": {"server_wait_sec": 30}}
    inner = {"command": TRUNKLINE, "args": ["mcp", *world.config(settings, "inner.json")]}
    gateway = await serve("stdio", {"in": inner | {"startup_timeout_sec": 60}})
    client = await gateway.connect(LEGACY, WITH_TASKS)
    begun = await client.request("tools/call", name="in__jobs__required", arguments={"until": "go"}, task={})
    assert begun["task"]["status"] == "working"
    world.release()
    assert said(await client.request("tasks/result", taskId=begun["task"]["taskId"])) == {"until": "go"}
    assert said(await client.call("in__jobs__required", n=1)) == {"n": 1}
