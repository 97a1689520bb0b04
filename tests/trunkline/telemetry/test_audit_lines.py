"""What real gateways write under `--audit`."""

import httpx2
import pytest

from tests.adapters.acp.engine.agents import agent, ask
from tests.support.configs import load_config
from tests.support.mcp_clients import ASKABLE, LEGACY, MODERN, Refused, asking_server
from tests.support.world import builtin, mcp, read_lines, server, until


class Reader:
    def __init__(self, world):
        self.path = world.root / "audit.jsonl"
        self.flags = "--audit", str(self.path)
        self._read = 0

    def news(self, *keys):
        """The lines since the last look, with those of `keys` that each has."""
        lines = read_lines(self.path)[self._read :]
        self._read += len(lines)
        return [" ".join(str(it[key]) for key in keys if key in it) for it in lines]


async def test_each_request_approval_refusal_and_edit_has_one_line(world, serve):
    world.env["TRUNKLINE_OPERATOR_TOKEN"] = "the-operators"
    trail, servers = Reader(world), {"a": asking_server("legacy")}
    rules = [{"tool": "a__touch", "action": "ask"}, {"tool": "a__grow", "action": "deny"}]
    clients = {"ci": {"token": "token-of-ci"}}
    gateway = await serve("http", servers, *trail.flags, clients=clients, rules=rules)
    legacy = await gateway.connect(LEGACY, token="token-of-ci")
    assert trail.news("event", "method", "client", "protocol") == ["start", f"request initialize ci {LEGACY}"]

    await legacy.request("ping")
    prompt = (await legacy.request("prompts/list"))["prompts"][0]["name"]
    await legacy.request("prompts/get", name=prompt, arguments={"who": "private"})
    await legacy.request("resources/read", uri="doc://a/by/token-of-ci")
    await legacy.call("a__grow", word="private")
    for method, params in ("nothing", {}), ("tools/call", {"name": "b__c"}):
        with pytest.raises(Refused):
            await legacy.request(method, **params)
    assert trail.news("client", "method", "name", "uri", "server", "status", "error", "decidedBy") == [
        "ci ping ok",
        "ci prompts/list ok",
        f"ci prompts/get {prompt} a ok",
        "ci resources/read doc://a/by/[redacted] a ok",
        "ci tools/call a__grow a refused rule",
        "ci nothing error -32601",
        "ci tools/call b__c error tool.not_found",
    ]

    # A call of two rounds.
    modern = await gateway.connect(MODERN, ASKABLE, "token-of-ci")
    trail.news()
    await modern.call("a__touch", uri="doc://a/1")
    keys = "event", "client", "tool", "status", "decision", "by", "decidedBy"
    expected = ["request ci touch pending", "approval ci touch allowed user", "request ci touch ok user"]
    assert trail.news(*keys) == expected

    async with httpx2.AsyncClient(base_url=gateway.url.removesuffix("/mcp"), trust_env=False) as http:

        def post(path, token, method, **params):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return http.post(path, json=message, headers={"authorization": f"Bearer {token}"})

        await legacy.call("a__touch", uri="doc://a/2")  # This client cannot be asked, so the call is held.
        await post("/control", "the-operators", "approve", call=read_lines(trail.path)[-1]["call"])
        await legacy.call("a__touch", uri="doc://a/2")
        assert trail.news(*keys) == [
            "request ci touch refused unreachable",
            "approval ci touch allowed operator",
            "approval ci touch allowed earlier_approval",
            "request ci touch ok user",
        ]
        await post("/mcp", "a-private-guess", "ping")
        await post("/mcp", "token-of-ci", "tools/list")  # It names no session.
        assert trail.news("event", "reason", "address", "client", "status", "httpStatus") == [
            "token_refused unknown 127.0.0.1",
            "request ci rejected 400",
        ]

    with pytest.raises(Refused):
        await legacy.request("resources/read", uri="doc://a/by/fatal")
    assert trail.news("server", "status", "kind", "verdict") == ["a failed connection_closed unknown"]

    limits = {"drain_sec": 0, "server_wait_sec": 30}
    world.config({"clients": clients | {"bob": {"token": "private-to-bob"}}, "limits": limits})
    [edit] = await until(lambda: trail.news("event", "added", "removed", "changed"))
    assert edit == "config ['clients.bob'] ['mcpServers.a'] ['rules']"
    assert "private" not in trail.path.read_text()


@pytest.mark.full
async def test_an_editors_session_has_its_calls_its_engines_tools_and_its_runs(world, launch):
    trail = Reader(world)
    steps = [builtin("write", path="a.txt", content="private"), mcp("files__die", word="private")]
    settings = {"mcpServers": {"files": server()}, "rules": [{"tool": "*", "action": "allow"}]}
    editor = await launch(*world.simulator({"go": steps}), *world.config(settings), *trail.flags)
    thread = await editor.open()
    await editor.request("session/prompt", sessionId=thread.id, prompt=[{"type": "text", "text": "go"}])
    await editor.close()
    assert trail.news("event", "session", "name", "status", "verdict")[1:] == [
        f"engine_tool {thread.id} write ok",
        f"request {thread.id} files__die failed unknown",
        f"run {thread.id} completed",
    ]
    assert "private" not in trail.path.read_text()


@pytest.mark.full
async def test_an_answer_about_an_engines_own_tool_is_an_approval(world, launch):
    trail = Reader(world)
    steps = [ask(it, title="Run private", kind="execute", rawInput={"command": it}) for it in ("ls", "pwd")]
    editor = await launch(*agent(world, {"go": steps}), *trail.flags)
    thread = await editor.open()
    done = thread.begin("go")
    for option in "yes", "no":
        editor.answer(await editor.next_ask(), option)
    await done
    await editor.close()
    lines = trail.news("event", "session", "name", "decision", "by")
    assert [it for it in lines if it.startswith("approval")] == [
        f"approval {thread.id} execute {decision} user" for decision in ("allowed", "rejected")
    ]
    assert "private" not in trail.path.read_text()


def test_the_config_names_the_file_unless_it_is_a_projects(world, caplog):
    (ours := world.root / "team.json").write_text('{"audit": "logs/audit.jsonl"}')
    (theirs := world.project / ".mcp.json").write_text('{"mcpServers": {}, "audit": "elsewhere"}')
    assert load_config([ours, theirs]).audit == world.root / "logs/audit.jsonl"
    assert "audit is ignored in a project's file" in caplog.text
    assert world.cli("calls", "--config", str(ours)).returncode == 0
    assert "Cannot open the audit file" in world.cli("settle", "--config", str(ours)).stderr


def test_a_file_that_cannot_be_opened_stops_the_launch(world):
    done = world.cli("mcp", "--audit", str(world.root / "missing/audit.jsonl"))
    assert done.returncode == 2 and "audit.jsonl: No such file or directory" in done.stderr
