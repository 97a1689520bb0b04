"""A hub and its calls for code that awaits them, such as a command or a library's caller."""

import asyncio
from collections.abc import Callable

import anyio

from trunkline.events.parts import PermissionOption
from trunkline.events.record import Json
from trunkline.hub.call import Call
from trunkline.hub.connection import Respond, refusal
from trunkline.hub.hub import Hub
from trunkline.hub.outcome import Outcome

_PATIENCE_SEC = 15


async def wait_for_servers(hub: Hub, until_it_has: str | None = None) -> None:
    changed = asyncio.Event()
    hub.on_change = changed.set
    with anyio.move_on_after(_PATIENCE_SEC):
        while until_it_has not in hub.roster.routes and not all(
            it.server.started.is_set() for it in hub.members
        ):
            await changed.wait()
            changed.clear()
    hub.refresh()


async def finish(
    call: Call, ask: Callable[[list[PermissionOption]], None], on_progress: Callable[[Json], None]
) -> Outcome:
    """`ask` is to pass the user's choice to `call.settle`."""
    call.start(caller := _Caller(ask, on_progress))
    try:
        return await caller.ending
    finally:
        call.cancel("its caller stopped waiting")


class _Caller:
    def __init__(
        self, ask: Callable[[list[PermissionOption]], None], on_progress: Callable[[Json], None]
    ) -> None:
        self.ending: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._ask = ask
        self._on_progress = on_progress

    def ask_permission(self, options: list[PermissionOption]) -> None:
        self._ask(options)

    def progressed(self, progress: Json) -> None:
        self._on_progress(progress)

    def logged(self, message: Json) -> None:
        pass

    def asked(self, question: Json, respond: Respond) -> None:
        respond(refusal("This caller answers no questions."))

    def finished(self, ending: Outcome) -> None:
        if not self.ending.done():
            self.ending.set_result(ending)
