"""A hub and its calls for code that awaits them, such as a command or a library's caller."""

import asyncio
from collections.abc import Callable

import anyio

from trunkline.events.hub_parts import PermissionOption
from trunkline.events.record import Json
from trunkline.hub.calls.call import Call
from trunkline.hub.hub import Hub
from trunkline.interfaces.connection import SilentListener
from trunkline.interfaces.outcome import Outcome

_PATIENCE_SEC = 15


async def wait_for_servers(hub: Hub, until_it_has: str | None = None) -> None:
    changed = asyncio.Event()
    hub.on_change = changed.set
    hub.refresh()
    if until_it_has is not None:
        hub.start_servers_for(until_it_has)
    with anyio.move_on_after(_PATIENCE_SEC):
        while until_it_has not in hub.roster.routes and not all(
            it.server.started.is_set() for it in hub.members
        ):
            await changed.wait()
            changed.clear()
        await hub.settle_holds()
    hub.refresh()


async def finish(
    call: Call, ask: Callable[[list[PermissionOption]], None], on_progress: Callable[[Json], None]
) -> Outcome:
    """`ask` is to pass the user's choice to `call.settle`."""
    call.start(caller := _Caller(ask, on_progress))
    try:
        return await caller.outcome
    finally:
        call.cancel("its caller stopped waiting")


class _Caller(SilentListener):
    why_no_answer = "This caller answers no questions."

    def __init__(
        self, ask: Callable[[list[PermissionOption]], None], on_progress: Callable[[Json], None]
    ) -> None:
        self.outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._ask = ask
        self._on_progress = on_progress

    def ask_permission(self, options: list[PermissionOption]) -> None:
        self._ask(options)

    def progressed(self, progress: Json) -> None:
        self._on_progress(progress)

    def finished(self, outcome: Outcome) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)
