"""Background tasks, none of which may fail unseen."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, TypeVar

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")
_FIRST_PAUSE_SEC = 0.1
_LONGEST_PAUSE_SEC = 5
_HEALTHY_AFTER_SEC = 10

_failing: dict[object, tuple[str, str]] = {}


def failing_tasks() -> dict[str, str]:
    """By name, the error of each supervised task that has failed, and has not run for long since."""
    return dict(_failing.values())


def set_failing(name: str, error: str | None) -> None:
    """For work that retries and logs by itself. None means that it has recovered."""
    if error is None:
        _failing.pop(name, None)
    else:
        _failing[name] = name, error


class Tasks:
    """Holds tasks until they end, since the event loop does not."""

    def __init__(self) -> None:
        self._running: dict[asyncio.Task[Any], None] = {}

    def __iter__(self) -> Iterator[asyncio.Task[Any]]:
        return iter(list(self._running))

    def __len__(self) -> int:
        return len(self._running)

    def start(self, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        """For work that is done once. A failure is logged."""
        task = asyncio.create_task(work, name=getattr(work, "__qualname__", None))
        self._running[task] = None
        task.add_done_callback(self._ended)
        return task

    def supervise(self, name: str, work: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """For work that lasts. After a failure it starts again, until it returns or is cancelled."""
        return self.start(supervised(name, work))

    def cancel(self) -> None:
        for task in self:
            task.cancel()

    def _ended(self, task: asyncio.Task[Any]) -> None:
        del self._running[task]
        if not task.cancelled() and (error := task.exception()):
            log.error("%s failed", task.get_name(), exc_info=error)


async def supervised(name: str, work: Callable[[], Awaitable[object]]) -> None:
    key, pause, loop = object(), _FIRST_PAUSE_SEC, asyncio.get_running_loop()
    try:
        while True:
            healthy = loop.call_later(_HEALTHY_AFTER_SEC, _failing.pop, key, None)
            try:
                await work()
                return
            except Exception as error:
                last = _failing.get(key)
                _failing[key] = name, repr(error)
                pause = min(pause * 2, _LONGEST_PAUSE_SEC) if last else _FIRST_PAUSE_SEC
                if last != _failing[key]:  # One that keeps failing in one way is logged once.
                    log.exception("%s failed, and will start again", name)
            finally:
                healthy.cancel()
            await asyncio.sleep(pause)
    finally:
        _failing.pop(key, None)
