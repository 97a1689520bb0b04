"""Finds the commands that openseek never got. No I/O.

Its shell commands inherit its stdin, so `grep` with no file, or a background `cat`, can take our lines. It
acknowledges nothing, but it refuses an unknown command by name as soon as it reads one. So each command goes
between two such markers, and counts as heard once both are refused. One would not do: `read` takes one line.
"""

import asyncio
import re
from collections.abc import Callable
from itertools import count

from msgspec import Struct, field

from trunkline.events import commands as cmd
from trunkline.events.record import Json

_MARKER = re.compile(r"trunkline-ack-\d+")
_MOST_TRIES = 3
_UNHEARD_SEC = 2

Work = cmd.Prompt | cmd.Compact | cmd.Steer
"""What must never reach an engine twice."""


class _Sent(Struct, eq=False):
    command: cmd.Command
    line: Json
    tries: int
    markers: set[str]
    """Those that have yet to be refused."""
    is_late: bool = False
    """A steer whose turn is over."""


class LeftOver(Struct):
    work: list[cmd.Command] = field(default_factory=list)
    goal: cmd.SetGoal | None = None
    steer_as_prompt: str | None = None
    """The text of the steer that `work` begins with, as a prompt."""


class SentCommands:
    """One process's commands, each kept until it has had its effect."""

    def __init__(self) -> None:
        self._sent: list[_Sent] = []
        self._numbers = count(1)

    @property
    def are_all_heard(self) -> bool:
        return not any(sent.markers for sent in self._sent)

    def add(self, command: cmd.Command, line: Json, tries: int = 1) -> list[Json]:
        """Returns the lines to write."""
        before, after = (f"trunkline-ack-{next(self._numbers)}" for _ in range(2))
        self._sent.append(_Sent(command, line, tries, {before, after}))
        return [{"command": before}, line, {"command": after}]

    def take_refusal(self, error: str) -> bool:
        """Whether it is a marker's."""
        if marker := _MARKER.search(error):
            for sent in self._sent:
                sent.markers.discard(marker[0])
            self._sent = [sent for sent in self._sent if sent.markers or isinstance(sent.command, Work)]
        return marker is not None

    def work_began(self) -> None:
        self._sent = [sent for sent in self._sent if not isinstance(sent.command, cmd.Prompt | cmd.Compact)]

    def steer_reported(self) -> None:
        """Reports come in order, but skip a steer of which nothing arrived."""
        if steers := self._steers():
            self._sent.remove(next((sent for sent in steers if len(sent.markers) < 2), steers[0]))

    def work_ended(self) -> None:
        """It is over or cancelled, so none of it is to be sent again."""
        self.work_began()
        for steer in self._steers():
            steer.is_late = True
        self._sent = [sent for sent in self._sent if sent.markers or not sent.is_late]

    def drop_late_steers(self) -> list[str]:
        """The texts of those that are still unheard."""
        late = [sent for sent in self._steers() if sent.is_late]
        self._sent = [sent for sent in self._sent if sent not in late]
        return [sent.command.text for sent in late if sent.markers and isinstance(sent.command, cmd.Steer)]

    def repeat(self) -> list[Json] | None:
        """The lines that say again what is unheard, or None if only a new process can take it.

        A goal or an approval does no harm twice, and need not cost the turn that is running.
        """
        unheard = [sent for sent in self._sent if sent.markers]
        if any(isinstance(sent.command, Work) or sent.tries == _MOST_TRIES for sent in unheard):
            return None
        self._sent = [sent for sent in self._sent if not sent.markers]
        return [line for sent in unheard for line in self.add(sent.command, sent.line, sent.tries + 1)]

    def without_effect(self) -> list[cmd.Command]:
        """Certain only once the process has ended, and all its output has been read."""
        return [sent.command for sent in self._sent]

    def left_over(self) -> LeftOver:
        """What the next process is to be sent of `without_effect`."""
        left = LeftOver()
        for command in self.without_effect():
            if isinstance(command, cmd.SetGoal):
                left.goal = command
            elif isinstance(command, cmd.Steer) and not left.work:  # Its turn ended with the process.
                left.steer_as_prompt = command.text
                left.work.append(cmd.Prompt(text=command.text, attachments=command.attachments))
            elif isinstance(command, Work):
                left.work.append(command)
        return left

    def _steers(self) -> list[_Sent]:
        return [sent for sent in self._sent if isinstance(sent.command, cmd.Steer)]


class InputWatch:
    """Sends commands between their markers, and acts when those are not refused in time."""

    def __init__(
        self,
        sent: SentCommands,
        write: Callable[[Json], None],
        is_read: Callable[[], bool],
        on_overdue: Callable[[], None],
        give_up: Callable[[], None],
    ) -> None:
        """`is_read` tells whether somebody has read all that was written, and we all that came back."""
        self._sent = sent
        self._write = write
        self._is_read = is_read
        self._on_overdue = on_overdue
        self._give_up = give_up
        self._timer: asyncio.TimerHandle | None = None

    def send(self, command: cmd.Command, line: Json) -> None:
        if self._sent.are_all_heard:
            self._wait(_UNHEARD_SEC)
        for each in self._sent.add(command, line):
            self._write(each)

    def wait_afresh(self) -> None:
        if self._timer:
            self._wait(_UNHEARD_SEC)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _wait(self, seconds: float, was_read: bool = False) -> None:
        self.stop()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check, was_read)

    def _check(self, was_read: bool) -> None:
        """Lines that nobody has read may yet be heard, and those that were just read get a moment more."""
        self._timer = None
        if self._sent.are_all_heard:
            return
        if not ((is_read := self._is_read()) and was_read):
            self._wait(_UNHEARD_SEC / 2, is_read)
            return
        self._on_overdue()
        if (again := self._sent.repeat()) is None:
            self._give_up()
        elif again:
            self._wait(_UNHEARD_SEC)
            for line in again:
                self._write(line)
