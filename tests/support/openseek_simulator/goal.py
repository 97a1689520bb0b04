"""The standing goal and its budget of unprompted turns."""

from trunkline_openseek.commands import Command

from .events import Events
from .jsonl import Json
from .session import Session

_AUTO_TURNS = 20


class Goal:
    """Changes are logged at once, and reach stdout only at the next `announce`."""

    def __init__(self, session: Session, events: Events) -> None:
        self.text = ""
        self.auto = False
        self._blocked = False
        self._is_new = False
        self._turns_left = 0
        self._session = session
        self._events = events
        self._unannounced: list[tuple[str, Json]] = []
        for notice in session.notices:
            self._follow(notice)

    def remind(self) -> None:
        """Opens each turn but the first under a new goal."""
        if self.text and not self._is_new:
            notice = f"[goal reminder]\nStill to do:\n{self.text}"
            self._session.append("runtime_notice", {"content": notice})
            self._events.emit("goal_reminder", content=notice)
        self._is_new = False

    def update(self, command: Command) -> str:
        """Set or clear the goal, and return the notice that tells the model."""
        text = command.text
        notice = f"[goal]\n{text}" if text else "[goal cleared]"
        self._change(notice, "goal_updated", goal=text or None)
        self._is_new = True
        self.auto, self._turns_left = command.auto, _AUTO_TURNS
        return notice

    def report(self, status: str, reason: str) -> None:
        """Take the model's verdict, given through the `goal` tool."""
        if not self.text:
            raise ValueError("no goal is set")
        if status == "met":
            self._change("[goal cleared]", "goal_updated", goal=None)
        elif status == "blocked":
            self._change(f"[goal blocked]\n{reason}", "goal_blocked", reason=reason)
        elif status != "continuing":
            raise ValueError(f"unknown goal status: {status}")
        elif self._blocked:
            self._change("[goal unblocked]", "goal_unblocked")

    def announce(self) -> None:
        for event, fields in self._unannounced:
            self._events.emit(event, **fields)
        self._unannounced.clear()

    def claim_turn(self) -> bool:
        """Say whether an unprompted turn follows, and charge it to the budget."""
        if self._blocked or not (self.auto and self.text):
            return False
        if self._turns_left:
            self._turns_left -= 1
            self._events.emit("goal_continue", remaining=self._turns_left)
        else:
            self.auto = False
            self._events.emit("goal_budget_exhausted", turns=_AUTO_TURNS)
        return self.auto

    def _change(self, notice: str, event: str, **fields: object) -> None:
        self._session.append("runtime_notice", {"content": notice})
        self._follow(notice)
        self._unannounced.append((event, fields))

    def _follow(self, notice: str) -> None:
        marker, _, text = notice.partition("]")
        if marker in ("[goal", "[goal cleared"):
            self.text, self._blocked = text.strip(), False
        elif marker in ("[goal blocked", "[goal unblocked"):
            self._blocked = marker == "[goal blocked"
