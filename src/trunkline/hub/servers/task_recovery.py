"""Settles calls in doubt by asking their server about their tasks, whichever gateway made the calls.

It only ever polls. It puts no question to anyone, since nobody waits for these calls any more.
"""

import asyncio
import contextlib
import hashlib
import json
import logging
import time
from collections.abc import Callable

from trunkline.events.record import Json
from trunkline.hub.calls.late_results import proves_run
from trunkline.interfaces.connection import (
    AttemptFailure,
    ServerLaunch,
    ServerTask,
    ServerTasks,
    Target,
    TaskEnded,
)
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.outcome import text_result
from trunkline.store.ledger import Ledger, Recorded
from trunkline.wire.tasks import Tasks

log = logging.getLogger(__name__)

EVERY_SEC = 2.0
_FOLLOWED_SEC = 7 * 24 * 3600
_LONGEST_PAUSE_SEC = 300
_PAUSE_PER_AGE = 0.05
_ANSWER_SEC = 10
_LEFT_TO_ITS_GATEWAY_SEC = 3600
_AT_ONCE = 16


def stored_handle(target: Target, task: ServerTask) -> str:
    """It names the server too, since another project may give the same name to another one."""
    return json.dumps([_address_digest(target), task.id, task.created])


def _task_in(handle: str | None, target: Target) -> ServerTask | None:
    with contextlib.suppress(ValueError):
        match json.loads(handle or ""):
            case [digest, str(task_id), str() | None as created] if digest == _address_digest(target):
                return ServerTask(task_id, created=created)
    return None


def _address_digest(target: Target) -> str:
    folder = str(target.address.cwd) if isinstance(target.address, ServerLaunch) else None
    return hashlib.sha256(json.dumps([target.identity, folder]).encode()).hexdigest()[:32]


class TaskRecovery:
    """Of one server."""

    def __init__(self, target: Target, tasks_now: Callable[[], ServerTasks | None]) -> None:
        self._target = target
        self._tasks_now = tasks_now
        self._users: set[tuple[str, str | None]] = set()
        self._due: dict[str, float] = {}
        """By call, when its task may be polled again."""
        self._work = Tasks()
        self._room = asyncio.Semaphore(_AT_ONCE)
        self._wake = asyncio.Event()

    def serve(self, ledger: Ledger, name: str, client: str | None) -> None:
        """That client has the server under this name. No other client's tasks are asked about."""
        self._users.add((name, client))
        self._wake.set()
        if not self._work:
            self._work.supervise(f"following the tasks of server {name}", lambda: self._keep_polling(ledger))

    def stop(self) -> None:
        self._work.cancel()

    async def _keep_polling(self, ledger: Ledger) -> None:
        while self._tasks_now():  # After a restart, its hubs call `serve` again.
            self._wake.clear()
            with contextlib.suppress(StoreError):  # The store reports its own troubles.
                await self._poll_all(ledger)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(EVERY_SEC):
                    await self._wake.wait()

    async def _poll_all(self, ledger: Ledger) -> None:
        calls, since = [], time.time() - _FOLLOWED_SEC
        for name, client in list(self._users):
            calls += await ledger.open_tasks(name, client, since)
        self._due = {it.entry.id: self._due.get(it.entry.id, 0) for it in calls}
        async with asyncio.TaskGroup() as group:
            for call in [it for it in calls if self._due[it.entry.id] <= time.monotonic()]:
                if task := _task_in(call.entry.handle, self._target):
                    group.create_task(self._poll(ledger, call, task))

    async def _poll(self, ledger: Ledger, call: Recorded, task: ServerTask) -> None:
        found: Json | ServerTask | AttemptFailure = task
        try:
            async with self._room, asyncio.timeout(_ANSWER_SEC):
                if tasks := self._tasks_now():
                    found = await tasks.check(task)
        except TimeoutError:
            pass
        except TaskEnded as ending:
            found = ending.failure
        if isinstance(found, ServerTask):  # The older a task is, the less likely it is to end just now.
            patience = min((time.time() - call.started) * _PAUSE_PER_AGE, _LONGEST_PAUSE_SEC)
            self._due[call.entry.id] = time.monotonic() + max(found.poll_sec, patience)
        else:
            self._due[call.entry.id] = time.monotonic() + _LONGEST_PAUSE_SEC
            _record(ledger, call, found)


def _record(ledger: Ledger, call: Recorded, found: Json | AttemptFailure) -> None:
    entry, failure = call.entry, call.ending.failure if call.ending else None
    # Otherwise the task was sent a cancel, and an error may be no more than its answer to that.
    was_cut_off = failure is not None and failure.kind in ("gateway_died", "unavailable")
    if isinstance(found, dict):
        if was_cut_off or proves_run(found):
            ledger.set_late_result(entry, found)
        else:
            ledger.set_handle(entry, None)
    elif was_cut_off and found.kind == "server_error":
        ledger.set_late_result(entry, text_result(f"The task failed: {found.detail}", is_error=True))
    elif was_cut_off:
        log.warning(
            "call %s to %s on %s stays in doubt: %s", entry.id, entry.tool, entry.server, found.detail
        )
        ledger.set_handle(entry, None)
    elif found.kind != "unavailable" or time.time() - (call.ended or 0) > _LEFT_TO_ITS_GATEWAY_SEC:
        # Until then, the process or session that began the task may know what this one does not.
        ledger.set_handle(entry, None)
