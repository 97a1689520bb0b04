"""What the hub and the operator need from a ledger of tool calls, wherever it is kept."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from trunkline.events.failure import Delivered, Failure, FailureKind, GateOutcome
from trunkline.events.record import HubRecord, Json
from trunkline.events.verdict import Reach, judge
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.outcome import Status
from trunkline.wire.codec import timestamp

IN_FLIGHT_SEC = 50
"""After so long, a call's host may have given up without a word."""
GUARD_SEC = 3600
"""How long an MCP client's call in doubt stops its repeats, and how long a held call can be approved."""
APPROVAL_SEC = 600
MOST_HELD = 10_000
"""Pruning lets older ones lapse, unless they are approved."""
MOST_LISTED = 1024
"""Of held calls, and of calls with an open task."""

Standing = Literal[Status, "running", "in_doubt"]
"""A status, except that a failure after which the tool may or may not have run is `in_doubt`."""
_FATES = {
    "ok": "ran",
    "error": "ran, and reported an error",
    "refused": "refused",
    "input_required": "asked for input",
}


class Entry(Struct):
    id: str
    session: str | None
    name: str
    server: str
    tool: str
    arguments: Json | None
    """Read back, it is None if it was too large to keep."""
    digest: str | None = None
    """Of its identity: the same tool with the same arguments."""
    key: str | None = None
    is_next_round: bool = False
    """It answers an `input_required`, and so may take over the key from the round that asked."""
    client: str | None = None
    receipt: Any = None
    """The ledger's own mark, from `begin`."""
    scope: str | None = None
    """Who could repeat it: a session, a client or a project. It needs a `digest`, and is not read back."""
    is_guarded: bool = False
    """Whether `begin` stops it for the same call in doubt in its scope."""
    resolves: "tuple[Recorded, ...]" = ()
    """The calls in doubt that it is permitted to repeat, as they were when that was decided."""
    uses_approval: bool = False
    """It may begin only by using up the approval of a held call."""
    is_same: "Callable[[Entry], bool] | None" = None
    """Picks its like among a session's calls that an earlier release stored, with other digests."""
    handle: str | None = None
    """Of the server's task. It is empty once there is nothing more to ask."""

    def failure(self, furthest: Reach, kind: FailureKind, detail: str) -> Failure:
        return judge(furthest, kind, detail, server=self.server, tool=self.tool, call_id=self.id)


class StoredOutcome(Struct):
    status: Status
    result: Json | None = None
    error: Json | None = None
    failure: Failure | None = None
    gate: GateOutcome | None = None
    is_redacted: bool = False
    is_held: bool = False
    """It was refused for want of a person to ask, who can approve it later."""

    @property
    def standing(self) -> Standing:
        return "in_doubt" if self.failure and self.failure.leaves_doubt else self.status

    @property
    def releases_key(self) -> bool:
        return self.failure.safe_to_retry if self.failure else self.status == "refused"


class Finding(HubRecord, frozen=True):
    """Whether a call in doubt ran. It changes no verdict."""

    ran: bool
    note: str
    recorded_at: str
    by: Literal["user", "server"] | None = None
    """None for a mere note, from a release in which findings did not count."""
    result: Json | None = None
    """The tool's own late result, redacted, unless it was too large to keep."""


class Recorded(Struct, frozen=True):
    entry: Entry
    started: float
    ended: float | None
    ending: StoredOutcome | None
    """None while the call runs in a living gateway."""
    place: int
    """Greater for a call that was recorded later."""
    finding: Finding | None
    is_told: bool = False
    """Whether a repeat has been answered with its finding or, if it has none, its verdict."""

    @property
    def ran(self) -> bool | None:
        """By a finding that counts."""
        return self.finding.ran if self.finding and self.finding.by else None

    @property
    def standing(self) -> Standing:
        return self.ending.standing if self.ending else "running"

    def fate(self) -> str:
        if self.ending is None:
            return "running"
        if self.ending.is_held:
            return "held"
        return self.ending.failure.headline() if self.ending.failure else _FATES[self.ending.status]

    def to_wire(self) -> Json:
        entry, ending = self.entry, self.ending or StoredOutcome("ok")
        line = {
            "callId": entry.id,
            "client": entry.client,
            "session": entry.session,
            "name": entry.name,
            "server": entry.server,
            "tool": entry.tool,
            "status": ending.status if self.ending else "running",
            **(ending.failure.to_wire() if ending.failure else {}),
            "held": ending.is_held or None,
            "startedAt": timestamp(self.started),
            "durationMs": None if self.ended is None else round((self.ended - self.started) * 1000, 1),
            "gate": ending.gate and ending.gate.to_wire(),
            "arguments": entry.arguments,
            "result": None if ending.failure else ending.result,
            "finding": self.finding and self.finding.to_wire(),
        }
        return {key: value for key, value in line.items() if value is not None}


