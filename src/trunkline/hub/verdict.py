"""From how far a request got to what may be said about it. Nothing else decides a verdict."""

from dataclasses import dataclass
from enum import IntEnum

from trunkline.events.failure import Delivered


class Reach(IntEnum):
    """What a transport saw of one attempt, from the least far to the furthest."""

    UNSENT = 0
    """There is proof that the last byte of the JSON text can never be read."""
    REFUSED = 1
    """The server turned the request away before running it."""
    SENT = 2
    """It was handed to the transport, and nothing came back."""
    HEARD = 3
    """Progress, a question or an answer was tied to it."""


@dataclass(frozen=True, slots=True)
class Verdict:
    delivered: Delivered
    safe_to_retry: bool


_VERDICTS = {
    Reach.UNSENT: Verdict("no", safe_to_retry=True),
    Reach.REFUSED: Verdict("yes", safe_to_retry=True),
    Reach.SENT: Verdict("unknown", safe_to_retry=False),
    Reach.HEARD: Verdict("yes", safe_to_retry=False),
}


def judge(furthest: Reach, *, repeatable: bool) -> Verdict:
    """The verdict on a call, given the furthest that any of its attempts got.

    A tool is `repeatable` if running it twice is known to be harmless.
    """
    verdict = _VERDICTS[furthest]
    return Verdict(verdict.delivered, safe_to_retry=True) if repeatable else verdict
