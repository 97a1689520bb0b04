"""Tasks for clients that have them, in each pairing of the client's revision and the server's."""

import asyncio

import pytest

from tests.support import task_server
from tests.support.mcp_clients import ANSWERS, ASKABLE, LEGACY, MODERN, PREFIX, WITH_TASKS, Refused, said
from tests.support.world import full, until

FAILURE, RELATED = "trunkline/failure", PREFIX + "related-task"
ENDED = ("completed", "failed", "cancelled")
each_revision = pytest.mark.parametrize("revision", [LEGACY, MODERN])
each_pairing = pytest.mark.parametrize(
    ("revision", "era"),
    [(LEGACY, "modern"), (MODERN, "legacy"), full(LEGACY, "legacy"), full(MODERN, "modern")],
)


def jobs(era="legacy", **settings):
    return {"jobs": task_server.entry(era, **settings)}


def connect(gateway, revision, token=None):
    return gateway.connect(revision, ASKABLE | WITH_TASKS, token)


async def start(client, tool="jobs__required", meta=None, **arguments):
    """The task's id."""
    params = {"name": tool, "arguments": arguments, "_meta": meta or {}}
    if client.revision == MODERN:
        return (await client.request("tools/call", **params))["taskId"]
    return (await client.request("tools/call", **params, task={}))["task"]["taskId"]


async def reaches(client, task_id, *statuses):
    async with asyncio.timeout(30):
        while (state := await client.request("tasks/get", taskId=task_id))["status"] not in statuses:
            await asyncio.sleep(0.02)
    return state


async def result_of(client, task_id):
    if client.revision != MODERN:
        return await client.request("tasks/result", taskId=task_id)
    state = await reaches(client, task_id, *ENDED)
    if "error" in state:
        raise Refused(state["error"])
    return state["result"]


async def assert_unknown(client, task_id):
    last = "tasks/update" if client.revision == MODERN else "tasks/result"
    for method in ("tasks/get", "tasks/cancel", last):
        with pytest.raises(Refused, match="no task with that id") as refusal:
            await client.request(method, taskId=task_id, inputResponses={})
        assert refusal.value.code == -32602


@each_pairing
async def test_a_task_is_relayed_to_each_kind_of_ending(world, serve, revision, era):
    client = await connect(await serve("stdio", jobs(era)), revision)
    task_id = await start(client, until="go")
    state = await client.request("tasks/get", taskId=task_id)
    assert (state["status"], state["statusMessage"]) == ("working", "It is working.")
    (world.project / "go").touch()
    result = await result_of(client, task_id)
    assert said(result) == {"until": "go"}
    assert result.get("_meta", {}).get(RELATED) == (None if revision == MODERN else {"taskId": task_id})
    assert (await result_of(client, task_id))["content"] == result["content"]

    task_id = await start(client, ask=True)
    state = await reaches(client, task_id, "input_required")
    if revision == MODERN:
        responses = {key: ANSWERS[it["method"]] for key, it in state["inputRequests"].items()}
        await client.request("tasks/update", taskId=task_id, inputResponses=responses | {"unasked": {}})
    assert said(await result_of(client, task_id))["answer"]["content"] == {"name": "Ada"}
    if revision == LEGACY:
        assert [it["params"]["_meta"][RELATED] for it in client.questions] == [{"taskId": task_id}]
        heard = [it["status"] for it in client.heard("tasks/status") if it["taskId"] == task_id]
        assert ("input_required" in heard, heard[-1]) == (True, "completed")

    task_id = await start(client, end="tool_error")
    assert (await result_of(client, task_id))["isError"]
    status = "failed" if (revision, era) == (LEGACY, "legacy") else "completed"
    assert (await reaches(client, task_id, *ENDED))["status"] == status

    task_id = await start(client, end="rpc_error")
    with pytest.raises(Refused, match="the job broke"):
        await result_of(client, task_id)
    assert "the job broke" in (await reaches(client, task_id, "failed"))["statusMessage"]

    task_id = await start(client, until="never")
    await client.request("tasks/cancel", taskId=task_id)
    state = await client.request("tasks/get", taskId=task_id)
    assert (state["status"], state["_meta"][FAILURE]["delivered"]) == ("cancelled", "yes")
    await until(lambda: world.server_log("tasks/cancel"))

    assert world.ran() == ["required"] * 5
    seen = str([client.questions, client.notifications, result, state])
    assert not any(it["task"] in seen for it in world.server_log("ran"))
    await assert_unknown(client, world.server_log("ran")[0]["task"])


