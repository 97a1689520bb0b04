"""Spreads work that every session needs at once over turns of the loop, so that requests get in between."""

import asyncio
from collections.abc import Callable
from itertools import islice

_A_TURN = 16


class Pacer:
    def __init__(self) -> None:
        self._room = _A_TURN
        self._waiting: dict[Callable[[], object], None] = {}

    def run(self, work: Callable[[], object]) -> None:
        """At once if this turn has room. Work that is already waiting is done only once."""
        if not self._room:
            self._waiting[work] = None
            return
        self._take_room()
        work()

    async def wait(self) -> None:
        """For work that its own task then does."""
        turn = asyncio.get_running_loop().create_future()
        self.run(lambda: None if turn.cancelled() else turn.set_result(None))
        await turn

    def _take_room(self) -> None:
        if self._room == _A_TURN:
            asyncio.get_running_loop().call_soon(self._begin_turn)
        self._room -= 1

    def _begin_turn(self) -> None:
        self._room = _A_TURN
        for work in list(islice(self._waiting, _A_TURN)):
            del self._waiting[work]
            self._take_room()
            asyncio.get_running_loop().call_soon(work)  # So that its failure costs the others nothing.
