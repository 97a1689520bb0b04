"""Law 2: a session has one run at a time, and each prompt gets one, in order, even if it is cancelled.

What an engine says between runs is shown, but never as part of one.
"""

from collections import deque
from collections.abc import Callable

from trunkline.events import union as ev
from trunkline.events.commands import CommandRefused, Prompt
from trunkline.events.ids import UniqueIds
from trunkline.events.parts import RunResult
from trunkline.sessions.laws.run import Run

_MOST_HELD_CHARS = 16_000


class BetweenRuns:
    """Gathers an engine's text into notices, and wraps the events that may only be part of a run."""

    def __init__(self, engine: str) -> None:
        self._engine = engine
        self._text = ""

    def admit(self, event: ev.Event) -> list[ev.Event]:
        match event:
            case ev.TextDelta():
                self._text += event.delta
                return self.release() if len(self._text) > _MOST_HELD_CHARS else []
            case ev.TextEnd():
                self._text = self._text or event.content
                return self.release()
            case _ if event.type in ev.RUN_EVENT_TYPES or isinstance(event, ev.Done):
                return [ev.EngineEvent(engine=self._engine, name=event.type, data=event.to_wire())]
        event.run_id = None  # One that an engine relays may name a run of its own.
        return [event]

    def release(self) -> list[ev.Event]:
        text, self._text = self._text, ""
        return [ev.Notice(level="info", code="between_runs", text=text)] if text else []


class RunQueue:
    def __init__(self, engine: str, ids: UniqueIds, put: Callable[[ev.Event], None], limit: int) -> None:
        """`limit` is how many prompts may wait."""
        self.current: Run | None = None
        self.waiting: deque[Prompt] = deque()
        self.prompt: Prompt | None = None
        """The one that led to the current run, perhaps by way of a goal."""
        self._engine = engine
        self._ids = ids
        self._put = put
        self._limit = limit
        self._between_runs = BetweenRuns(engine)
        self._cancelled: list[Prompt] = []
        """They wait too, for as long as the engine takes to stop the current run."""

    @property
    def live(self) -> Run | None:
        """The current run, unless it is cancelled."""
        return None if self.current is None or self.current.is_cancelled else self.current

    def change_engine(self, engine: str) -> None:
        """Between runs."""
        for shown in self._between_runs.release():
            self._put(shown)
        self._engine, self._between_runs = engine, BetweenRuns(engine)

    def queue(self, prompt: Prompt) -> None:
        if not (prompt.text.strip() or prompt.attachments or prompt.shown):
            raise CommandRefused("The prompt is empty. Give it some text or an image.")
        if len(self.waiting) >= self._limit or len(self._cancelled) > self._limit:
            raise CommandRefused(f"{self._limit} prompts are waiting already (limits.max_queued_prompts).")
        self.waiting.append(prompt)

    def begin(self, prompt: Prompt | None, *, is_for_goal: bool = True) -> Run:
        """Without a prompt, it is the engine that begins it."""
        for shown in self._between_runs.release():
            self._put(shown)
        start = ev.RunStart(cause="prompt" if prompt else "goal" if is_for_goal else "engine", prompt=prompt)
        self.prompt = prompt or self.prompt
        self.current = Run(start, self._engine, self._ids, self._put)
        return self.current

    def admit(self, event: ev.Event) -> None:
        if self.current:
            self.current.admit(event)
        else:
            for shown in self._between_runs.admit(event):
                self._put(shown)

    def finish(self, result: RunResult, *, continues: bool = False) -> None:
        assert self.current
        self.current.finish(result, continues=continues)
        self.current, self.prompt = None, self.prompt if continues else None
        self._end_cancelled()

    def withdraw(self, prompt: Prompt) -> bool:
        """Whether it was waiting. It then gets no run, as if it had been refused."""
        before, self.waiting = self.waiting, deque(it for it in self.waiting if it is not prompt)
        return len(self.waiting) < len(before)

    def cancel_waiting(self) -> None:
        self._cancelled += self.waiting
        self.waiting.clear()
        if self.current is None:
            self._end_cancelled()

    def _end_cancelled(self) -> None:
        for prompt in self._cancelled:
            self.begin(prompt).finish(RunResult(status="cancelled"))
            self.prompt = None
        self.current, self._cancelled = None, []
