"""The sessions that `agent` has open, for all the clients of one gateway."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from trunkline.app import Gateway
from trunkline.config.model import ConfigError
from trunkline.events import union as ev
from trunkline.events.commands import Answer, CommandRefused, Prompt
from trunkline.hub.pool import Offer
from trunkline.sessions.session import Session
from trunkline.store.errors import StoreError
from trunkline_mcp.agent.receipt import Tally
from trunkline_mcp.agent.tasks import Task

_MOST_IDLE = 4  # Each holds an engine's process. A closed one is opened again from the store.


class Threads:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._open: dict[str, _Thread] = {}
        """The least recently used come first."""
        self._opening = asyncio.Lock()
        self._work: set[asyncio.Task[None]] = set()

    def start(self, task: Task, prompt: Prompt, session_id: str | None, offer: Offer) -> None:
        self._spawn(self._start(task, prompt, session_id, offer))

    async def _start(self, task: Task, prompt: Prompt, session_id: str | None, offer: Offer) -> None:
        try:
            async with self._opening:
                thread = self._open.get(session_id or "")
                if thread is None or thread.client != offer.client:
                    thread = await self._open_thread(session_id, offer)
                self._open.pop(thread.session.id, None)
                self._open[thread.session.id] = thread
            if not task.is_over:
                thread.take(task, prompt)
        except (ConfigError, StoreError, CommandRefused) as error:
            task.refuse(str(error))

    async def _open_thread(self, session_id: str | None, offer: Offer) -> "_Thread":
        idle = [thread for thread in self._open.values() if not thread.tasks]
        while len(idle) >= _MOST_IDLE:  # The new one will be idle too.
            self._close(idle.pop(0))
        if len(self._open) >= (limit := self._gateway.limits.max_sessions):
            raise CommandRefused(f"{limit} sessions are running already (limits.max_sessions).")
        thread = _Thread(await self._gateway.session(Path.cwd(), session_id, offer), offer.client)
        self._spawn(self._follow(thread))
        return thread

    async def _follow(self, thread: "_Thread") -> None:
        loop, timer = asyncio.get_running_loop(), None
        async for batch in thread.session.events():
            for event in batch:
                thread.hear(event)
            if timer:
                timer.cancel()
            timer = loop.call_later(self._gateway.limits.session_idle_sec, self._close_if_idle, thread)
        self._close(thread)

    def _close_if_idle(self, thread: "_Thread") -> None:
        if not thread.tasks:
            self._close(thread)

    def _close(self, thread: "_Thread") -> None:
        if self._open.get(thread.session.id) is thread:
            del self._open[thread.session.id]
            thread.session.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._work.add(task := asyncio.create_task(work))
        task.add_done_callback(self._work.discard)


class _Thread:
    def __init__(self, session: Session, client: str | None) -> None:
        self.session = session
        self.client = client
        self.tasks: deque[Task] = deque()
        """At most one is awaited. Those before it were cancelled, and their runs are still ending."""
        self._tally = Tally(session.history())
        self._is_tasks_run = False

    def take(self, task: Task, prompt: Prompt) -> None:
        if self.tasks and not self.tasks[-1].is_over:
            raise CommandRefused(
                "That session is working on another call. Wait for it, or leave out session."
            )
        self.session.send(prompt)
        self.tasks.append(task)
        task.sent_to(self.session)

    def hear(self, event: ev.Event) -> None:
        if isinstance(event, ev.RunStart) and event.cause == "prompt":
            self._is_tasks_run = True
            self._tally.begin()
        self._tally.add(event)
        task = self.tasks[0] if self._is_tasks_run else None
        if task and not task.is_over:
            task.hear(event)
        elif isinstance(event, ev.PermissionRequest | ev.Question):
            self.session.send(Answer(request_id=event.request_id))
        if task and isinstance(event, ev.Done) and not event.continues:
            self._is_tasks_run = False
            if not self.tasks.popleft().is_over:
                task.finish(self._tally.receipt(self.session.id, event.result))
