"""The note with which an engine takes over a thread, made from the journal. No I/O.

It has the runs that the engine missed, within a budget. The calls in doubt come first and are all named,
whatever the budget. Tools' output is left out, since here it would count as the user's words.
"""

from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct, field

from trunkline.events import union as ev
from trunkline.events.failure import CUT_OFF
from trunkline.events.parts import ENGINE, RunResult
from trunkline.events.prompt_text import REPORT_COMMANDS, split_command
from trunkline.store.checkpoints.records import SessionRecord
from trunkline.text import head, one_line, tail, well_formed
from trunkline.wire import codec

_TO_NEWCOMER = "You are taking over this conversation from another coding agent. This is what has happened."
_ON_RETURN = "Another coding agent went on with this conversation. This is what you missed."
_HOW_TO_READ = "It is a record, so do not redo it. The user's new message follows this note."
_DOUBTS = "These calls are in doubt: each may have run. Check before you repeat one."
_FILES = "Files that are known to have changed (read them again before you edit them):"
_UNDONE = ("Afterwards", "The user undid that run's changes to the project's files.")
_CALLS = "Commands and tool calls, oldest first:"
_NOT_CONVERSATION = {ENGINE, "compact", *(it.name for it in REPORT_COMMANDS)}
_CHANGES_NOTHING = ("read", "search", "think")
_GAP = "\n\n"
_CALL_CHARS = (300, 120, 40)
_LEAST_TEXT_CHARS = 240


class _Record(Struct):
    """What the journal says, before it is fitted."""

    said: list[tuple[str, str]] = field(default_factory=list)
    """Each speaker, with the words."""
    files: dict[str, None] = field(default_factory=dict)
    calls: dict[str, tuple[ev.ToolStart, str]] = field(default_factory=dict)
    doubts: dict[str, tuple[ev.ToolStart, str]] = field(default_factory=dict)
    plan: list[str] = field(default_factory=list)


