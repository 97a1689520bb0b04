"""Writes one open session to the store. What is stored is always a beginning of its events, redacted.

Events gather for a moment and are written as one row. If a write fails, they are held and tried again. If
the store's file is removed, the session's rows are read from the old file, which is still open, and go into
the new one with the next write.
"""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import attrgetter

from msgspec import Struct, field
from msgspec.structs import replace
from pydantic import Field

from trunkline.events import union as ev
from trunkline.events.parts import MODE, InstructionDelivery, Option
from trunkline.events.record import Json
from trunkline.events.validated import Record
from trunkline.interfaces.errors import StoreError
from trunkline.redaction import REDACTOR
from trunkline.store.sqlite.database import RETRY_SEC, Database, storable
from trunkline.wire.codec import timestamp
from trunkline.wire.posix.locks import Lock

log = logging.getLogger(__name__)

Delta = ev.TextDelta | ev.ReasoningDelta | ev.ToolOutput
_DELTA_TYPES = frozenset({"text_delta", "reasoning_delta", "tool_output"})


class CleanStream:
    """Redacts a stream of events, in which a secret may be split over many deltas."""

    def __init__(self) -> None:
        self._held: dict[tuple[str, str | None], Delta] = {}
        """For each flow of deltas, an ending that may be the start of a secret."""

    def encode(self, event: ev.Event) -> list[bytes]:
        if not self._held and event.type not in _DELTA_TYPES:
            return [REDACTOR.encode(event)]
        if event.type == "tool_output" and event.acp:  # It repeats the output so far, which may end anywhere.
            event = event.model_copy(update={"acp": None})
        if not isinstance(event, Delta) or not event.delta:
            return [*self._release(event), REDACTOR.encode(event)]
        released = self._release(event)
        flow = (
            event.type,
            event.tool_call_id if isinstance(event, ev.ToolOutput) else event.parent_tool_call_id,
        )
        held = self._held.pop(flow, None)
        safe, rest = REDACTOR.text_so_far((held.delta if held else "") + event.delta)
        if rest:
            self._held[flow] = event.model_copy(update={"delta": rest})
        return [*released, REDACTOR.encode(event.model_copy(update={"delta": safe}))] if safe else released

    def _release(self, event: ev.Event) -> list[bytes]:
        ended = [flow for flow, held in self._held.items() if _ends(event, held)]
        return [REDACTOR.encode(self._held.pop(flow)) for flow in ended]


def _ends(event: ev.Event, flow: Delta) -> bool:
    if isinstance(event, ev.Done):
        return True
    if isinstance(flow, ev.ToolOutput):
        return isinstance(event, ev.ToolEnd) and event.tool_call_id == flow.tool_call_id
    if event.parent_tool_call_id != flow.parent_tool_call_id:
        return False
    if isinstance(flow, ev.TextDelta):
        return isinstance(event, ev.TextEnd | ev.TextRetracted)
    return isinstance(event, ev.TextDelta | ev.ToolStart | ev.TurnEnd)


_FLUSH_SEC = 0.2
_LOST = "The store was moved or removed, and its beginning could not be read."
_TAKEN = "The store was moved or removed, and the new one has another session of its id."
_ROWS = "SELECT events FROM journal WHERE session = ? ORDER BY seq"
_ADD_ROW = "INSERT INTO journal (session, events) VALUES (?, ?)"
_MOST_UNWRITTEN_BYTES = 128 * 1024 * 1024
_LIVE_ONLY = frozenset({"tool_output", "tool_progress", "engine_event", "session_info", "tool_disclosure"})
# Recovery draws conclusions from these, so they are stored before anyone acts on them.
_AT_ONCE = frozenset(
    {"run_start", "tool_start", "tool_end", "permission_request", "permission_resolved", "done"}
)
_DURABLE = frozenset({"permission_resolved", "done"})


class EngineState(Record):
    """What a session knows of one engine entry."""

    used_by: str | None = None
    """That entry. None in a session from before entries were stored, until it is opened."""
    chosen: dict[str, str | bool] = Field(default_factory=dict)
    engine_options: list[Option] | None = None
    engine_acp: Json | None = None
    """The `acp` of the engine's last `session_info`."""
    engine_memory: Json = Field(default_factory=dict)
    window_tokens: int | None = None
    instructions: dict[str, InstructionDelivery] = Field(default_factory=dict)
    """How the model was given each."""
    missed: list[str] = Field(default_factory=list)
    """The calls that the model is yet to be told of."""
    findings: dict[str, str] = Field(default_factory=dict)
    """By call id, the findings that the model is yet to be told of."""
    undone: list[str] = Field(default_factory=list)
    """What the model is yet to be told of /undo and /redo."""
    tools: dict[str, str] | None = None
    """The fingerprint of each tool that the model last had."""
    known_runs: int | None = None
    """How many of the thread's runs it knows, if later ones may have been with another engine."""
    told_unbound: str | None = None
    """A digest of what the user was told of the rules that this engine cannot be held to."""


