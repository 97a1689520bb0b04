"""Follows a goal that starts turns by itself, to tell whether another may follow. No I/O."""

from trunkline.events.record import Json
from trunkline_openseek import wire


class AutoGoal:
    """It outlives a process, since openseek stores a goal but not that it was automatic."""

    def __init__(self) -> None:
        self.was_cancelled = False
        self._text: str | None = None
        """None unless the user wants it pursued."""
        self._is_open = False
        self._engine_knows = False

    @property
    def may_continue(self) -> bool:
        return self._text is not None and self._is_open and self._engine_knows

    def set(self, text: str | None, *, auto: bool) -> Json:
        """Returns the command for the engine."""
        self._is_open = bool(text and text.strip())
        self._text = text if auto and self._is_open else None
        self._engine_knows, self.was_cancelled = True, False
        action = {"action": "set", "text": text, "auto": auto} if self._is_open else {"action": "clear"}
        return {"command": "goal", **action}

    def cancel(self) -> None:
        self._text, self.was_cancelled = None, True

    def engine_forgot(self) -> None:
        self._engine_knows = False

    def restore(self) -> Json | None:
        """The command that turns it on again, if one is due. A blocked goal waits: this would unblock it."""
        is_due = self._text is not None and self._is_open and not self._engine_knows
        return self.set(self._text, auto=True) if is_due else None

    def follow(self, line: wire.GoalLine) -> None:
        if isinstance(line, wire.GoalUpdated):
            self._is_open = line.goal is not None
        elif isinstance(line, wire.GoalBlocked | wire.GoalUnblocked):
            self._is_open = isinstance(line, wire.GoalUnblocked)
        elif isinstance(line, wire.GoalBudgetExhausted):
            self._text = None
