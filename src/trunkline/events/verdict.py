"""From how far a request got to what may be said about it.

Nothing else in this gateway makes a `Failure`. One that a gateway behind it made is passed on as it is.
"""

from enum import IntEnum

from trunkline.events.failure import Delivered, Failure, FailureKind


class Reach(IntEnum):
    """How far one attempt got, from the least far to the furthest.

    A transport reports what it saw. Where nobody saw, as after a gateway's death, SENT is assumed.
    """

    UNSENT = 0
    """There is proof that the last byte of the JSON text can never be read."""
    REFUSED = 1
    """The server turned the request away before running it."""
    SENT = 2
    """It was handed to the transport, and nothing came back."""
    HEARD = 3
    """Progress, a question or an answer was tied to it."""


_DELIVERED: dict[Reach, Delivered] = {
    Reach.UNSENT: "no",
    Reach.REFUSED: "yes",
    Reach.SENT: "unknown",
    Reach.HEARD: "yes",
}


def judge(
    furthest: Reach,
    kind: FailureKind,
    detail: str,
    *,
    server: str,
    tool: str,
    call_id: str,
    is_idempotent: bool = False,
) -> Failure:
    """The record of a failed call, given the furthest that any of its attempts got.

    `is_idempotent` means that running the tool twice is known to be harmless.
    """
    return Failure(
        kind=kind,
        delivered=_DELIVERED[furthest],
        safe_to_retry=is_idempotent or furthest < Reach.SENT,
        server=server,
        tool=tool,
        call_id=call_id,
        detail=detail,
    )
