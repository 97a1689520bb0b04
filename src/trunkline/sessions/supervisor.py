"""Starts a session's engine when it is needed, and sees each of its processes to the end."""

import asyncio
import logging
from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup, TaskStatus

from trunkline.sessions.engine import Engine, EngineError

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self, engine: Engine, group: TaskGroup, startup_timeout_sec: float, on_lost: Callable[[str], None]
    ) -> None:
        self.engine = engine
        self.is_ready = False
        self.is_retired = True
        """Whatever a retired engine still says belongs to no run."""
        self._group = group
        self._startup_timeout_sec = startup_timeout_sec
        self._on_lost = on_lost
        self._life = anyio.CancelScope()
        self._gone = asyncio.Event()
        self._gone.set()

    async def ensure_ready(self) -> EngineError | None:
        if self.is_ready:
            return None
        await self._gone.wait()  # Two processes must never share a conversation.
        error: EngineError | None = await self._group.start(self._live)
        if error:
            log.warning("%s", error)
        return error

    def retire(self) -> None:
        self.is_ready, self.is_retired = False, True
        self._life.cancel()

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
                    log.warning("%s %s", self.engine.program, ending)
                    self._on_lost(ending)
        finally:
            self.retire()
            with anyio.CancelScope(shield=True):
                await self.engine.stop()
            self._gone.set()

    async def _start(self) -> EngineError | None:
        limit = self._startup_timeout_sec
        try:
            with anyio.move_on_after(limit):
                await self.engine.start()
                return None
        except EngineError as error:
            return error
        return EngineError(
            f"{self.engine.program} was not ready within {limit:g} s (startup_timeout_sec). "
            "Check that --engine names the protocol that the command speaks."
        )
