"""The answer to /changes: what the checkpoints show, and the engine's own word for what they do not cover."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from trunkline.events import union as ev
from trunkline.events.ids import new_id
from trunkline.events.parts import Diff, Location
from trunkline.markdown import code, escaped
from trunkline.sessions.undo import wording
from trunkline.sessions.undo.plan import changes_of
from trunkline.store.checkpoints.records import SessionRecord
from trunkline.store.checkpoints.repository import Change, Repository
from trunkline.text import visible, well_formed

_CHANGES = "/changes"
_MOST_CARDS = 200
_LARGEST_DIFF_BYTES = 512 * 1024
_ALL_DIFFS_BYTES = 4 * 1024**2
_NO_DIFF = "The engine did not say what it changed in this file."


def as_reported(history: Iterable[ev.Event], cwd: Path, why: str) -> list[ev.Event]:
    """For a project that has no checkpoints."""
    edits = _reported(history)
    text = (
        f"The engine has edited {wording.files(len(edits))}. What commands and MCP tools changed is not "
        f"tracked, because {escaped(why)}."
    )
    return [ev.TextDelta(delta=text), *_reported_cards(edits, cwd)]


async def exactly(
    repository: Repository,
    record: SessionRecord,
    now: str,
    history: Callable[[], Iterable[ev.Event]],
    cwd: Path,
) -> list[ev.Event]:
    by_file, left, covered = await _net_changes(repository, record)
    facts, edits = await repository.facts(now), {}
    for path, diffs in _reported(history()).items():
        inner = os.path.relpath(os.path.realpath(cwd / path), repository.project)
        if inner not in covered and (record.has_gaps or inner.startswith("../") or facts.hides(inner)):
            edits[path] = diffs
    said = [f"This thread's runs have changed {wording.files(len(by_file))}."]
    if len(by_file) > _MOST_CARDS:
        said.append(f"The first {_MOST_CARDS} are shown.")
    if record.has_gaps:
        said.append("Some runs have no checkpoints, so what their commands changed is not known.")
    if edits:
        said.append(f"The engine also reported edits to {wording.files(len(edits))} with no checkpoint.")
    unshown = [f"{code(visible(path))}: {why}" for path, why in sorted(left.items())]
    text = "\n\n".join([" ".join(said), *wording.listed("Not compared:", unshown)])
    shown = {path: by_file[path] for path in sorted(by_file)[:_MOST_CARDS]}
    texts = await _texts(repository, [it for steps in shown.values() for it in steps])
    events: list[ev.Event] = [ev.TextDelta(delta=text)]
    for path, steps in shown.items():
        whole = well_formed(str(cwd / path))
        diffs = [diff for it in steps if (diff := _diff(whole, it, texts))]
        remarks = dict.fromkeys(remark for it in steps for remark in _remarks(it, texts))
        events += _card(whole, visible(path), diffs, " ".join(remarks) or None)
    return [*events, *_reported_cards(edits, cwd)]


async def _net_changes(
    repository: Repository, record: SessionRecord
) -> tuple[dict[str, list[Change]], dict[str, str], set[str]]:
    """Each file's changes, joined where nobody else changed it in between. Then what cannot be compared."""
    by_file: dict[str, list[Change]] = {}
    left: dict[str, str] = {}
    for run in record.done:
        made = await changes_of(repository, run)
        left |= made.left
        for change in made.changes:
            steps = by_file.setdefault(change.path, [])
            old = steps.pop().old if steps and steps[-1].new == change.old else change.old
            steps += [change._replace(old=old)] if old != change.new else []
    covered = set(by_file)
    for run in record.undone:
        covered |= {it.path for it in (await changes_of(repository, run)).changes}
    return {path: steps for path, steps in by_file.items() if steps}, left, covered


async def _texts(repository: Repository, changes: list[Change]) -> dict[str, str]:
    """By blob, for those that are text and fit."""
    blobs = {version.blob for it in changes for version in (it.old, it.new) if version}
    fitting, room = [], _ALL_DIFFS_BYTES
    for blob, size in sorted((await repository.sizes(blobs)).items(), key=lambda it: it[1]):
        if size <= _LARGEST_DIFF_BYTES and (room := room - size) >= 0:
            fitting.append(blob)
    contents = await repository.contents(fitting)
    return {blob: it.decode(errors="replace") for blob, it in contents.items() if b"\0" not in it}


def _diff(path: str, change: Change, texts: dict[str, str]) -> Diff | None:
    old, new = (it and it.blob for it in (change.old, change.new))
    if old == new or any(it and it not in texts for it in (old, new)):
        return None
    return Diff(path=path, old_text=old and texts[old], new_text=texts[new] if new else "")


def _remarks(change: Change, texts: dict[str, str]) -> Iterator[str]:
    _, old, new = change
    if new is None:
        yield "It was deleted."
    elif new.permissions is None:
        yield "It is a symbolic link."
    elif old is None and texts.get(new.blob) == "":
        yield "It is new, and empty."
    elif old and old.permissions is not None and old.permissions != new.permissions:
        yield f"Its permissions went from {old.permissions:o} to {new.permissions:o}."
    if any(it and it.blob not in texts for it in (old, new)):
        yield "It is binary or large, so it has no diff."


def _card(path: str, label: str, diffs: list[Diff], remark: str | None) -> list[ev.Event]:
    card = ev.ToolStart(tool_call_id=new_id("changes"), tool_name=_CHANGES, kind="edit", diffs=diffs or None)
    card.label, card.locations = label, [Location(path=path)]
    return [
        card,
        ev.ToolEnd(tool_call_id=card.tool_call_id, tool_name=_CHANGES, is_error=False, output=remark),
    ]


def _reported_cards(edits: dict[str, list[Diff]], cwd: Path) -> Iterator[ev.Event]:
    for path, diffs in edits.items():
        label = os.path.relpath(path, cwd) if Path(path).is_relative_to(cwd) else path
        yield from _card(path, label, diffs, None if diffs else _NO_DIFF)


def _reported(history: Iterable[ev.Event]) -> dict[str, list[Diff]]:
    """Each file that a call says it has changed, with any diffs."""
    by_file: dict[str, list[Diff]] = {}
    started: dict[str, ev.ToolStart] = {}
    for event in history:
        if isinstance(event, ev.ToolStart) and event.tool_name != _CHANGES:
            started[event.tool_call_id] = event
        elif isinstance(event, ev.ToolUpdate) and (start := started.get(event.tool_call_id)):
            started[event.tool_call_id] = start.after(event)
        elif isinstance(event, ev.ToolEnd) and (start := started.pop(event.tool_call_id, None)):
            diffs = event.diffs or start.diffs or ()
            for path in dict.fromkeys(event.changed_paths(start)):
                by_file.setdefault(path, []).extend(it for it in diffs if it.path == path)
    return by_file