@pytest.mark.parametrize(
    ("revision", "expected"), [(LEGACY, "optional"), full(MODERN, None), full("2025-06-18", None)]
)
async def test_no_client_needs_tasks(serve, revision, expected):
    client = await (await serve("stdio", jobs())).connect(revision)
    tools = {it["name"]: it for it in (await client.request("tools/list"))["tools"]}
    assert tools["jobs__required"].get("execution", {}).get("taskSupport") == expected
    capabilities = client.greeting["capabilities"]
    assert ("tasks" in capabilities, "extensions" in capabilities) == (revision == LEGACY, revision == MODERN)
    assert said(await client.call("jobs__required", n=1)) == {"n": 1}
    if revision == MODERN:
        with pytest.raises(Refused) as refusal:
            await client.request("tasks/get", taskId="any")
        assert (refusal.value.code, refusal.value.data) == (-32021, {"requiredCapabilities": WITH_TASKS})


async def test_a_call_that_makes_no_task_at_its_server_is_one_that_has_ended(world, serve):
    rules = [{"tool": "jobs__optional", "action": "deny"}, {"tool": "jobs__look", "action": "ask"}]
    gateway = await serve("stdio", jobs(), rules=rules, disclosure="always")
    client, key = await connect(gateway, LEGACY), {"trunkline/idempotencyKey": "k"}
    assert said(await result_of(client, await start(client, "jobs__plain", n=1))) == {"n": 1}
    denied = await client.request("tasks/get", taskId=await start(client, "jobs__optional"))
    assert (denied["status"], "denies" in denied["statusMessage"]) == ("failed", True)
    with pytest.raises(Refused, match="no tool named"):
        await start(client, "jobs__absent")

    client.answers["elicitation/create"] = {"action": "accept", "content": {}}
    assert said(await result_of(client, await start(client, "jobs__look"))) == {}
    assert "Allow jobs__look?" in client.questions[0]["params"]["message"]

    [described] = said(await client.call("describe_tools", tools=["jobs__required"]))["tools"]
    assert "execution" not in described
    indirect = await client.request(
        "tools/call", name="call_tool", arguments={"tool": "jobs__required"}, task={}, _meta=key
    )
    first = await result_of(client, indirect["task"]["taskId"])
    again = await result_of(client, await start(client, meta=key))
    assert (again["content"], "trunkline/replay" in again["_meta"]) == (first["content"], True)
    assert world.ran() == ["plain", "look", "required"]


@pytest.mark.full
async def test_tasks_are_listed_in_pages_and_one_that_has_ended_cannot_be_cancelled(serve):
    client = await connect(await serve("stdio", jobs()), LEGACY)
    ids = [await start(client, "jobs__plain") for _ in range(101)]
    first = await client.request("tasks/list")
    second = await client.request("tasks/list", cursor=first["nextCursor"])
    listed = [(it["taskId"], it["status"]) for it in first["tasks"] + second["tasks"]]
    assert (listed, "nextCursor" in second) == ([(it, "completed") for it in ids], False)
    with pytest.raises(Refused, match="cursor is unknown"):
        await client.request("tasks/list", cursor="other")
    with pytest.raises(Refused, match="its status is completed"):
        await client.request("tasks/cancel", taskId=ids[0])


@pytest.mark.full
async def test_a_listener_hears_the_ending(world, serve):
    client = await connect(await serve("stdio", jobs()), MODERN)
    task_id = await start(client, until="go")
    client.once("subscriptions/listen", notifications={"taskIds": [task_id, "unknown", task_id]})
    [agreed] = await until(lambda: client.heard("subscriptions/acknowledged"))
    assert agreed["notifications"] == {"taskIds": [task_id]}
    (world.project / "go").touch()
    [ending] = await until(lambda: [it for it in client.heard("tasks") if it["status"] == "completed"])
    assert said(ending["result"]) == {"until": "go"}


