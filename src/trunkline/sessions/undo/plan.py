"""Works out what a run changed, and what undoing or redoing it would do to the project as it is now."""

import os

from msgspec import Struct, field

from trunkline.store.checkpoints.records import RunRecord
from trunkline.store.checkpoints.repository import Change, Repository
from trunkline.store.checkpoints.restoring import CHANGED_SINCE

_IGNORED = "git ignored it before or after the run"
_NOT_KEPT = "it is over 16 MiB or cannot be read, so no checkpoint has it"
_MOVED_IN = "it is older than the run, which may have moved the only copy here"
_COARSEST_TIME_SEC = 2


class FileChanges(Struct):
    changes: list[Change] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    """The files to leave alone, each with the reason."""
    already: list[Change] = field(default_factory=list)
    """Those that are as they should be, such as an edit that the user has rejected."""


async def changes_of(repository: Repository, run: RunRecord) -> FileChanges:
    before, after = await repository.facts(run.before), await repository.facts(run.after)
    plan, later = FileChanges(), set(run.later or ())
    for change in await repository.changes(run.before, run.after):
        if change.path in later:
            plan.left[change.path] = CHANGED_SINCE
        elif (not change.old and before.hides(change.path)) or (not change.new and after.hides(change.path)):
            plan.left[change.path] = _IGNORED
        else:
            plan.changes.append(change)
    plan.left |= {path: _NOT_KEPT for path, _ in before.left_out.items() ^ after.left_out.items()}
    return plan


async def plan_for(repository: Repository, run: RunRecord, now: str, *, is_undo: bool) -> FileChanges:
    made = await changes_of(repository, run)
    since = {it.path: it.new for it in await repository.changes(run.after if is_undo else run.before, now)}
    facts, plan = await repository.facts(now), FileChanges(left=made.left)
    for change in (it.reversed() if is_undo else it for it in made.changes):
        current = since.get(change.path, change.old)
        if current is None and facts.hides(change.path):
            plan.left[change.path] = CHANGED_SINCE
        elif current == change.old:
            plan.changes.append(change)
        elif current == change.new:
            plan.already.append(change)
        else:
            plan.left[change.path] = CHANGED_SINCE
    if is_undo:
        plan.left |= dict.fromkeys(await _moved_in(repository, run, plan.changes), _MOVED_IN)
        plan.changes = [it for it in plan.changes if it.path not in plan.left]
    return plan


async def _moved_in(repository: Repository, run: RunRecord, changes: list[Change]) -> list[str]:
    """As after `mv .env settings`: an undo would remove the new file, and could not put back the old one."""
    old = {
        it.path: it.old.blob
        for it in changes
        if it.old and os.lstat(repository.project / it.path).st_mtime < run.began - _COARSEST_TIME_SEC
    }
    known = await repository.blobs(run.before) if old else set()
    return [path for path, blob in old.items() if blob not in known]
