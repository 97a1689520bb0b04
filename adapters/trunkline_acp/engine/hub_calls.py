"""Tells from an agent's report of a call whether it names a tool of the hub. No I/O."""

import re

from trunkline_acp.engine.wire import CallReport

HUB_SERVER = "hub"
LONGEST_PREFIX = f"mcp__{HUB_SERVER}__"

_TOOL = r"([A-Za-z0-9_-]+)"
_SPELLINGS = re.compile(
    rf"(?:{LONGEST_PREFIX}|mcp\.{HUB_SERVER}\.|(?:Tool: )?{HUB_SERVER}/|{HUB_SERVER}_){_TOOL}"
    rf"|{_TOOL} \({HUB_SERVER} MCP Server\)"
)


def hub_tool(report: CallReport) -> str | None:
    """The model chooses a call's input, and the title of a command or an edit, so those never count."""
    is_titled_by_name = report.kind in (None, "other") or (report.meta or {}).get("is_mcp_tool_call") is True
    is_the_models = isinstance(report.raw_input, dict) and report.title in report.raw_input.values()
    name = report.tool_name or (report.title if is_titled_by_name and not is_the_models else None)
    found = _SPELLINGS.fullmatch(name or "")
    return (found[1] or found[2]) if found else None