class SessionState(EngineState):
    """What a session needs besides its events to go on in another process."""

    entry: str | None = None
    """The engine entry that it belongs to. With None, any of its kind may open it."""
    handed_to: str | None = None
    """The name of the engine that it goes on with, if that is not its own."""
    other_engines: list[EngineState] = Field(default_factory=list)
    client: str | None = None
    """The named client that began it."""
    name_key: str | None = None
    """Stands for the name by which a client knows it."""
    folders: list[str] | None = None
    """The workspace's, besides its own."""
    is_named: bool | None = None
    """Whether the user gave it its title."""
    mode_covers_commands: bool | None = None
    """Whether the user chose its mode, or agreed to it, since `allow_all` came to cover commands."""
    forked_from: str | None = None
    """The first session of its family, if it is a fork."""

    def switch_to(self, entry: str | None) -> None:
        """Set the last entry's state aside. One that is new here starts from what was first stored."""
        if entry == self.used_by:
            return
        known = {it.used_by: it for it in self.other_engines}
        last = known[self.used_by] = EngineState(**{it: getattr(self, it) for it in EngineState.model_fields})
        taken = (known.pop(entry, None) or known.get(None) or last).model_copy(deep=True)
        for name in EngineState.model_fields:
            setattr(self, name, getattr(taken, name))
        self.used_by, self.other_engines = entry, list(known.values())

    def hand_to(self, entry: str | None, known_runs: int) -> None:
        """Set this engine's state aside, uncopied, since it may still run. Only the mode goes along."""
        known = {it.used_by: it for it in self.other_engines}
        last = EngineState.model_construct(**{it: getattr(self, it) for it in EngineState.model_fields})
        if last.known_runs is None:
            last.known_runs = known_runs
        # With an empty memory, an adapter would look for a conversation of its own under the session's id.
        taken = known.pop(entry, None) or EngineState(engine_memory={"isNewcomer": True})
        taken.used_by, taken.known_runs = entry, taken.known_runs or 0
        taken.chosen.pop(MODE, None)
        if MODE in last.chosen:
            taken.chosen[MODE] = last.chosen[MODE]
        for name in EngineState.model_fields:
            setattr(self, name, getattr(taken, name))
        self.other_engines = [*known.values(), last]

    def move_to(self, entry: str | None, count_runs: Callable[[], int]) -> None:
        """One that was handed over is taken back first."""
        if self.handed_to:
            self.hand_to(self.entry or entry, count_runs())
            self.handed_to = None
        self.switch_to(entry)
        self.entry = entry
        self.other_engines = [it for it in self.other_engines if it.used_by is not None]


class Heading(Struct):
    id: str
    engine: str
    cwd: str
    title: str | None = None
    updated: float | None = field(default_factory=time.time)
    entry: str | None = None
    """A copy of the state's, for listings."""
    folders_json: str | None = None
    """Likewise."""
    handed_to: str | None = None
    """Likewise."""

    def place(self) -> tuple[float, str]:
        """In a listing, newest first."""
        return -(self.updated or 0), self.id

    def to_wire(self) -> Json:
        line: Json = {"sessionId": self.id, "engine": self.engine, "cwd": self.cwd, "title": self.title}
        line["entry"] = self.entry
        line["additionalDirectories"] = json.loads(self.folders_json or "null")
        line["updatedAt"] = None if self.updated is None else timestamp(self.updated)
        return {key: value for key, value in line.items() if value is not None}


def is_stored(event: ev.Event) -> bool:
    return event.type not in _LIVE_ONLY or (event.type == "engine_event" and event.acp is not None)


def ownership_name(session_id: str) -> str:
    """Of the lock that the session's owner holds."""
    return f"session:{session_id}"


