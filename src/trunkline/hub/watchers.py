"""Tells a client's connections that its tools have changed.

Changes are found by comparing, not queued, so a client that is not reading costs no memory and then gets
one exact delta.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from trunkline.hub.hub import Hub
from trunkline.hub.roster import Roster
from trunkline.interfaces.tools import ToolWatcher

_RETRY_SEC = 0.25


class _Told(Struct):
    roster: Roster
    is_relisted: bool = False


class Watchers:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._told: dict[ToolWatcher, _Told] = {}
        self._retry: asyncio.TimerHandle | None = None

    def add(self, watcher: ToolWatcher) -> Callable[[], object]:
        self._told[watcher] = _Told(self._hub.roster)
        return partial(self._told.pop, watcher, None)

    def take_baseline(self) -> None:
        """The tools as they are now are no change to anyone."""
        for told in self._told.values():
            told.roster = self._hub.roster

    def tell(self, *, is_relisted: bool = False) -> None:
        """`is_relisted` means that the list has changed, even if the roster has not."""
        if self._retry:
            self._retry.cancel()
        roster, is_behind = self._hub.roster, False
        for watcher, told in list(self._told.items()):
            told.is_relisted |= is_relisted
            if not watcher.is_reading:
                is_behind = is_behind or told.is_relisted or told.roster is not roster
                continue
            if (delta := roster.delta_from(told.roster.fingerprints, self._hub.source)) or told.is_relisted:
                watcher.tools_changed(delta)
            told.roster, told.is_relisted = roster, False
        self._retry = asyncio.get_running_loop().call_later(_RETRY_SEC, self.tell) if is_behind else None
