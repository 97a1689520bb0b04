"""Passes the client's goal to the engine, and reports each change once. No I/O."""

from collections import deque
from collections.abc import Callable

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline_openseek import wire
from trunkline_openseek.commands import Command
from trunkline_openseek.front.translate import Transcriber


class Goals:
    def __init__(self, send: Callable[[cmd.Command], None], transcriber: Transcriber, limit: int) -> None:
        self.automatic: Command | None = None
        """The command that set the goal, for as long as it starts turns."""
        self._send = send
        self._transcriber = transcriber
        self._stands = False
        self._echoes: deque[str | None] = deque(maxlen=limit)
        """Changes that the client has been told of, and that the engine has yet to report."""

    def set(self, goal: Command, *, in_turn: bool) -> None:
        """Between turns it is reported at once, since the next prompt or EOF would overtake the engine."""
        text = goal.text or None
        try:
            self._send(cmd.SetGoal(text=text, auto=goal.auto))
        except cmd.CommandRefused as refusal:
            # Not a `command_error`, which a client could take for the refusal of its next prompt.
            error = wire.SessionError(error=str(refusal))
            self._transcriber.put([error] if self._stands else [error, wire.GoalUpdated()])
            return
        self.automatic = goal if goal.auto else None
        if not (text or self._stands):  # The session reports no end of a goal that never stood.
            self._show(ev.Goal(state="cleared"))
        elif not in_turn:
            self._echoes.append(text)
            self._show(ev.Goal(state="active" if text else "cleared", text=text))

    def observe(self, event: ev.Goal) -> None:
        is_change = event.state == "cleared" or (event.state == "active" and event.text)
        if is_change and self._echoes and self._echoes[0] == event.text:
            self._echoes.popleft()
        else:
            self._show(event)

    def _show(self, event: ev.Goal) -> None:
        self._stands = event.state != "cleared"
        if event.state != "active":
            self.automatic = None
        self._transcriber.show(event)
