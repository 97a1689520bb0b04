"""Brings the findings about a session's calls into the session, as events and as a note for the model.

Any process may record one, so the ledger is read again while a call's doubt can still change. What the
session has yet to hear is found by comparing the ledger with the session's own events.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator

import anyio

from trunkline.events import union as ev
from trunkline.hub.calls.ledger_scope import LedgerScope
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.outcome import Outcome
from trunkline.sessions.prompt.missed import finding_line
from trunkline.sessions.tools.open_call import output_of
from trunkline.store.journal import Journal
from trunkline.store.ledger import MOST_LISTED, Query, Recorded
from trunkline.wire.posix.process import within

log = logging.getLogger(__name__)

_POLL_SEC = 1.0
_READ_SEC = 2.0


class Doubts:
    """A session's calls in doubt, as its events tell of them. No I/O."""

    def __init__(self) -> None:
        self.open: dict[str, ev.ToolFinding | None] = {}
        """The last finding about each. One by the server is final, and so ends the entry."""

    def observe(self, event: ev.Event) -> None:
        if event.type == "tool_end":
            if event.failure and event.failure.leaves_doubt:
                self.open[event.tool_call_id] = None
        elif event.type == "tool_finding" and event.tool_call_id in self.open:
            self.open[event.tool_call_id] = event
            if event.by == "server":
                del self.open[event.tool_call_id]

    def news_in(self, calls: Iterable[Recorded]) -> Iterator[tuple[Recorded, ev.ToolFinding]]:
        for call in calls:
            event = _event_for(call) if call.entry.id in self.open else None
            if event and _substance(event) != _substance(self.open[call.entry.id]):
                yield call, event


class FindingWatch:
    def __init__(
        self, doubts: Doubts, ledger_scope: LedgerScope, journal: Journal, emit: Callable[[ev.Event], None]
    ) -> None:
        """`doubts` has to observe every event of the session."""
        self._doubts = doubts
        self._ledger = ledger_scope.ledger
        self._journal = journal
        self._emit = emit
        self._is_due = asyncio.Event()
        self._reading = asyncio.Lock()
        ledger_scope.on_finding = self._is_due.set

    def observe(self, event: ev.Event) -> None:
        had_none = not self._doubts.open
        self._doubts.observe(event)
        if had_none and self._doubts.open:
            self._is_due.set()

    def tell(self, calls: Iterable[Recorded]) -> None:
        for call, event in self._doubts.news_in(calls):
            self._journal.state.findings[call.entry.id] = finding_line(event, call.entry.arguments)
            self._emit(event)
            self._journal.save()  # The event and the model's note are stored together, or neither is.

    async def catch_up(self) -> None:
        """A store that is slow or away holds up no prompt. Its findings come with a later one."""
        if not self._doubts.open:
            return
        query = Query(session=self._journal.heading.id, standing="in_doubt")
        try:
            with anyio.move_on_after(_READ_SEC):
                async with self._reading:  # Or an older reading could be told after a newer.
                    self.tell(reversed(await self._ledger.read(query, MOST_LISTED)))
        except StoreError as error:
            log.debug("findings could not be read: %s", error)

    async def follow(self) -> None:
        while True:
            await (within(_POLL_SEC, self._is_due) if self._doubts.open else self._is_due.wait())
            self._is_due.clear()
            await self.catch_up()


def _event_for(call: Recorded) -> ev.ToolFinding | None:
    if not (call.ending and call.ending.failure):
        return None
    event = ev.ToolFinding(tool_call_id=call.entry.id, tool_name=call.entry.name, failure=call.ending.failure)
    if (finding := call.finding) and call.ran is not None:
        event.ran, event.by, event.note = finding.ran, finding.by, finding.note or None
        if finding.result is not None:
            outcome = Outcome(finding.result)
            event.is_error, event.output = outcome.is_error, output_of(outcome)
    return event


def _substance(finding: ev.ToolFinding | None) -> object:
    return (finding.ran, finding.by, finding.note) if finding and finding.by else None
