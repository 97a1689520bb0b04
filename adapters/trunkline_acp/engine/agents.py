"""What is known of each agent beyond ACP: how it marks an MCP call, and how it ends a run of its own. No I/O.

An agent is known by the name in its answer to `initialize`. Any other is read in all of the known ways.
"""

import re
from collections.abc import Callable

from msgspec import Struct

from trunkline.events.record import Json
from trunkline_acp.engine.wire import CallReport, PermissionRequest

HUB_SERVER = "hub"
LONGEST_PREFIX = f"mcp__{HUB_SERVER}__"
UNNAMED = "?"
"""In place of a tool's name, while the agent has yet to say which tool a call is for."""

_TOOL = r"([A-Za-z0-9_-]+)"
_MCP_NAME = rf"{LONGEST_PREFIX}{_TOOL}"
_JOINED_NAME = rf"{HUB_SERVER}_{_TOOL}"
_SPELLINGS = (
    *(_MCP_NAME, _JOINED_NAME, rf"mcp\.{HUB_SERVER}\.{_TOOL}"),
    *(rf"(?:Tool: )?{HUB_SERVER}/{_TOOL}", rf"{_TOOL} \({HUB_SERVER} MCP Server\)"),
)


class Mark(Struct, frozen=True):
    """An agent's own word on which tool it calls."""

    hub_tool: str | None
    """None if the tool is not the hub's."""


def _tool_in(text: str | None, *patterns: str) -> str | None:
    return next((found[1] for it in patterns if (found := re.fullmatch(it, text or ""))), None)


def _claudes_mark(report: CallReport) -> Mark | None:
    match report.meta:
        case {"claudeCode": {"mcpServer": {"name": server}}} if server != HUB_SERVER:
            return Mark(None)
    return Mark(_tool_in(report.tool_name, _MCP_NAME)) if report.tool_name else None


def _codexs_mark(report: CallReport) -> Mark | None:
    """Codex writes this input itself, and puts the model's under `arguments`."""
    match report.meta, report.raw_input:
        case {"is_mcp_tool_call": True}, {"server": server, "tool": str(tool), "arguments": _}:
            return Mark(tool if server == HUB_SERVER else None)
    return None


def _geminis_mark(report: CallReport) -> Mark | None:
    match report.meta:
        case {"gemini-cli": {"mcp": {"server_name": server, "tool_name": str(tool)}}}:
            return Mark(tool if server == HUB_SERVER else None)
    return None


def _qwens_mark(report: CallReport) -> Mark | None:
    match report.meta:
        case {"serverId": server} if server != HUB_SERVER:
            return Mark(None)
        case {"toolName": "tool_call"}:  # Its model reaches every MCP tool through this one.
            return Mark(UNNAMED)
        case {"toolName": str(name)}:
            return Mark(_tool_in(name, _MCP_NAME))
    return None


def _claudes_end(method: str, params: Json) -> bool:
    """Only a turn's last report of usage has the cost. It has an origin too, unless a schedule began it."""
    match params.get("update"):
        case {"sessionUpdate": "usage_update", "cost": _, "_meta": dict(meta)}:
            return "_claude/origin" in meta or "_claude/model" in meta
    return False


def _codexs_end(method: str, params: Json) -> bool:
    match params.get("update"):
        case {"_meta": {"codex": {"threadStatus": {"type": "idle"}}}}:
            return True
    return False


def _qwens_end(method: str, params: Json) -> bool:
    return method == "_qwencode/end_turn"


class Habits(Struct, frozen=True):
    marks: tuple[Callable[[CallReport], Mark | None], ...] = ()
    """The first that finds a mark in a report decides."""
    titles: tuple[str, ...] = ()
    """Patterns for the first title of a hub call, for an agent that titles a call by its tool's name."""
    call_ids: tuple[str, ...] = ()
    """Patterns for the id of a hub call. A match holds its card back, but never approves it."""
    titles_by_command: bool = False
    """Whether the title of a command is exactly its line, for an agent that reports no input."""
    approval_key: str | None = None
    """The key of `_meta` that says that a request which names no tool is for leave to make its MCP call."""
    run_ends: tuple[Callable[[str, Json], bool], ...] = ()
    """Each says whether a notification ends a run that the agent began by itself."""
    always_ends_runs: bool = False
    leaves_commands_running: bool = False
    """A command that is open when it answers a prompt goes on, and so does its card."""
    reports_steps: bool = False
    """It ends each step with an empty chunk that has the step's usage in its `_meta`."""

    def first_hub_tool(self, report: CallReport) -> str | None:
        if mark := self._mark(report):
            return mark.hub_tool
        return self._titled(report) or _tool_in(report.tool_call_id, *self.call_ids)

    def later_hub_tool(self, report: CallReport, so_far: str | None) -> str | None:
        """A later title may be the model's, so only a mark counts."""
        mark = self._mark(report)
        return so_far if mark is None or mark.hub_tool == UNNAMED else mark.hub_tool

    def tool_asked_about(self, request: PermissionRequest, card: CallReport, tool: str | None) -> str | None:
        """The hub's tool, if leave to call it is surely all that is asked. `card` was taken for `tool`."""
        asked = request.tool_call
        if mark := self._mark(asked):
            return mark.hub_tool
        if asked.title:
            return tool if self._titled(asked) == tool else None
        is_about_more = asked.raw_input or asked.content or asked.kind not in (None, card.kind)
        if is_about_more or (self.approval_key and (request.meta or {}).get(self.approval_key) is not True):
            return None
        return tool if (self._mark(card) or Mark(self._titled(card))).hub_tool == tool else None

    def ends_run(self, method: str, params: Json) -> bool:
        return any(is_end(method, params) for is_end in self.run_ends)

    def _mark(self, report: CallReport) -> Mark | None:
        return next((mark for read in self.marks if (mark := read(report))), None)

    def _titled(self, report: CallReport) -> str | None:
        """The model chooses a call's input, and the title of a command or an edit, so those never count."""
        is_a_name = report.kind in (None, "other") or (report.meta or {}).get("is_mcp_tool_call") is True
        is_the_models = isinstance(report.raw_input, dict) and report.title in report.raw_input.values()
        return _tool_in(report.title, *self.titles) if is_a_name and not is_the_models else None


_GEMINIS_ID = rf"mcp_{_JOINED_NAME}__.+"
KNOWN = {
    "@agentclientprotocol/claude-agent-acp": Habits(
        marks=(_claudes_mark,), run_ends=(_claudes_end,), always_ends_runs=True
    ),
    "@agentclientprotocol/codex-acp": Habits(
        marks=(_codexs_mark,),
        approval_key="is_mcp_tool_approval",
        run_ends=(_codexs_end,),
        always_ends_runs=True,
        leaves_commands_running=True,
    ),
    # It titles an MCP call by the model's argument `command`, if there is one.
    "gemini-cli": Habits(marks=(_geminis_mark,), call_ids=(_GEMINIS_ID,), titles_by_command=True),
    "qwen-code": Habits(
        marks=(_qwens_mark,), run_ends=(_qwens_end,), always_ends_runs=True, reports_steps=True
    ),
    "OpenCode": Habits(titles=(_JOINED_NAME,)),
}
ANY_AGENT = Habits(
    marks=(_codexs_mark, _geminis_mark, _qwens_mark, _claudes_mark),
    titles=_SPELLINGS,
    call_ids=(_GEMINIS_ID,),
    run_ends=(_claudes_end, _codexs_end, _qwens_end),
)
