"""What a call to one of openseek's own tools looks like: its title, kind, diffs, plan or exit code."""

import re
from itertools import takewhile

from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.parts import PlanEntry, ToolKind
from trunkline.events.record import Json
from trunkline.interfaces.workspace import Workspace
from trunkline.text import one_line
from trunkline.wire.limits import Limits
from trunkline_openseek.engine.log_follower import LoggedCall, parse
from trunkline_openseek.engine.old_texts import OldTexts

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
_SHELL_TRAILER = re.compile(
    r"^<system>exit=(-?\d{1,10}|cancelled)( truncated=true[^<\n]*)?</system>$", re.MULTILINE
)
_PROGRAM_BRIEF = re.compile(r"\w+ \((?:[^()]*, )?exit=(-?\d{1,10})\)")
_EDITED_FILE = re.compile(r"(.+): \d+ edit\(s\)")


def kind_of(tool: str) -> ToolKind:
    return _KINDS.get(tool, "other")


def start(call: LoggedCall, workspace: Workspace, old_texts: OldTexts) -> ev.ToolStart:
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
            event.kind = "read"  # A preview changes nothing.
        case "edit", {"path": str(path), "old_string": str(old), "new_string": str(new)}:
            event.diffs = [workspace.edit(path, old, new)]
        case "write", {"path": str(path), "content": str(content)} if old_texts.is_missing(call, path):
            event.diffs = [workspace.creation(path, content)]
        case "write", {"path": str(path), "content": str(content)}:
            old_texts.look_at(path)
            event.diffs = [workspace.overwrite(path, old_texts.before(call, path), content)]
        case "multi_edit", dict():
            _add_edits(event, _edits_of(arguments, call, old_texts), workspace)
    return event


def add_changes(
    end: ev.ToolEnd, start: ev.ToolStart, call: LoggedCall, workspace: Workspace, old_texts: OldTexts
) -> None:
    """What only the result of a call that worked can settle."""
    summary, *details = end.output_text().split("\n")
    match call.name, call.arguments:
        case "write", {"path": str(path), "content": str(content)}:
            diff = workspace.overwrite(path, old_texts.before(call, path, content), content)
            if summary.startswith("ok: wrote ") and not summary.endswith(" (overwrote existing file)"):
                # A line break in the name would put the mark on a later line.
                diff = diff if "\n" in path else workspace.creation(path, content)
            end.diffs = None if [diff] == start.diffs else [diff]
        case "multi_edit", {"edits_file": str()}:
            named = takewhile(bool, map(_EDITED_FILE.fullmatch, details))
            places = [workspace.location(line[1]) for line in named if line]
            if {it.path for it in places} != {it.path for it in start.diffs or ()}:
                end.locations = places or None


def add_exit_code(end: ev.ToolEnd, brief: str | None) -> None:
    """A command can print a trailer of its own, but has no say in the brief or in `is_error`."""
    if end.tool_name in ("mbtx", "run_moonbit") and (reported := _PROGRAM_BRIEF.fullmatch(brief or "")):
        end.structured = {"exitCode": int(reported[1])}
    if end.tool_name != "shell" or brief is None or re.search(r" → bg \S+\Z", brief):
        return
    text = end.output_text()
    if not (trailers := list(_SHELL_TRAILER.finditer(text))):
        return
    last = trailers[-1]  # The engine's advice can follow it.
    code, was_cut = last[1], bool(last[2])
    if code in ("0", "cancelled"):
        is_confirmed = was_cut if end.is_error else code == "0"
        is_confirmed &= not (end.is_error and re.search(r" → exit \S+\Z", brief))
    else:
        is_confirmed = end.is_error and brief.endswith(f" → exit {code}")
    if is_confirmed:
        note = "[openseek cut the output here.]\n" if was_cut else ""
        end.output = text[: last.start()] + note + text[last.end() + 1 :]
        end.structured = None if code == "cancelled" else {"exitCode": int(code)}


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


def _edits_of(arguments: Json, call: LoggedCall, old_texts: OldTexts) -> list[object]:
    path = arguments.get("edits_file")
    text = old_texts.input_of(call, path) if isinstance(path, str) else "[]"
    if text is None:
        return []  # Half a list would hide the files of the other half, which the result names.
    sources = arguments.get("edits"), parse(text.encode(errors="replace"), Limits().max_nesting)
    return [edit for edits in sources if isinstance(edits, list) for edit in edits]


def _add_edits(event: ev.ToolStart, edits: list[object], workspace: Workspace) -> None:
    event.locations, event.diffs, files = [], [], {}
    for edit in edits:
        match edit:
            case {"file": str(path), "old_string": str(old), "new_string": str(new), **fields}:
                event.locations.append(workspace.location(path, fields.get("start_line")))
                event.diffs.append(workspace.edit(path, old, new))
                files[path] = True
    event.label = f"Edit {', '.join(files)}" if files else None
