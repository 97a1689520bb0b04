"""The clients' tasks whose calls are under way in this gateway."""

import time
from collections.abc import Callable
from functools import partial
from itertools import count

from msgspec import Struct, field

from trunkline.events.record import Json
from trunkline.interfaces.connection import ORPHANED, Respond, Withdraw, refusal
from trunkline.interfaces.tools import Cancel
from trunkline_mcp.front.request import nothing_to_stop
from trunkline_mcp.front.tasks.state import Ending, TaskState
from trunkline_mcp.protocol import related_to


class RunningTask:
    def __init__(self, state: TaskState, client: str | None, cancel: Cancel) -> None:
        self.state = state
        self.client = client
        self.cancel = cancel
        self.watchers: list[Callable[[], object]] = []
        """Called after each change of `state`."""
        self._responders: dict[str, Respond] = {}
        self._keys = count(1)

    def report(self, message: str | None, poll_sec: float) -> None:
        self.state.poll_sec = poll_sec
        if message != self.state.message:
            self.state.message = message
            self._changed()

    def ask(self, question: Json, respond: Respond) -> Withdraw:
        key = f"input{next(self._keys)}"
        self._responders[key] = respond
        self.state.questions[key] = question | {"params": related_to(None, question.get("params") or {})}
        self._changed()
        return partial(self.answer, key, refusal("The question was withdrawn."))

    def answer(self, key: str, response: Json) -> None:
        """A key that is unknown, or answered already, is ignored."""
        if respond := self._responders.pop(key, None):
            del self.state.questions[key]
            self._changed()
            respond(response)

    def end(self, ending: Ending) -> None:
        self.state.ending, self.cancel = ending, nothing_to_stop
        responders, self._responders = self._responders, {}
        self.state.questions.clear()
        for respond in responders.values():
            respond(ORPHANED)
        self._changed()
        self.watchers.clear()

    def _changed(self) -> None:
        self.state.updated = time.time()
        for watcher in list(self.watchers):
            watcher()


class RunningTasks(Struct):
    """One for all of a gateway's connections. Each server's `max_concurrency` limits their number."""

    by_id: dict[str, RunningTask] = field(default_factory=dict)
    open_sessions: set[str] = field(default_factory=set)
    is_closing: bool = False
    """The gateway is ending, though a task may go on at its server."""

    def cancel_those_of(self, client: str | None, reason: str) -> None:
        for task in [it for it in self.by_id.values() if it.client == client]:
            task.cancel(reason)