class Precedents(NamedTuple):
    """What the ledger knows of the same call in the same scope."""

    doubts: tuple[Recorded, ...]
    """Newest first. One with no ending is long in flight, or is a permitted repeat that is under way."""
    is_approved: bool


class Held(NamedTuple):
    call: Recorded
    """The latest, if the same call was held several times."""
    approved_until: float | None

    def to_wire(self) -> Json:
        until = self.approved_until
        return self.call.to_wire() | ({"approvedUntil": timestamp(until)} if until else {})


class Query(Struct, frozen=True):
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
    has_failure: bool | None = None
    before: int | None = None
    """The `place` of the last call on the page before."""


class Timing(NamedTuple):
    server: str
    standing: Standing
    started: float
    ended: float | None


Result = TypeVar("Result")
OnKeyHolder = Callable[[Recorded | StoreError | None], None]
"""Hears of the call that holds an entry's key, if any. It may be called before the method returns."""
OnBegun = Callable[[Recorded | Precedents | StoreError | None], None]


class Ledger(Protocol):
    def recall(self, entry: Entry, then: OnKeyHolder) -> None:
        """Look up the entry's key."""

    def precedents(self, entry: Entry, then: Callable[[Precedents | StoreError], None]) -> None:
        """For a call that cannot go straight to `begin`. It changes nothing."""

    def begin(self, entry: Entry, then: OnBegun) -> None:
        """Record the call and take its key, unless another call holds it. Only None lets it be sent.

        It gets `Precedents` if it `is_guarded` and has a doubt that it does not resolve, or if the approval
        that it uses is gone. A permitted repeat is a doubt itself from here on, so no other can use the
        same permission. If it is never delivered, the permission comes back.
        """

    def may_send(self, entry: Entry) -> bool:
        """Asked before each attempt. False if other gateways may have given the call up for dead."""

    def end(self, entry: Entry, ending: StoredOutcome) -> None:
        """Also records a call that never began. A refusal, or a failure safe to retry, frees the key.

        The tool's own answer ends the doubts that the call resolves.
        """

    def mark_told(self, call: Recorded) -> None:
        """For one of `Precedents.doubts`. A new finding takes the mark away, and so does the call's end.

        A call that is marked in flight goes on stopping repeats after its answer, which is then its finding.
        """

    def set_late_result(self, entry: Entry, result: Json) -> None:
        """Record the server's finding that a call in doubt ran. It overrides a person's."""

    def set_handle(self, entry: Entry, handle: str | None) -> None:
        """Record that the server made a task of the call or, with None, that it has forgotten the task."""

    def when_written(self, entry: Entry, then: Callable[[], None], *, is_for_others: bool = True) -> None:
        """Calls back once other gateways can see the call's ending, doubt, hold, mark or handle.

        It does not wait for a store that is away, or for a network unless it `is_for_others` to see. This
        gateway's own lookups need no such wait.
        """

    async def open_tasks(self, server: str, client: str | None, since: float) -> list[Recorded]:
        """That client's calls in doubt whose tasks may still tell the outcome. Raises StoreError."""

    async def read(self, query: Query, most: int) -> list[Recorded]:
        """Like `calls`, for a gateway that is serving. Raises StoreError."""

    async def without_blocking(self, work: Callable[["Ledger"], Result]) -> Result:
        """For a gateway that is serving: run `work`, which may use `held` to `set_finding` below."""

    def held(self) -> list[Held]:
        """Newest first. Raises StoreError."""

    def approve(self, call_id: str) -> Held | None:
        """Let the same call run once. None if that call is not held, or no longer. Raises StoreError."""

    def calls(self, query: Query) -> Iterator[Recorded]:
        """Newest first. Raises StoreError."""

    def timings(self, since: float) -> list[Timing]:
        """Like `calls`, but in no order, and cheap enough for all of them. Raises StoreError."""

    def names(self) -> list[tuple[str, str, str]]:
        """Each server, tool and exposed name that has a call, in order. Raises StoreError."""

    def set_finding(self, call: Recorded, finding: Finding | None) -> bool:
        """Record or forget a person's finding. False if the server's own stands. Raises StoreError.

        While it says that the call did not run, the call's key is free.
        """

    def is_ready(self) -> bool:
        """Whether a call would be taken now."""

    async def settle(self) -> None:
        """Before `close`: wait briefly for what is still being written."""

    def close(self) -> None: ...


def died(entry: Entry) -> StoredOutcome:
    detail = "the gateway ended while the call was under way"
    reach = Reach.SENT if entry.handle is None else Reach.HEARD
    return StoredOutcome("failed", failure=entry.failure(reach, "gateway_died", detail))


def unsent(entry: Entry, kind: FailureKind, detail: str) -> StoredOutcome:
    """For a call that was recorded, and then never sent. An earlier round of it may have been."""
    reach = Reach.SENT if entry.is_next_round else Reach.UNSENT
    return StoredOutcome("failed", failure=entry.failure(reach, kind, detail))
