"""Starts a session's engine, gets it ready for each prompt, and sees each of its processes to the end.

`Supervisor` has one process at a time. `Driver` is the session's one task: it does what has to wait before a
prompt can be sent, and restarts the engine if its login, tools, options or folder have changed.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Protocol

import anyio
from anyio.abc import TaskGroup, TaskStatus

from trunkline.hub.hub import Hub
from trunkline.interfaces.engine import Engine, EngineError
from trunkline.sessions.engines.choice import EngineChoice, EngineEnvironment
from trunkline.sessions.laws.queue import RunQueue
from trunkline.sessions.prompt.instructions import Instructions
from trunkline.sessions.settings import Settings
from trunkline.sessions.tools.session_tools import SessionTools

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self,
        engine: Engine,
        choice: EngineChoice,
        environment: EngineEnvironment,
        group: TaskGroup,
        on_lost: Callable[[str], None],
        while_starting: Callable[[], None],
    ) -> None:
        self.engine = engine
        self.choice = choice
        self.environment = environment
        self.started_in = engine.context.folder
        self.is_ready = False
        self.is_retired = True
        """Whatever a retired engine still says belongs to no run."""
        self._group = group
        self._on_lost = on_lost
        self._while_starting = while_starting
        self._life = anyio.CancelScope()
        self._gone = asyncio.Event()
        self._gone.set()

    async def ensure_ready(self) -> EngineError | None:
        if self.is_ready:
            return None
        await self._gone.wait()  # Two processes must never share a conversation.
        self.environment.refresh()
        self.started_in = self.engine.context.folder
        error: EngineError | None = await self._group.start(self._live)
        if error:
            log.warning("%s", error)
        return error

    def retire(self) -> None:
        self.is_ready, self.is_retired = False, True
        self._life.cancel()

    async def stop(self) -> None:
        self.retire()
        await self._gone.wait()

    async def _live(self, task_status: TaskStatus[EngineError | None]) -> None:
        self._life, self.is_retired = anyio.CancelScope(), False
        self._gone.clear()
        try:
            error = await self._start()
            self.is_ready = error is None
            task_status.started(error)
            if self.is_ready:
                with self._life:
                    ending = await self.engine.lost()
                    self.retire()
                    log.warning("%s %s", self.choice.title, ending)
                    self._on_lost(ending)
        finally:
            self.retire()
            with anyio.CancelScope(shield=True):
                await self.engine.stop()
            self._gone.set()

    async def _start(self) -> EngineError | None:
        limit = self.choice.startup_timeout_sec
        asyncio.get_running_loop().call_soon(self._while_starting)
        try:
            with anyio.move_on_after(limit):
                await self.engine.start()
                return None
        except EngineError as error:
            return error
        return EngineError(
            f"{self.choice.title} was not ready within {limit:g} s (startup_timeout_sec). "
            "Check that --engine names the protocol that the command speaks."
        )


class Switch(Protocol):
    """Holds the thread's current engine, and changes it when the user has asked for that."""

    @property
    def supervisor(self) -> Supervisor: ...

    @property
    def is_due(self) -> bool: ...

    async def proceed(self) -> None: ...


class Driver:
    def __init__(self, hub: Hub, settings: Settings, instructions: Instructions) -> None:
        self._hub = hub
        self._settings = settings
        self._instructions = instructions
        self._woken = asyncio.Event()
        self._waiters: list[Callable[[EngineError | None], None]] = []
        self._has_ended = False

    def wake(self) -> None:
        self._woken.set()

    async def next_start(self) -> EngineError | None:
        if self._has_ended:
            return None
        started: asyncio.Future[EngineError | None] = asyncio.get_running_loop().create_future()
        self.after_start(lambda error: None if started.done() else started.set_result(error))
        return await started

    def after_start(self, waiter: Callable[[EngineError | None], None]) -> None:
        self._waiters.append(waiter)
        self.wake()

    async def drive(
        self,
        switch: Switch,
        tools: SessionTools,
        runs: RunQueue,
        start_prompt: Callable[[EngineError | None], None],
        restore_folder: Callable[[], None],
        read_findings: Callable[[], Awaitable[None]],
        prepare_prompt: Callable[[], Awaitable[None]],
    ) -> None:
        """The first round only warms the engine up, unless a prompt is waiting."""
        unapplied = self._settings.unapplied
        while True:
            await self._hub.catch_up()
            await read_findings()
            restore_folder()
            if switch.is_due:  # First, since the engine that it leaves may be unable to start.
                await switch.proceed()
                continue
            supervisor, engine = switch.supervisor, switch.supervisor.engine
            if runs.current is None:
                # Many engines list their tools only when they start.
                has_old_tools = tools.is_stale and engine.can_resume and not engine.has_jobs
                # The temp folder moves only when someone else has taken its path.
                writes_to_stranger = (
                    engine.writes_to_folder and engine.context.folder != supervisor.started_in
                )
                if (
                    supervisor.environment.take_new_keys()
                    or (engine.has_old_login and engine.can_resume and bool(runs.waiting))
                    or has_old_tools
                    or writes_to_stranger
                    or (supervisor.is_ready and not all(map(engine.apply_option, unapplied)))
                ):
                    supervisor.retire()
                unapplied.clear()
            if not supervisor.is_ready:
                tools.forget_listing()
                if not engine.can_resume:
                    self._instructions.forget_notes()
            error = await supervisor.ensure_ready()
            await prepare_prompt()
            if runs.current or not (unapplied or switch.is_due):
                self._tell_waiters(error)
                if runs.waiting and runs.current is None:
                    start_prompt(error)
            while not (
                self._waiters or switch.is_due or (runs.current is None and (unapplied or runs.waiting))
            ):
                self._woken.clear()
                await self._woken.wait()

    def end(self) -> None:
        self._has_ended = True
        self._tell_waiters(None)

    def _tell_waiters(self, error: EngineError | None) -> None:
        while self._waiters:
            self._waiters.pop()(error)
