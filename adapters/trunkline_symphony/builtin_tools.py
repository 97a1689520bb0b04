"""What a call to one of Symphony's own tools looks like, and whether it really worked."""

import os
import re

from pydantic.alias_generators import to_camel

from trunkline.events import union as ev
from trunkline.events.parts import ToolKind
from trunkline.events.record import Json
from trunkline.interfaces.workspace import Workspace
from trunkline.text import one_line
from trunkline_symphony import wire

_KINDS: dict[str, ToolKind] = {
    "read_file": "read",
    "write_file": "edit",
    "patch": "edit",
    "bash": "execute",
    "search": "search",
    "memory_search": "search",
    "web_search": "fetch",
    "spawn_agent": "think",
}
_VERBS = {"read_file": "Read", "write_file": "Write", "patch": "Edit"}
_STRUCTURED_TYPES = {
    "read_file": "text",
    "write_file": "update",
    "patch": "edit",
    "bash": "bash",
    "search": "grep",
}
_MOST_LOCATIONS = 50
_TIMED_OUT = re.compile(r"timed out after \d+s$", re.MULTILINE)


def start(call_id: str, tool: str, arguments: object, workspace: Workspace) -> ev.ToolStart:
    args = {} if arguments is None else arguments
    event = ev.ToolStart(tool_call_id=call_id, tool_name=tool, args=args, kind=_KINDS.get(tool, "other"))
    match tool, arguments:
        case "read_file" | "write_file" | "patch", {"path": str(path), **fields}:
            event.label = f"{_VERBS[tool]} {path}"
            event.locations = [workspace.location(_as_opened(path), fields.get("offset"))]
        case "bash", {"command": str(command)}:
            event.label = one_line(command, 200)
        case "search" | "web_search", {"query": str(query)}:
            event.label = f"Search for {one_line(query, 200)}"
        case "spawn_agent", {"label": str(label)}:
            event.label = f"Subagent: {one_line(label, 200)}"
    match tool, arguments:
        case "patch", {"path": str(path), "old_str": str(old), "new_str": str(new)}:
            event.diffs = [workspace.edit(_as_opened(path), old, new)]
        case "write_file", {"path": str(path), "content": str(content)}:
            event.diffs = [workspace.write(_as_opened(path), content)]
    return event


def end(call_id: str, done: wire.ToolExecutionCompleted, workspace: Workspace) -> ev.ToolEnd:
    failed = _failed(done)
    event = ev.ToolEnd(tool_call_id=call_id, tool_name=done.tool_name, is_error=failed, output=done.result)
    if done.truncated and done.original_chars is not None:
        event.truncated, event.total_chars = True, done.original_chars
    # A failed tool's summary counts its error text, or a change that was never made.
    summary = {} if failed else done.summary or {}
    facts: Json = {to_camel(key): count for key, count in summary.items() if count is not None}
    # Symphony keeps these two by call id for ever, so a model that reuses ids gets an earlier call's.
    if done.exit_code is not None and _ran_to_its_end(done):
        facts["exitCode"] = done.exit_code
        event.output = done.result.removeprefix(f"[tool:error] CommandFailed: exit={done.exit_code}\n")
    if done.tool_name == "search" and not failed and (hits := done.search_results):
        facts["hits"] = [
            hit.model_dump(exclude_none=True) | {"path": workspace.absolute(hit.path)} for hit in hits
        ]
        event.locations = [workspace.location(hit.path, hit.line) for hit in hits[:_MOST_LOCATIONS]]
    if facts and (kind := _STRUCTURED_TYPES.get(done.tool_name)):
        event.structured = {"type": kind, **facts}
    return event


def _as_opened(path: str) -> str:
    return path if "\0" in path else os.path.expanduser(path.strip())


def _ran_to_its_end(done: wire.ToolExecutionCompleted) -> bool:
    if done.tool_name != "bash":
        return False
    if done.status != "success":
        return done.result.startswith("[tool:error] CommandFailed")
    return done.exit_code == 0 and not _failed(done) and not done.result.startswith("started background job")


def _failed(done: wire.ToolExecutionCompleted) -> bool:
    """Symphony reports `success` for a missing file, a patch that matched nothing and a timeout."""
    if done.status != "success":
        return True
    match done.tool_name:
        case "patch":
            return not done.result.startswith("patched ")
        case "bash":
            refused = done.exit_code is None and done.result.startswith("error: ")
            return refused or bool(_TIMED_OUT.match(done.result))
        case "read_file":  # Its errors are one line, which tells them from a log file that begins alike.
            return done.result.startswith("error: ") and "\n" not in done.result
        case "write_file" | "search" | "spawn_agent":
            return done.result.startswith("error: ")
    return False
