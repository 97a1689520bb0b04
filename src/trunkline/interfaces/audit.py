"""Where the gateway says what it has done, for `--audit` and the metrics.

While nothing listens, no record is made. A handshake imports this file, so it imports next to nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trunkline.events.record import Json
    from trunkline.interfaces.outcome import Outcome

_OF_A_CALL = ("client", "session", "name", "server", "tool", "call")

listeners: list[Callable[[str, Json], None]] = []
"""Each hears an event's name and its facts, perhaps in a worker thread. None may raise."""


def note(event: str, **facts: object) -> None:
    """A fact that is None is left out. No fact may be a token, an argument or a result."""
    if listeners:
        known = {key: it for key, it in facts.items() if it is not None}
        for listener in listeners:
            listener(event, known)


class RequestRecord:
    """What the front and the hub learn of one request. Whichever first sees it end has it noted.

    A call can outlast its request, as when it becomes a task or waits for its client's next round. The
    request is then noted as `pending`, and the call is noted again when it ends.
    """

    __slots__ = ("_began", "_is_in_call", "_is_over", "facts")

    def __init__(self, method: str | None, **facts: object) -> None:
        self.facts: Json = {"method": method, **facts}
        self._began = monotonic()
        self._is_in_call = self._is_over = False

    def call_began(self, **facts: object) -> None:
        self._is_in_call = True
        self.facts |= facts

    def note_approval(self, decision: str, **more: object) -> None:
        note("approval", **{key: self.facts.get(key) for key in _OF_A_CALL}, decision=decision, **more)

    def call_ended(self, outcome: Outcome) -> None:
        self._is_in_call = False
        self.end_with(outcome)

    def end_with(self, outcome: Outcome) -> None:
        failure, gate = outcome.failure, outcome.gate
        self.end(
            "error" if not failure and (outcome.error or outcome.error_code) else outcome.status,
            kind=failure and failure.kind,
            verdict=failure and failure.delivered,
            safeToRetry=failure and failure.safe_to_retry,
            error=outcome.error.get("code") if outcome.error else None if failure else outcome.error_code,
            decidedBy=gate and gate.settlement,
            resends=len(outcome.resent) or None,
            replayOf=outcome.replay and outcome.replay["callId"],
        )

    def end(self, status: str, **more: object) -> None:
        if self._is_in_call:
            self.pause()
        elif not self._is_over:
            self._note(status, more)
            self._is_over = True

    def pause(self) -> None:
        """The request has its answer, but the work on it goes on."""
        if not self._is_over:
            self._note("pending", {})

    def _note(self, status: str, more: Json) -> None:
        seconds = round(monotonic() - self._began, 6)
        note("request", **self.facts, status=status, **more, seconds=seconds)
