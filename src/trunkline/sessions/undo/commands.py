"""Carries out /undo, /redo and /changes. Each is a run that the engine has no part in."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import anyio
from msgspec.structs import replace

from trunkline.events import union as ev
from trunkline.events.failure import GateOutcome
from trunkline.events.hub_parts import ALLOW_ONCE, REJECT
from trunkline.events.ids import new_id
from trunkline.events.parts import RunResult
from trunkline.interfaces.errors import StoreError
from trunkline.markdown import escaped
from trunkline.sessions.laws.run import Run
from trunkline.sessions.run_control import RunControl
from trunkline.sessions.undo import changes, wording
from trunkline.sessions.undo.plan import FileChanges, plan_for
from trunkline.sessions.undo.tracker import MOST_RUNS, Tracker
from trunkline.store.checkpoints.git import CheckpointError
from trunkline.store.checkpoints.records import RunRecord
from trunkline.store.checkpoints.restoring import restore
from trunkline.store.journal import Journal
from trunkline.wire.tasks import Tasks

log = logging.getLogger(__name__)

_NO_WORK_TREE = "this folder is not in a git work tree"


class UndoCommands:
    def __init__(
        self,
        tracker: Tracker,
        control: RunControl,
        journal: Journal,
        history: Callable[[], Iterator[ev.Event]],
        cwd: Path,
    ) -> None:
        self.tracker = tracker
        self._control = control
        self._emit = control.runs.admit
        self._journal = journal
        self._history = history
        self._cwd = cwd
        self._tasks = Tasks()
        self._writing: asyncio.Task[object] | None = None
        """The command that is changing files. It is never stopped half-way."""

    def start(self, name: str | None, rest: str, run: Run) -> bool:
        """False if it is no command of these."""
        if name not in ("undo", "redo", "changes"):
            return False
        task = self._tasks.start(self._answer(name, rest, run))

        def stop() -> bool:
            if task is not self._writing:
                task.cancel()
            return task is not self._writing

        run.stop_command = stop
        return True

    async def close(self) -> None:
        self.tracker.close()
        if self._writing:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([self._writing])

    async def _answer(self, name: str, rest: str, run: Run) -> None:
        result = RunResult(status="completed")
        try:
            if name == "changes":
                for event in await self._changes():
                    self._emit(event)
            elif rest:
                self._say(f"/{name} takes no arguments. It works on one run at a time.")
            elif not self.tracker.is_possible:
                self._say(f"There are no checkpoints, because {_NO_WORK_TREE}.")
            else:
                await self._move(name)
        except CheckpointError as error:
            result = ev.failed("no_checkpoint", f"/{name} cannot use checkpoints: {error}.").result
        except StoreError as error:
            result = ev.failed("store_unavailable", str(error)).result
        except Exception as error:  # The run must end whatever happens.
            log.exception("/%s failed", name)
            result = ev.failed("internal", f"Trunkline failed: {error!r}.").result
        run.stop_command = None
        if run is self._control.runs.current:
            self._control.finish(result)

    async def _changes(self) -> list[ev.Event]:
        if not self.tracker.is_possible:
            return changes.as_reported(self._history(), self._cwd, _NO_WORK_TREE)
        try:
            async with self.tracker.checkpoint() as (repository, record, now):
                return await changes.exactly(repository, record, now, self._history, self._cwd)
        except CheckpointError as error:
            return changes.as_reported(self._history(), self._cwd, str(error))

    async def _move(self, name: str) -> None:
        is_undo = name == "undo"
        async with self.tracker.checkpoint() as (repository, record, now):
            if not (runs := record.done if is_undo else record.undone):
                calls = wording.lasting_calls(self._history(), None) if is_undo else []
                why = "No checkpoint of this thread shows a change." if is_undo else "No run is undone."
                why += " Some of its runs have none." * (is_undo and record.has_gaps)
                self._say(f"There is nothing to {name}. {why}", *calls)
                return
            run = runs[-1]
            plan = await plan_for(repository, run, now, is_undo=is_undo)
        calls = wording.lasting_calls(self._history(), run.id) if is_undo else []
        if not plan.changes:
            opening = f"Nothing is left to {name} of {escaped(wording.run_name(run))}."
            self._say(opening, *wording.left_alone(plan.left), *calls, f"The next /{name} passes over it.")
            await self._apply(run, plan, is_undo=is_undo)
            return
        opening = f"To {name} {escaped(wording.run_name(run))}:"
        listing = wording.listed(opening, wording.actions(plan.changes))
        unsaved = [it.path for it in plan.changes if is_undo and it.path in run.unsaved]
        cautions = [*wording.cautions(run), *wording.unsaved(unsaved)] if is_undo else []
        self._say(*listing, *wording.left_alone(plan.left), *calls, *cautions)
        yours = f", and your own unsaved changes to {wording.files(len(unsaved))}" if unsaved else ""
        if not await self._ask(
            name, f"{name.title()} the changes to {wording.files(len(plan.changes))}{yours}?"
        ):
            self._say("Nothing was changed.")
            return
        left = await self._apply(run, plan, is_undo=is_undo)
        count = wording.files(len(plan.changes) - len(left))
        said = f"Undid the changes to {count}. /redo restores them." if is_undo else f"Restored {count}."
        self._say(said, *wording.left_alone(plan.left | left))

    async def _ask(self, name: str, title: str) -> bool:
        """No mode or rule answers for the user."""
        card = ev.ToolStart(tool_call_id=new_id(name), tool_name=f"/{name}", label=title, kind="other")
        options = [replace(ALLOW_ONCE, name=name.title()), REJECT]
        request = ev.PermissionRequest(request_id=new_id(name), title=title, options=options)
        request.tool_call_id = card.tool_call_id
        answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

        def settle(outcome: GateOutcome, _: object) -> None:
            if not answer.done():
                answer.set_result(outcome.disposition == "allowed")

        self._emit(card)
        assert self._control.runs.current
        self._control.runs.current.ask(request, settle)
        is_allowed = await answer
        self._emit(
            ev.ToolEnd(tool_call_id=card.tool_call_id, tool_name=card.tool_name, is_error=not is_allowed)
        )
        return is_allowed

    async def _apply(self, run: RunRecord, plan: FileChanges, *, is_undo: bool) -> dict[str, str]:
        """Only what the user was shown, less the files that it returns."""
        async with self.tracker.checkpoint() as (repository, record, _):
            facts = await repository.facts(run.before if is_undo else run.after)
            self._writing = asyncio.current_task()
            left = await restore(repository, plan.changes, facts)
            source, target = (record.done, record.undone) if is_undo else (record.undone, record.done)
            source[:] = [it for it in source if it.id != run.id]
            target[:] = [*target, run][-MOST_RUNS:]
        if made := [it for it in (*plan.changes, *plan.already) if it.path not in left]:
            note = wording.note_for_model(run, made, [*plan.left, *left], is_undo=is_undo)
            for engine in (self._journal.state, *self._journal.state.other_engines):
                engine.undone.append(note)
            self._journal.save()
        return left

    def _say(self, *paragraphs: str) -> None:
        self._emit(ev.TextDelta(delta="\n\n".join(paragraphs) + "\n"))
