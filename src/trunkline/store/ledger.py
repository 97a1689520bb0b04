"""What the hub and the operator need from a ledger of tool calls, wherever it is kept."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from trunkline.events.failure import Delivered, Failure, FailureKind, GateOutcome
from trunkline.events.record import Json, Record
from trunkline.store.database import timestamp
from trunkline.store.errors import StoreError

Status = Literal["ok", "error", "failed", "refused", "input_required"]
"""`error` is the tool's own report. `failed` has a failure record, and `refused` a gate outcome."""
Standing = Literal[Status, "running", "in_doubt"]
"""A status, except that a failure after which the tool may or may not have run is `in_doubt`."""
_FATES = {
    "ok": "ran",
    "error": "ran, and reported an error",
    "refused": "refused",
    "input_required": "asked for input",
}


@dataclass(slots=True)
class Entry:
    id: str
    session: str | None
    name: str
    server: str
    tool: str
    arguments: Json | None
    """Read back, it is None if it was too large to keep."""
    digest: str | None = None
    """Equal for the same tool with the same arguments."""
    key: str | None = None
    is_next_round: bool = False
    """It answers an `input_required`, and so may take over the key from the round that asked."""
    client: str | None = None
    receipt: Any = None
    """The ledger's own handle, from `begin`."""


@dataclass(slots=True)
class Ending:
    status: Status
    result: Json | None = None
    error: Json | None = None
    failure: Failure | None = None
    gate: GateOutcome | None = None
    is_redacted: bool = False

    @property
    def standing(self) -> Standing:
        return "in_doubt" if self.failure and self.failure.leaves_doubt else self.status

    @property
    def releases_key(self) -> bool:
        return self.failure is not None and self.failure.safe_to_retry


class Finding(Record):
    """What the user found out about a call that was in doubt. It changes no verdict."""

    ran: bool
    note: str
    recorded_at: str


@dataclass(frozen=True, slots=True)
class Recorded:
    entry: Entry
    started: float
    ended: float | None
    ending: Ending | None
    """None while the call runs in a living gateway."""
    place: int
    """Greater for a call that was recorded later."""
    finding: Finding | None

    @property
    def standing(self) -> Standing:
        return self.ending.standing if self.ending else "running"

    def fate(self) -> str:
        if self.ending is None:
            return "running"
        return self.ending.failure.headline() if self.ending.failure else _FATES[self.ending.status]

    def to_wire(self) -> Json:
        entry, ending = self.entry, self.ending or Ending("ok")
        line = {
            "callId": entry.id,
            "client": entry.client,
            "session": entry.session,
            "name": entry.name,
            "server": entry.server,
            "tool": entry.tool,
            "status": ending.status if self.ending else "running",
            **(ending.failure.to_wire() if ending.failure else {}),
            "startedAt": timestamp(self.started),
            "durationMs": None if self.ended is None else round((self.ended - self.started) * 1000, 1),
            "gate": ending.gate and ending.gate.to_wire(),
            "arguments": entry.arguments,
            "result": None if ending.failure else ending.result,
            "finding": self.finding and self.finding.to_wire(),
        }
        return {key: value for key, value in line.items() if value is not None}


@dataclass(frozen=True)
class Query:
    session: str | None = None
    server: str | None = None
    tool: str | None = None
    """The exposed name or the server's own."""
    verdict: Delivered | None = None
    since: float | None = None
    until: float | None = None
    client: str | None = None
    call_id: str | None = None
    standing: Standing | None = None
    has_finding: bool | None = None
    before: int | None = None
    """The `place` of the last call on the page before."""


class Timing(NamedTuple):
    server: str
    standing: Standing
    started: float
    ended: float | None


Holder = Callable[[Recorded | StoreError | None], None]
"""Hears of the call that holds an entry's key, if any. It may be called before the method returns."""


class Ledger(Protocol):
    def recall(self, entry: Entry, then: Holder) -> None:
        """Look up the entry's key."""

    def begin(self, entry: Entry, then: Holder) -> None:
        """Record the call and take its key, unless another call holds it. Only None lets it be sent."""

    def may_send(self, entry: Entry) -> bool:
        """Asked before each attempt. False if other gateways may have given the call up for dead."""

    def end(self, entry: Entry, ending: Ending) -> None:
        """Also records a call that never began. A failure that is safe to retry releases the key."""

    def calls(self, query: Query) -> Iterator[Recorded]:
        """Newest first. Raises StoreError."""

    def timings(self, since: float) -> list[Timing]:
        """Like `calls`, but in no order, and cheap enough for all of them. Raises StoreError."""

    def set_finding(self, call: Recorded, finding: Finding | None) -> None:
        """Raises StoreError."""

    def is_ready(self) -> bool:
        """Whether a call would be taken now."""

    async def settle(self) -> None:
        """Before `close`: wait briefly for what is still being written."""

    def close(self) -> None: ...


def died(entry: Entry) -> Ending:
    return _failed(entry, "gateway_died", "unknown", "the gateway ended while the call was under way")


def unsent(entry: Entry, kind: FailureKind, detail: str) -> Ending:
    """For a call that was recorded, and then never sent. An earlier round of it may have been."""
    return _failed(entry, kind, "unknown" if entry.is_next_round else "no", detail)


def _failed(entry: Entry, kind: FailureKind, delivered: Delivered, detail: str) -> Ending:
    failure = Failure(
        kind=kind,
        delivered=delivered,
        safe_to_retry=delivered == "no",
        server=entry.server,
        tool=entry.tool,
        call_id=entry.id,
        detail=detail,
    )
    return Ending("failed", failure=failure)