def handover(
    history: Iterable[ev.Event], known_runs: int, budget_chars: int, checkpoints: SessionRecord, cwd: Path
) -> str | None:
    """For an engine that knows the first `known_runs` runs. None if it has missed nothing."""
    record = _read(history, known_runs, checkpoints)
    if not (record.said or record.calls):
        return None
    opening = [f"{_ON_RETURN if known_runs else _TO_NEWCOMER} {_HOW_TO_READ}"]
    if record.doubts:
        opening.append(_doubts(list(record.doubts.values()), budget_chars // 2))
    room = budget_chars - len(_GAP.join(opening))
    calls = [_call_line(*it, _CALL_CHARS[0]) for key, it in record.calls.items() if key not in record.doubts]
    paths = (cwd / it for it in record.files)
    files = dict.fromkeys(str(it.relative_to(cwd) if it.is_relative_to(cwd) else it) for it in paths)
    lists = [
        _latest(_FILES, [one_line(well_formed(it), 300) for it in files], room // 6),
        _latest(_CALLS, calls, room // 4),
        _latest("The last plan:", record.plan, room // 10),
    ]
    lists = list(filter(None, lists))
    room -= sum(len(it) + len(_GAP) for it in lists) + len(_GAP)
    return _GAP.join(filter(None, [*opening, _conversation(record.said, room), *lists]))


def _read(history: Iterable[ev.Event], known_runs: int, checkpoints: SessionRecord) -> _Record:
    record, runs = _Record(), 0
    changed = {it.id: it.files for it in (*checkpoints.done, *checkpoints.undone)}
    undone = {it.id for it in checkpoints.undone}
    starts: dict[str, ev.ToolStart] = {}
    unanswered: list[tuple[str, str]] = []  # So the run that this note is for stays out of it.
    answer: list[str] = []
    is_answer_over = counts = False
    for event in history:
        match event:
            case ev.RunStart(prompt=prompt):
                runs, unanswered, answer = runs + 1, [], []
                counts = runs > known_runs and not (
                    prompt and split_command(prompt.text)[0] in _NOT_CONVERSATION
                )
                if prompt:
                    image = "\n[An image is left out.]" if prompt.attachments else ""
                    unanswered.append(("The user", prompt.text + image))
            case ev.HumanInput(delivery="applied", source="steer", text=str(text)):
                unanswered.append(("The user added", text))
            case ev.TextDelta(parent_tool_call_id=None):
                if is_answer_over:
                    answer, is_answer_over = [], False
                answer.append(event.delta)
            case ev.TextEnd(parent_tool_call_id=None):
                answer.append(_GAP)
            case ev.TextRetracted(parent_tool_call_id=None):
                answer = []
            case ev.ToolStart():
                starts[event.tool_call_id], is_answer_over = event, True
            case ev.ToolUpdate() if start := starts.get(event.tool_call_id):
                starts[event.tool_call_id] = start.after(event)
            case ev.ToolEnd() if start := starts.get(event.tool_call_id):
                if not (event.failure and event.failure.leaves_doubt):  # Only then can a finding follow.
                    del starts[event.tool_call_id]
                _call_ended(record, start, event, is_missed=counts)
            case ev.ToolFinding() if start := starts.get(event.tool_call_id):
                if event.ran is None:
                    record.doubts[event.tool_call_id] = start, event.headline()
                else:
                    record.doubts.pop(event.tool_call_id, None)
                if runs >= known_runs:
                    record.calls[event.tool_call_id] = start, event.headline()
            case ev.Plan(parent_tool_call_id=None) if counts:
                record.plan = [f"[{it.status}] {one_line(it.content, 200)}" for it in event.entries]
            case ev.Done() if counts:
                record.said += [*unanswered, *_conclusion("".join(answer).strip(), event.result)]
                record.said += [_UNDONE] if event.run_id in undone else []
                record.files |= dict.fromkeys(changed.get(event.run_id or "", ()))
    return record


def _call_ended(record: _Record, start: ev.ToolStart, end: ev.ToolEnd, *, is_missed: bool) -> None:
    key, changes_nothing = end.tool_call_id, start.server is None and start.kind in _CHANGES_NOTHING
    if end.failure and end.failure.leaves_doubt:
        record.doubts[key] = start, end.failure.headline()
    elif not is_missed or changes_nothing:
        return
    elif end.error_code == CUT_OFF:
        record.doubts[key] = start, "cut off, and may have run"
    else:
        paths = end.changed_paths(start)
        record.files |= dict.fromkeys(paths)
        if start.server or not paths:
            record.calls[key] = start, _fate(end)


def _fate(end: ev.ToolEnd) -> str:
    if end.failure:
        return end.failure.headline()
    if end.gate and end.gate.disposition == "denied":
        return "was not allowed, and did not run"
    if end.exit_code:
        return f"exited with status {end.exit_code}"
    return "reported an error" if end.is_error else "ran"


def _conclusion(answer: str, result: RunResult) -> list[tuple[str, str]]:
    said = [("The agent", text)] if (text := answer or result.answer) else []
    if result.status != "completed":
        cause = f": {one_line(result.error.message, 200)}" if result.error else ""
        said.append(("That run did not finish", result.status + cause))
    return said


def _call_line(start: ev.ToolStart, fate: str, chars: int) -> str:
    what = codec.to_text(start.args) if start.args else start.label or ""
    return f"{one_line(start.tool_name, 128)} {one_line(what, chars)}: {fate}"


def _doubts(doubts: list[tuple[ev.ToolStart, str]], room: int) -> str:
    """Their arguments give way to the budget, but no call does."""
    forms = ["\n- ".join([_DOUBTS, *(_call_line(*it, chars) for it in doubts)]) for chars in _CALL_CHARS]
    return next((it for it in forms if len(it) <= room), forms[-1])


def _latest(heading: str, lines: list[str], room: int) -> str:
    def keeping(count: int) -> str:
        earlier = [f"{len(lines) - count} earlier, not listed here"] if count < len(lines) else []
        return "\n- ".join([heading, *earlier, *lines[len(lines) - count :]])

    counts = range(len(lines), 0, -1)
    place = bisect_left(counts, True, key=lambda it: len(keeping(it)) <= room)
    return keeping(counts[place]) if place < len(counts) else ""


def _conversation(said: list[tuple[str, str]], room: int) -> str:
    """Long texts are shortened first. Then the oldest go, but for the first, which set the task."""

    def form(count: int, chars: int) -> str:
        first, *rest = (_quoted(*it, chars) for it in (said[0], *said[len(said) - count + 1 :]))
        skipped = [f"[{len(said) - count} messages are left out.]"] if count < len(said) else []
        return _GAP.join([first, *skipped, *rest])

    counts = range(len(said), 0, -1)
    place = bisect_left(counts, True, key=lambda it: len(form(it, _LEAST_TEXT_CHARS)) <= room)
    if place == len(counts):
        return ""
    lengths = range(max(room, _LEAST_TEXT_CHARS), _LEAST_TEXT_CHARS, -1)
    longest = bisect_left(lengths, True, key=lambda it: len(form(counts[place], it)) <= room)
    return form(counts[place], lengths[longest] if longest < len(lengths) else _LEAST_TEXT_CHARS)


def _quoted(speaker: str, text: str, chars: int) -> str:
    """Quoted, so that no line of it can pass for the end of the note, or for another speaker."""
    if len(text) > chars:
        text = f"{head(text, chars * 2 // 3)} […] {tail(text, chars // 3)}"
    return "\n> ".join([f"{speaker}:", *text.splitlines()])
