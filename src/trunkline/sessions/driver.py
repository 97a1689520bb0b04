"""Gets a session's engine ready for each prompt, with the tools and the options that it should have."""

import asyncio
from collections.abc import Callable

from trunkline.hub.hub import Hub
from trunkline.sessions.engine import EngineChoice, EngineError
from trunkline.sessions.engine_tools import EngineTools
from trunkline.sessions.settings import Settings
from trunkline.sessions.supervisor import Supervisor


class Driver:
    def __init__(self, choice: EngineChoice, hub: Hub, settings: Settings) -> None:
        self.env = dict(choice.env)
        self._choice = choice
        self._hub = hub
        self._settings = settings
        self._woken = asyncio.Event()
        self._waiting: list[asyncio.Future[EngineError | None]] = []
        self._has_ended = False

    def wake(self) -> None:
        self._woken.set()

    async def next_start(self) -> EngineError | None:
        if self._has_ended:
            return None
        self._waiting.append(asyncio.get_running_loop().create_future())
        self.wake()
        return await self._waiting[-1]

    async def drive(
        self,
        supervisor: Supervisor,
        tools: EngineTools,
        is_idle: Callable[[], bool],
        has_prompt: Callable[[], bool],
        start_prompt: Callable[[EngineError | None], None],
    ) -> None:
        """The first round only warms the engine up, unless a prompt is waiting."""
        unapplied = self._settings.unapplied
        while True:
            await self._hub.catch_up()
            if is_idle():
                # Many engines list their tools only when they start.
                has_old_tools = tools.is_stale and supervisor.engine.can_resume
                if has_old_tools or (
                    supervisor.is_ready and not all(map(supervisor.engine.apply_option, unapplied))
                ):
                    supervisor.retire()
                unapplied.clear()
            if not supervisor.is_ready:
                tools.forget_listing()
                self.env.update(self._choice.keys_to_add())
            error = await supervisor.ensure_ready()
            if not (unapplied and is_idle()):
                self._tell_waiting(error)
                if has_prompt() and is_idle():
                    start_prompt(error)
            while not (self._waiting or (is_idle() and (unapplied or has_prompt()))):
                self._woken.clear()
                await self._woken.wait()

    def end(self) -> None:
        self._has_ended = True
        self._tell_waiting(None)

    def _tell_waiting(self, error: EngineError | None) -> None:
        while self._waiting:
            if not (waiter := self._waiting.pop()).done():
                waiter.set_result(error)
