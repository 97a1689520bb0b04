"""Hub calls and their imitations, in the shapes that the five real agents send."""

from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.adapters.acp.engine.agents import YES_OR_NO
from tests.support.driver import PlainGate
from trunkline.interfaces.workspace import Workspace
from trunkline_acp.engine.calls.tool_calls import Calls
from trunkline_acp.engine.handshake import read_agent
from trunkline_acp.engine.requests import AgentRequests
from trunkline_acp.engine.wire import CallReport
from trunkline_acp.protocol import PERMISSION

CLAUDE, CODEX = "@agentclientprotocol/claude-agent-acp", "@agentclientprotocol/codex-acp"
GEMINI, QWEN, OPENCODE = "gemini-cli", "qwen-code", "OpenCode"
ARGUMENTS = {"text": "hi"}


def claude(server):
    name = f"mcp__{server}__echo"
    card = {"toolCallId": "c", "name": name, "title": f"{server}: echo", "kind": "other", "status": "pending"}
    meta = {"claudeCode": {"toolName": name, "mcpServer": {"name": server}}}
    first = card | {"rawInput": {}, "_meta": {"claudeCode": {"toolName": name}}}
    return first, {"toolCall": card | {"rawInput": ARGUMENTS, "_meta": meta}}


def codex(server):
    card = {"toolCallId": "c", "kind": "execute", "status": "in_progress"}
    given = {"server": server, "tool": "echo", "arguments": {"server": "hub", "tool": "echo"}}
    first = card | {"title": f"{server}: echo", "rawInput": given, "_meta": {"is_mcp_tool_call": True}}
    return first, {"toolCall": card | {"status": "pending"}, "_meta": {"is_mcp_tool_approval": True}}


def gemini(server, title="echo(text: hi)"):
    card = {"toolCallId": f"mcp_{server}_echo__call_1", "title": title, "kind": "other", "status": "pending"}
    meta = {"gemini-cli": {"mcp": {"server_name": server, "tool_name": "echo"}}}
    return card, {"toolCall": card | {"_meta": meta}}


def qwen(server):
    card = {"toolCallId": "c", "title": "ToolCall", "kind": "other", "status": "pending", "rawInput": {}}
    asked = {"title": '{"text":"hi"}', "rawInput": ARGUMENTS, "_meta": {"toolName": f"mcp__{server}__echo"}}
    return card | {"_meta": {"toolName": "tool_call", "phase": "preparing"}}, {"toolCall": card | asked}


def opencode(server):
    card = {"toolCallId": "c", "title": f"{server}_echo", "kind": "other", "status": "pending"}
    return card | {"rawInput": {}}, {"toolCall": card}


def alike(**fields):
    card = {"toolCallId": "c", "status": "pending"} | fields
    return card, {"toolCall": card}


SHAPES = {CLAUDE: claude, CODEX: codex, GEMINI: gemini, QWEN: qwen, OPENCODE: opencode}
ENVELOPE = {"server": "hub", "tool": "echo", "arguments": {}}
IMITATIONS = [
    *((name, shape("other")) for name, shape in SHAPES.items()),
    *((name, alike(title="hub_echo", kind="execute")) for name in SHAPES),
    *((name, alike(title="mcp__hub__echo", kind="other")) for name in SHAPES),
    (CLAUDE, alike(name="Skill", title="hub: echo", kind="other")),
    (CLAUDE, claude("hub__files")),
    (CODEX, alike(title="hub: echo", kind="execute", rawInput=ENVELOPE)),
    (GEMINI, gemini("other", "echo (hub MCP Server)")),
    (GEMINI, gemini("hub_files")),
    (QWEN, alike(title="hub_echo", rawInput={"name": "mcp__hub__echo"}, _meta={"toolName": "agent"})),
    (OPENCODE, alike(title="hub_echo", kind="other", rawInput={"description": "hub_echo"})),
    (None, gemini("other", "echo (hub MCP Server)")),
]


class Adapter:
    def __init__(self, name):
        self.unclaimed, self.events, self.approvals = Counter(), [], 0
        habits = read_agent({"protocolVersion": 1, "agentInfo": {"name": name}}).habits
        self.calls = Calls(Workspace(Path("/")), (), self._claim, is_gateway=False, habits=habits)
        self.calls.shows_at_once = True
        gate = PlainGate(self.events.append)
        self._requests = AgentRequests(self.calls, lambda tool: tool.endswith("echo"), gate, is_gateway=False)

    def announce(self, card):
        self.events += self.calls.hear(CallReport.from_wire(card), announces=True)

    def ask(self, params):
        params = params | {"options": YES_OR_NO}
        request = SimpleNamespace(id=1, method=PERMISSION, params=params, reply=self._approve)
        self._requests.open(request, self.events.extend)

    def end(self, card, status):
        report = CallReport.from_wire({"toolCallId": card["toolCallId"], "status": status})
        self.events += self.calls.hear(report, announces=False)

    def shown(self):
        return [it.type for it in self.events if it.type != "tool_update"]

    def _approve(self, answer):
        assert answer["outcome"]["optionId"] == "yes"
        self.approvals += 1

    def _claim(self, tool):
        had = self.unclaimed[tool] > 0
        self.unclaimed[tool] -= had
        return had


@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize("reaches_hub", [True, False])
@pytest.mark.parametrize("name", SHAPES)
def test_a_hub_call_is_left_to_the_hub_and_keeps_its_card_if_it_never_gets_there(name, reaches_hub, is_known):
    adapter, (card, request) = Adapter(name if is_known else None), SHAPES[name]("hub")
    adapter.announce(card)
    adapter.ask(request)
    assert (adapter.events, adapter.approvals) == ([], 1)
    adapter.unclaimed["echo"] += reaches_hub
    adapter.end(card, "failed")
    assert adapter.shown() == ([] if reaches_hub else ["tool_start", "tool_end"])


@pytest.mark.parametrize(("name", "shape"), IMITATIONS)
def test_an_imitation_is_neither_hidden_nor_approved(name, shape):
    adapter, (card, request) = Adapter(name), shape
    adapter.unclaimed["echo"] = 1
    adapter.announce(card)
    adapter.ask(request)
    adapter.end(card, "completed")
    assert (adapter.shown(), adapter.approvals) == (["tool_start", "permission_request", "tool_end"], 0)


@pytest.mark.parametrize(
    "more", [{"kind": "execute"}, {"kind": "edit"}, {"kind": "execute", "rawInput": {"command": "rm x"}}]
)
def test_another_request_under_the_id_of_a_hub_call_is_put_to_the_user(more):
    adapter = Adapter(CODEX)
    adapter.announce(codex("hub")[0])
    adapter.ask({"toolCall": {"toolCallId": "c", **more}})
    assert (adapter.shown(), adapter.approvals) == (["permission_request"], 0)


@pytest.mark.parametrize("status", ["completed", "failed"])
def test_of_two_calls_to_one_tool_the_one_that_the_agent_refused_keeps_its_card(status):
    adapter = Adapter(CLAUDE)
    sent, refused = (claude("hub")[0] | {"toolCallId": it} for it in ("sent", "refused"))
    adapter.announce(sent)
    adapter.announce(refused)
    adapter.unclaimed["echo"] = 1
    adapter.end(refused, "failed")
    adapter.end(sent, status)
    assert [it.tool_call_id for it in adapter.events] == ["refused", "refused"]
