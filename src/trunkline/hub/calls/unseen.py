"""An answer that crossed its client's timeout. The call ran, but its model was told that it failed."""

import asyncio

from trunkline.events.ids import new_id
from trunkline.events.verdict import Reach
from trunkline.interfaces.errors import StoreError
from trunkline.store.ledger import Entry, Ledger, Query, StoredOutcome
from trunkline.wire.tasks import Tasks

_PAUSES_SEC = (0, 0, 0.01, 0.1, 1)
"""The call's own ending may still be on its way to the ledger."""
_LARGEST_ARGUMENTS_BYTES = 4096

_lookups = Tasks()


class SentAnswer:
    """It is kept for a while after each answer, so it has no result, and only small arguments."""

    __slots__ = ("_arguments", "_facts", "_ledger")

    def __init__(self, ledger: Ledger, call: Entry, size: int) -> None:
        self._ledger = ledger
        self._arguments = call.arguments if size <= _LARGEST_ARGUMENTS_BYTES else None
        self._facts = call.id, call.name, call.server, call.tool, call.digest, call.client, call.scope

    def __call__(self) -> None:
        """The call's record stays as it is. The doubt gets one of its own, with the result as its finding."""
        call_id, name, server, tool, digest, client, scope = self._facts
        doubt = Entry(
            new_id("call"), None, name, server, tool, self._arguments, digest, client=client, scope=scope
        )
        detail = f"the client's own timeout passed just as the call {call_id} was answered"
        failure = doubt.failure(Reach.HEARD, "cancelled", detail)
        self._ledger.end(doubt, StoredOutcome("failed", failure=failure))
        _lookups.start(self._add_result(call_id, doubt))

    async def _add_result(self, call_id: str, doubt: Entry) -> None:
        for pause in _PAUSES_SEC:
            try:
                found = await self._ledger.read(Query(call_id=call_id), 1)
            except StoreError:  # Without the finding, a repeat is held.
                return
            if found and (ending := found[0].ending):
                if ending.result is not None:
                    self._ledger.set_late_result(doubt, ending.result)
                return
            await asyncio.sleep(pause)
