"""What a call to one of openseek's own tools looks like: its title, kind, locations, diffs or plan."""

from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.parts import Diff, PlanEntry, ToolKind
from trunkline.sessions.workspace import Workspace
from trunkline.text import one_line
from trunkline_openseek.session_log import LoggedCall

_KINDS: dict[str, ToolKind] = {
    "read": "read",
    "read_image": "read",
    "shell_output": "read",
    "job_output": "read",
    "edit": "edit",
    "multi_edit": "edit",
    "write": "edit",
    "remove": "delete",
    "shell": "execute",
    "run_moonbit": "execute",
    "mbtx": "execute",
    "shell_stop": "execute",
    "job_stop": "execute",
    "explore": "search",
    "review": "think",
    "web_search": "fetch",
}


def kind_of(tool: str) -> ToolKind:
    return _KINDS.get(tool, "other")


def start(call: LoggedCall, workspace: Workspace) -> ev.ToolStart:
    tool, arguments = call.name, call.arguments
    event = ev.ToolStart(tool_call_id=call.id, tool_name=tool, args=arguments, kind=kind_of(tool))
    match tool, arguments:
        case "read" | "read_image" | "edit" | "write" | "remove", {"path": str(path), **fields}:
            event.label = f"{tool.partition('_')[0].capitalize()} {path}"
            event.locations = [workspace.location(path, fields.get("start_line"))]
        case "shell", {"cmd": str(command)}:
            event.label = one_line(command, 200)
        case "mbtx" | "run_moonbit", {"source": str(program)} | {"filename": str(program)}:
            event.label = f"{tool}: {one_line(program, 200)}"
        case "explore" | "web_search" | "review", {"query": str(subject)} | {"focus": str(subject)}:
            event.label = f"{tool}: {one_line(subject, 200)}"
    match tool, arguments:
        case "edit", {"replace_all_preview": True}:
            pass  # A preview changes nothing.
        case "edit", {"path": str(path), "old_string": str(old), "new_string": str(new)}:
            event.diffs = [workspace.edit(path, old, new)]
        case "write", {"path": str(path), "content": str(content)} if call.has_run:
            # What the file holds now is not what this write replaced.
            event.diffs = [Diff(path=workspace.absolute(path), new_text=content)]
        case "write", {"path": str(path), "content": str(content)}:
            event.diffs = [workspace.overwrite(path, content)]
        case "multi_edit", {"edits": list(edits)}:
            _add_edits(event, edits, workspace)
    return event


def plan(arguments: object) -> ev.Plan | None:
    match arguments:
        case {"steps": list(steps)} if all(isinstance(step, dict) for step in steps):
            try:
                return ev.Plan(
                    entries=[PlanEntry(content=s.get("title"), status=s.get("status")) for s in steps]
                )
            except ValidationError:
                return None
    return None


def _add_edits(event: ev.ToolStart, edits: list[object], workspace: Workspace) -> None:
    event.locations, event.diffs, files = [], [], {}
    for edit in edits:
        match edit:
            case {"file": str(path), "old_string": str(old), "new_string": str(new), **fields}:
                event.locations.append(workspace.location(path, fields.get("start_line")))
                event.diffs.append(workspace.edit(path, old, new))
                files[path] = True
    event.label = f"Edit {', '.join(files)}" if files else None