@pytest.mark.full
@each_revision
async def test_a_failed_task_has_its_verdict_and_guards_against_a_repeat(world, serve, revision):
    client = await (await serve("stdio", jobs())).connect(revision, WITH_TASKS)
    task_id = await start(client, until="never")
    (world.project / "tasks" / world.server_log("ran")[0]["task"]).unlink()
    state = await reaches(client, task_id, *ENDED)
    assert state["status"] == ("completed" if revision == MODERN else "failed")
    assert "delivered: yes" in state["statusMessage"]
    assert (await result_of(client, task_id))["_meta"][FAILURE] == state["_meta"][FAILURE]
    (world.project / "never").touch()  # So that a second run would end.
    if revision == MODERN:
        repeat = await client.call("jobs__required", until="never")
    else:
        repeat = await result_of(client, await start(client, until="never"))
    assert ("trunkline/repeats" in repeat["_meta"], world.ran()) == (True, ["required"])


@pytest.mark.full
@each_revision
async def test_a_task_is_its_named_clients_alone_and_outlasts_the_session(world, serve, revision):
    clients = {name: {"token": f"{name}s-token"} for name in ("one", "two")}
    gateway = await serve("http", jobs(), clients=clients)
    one, two = [await connect(gateway, revision, f"{name}s-token") for name in clients]
    ended, running = await start(one), await start(one, until="go")
    await result_of(one, ended)
    for task_id in (ended, running):
        await assert_unknown(two, task_id)
    if revision == LEGACY:
        assert (await two.request("tasks/list"))["tasks"] == []
        await one.end_session()
    again = await connect(gateway, revision, "ones-token")
    assert (await again.request("tasks/get", taskId=running))["status"] == "working"
    (world.project / "go").touch()
    assert said(await result_of(again, running)) == {"until": "go"}


@pytest.mark.full
async def test_a_task_of_a_client_with_no_name_is_its_sessions_while_that_is_open(serve):
    gateway = await serve("http", jobs())
    one, two = [await connect(gateway, LEGACY) for _ in range(2)]
    task_id = await start(one, ask=True)
    await assert_unknown(two, task_id)
    await one.end_session()
    assert said(await result_of(two, task_id))["answer"]["content"] == {"name": "Ada"}


@pytest.mark.full
@pytest.mark.parametrize(("revision", "ending"), [(LEGACY, "kill"), (MODERN, "kill"), (LEGACY, "close")])
async def test_the_next_gateway_answers_for_a_task(world, serve, revision, ending):
    world.env["SOME_TOKEN"] = secret = 'a "secret" 12345678'
    gateway = await serve("stdio", jobs())
    client = await connect(gateway, revision)
    ended, running = await start(client, note=secret), await start(client, until="go")
    large = await start(client, until="go", padding="x" * 70_000)
    assert said(await result_of(client, ended)) == {"note": secret}
    await getattr(gateway, ending)()

    client = await connect(await serve("stdio", jobs()), revision)
    assert said(await result_of(client, ended)) == {"note": "[redacted]"}
    assert (await client.request("tasks/get", taskId=running))["status"] == "working"
    (world.project / "go").touch()
    assert said(await result_of(client, running)) == {"until": "go"}
    assert "The call ran, but" in (await result_of(client, large))["content"][0]["text"]
    assert world.ran() == ["required"] * 3


@pytest.mark.full
async def test_a_task_expires(serve):
    client = await connect(await serve("stdio", jobs(), retention={"result_hours": 0.5 / 3600}), LEGACY)
    task_id = await start(client, "jobs__plain")
    async with asyncio.timeout(30):
        while (await client.request("tasks/list"))["tasks"]:
            await asyncio.sleep(0.1)
        with pytest.raises(Refused, match="may have expired"):
            await reaches(client, task_id)


@pytest.mark.full
async def test_a_client_that_is_removed_has_its_tasks_cancelled(world, serve):
    clients = {name: {"token": f"{name}s-token"} for name in ("one", "two")}
    gateway = await serve("http", jobs(shared=True), clients=clients)
    await start(await connect(gateway, MODERN, "ones-token"), until="never")
    world.config({"mcpServers": jobs(shared=True), "clients": {"two": clients["two"]}})
    await until(lambda: world.server_log("tasks/cancel"))


@pytest.mark.full
async def test_running_tasks_count_against_their_servers_limit(world, serve):
    client = await connect(await serve("stdio", jobs(max_concurrency=1)), LEGACY)
    await start(client, until="never")
    failure = (await result_of(client, await start(client)))["_meta"][FAILURE]
    assert (failure["kind"], failure["delivered"], len(world.ran())) == ("overloaded", "no", 1)
