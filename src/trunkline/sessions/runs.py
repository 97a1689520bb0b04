"""Law 2: a session has one run at a time, and each prompt gets one, in order, even if it is cancelled."""

from collections import deque
from collections.abc import Callable

from trunkline.events import union as ev
from trunkline.events.commands import CommandRefused, Prompt
from trunkline.events.parts import RunResult
from trunkline.sessions.ids import UniqueIds
from trunkline.sessions.run import Run
from trunkline.sessions.strays import Strays


class Runs:
    def __init__(self, engine: str, ids: UniqueIds, put: Callable[[ev.Event], None], limit: int) -> None:
        """`limit` is how many prompts may wait."""
        self.current: Run | None = None
        self.waiting: deque[Prompt] = deque()
        self._engine = engine
        self._ids = ids
        self._put = put
        self._limit = limit
        self._strays = Strays(engine)
        self._cancelled: list[Prompt] = []
        """They wait too, for as long as the engine takes to stop the current run."""

    @property
    def live(self) -> Run | None:
        """The current run, unless it is cancelled."""
        return None if self.current is None or self.current.is_cancelled else self.current

    def queue(self, prompt: Prompt) -> None:
        if not prompt.text.strip() and not prompt.attachments:
            raise CommandRefused("The prompt is empty. Give it some text or an image.")
        if len(self.waiting) >= self._limit or len(self._cancelled) > self._limit:
            raise CommandRefused(f"{self._limit} prompts are waiting already (limits.max_queued_prompts).")
        self.waiting.append(prompt)

    def begin(self, prompt: Prompt | None) -> Run:
        """Without a prompt, it is the engine's goal that begins it."""
        for stray in self._strays.release():
            self._put(stray)
        start = ev.RunStart(cause="prompt" if prompt else "goal", prompt=prompt)
        self.current = Run(start, self._engine, self._ids, self._put)
        return self.current

    def admit(self, event: ev.Event) -> None:
        if self.current:
            self.current.admit(event)
        else:
            for stray in self._strays.admit(event):
                self._put(stray)

    def finish(self, result: RunResult, *, continues: bool = False) -> None:
        assert self.current
        self.current.finish(result, continues=continues)
        self.current = None
        self._end_cancelled()

    def cancel_waiting(self) -> None:
        self._cancelled += self.waiting
        self.waiting.clear()
        if self.current is None:
            self._end_cancelled()

    def _end_cancelled(self) -> None:
        for prompt in self._cancelled:
            self.begin(prompt).finish(RunResult(status="cancelled"))
        self.current, self._cancelled = None, []
