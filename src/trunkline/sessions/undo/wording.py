"""What /undo and /redo say to the user and to the model. No I/O."""

import json
from collections.abc import Iterable

from trunkline.events import union as ev
from trunkline.markdown import code, escaped
from trunkline.store.checkpoints.records import RunRecord
from trunkline.store.checkpoints.repository import Change
from trunkline.text import one_line, visible
from trunkline.wire import codec

_MOST_LISTED = 200
_MOST_NOTED = 50


def files(count: int) -> str:
    return "no files" if not count else "one file" if count == 1 else f"{count} files"


def run_name(run: RunRecord) -> str:
    return f'the run for "{visible(run.label)}"' if run.label else "a run that the engine began by itself"


def listed(heading: str, items: list[str], most: int = _MOST_LISTED) -> list[str]:
    """One paragraph, or none if there are no items."""
    lines = [*items[:most], *([f"and {len(items) - most} more"] if len(items) > most else [])]
    return [heading + "\n" + "".join(f"\n- {it}" for it in lines)] if items else []


def actions(changes: list[Change]) -> list[str]:
    """Removals first, so that a long list cannot hide them."""
    ordered = sorted(changes, key=lambda it: (it.new is not None, it.old is None))
    return [f"{_verb(it)} {code(visible(it.path))}" for it in ordered]


def left_alone(left: dict[str, str]) -> list[str]:
    lines = [f"{code(visible(path))}: {escaped(why)}" for path, why in sorted(left.items())]
    return listed("Left alone:", lines)


def unsaved(paths: list[str]) -> list[str]:
    heading = (
        "**Your own changes may be lost.** These files had unsaved changes in your editor, which the run may "
        "have saved with its own. Undoing removes both, and only /redo brings them back:"
    )
    return listed(heading, [code(visible(it)) for it in paths])


def cautions(run: RunRecord) -> list[str]:
    said = ["The list has all that changed during the run, including anything that you saved then."]
    if run.was_shared:
        said.append("Another thread worked in this project meanwhile, so some changes may be its own.")
    if run.later is not None:
        said.append("The run was cut short, so the list may have changes from a few seconds after it.")
    if run.label is None:
        said.append("The engine did not wait for a checkpoint, so its very first changes may be missing.")
    return [" ".join(said)]


def lasting_calls(history: Iterable[ev.Event], since: str | None) -> list[str]:
    """The MCP calls that may have had effects, from the run `since` on, or else in the last run with any."""
    starts: dict[str, ev.ToolStart] = {}
    lines: list[str] = []
    has_begun, last_run = since is None, None
    for event in history:
        has_begun = has_begun or event.run_id == since
        if has_begun and isinstance(event, ev.ToolStart) and event.server and event.kind != "read":
            starts[event.tool_call_id] = event
        elif isinstance(event, ev.ToolEnd) and (start := starts.pop(event.tool_call_id, None)):
            is_refused = event.gate and event.gate.disposition == "denied"
            if not (is_refused or (event.failure and event.failure.safe_to_retry)):
                if since is None and last_run != event.run_id:
                    lines, last_run = [], event.run_id
                call = code(visible(f"{start.tool_name} {one_line(codec.to_text(start.args), 80)}"))
                lines.append(f"{call} (it may have run)" if event.failure else call)
    return listed("These MCP calls cannot be undone, except for what they did to the project's files:", lines)


def note_for_model(run: RunRecord, changes: list[Change], left: Iterable[str], *, is_undo: bool) -> str:
    if is_undo:
        opening = f"The user undid the changes to files from {run_name(run)}. Nothing else was undone."
    else:
        opening = f"The user restored the changes to files from {run_name(run)}, which they had undone."
    lines = [f"{json.dumps(it.path)}: {_state(it)}" for it in changes]
    lines += [f"{json.dumps(path)}: left as it was" for path in left]
    return listed(f"{opening} Read a file again before you edit it.", lines, _MOST_NOTED)[0]


def _verb(change: Change) -> str:
    return "Delete" if change.new is None else "Create" if change.old is None else "Change"


def _state(change: Change) -> str:
    return "deleted" if change.new is None else "put back"
