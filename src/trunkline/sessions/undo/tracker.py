"""Takes a checkpoint before and after each run of a session.

A prompt waits for the first. The front waits for the second before it hears that the run has ended, so what
the user does next is never taken for the run's work.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from trunkline.events import union as ev
from trunkline.sessions.stream import EventStream
from trunkline.store.checkpoints.git import CheckpointError
from trunkline.store.checkpoints.records import BEAT_SEC, RunRecord, SessionCheckpoints, SessionRecord
from trunkline.store.checkpoints.repository import Repository
from trunkline.store.checkpoints.survey import is_in_work_tree
from trunkline.wire.tasks import Tasks

MOST_RUNS = 100
_MOST_NAMED = 100
_LONGEST_SEC = 60
_TOO_SLOW = f"one took more than {_LONGEST_SEC} s. Open the thread again to retry"
_SLOW_SEC = 5
_ENGINE_LINGERS_SEC = 3  # Its watcher kills the engine of a dead gateway by then.


class Tracker:
    def __init__(
        self,
        checkpoints: SessionCheckpoints,
        stream: EventStream,
        emit: Callable[[ev.Event], None],
        *,
        has_runs: bool,
    ) -> None:
        self._checkpoints = checkpoints
        self._stream = stream
        self._emit = emit
        self._record: SessionRecord | None = None
        self._has_gaps = has_runs and not checkpoints.exists()
        self._turn = asyncio.Lock()
        self._tasks = Tasks()
        self._before: str | None = None
        """The checkpoint for the next prompt."""
        self._is_in_run = False
        self._unsaved: list[str] = []
        """Of the open run, whose record may be yet to be made."""
        self._is_too_slow = False
        self._beat: asyncio.TimerHandle | None = None
        self._last_trouble: str | None = None
        self.engine_runs = 0
        """How many the engine has begun by itself."""

    @property
    def project(self) -> Path:
        return self._checkpoints.project

    @property
    def is_possible(self) -> bool:
        return is_in_work_tree(self.project) or self._checkpoints.exists()

    @property
    def record(self) -> SessionRecord:
        """As of the last checkpoint."""
        return self._record or SessionRecord()

    def warm_up(self) -> None:
        """A project's first checkpoint reads every file. Begin it while the servers and the engine start."""
        if self.is_possible:
            self._tasks.start(self._warm_up())

    async def prepare(self) -> None:
        """Take the checkpoint for a prompt that is about to be sent."""
        self._before = None
        if not self.is_possible:
            return
        text = "The prompt waits for a checkpoint of the project, so that its run can be undone."
        notice = ev.Notice(level="info", code="checkpoint_slow", text=text)
        timer = asyncio.get_running_loop().call_later(_SLOW_SEC, self._emit, notice)
        try:
            with self._telling_trouble():
                async with self.checkpoint() as (_, _, now):
                    self._before = now
        finally:
            timer.cancel()

    def prompt_sent(self, run_id: str, label: str) -> None:
        before, self._before, self._is_in_run = self._before, None, True
        self._unsaved = []
        if before is None:
            self._has_gaps = True
            return
        with self._telling_trouble():
            self._open(RunRecord(run_id, label, time.time(), before))

    def observe(self, event: ev.Event) -> None:
        if event.type == "run_start" and event.cause != "prompt" and not self._is_in_run:
            self._is_in_run, self._unsaved = True, []
            self.engine_runs += 1
            self._hold_front(partial(self._begin_engines_run, event.run_id or ""))
        elif event.type == "done" and self._is_in_run and not event.continues:
            self._is_in_run = False
            if self._tasks or (self._record and self._record.open):
                self._hold_front(self._end_run)

    def saw_unsaved(self, path: str) -> None:
        """The editor's buffer of this file differs from the disk."""
        if self._is_in_run and path not in self._unsaved:
            self._unsaved.append(path)
            if self._record and self._record.open:
                self._record.open.unsaved = self._unsaved.copy()
                with contextlib.suppress(OSError):  # The run's second checkpoint will tell.
                    self._checkpoints.write(self._record)

    def close(self) -> None:
        """A run that is open stays so in the record, since its engine is yet to stop."""
        self._is_in_run = False
        self._stop_beating()
        self._tasks.cancel()

    @contextlib.asynccontextmanager
    async def checkpoint(
        self, *, ends_run: bool = False
    ) -> AsyncIterator[tuple[Repository, SessionRecord, str]]:
        """Takes one, keeps other sessions out meanwhile, and saves the record. Raises CheckpointError."""
        async with self._turn, contextlib.AsyncExitStack() as stack:
            if self._is_too_slow:  # Or else each prompt would wait as long.
                raise CheckpointError(_TOO_SLOW)
            try:
                async with asyncio.timeout(_LONGEST_SEC):
                    repository = await stack.enter_async_context(self._checkpoints.repository())
                    record = self._read()
                    now = await repository.take()
            except TimeoutError:
                self._is_too_slow = True
                raise CheckpointError(_TOO_SLOW) from None
            if record.open:
                await self._close_run(repository, record, now, is_late=not ends_run)
            record.latest = now
            self._checkpoints.write(record)
            try:
                yield repository, record, now
            finally:
                self._checkpoints.write(record)

    def _read(self) -> SessionRecord:
        record = self._record = self._checkpoints.read() or SessionRecord(has_gaps=self._record is not None)
        record.has_gaps |= self._has_gaps
        if not self._checkpoints.exists():  # So that what a first checkpoint stores is not pruned.
            self._checkpoints.write(record)
        return record

    async def _close_run(
        self, repository: Repository, record: SessionRecord, now: str, is_late: bool
    ) -> None:
        run, record.open = record.open, None
        assert run
        run.after = now
        try:
            changes = await repository.changes(run.before, now)
            left_out = [
                (await repository.facts(it)).left_out for it in {run.before, now} if now != run.before
            ]
        except CheckpointError:  # Or else it would fail each later checkpoint too.
            record.has_gaps = True
            return
        if is_late:
            ended = self._checkpoints.last_beat() + BEAT_SEC + _ENGINE_LINGERS_SEC
            run.later = [it.path for it in changes if self._changed_at(it.path) > ended]
        if changes or left_out[:1] != left_out[1:]:
            run.was_shared = self._checkpoints.was_shared_since(run.began)
            run.files = sorted({it.path for it in changes}.difference(run.later or ()))[:_MOST_NAMED]
            record.done.append(run)
            record.has_gaps |= len(record.done) > MOST_RUNS
            del record.done[:-MOST_RUNS]

    def _changed_at(self, path: str) -> float:
        """For a file that is gone, the nearest folder tells."""
        place = self.project / path
        return next(it.lstat().st_ctime for it in (place, *place.parents) if os.path.lexists(it))

    async def _warm_up(self) -> None:
        with contextlib.suppress(CheckpointError, OSError):  # The first prompt will tell.
            if (record := self._checkpoints.read()) and record.open:
                return  # That run's engine may be at work for a moment yet.
            async with self.checkpoint():
                pass

    async def _begin_engines_run(self, run_id: str) -> None:
        async with self.checkpoint() as (_, _, now):
            self._open(RunRecord(run_id, None, time.time(), now))

    async def _end_run(self) -> None:
        try:
            async with self.checkpoint(ends_run=True):
                pass
        finally:
            self._stop_beating()

    def _open(self, run: RunRecord) -> None:
        assert self._record
        self._record.open, run.unsaved = run, self._unsaved.copy()
        self._checkpoints.write(self._record)
        self._stop_beating()
        self._keep_beating()

    def _keep_beating(self) -> None:
        """If the gateway is killed, the record's time says when."""
        self._checkpoints.beat()
        self._beat = asyncio.get_running_loop().call_later(BEAT_SEC, self._keep_beating)

    def _stop_beating(self) -> None:
        if self._beat:
            self._beat.cancel()

    def _hold_front(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def attempt() -> None:
            with self._telling_trouble():
                await work()

        if self.is_possible:
            self._stream.hold_until(self._tasks.start(attempt()))
        else:
            self._has_gaps = True

    @contextlib.contextmanager
    def _telling_trouble(self) -> Iterator[None]:
        """A run goes ahead without its checkpoint."""
        try:
            yield
        except (CheckpointError, OSError) as error:
            self._has_gaps = True
            if str(error) != self._last_trouble:
                self._last_trouble = str(error)
                text = f"No checkpoint was taken, so /undo will not cover this run: {error}."
                self._emit(ev.Notice(level="warning", code="no_checkpoint", text=text))
        else:
            self._last_trouble = None
