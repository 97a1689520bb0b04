"""Writes one open session to the store. What is stored is always a prefix of what happened."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from pydantic import Field

from trunkline.events import union as ev
from trunkline.events.parts import InstructionDelivery, Option
from trunkline.events.record import Json, Record
from trunkline.store.clean_stream import CleanStream
from trunkline.store.database import RETRY_SEC, Database, storable, timestamp
from trunkline.store.errors import StoreError
from trunkline.store.locks import Lock
from trunkline.store.redaction import REDACTOR

log = logging.getLogger(__name__)

_FLUSH_SEC = 0.2
_REPLACED = "The rest of this thread will not be saved, because the store was moved or removed."
_MOST_UNWRITTEN_BYTES = 128 * 1024 * 1024
_LIVE_ONLY = frozenset({"tool_output", "tool_progress", "engine_event", "session_info", "tool_disclosure"})
# Recovery draws conclusions from these, so they are stored before anyone acts on them.
_AT_ONCE = frozenset(
    {"run_start", "tool_start", "tool_end", "permission_request", "permission_resolved", "done"}
)
_DURABLE = frozenset({"permission_resolved", "done"})


class SessionState(Record):
    """What a session needs besides its events to go on in another process."""

    chosen: dict[str, str | bool] = Field(default_factory=dict)
    engine_options: list[Option] | None = None
    engine_memory: Json = Field(default_factory=dict)
    client: str | None = None
    """The named client that began it."""
    window_tokens: int | None = None
    instructions: dict[str, InstructionDelivery] = Field(default_factory=dict)
    """How the model was given each."""
    missed: list[str] = Field(default_factory=list)
    """The calls that the model is yet to be told of."""
    tools: dict[str, str] | None = None
    """The fingerprint of each tool that the model last had."""


@dataclass
class Heading:
    id: str
    engine: str
    cwd: str
    title: str | None = None
    updated: float | None = field(default_factory=time.time)

    def place(self) -> tuple[float, str]:
        """In a listing, newest first."""
        return -(self.updated or 0), self.id

    def to_wire(self) -> Json:
        line = {"sessionId": self.id, "engine": self.engine, "cwd": self.cwd, "title": self.title}
        line["updatedAt"] = None if self.updated is None else timestamp(self.updated)
        return {key: value for key, value in line.items() if value is not None}


class Journal:
    def __init__(self, database: Database, ownership: Lock, heading: Heading, state: SessionState) -> None:
        self.heading = heading
        self.state = state
        self.on_trouble: Callable[[str], None] = log.warning
        self._database = database
        self._generation = database.generation
        self._ownership = ownership
        self._fresh: list[ev.Event] = []
        self._stream = CleanStream()
        self._unwritten: list[bytes] = []
        self._heading_is_stale = False
        self._timer: asyncio.TimerHandle | None = None
        self._trouble: StoreError | None = None
        self._has_stopped = False

    def write(self, event: ev.Event) -> None:
        if event.type in _LIVE_ONLY or self._has_stopped:
            return
        self._fresh.append(event)
        if event.type in _AT_ONCE:
            if event.type in ("run_start", "done"):
                self.heading.updated, self._heading_is_stale = time.time(), True
            self._try_flush(durable=event.type in _DURABLE)
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_FLUSH_SEC, self._try_flush)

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
        self._has_stopped = True
        self._ownership.release()

    def _try_flush(self, *, durable: bool = False) -> None:
        if self._has_stopped:
            return
        try:
            self._flush(durable=durable)
            self._trouble = None
        except StoreError as error:
            if sum(map(len, self._unwritten)) > _MOST_UNWRITTEN_BYTES:
                self._has_stopped, self._unwritten = True, []
                self.on_trouble(f"The rest of this thread will not be saved. {error}")
                return
            self._timer = asyncio.get_running_loop().call_later(RETRY_SEC, self._try_flush)
            is_news, self._trouble = self._trouble is None, error
            if is_news:
                self.on_trouble(f"This thread is not being saved, and will be once that is mended. {error}")

    def _flush(self, *, durable: bool) -> None:
        if self._timer:
            self._timer.cancel()
        fresh, self._fresh, self._timer = self._fresh, [], None
        self._unwritten += [line for event in _condensed(fresh) for line in self._stream.encode(event)]
        if not self._unwritten and not self._heading_is_stale:
            return
        self._database.verify()
        if self._database.generation != self._generation:  # Without its beginning, it could not be opened.
            self._has_stopped, self._unwritten = True, []
            self.on_trouble(_REPLACED)
            return
        heading = self.heading
        with self._database.transaction(durable=durable):
            if self._unwritten:
                row = (heading.id, b"[%s]" % b",".join(self._unwritten))
                self._database.write("INSERT INTO journal (session, events) VALUES (?, ?)", row)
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
        self._unwritten, self._heading_is_stale = [], False


def _condensed(events: list[ev.Event]) -> Iterator[ev.Event]:
    """Joins neighbouring deltas, and leaves out tools' definitions, which a session learns afresh."""
    for kind, run in groupby(events, attrgetter("type")):
        if kind not in ("text_delta", "reasoning_delta"):
            yield from map(_without_definitions, run)
            continue
        for _, of_one_speaker in groupby(run, attrgetter("parent_tool_call_id")):
            deltas = list(of_one_speaker)
            yield deltas[0].model_copy(update={"delta": "".join(map(attrgetter("delta"), deltas))})


def _without_definitions(event: ev.Event) -> ev.Event:
    if isinstance(event, ev.WiringManifest):
        tools = [tool.model_copy(update={"definition": None}) for tool in event.manifest.tools]
        return event.model_copy(update={"manifest": event.manifest.model_copy(update={"tools": tools})})
    if isinstance(event, ev.ToolRosterDelta):
        return event.model_copy(update={"delta": event.delta.model_copy(update={"tools": None})})
    return event
