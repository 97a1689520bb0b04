"""Gets a session's engine ready for each prompt, with the tools and the options that it should have."""

import asyncio
from collections.abc import Callable

from trunkline.hub.hub import Hub
from trunkline.sessions.engine import EngineChoice, EngineError
from trunkline.sessions.engine_tools import EngineTools
from trunkline.sessions.instructions import Instructions
from trunkline.sessions.runs import Runs
from trunkline.sessions.settings import Settings
from trunkline.sessions.supervisor import Supervisor


class Driver:
    def __init__(
        self, choice: EngineChoice, hub: Hub, settings: Settings, instructions: Instructions
    ) -> None:
        self.env = dict(choice.env)
        self._choice = choice
        self._hub = hub
        self._settings = settings
        self._instructions = instructions
        self._woken = asyncio.Event()
        self._waiters: list[asyncio.Future[EngineError | None]] = []
        self._has_ended = False

    def wake(self) -> None:
        self._woken.set()

    async def next_start(self) -> EngineError | None:
        if self._has_ended:
            return None
        self._waiters.append(asyncio.get_running_loop().create_future())
        self.wake()
        return await self._waiters[-1]

    async def drive(
        self,
        supervisor: Supervisor,
        tools: EngineTools,
        runs: Runs,
        start_prompt: Callable[[EngineError | None], None],
    ) -> None:
        """The first round only warms the engine up, unless a prompt is waiting."""
        unapplied = self._settings.unapplied
        while True:
            await self._hub.catch_up()
            if runs.current is None:
                # Many engines list their tools only when they start.
                has_old_tools = tools.is_stale and supervisor.engine.can_resume
                if has_old_tools or (
                    supervisor.is_ready and not all(map(supervisor.engine.apply_option, unapplied))
                ):
                    supervisor.retire()
                unapplied.clear()
            if not supervisor.is_ready:
                tools.forget_listing()
                if not supervisor.engine.can_resume:
                    self._instructions.forget_notes()
                self.env.update(self._choice.keys_to_add())
            error = await supervisor.ensure_ready()
            if runs.current or not unapplied:
                self._tell_waiters(error)
                if runs.waiting and runs.current is None:
                    start_prompt(error)
            while not (self._waiters or (runs.current is None and (unapplied or runs.waiting))):
                self._woken.clear()
                await self._woken.wait()

    def end(self) -> None:
        self._has_ended = True
        self._tell_waiters(None)

    def _tell_waiters(self, error: EngineError | None) -> None:
        while self._waiters:
            if not (waiter := self._waiters.pop()).done():
                waiter.set_result(error)