class Journal:
    def __init__(self, database: Database, ownership: Lock, heading: Heading, state: SessionState) -> None:
        self.heading = heading
        self.state = state
        self.on_trouble: Callable[[str], None] = log.warning
        self._database = database
        self._ownership = ownership
        self._fresh: list[ev.Event] = []
        self._stream = CleanStream()
        self._unwritten: list[bytes] = []
        self._heading_is_stale = False
        self._timer: asyncio.TimerHandle | None = None
        self._trouble: StoreError | None = None
        self._has_stopped = False
        self._salvaged: list[bytes] | None = None
        """Its rows from a store that has gone, until the new one has them."""
        database.on_replaced.add(self._salvage)

    def write(self, event: ev.Event) -> None:
        if not is_stored(event) or self._has_stopped:
            return
        self._fresh.append(event)
        if self._database.is_commit_due and is_of_hub_call(event):
            self._database.put_off.add(self._try_flush)
        elif event.type in _AT_ONCE:
            if event.type in ("run_start", "done"):
                self.heading.updated, self._heading_is_stale = time.time(), True
            self._try_flush(durable=event.type in _DURABLE)
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_FLUSH_SEC, self._try_flush)

    def catch_up(self) -> None:
        """Before its events are read, since some may have been put off to share a commit."""
        if self._try_flush in self._database.put_off:
            self._database.put_off.remove(self._try_flush)
            self._try_flush()

    def save(self) -> None:
        """After a change to `heading` or `state`."""
        self._heading_is_stale = True
        self._try_flush()

    def store_now(self, events: list[ev.Event]) -> None:
        """Write them and the heading in one transaction, or raise StoreError."""
        self._fresh += events
        self._heading_is_stale = True
        self._flush(durable=False)

    def require_saved(self) -> None:
        self._try_flush()
        if self._trouble and not self._has_stopped:
            raise self._trouble

    def close(self) -> None:
        self._try_flush()
        self.abandon()

    def abandon(self) -> None:
        """Give the session up, and write no more of it."""
        self._has_stopped = True
        self._database.on_replaced.discard(self._salvage)
        self._ownership.release()

    def _try_flush(self, *, durable: bool = False) -> None:
        if self._has_stopped:
            return
        try:
            self._flush(durable=durable)
            self._trouble = None
        except StoreError as error:
            if sum(map(len, self._unwritten)) > _MOST_UNWRITTEN_BYTES:
                self._stop(str(error))
                return
            self._timer = asyncio.get_running_loop().call_later(RETRY_SEC, self._try_flush)
            is_first, self._trouble = self._trouble is None, error
            if is_first:
                self.on_trouble(f"This thread is not being saved, and will be once that is mended. {error}")

    def _flush(self, *, durable: bool) -> None:
        if self._timer:
            self._timer.cancel()
        fresh, self._fresh, self._timer = self._fresh, [], None
        self._unwritten += [line for event in _condensed(fresh) for line in self._stream.encode(event)]
        if not self._unwritten and not self._heading_is_stale:
            return
        self._database.verify()
        earlier = [] if self._salvaged is None else self._move_in(self._salvaged)
        if self._has_stopped:
            return
        heading = self.heading
        is_one_row = not (durable or earlier or self._heading_is_stale)
        with self._database.together(1) if is_one_row else self._database.transaction(durable=durable):
            for row in earlier:
                self._database.write(_ADD_ROW, (heading.id, row))
            if self._unwritten:
                self._database.write(_ADD_ROW, (heading.id, b"[%s]" % b",".join(self._unwritten)))
            if self._heading_is_stale:
                title = heading.title and storable(REDACTOR.text(heading.title))
                facts = (
                    heading.id,
                    heading.engine,
                    storable(heading.cwd),
                    title,
                    heading.updated or time.time(),
                )
                values = (*facts, REDACTOR.encode(self.state))
                self._database.write("REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?)", values)
        self._unwritten, self._heading_is_stale, self._salvaged = [], False, None

    def _salvage(self) -> None:
        if self._has_stopped or self._salvaged is not None:
            return
        try:
            self._salvaged, self._heading_is_stale = self._stored_rows(), True
        except StoreError:  # Without its beginning, it could not be opened.
            self._stop(_LOST)

    def _move_in(self, rows: list[bytes]) -> list[bytes]:
        """Own the session in the new store. Returns the rows that it lacks, since it may be a backup."""
        present = self._stored_rows()
        if present != rows[: len(present)] or not self._own_again():
            self._stop(_TAKEN)
        return rows[len(present) :]

    def _own_again(self) -> bool:
        if self._ownership.is_in_place():
            return True
        with self._database.explaining():
            ownership = self._database.locks.take(ownership_name(self.heading.id))
        if ownership:
            self._ownership.release()
            self._ownership = ownership
        return ownership is not None

    def _stored_rows(self) -> list[bytes]:
        return [events for (events,) in self._database.read(_ROWS, (self.heading.id,))]

    def _stop(self, reason: str) -> None:
        self._has_stopped, self._unwritten, self._salvaged = True, [], None
        self.on_trouble(f"The rest of this thread will not be saved. {reason}")


def is_of_hub_call(event: ev.Event) -> bool:
    """Its start, or its answer. The ledger's commit stands between either and its effect."""
    if event.type == "tool_start":
        return event.server is not None
    return event.type == "tool_end" and event.gate is not None and not event.is_error


def _condensed(events: list[ev.Event]) -> Iterator[ev.Event]:
    """Joins neighbouring deltas, and leaves out tools' definitions, which a session learns afresh."""
    for kind, run in groupby(events, attrgetter("type")):
        if kind not in ("text_delta", "reasoning_delta"):
            yield from map(_without_definitions, run)
            continue
        for (*_, acp), alike in groupby(run, attrgetter("parent_tool_call_id", "message_id", "acp")):
            deltas = list(alike)
            if acp and "content" in acp:  # Each stands for a block that is not text, such as an image.
                yield from deltas
            else:
                yield deltas[0].model_copy(update={"delta": "".join(map(attrgetter("delta"), deltas))})


def _without_definitions(event: ev.Event) -> ev.Event:
    if event.type == "wiring_manifest":
        tools = [replace(tool, definition=None) for tool in event.manifest.tools]
        return event.model_copy(update={"manifest": event.manifest.model_copy(update={"tools": tools})})
    if event.type == "tool_roster_delta":
        return event.model_copy(update={"delta": replace(event.delta, tools=None)})
    return event
